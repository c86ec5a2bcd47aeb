#include "transport/bootstrap/rendezvous.h"

#include <stdio.h>

#include "transport/bootstrap/meeting.h"

const char *bw_meeting_name(const struct bw_venue *venue, int rank, char text[BW_RANK_TEXT])
{
    const struct bw_card *former = venue->former ? venue->former[rank] : NULL;
    if (former && former->rank != rank)
        snprintf(text, BW_RANK_TEXT, "rank %d (rank %d of the parent)", rank, former->rank);
    else
        snprintf(text, BW_RANK_TEXT, "rank %d", rank);
    return text;
}

byway_status bw_meeting_fail_lost(const struct bw_venue *venue, int rank)
{
    char name[BW_RANK_TEXT];
    return bw_fail(BYWAY_ERR_PEER, "%s exited or was killed while the group was forming",
                   bw_meeting_name(venue, rank, name));
}

byway_status bw_meeting_hear_meshed(const struct bw_venue *venue, struct bw_wire *spoke, int rank,
                                    bool *heard)
{
    struct bw_message *message;
    byway_status status = bw_wire_receive(spoke, 0, &message);
    if (status == BYWAY_ERR_TIMEOUT)
        return BYWAY_OK;
    if (status != BYWAY_OK)
        return status == BYWAY_ERR_PEER ? bw_meeting_fail_lost(venue, rank) : status;
    status = bw_message_open(message, BW_STEP_MESHED, NULL, 0);
    *heard = status == BYWAY_OK;
    bw_message_free(message);
    return status;
}

void bw_meeting_tell(struct bw_wire *wire, const struct bw_notice *notice)
{
    if (wire->fd >= 0)
        bw_wire_send(wire, &BW_PARCEL(NOTICE, notice), bw_after(100 * BW_MS));
}

/* A launcher's root is not there until rank 0 has started. The other boards have been from the
 * start, but a parent's has its socket in the shared folder only while it expects visitors. */
static bool may_yet_appear(const struct bw_venue *venue, byway_status status)
{
    if (venue->board == BW_BOARD_ROOT)
        return status == BYWAY_ERR_PEER || status == BYWAY_ERR_NO_PATH;
    return status == BYWAY_ERR_NO_PATH && venue->board == BW_BOARD_PARENT && venue->access.folder;
}

static byway_status fail_board(const struct bw_venue *venue, byway_status status)
{
    if (status == BYWAY_ERR_TIMEOUT || may_yet_appear(venue, status))
        return bw_fail(BYWAY_ERR_TIMEOUT,
                       "rank %d did not find rank 0 at %s before the `connect` deadline: %s",
                       venue->rank, venue->name, byway_last_error());
    if (status == BYWAY_ERR_PEER && venue->board == BW_BOARD_PARENT)
        return bw_meeting_fail_lost(venue, 0);
    if (status == BYWAY_ERR_PEER)
        return bw_fail(status,
                       "rank %d found nobody at the id's address: the id has served its group, or "
                       "that has failed to form, or the process that made it has ended (%s)",
                       venue->rank, byway_last_error());
    return bw_fail(status, "rank %d cannot join rank 0 at %s: %s", venue->rank, venue->name,
                   byway_last_error());
}

byway_status bw_meeting_find_board(const struct bw_venue *venue, const struct bw_limit *limit,
                                   struct bw_wire *wire)
{
    struct bw_access access = venue->access;
    access.same_user_only = venue->same_user_only;
    for (bw_time pause = BW_MS;; pause = bw_earlier(pause + pause / 4, 100 * BW_MS)) {
        byway_status status =
            bw_dial(&access, &venue->place, BW_WAY_ANY & ~venue->barred_ways, limit, &wire->fd);
        if (status == BYWAY_OK)
            return BYWAY_OK;
        BW_TRY(limit->attend(limit->argument));
        if (!may_yet_appear(venue, status) || bw_now() >= limit->deadline)
            return fail_board(venue, status);
        bw_wait_fds(NULL, 0, bw_earlier(bw_after(pause), limit->deadline));
    }
}

static byway_status pass_cards(const struct bw_agenda *agenda, const struct bw_limit *limit,
                               int child)
{
    const struct bw_venue *venue = agenda->venue;
    const struct bw_card *card = &agenda->cards[child];
    struct bw_wire wire = BW_WIRE(-1);
    struct bw_parcel cards = {BW_STEP_CARDS, agenda->cards, venue->ranks * sizeof *card};
    byway_status status = bw_dial(&venue->access, &card->place, BW_WAY_ANY, limit, &wire.fd);
    if (status == BYWAY_OK)
        status = bw_wire_send(&wire, &cards, limit->deadline);
    bw_wire_close(&wire);
    if (status == BYWAY_OK)
        return BYWAY_OK;
    BW_TRY(limit->attend(limit->argument));
    return bw_fail(status, "rank %d on %s cannot reach rank %d on %s: %s", venue->rank,
                   agenda->cards[venue->rank].host, child, card->host, byway_last_error());
}

byway_status bw_meeting_mingle(const struct bw_agenda *agenda, const struct bw_limit *limit)
{
    const struct bw_venue *venue = agenda->venue;
    for (int rank = 0; rank < venue->ranks; rank++) {
        bw_card_seal(&agenda->cards[rank]);
        agenda->cards[rank].rank = rank;
    }
    for (int step = BW_RANKS_MAX; step; step /= 2)
        if (step < bw_tree_run(venue->rank, venue->ranks))
            BW_TRY(pass_cards(agenda, limit, venue->rank + step));
    return agenda->link(agenda->argument, limit);
}

byway_status bw_rendezvous(const struct bw_agenda *agenda, byway_status so_far)
{
    struct bw_notice outcome;
    bw_notice_fill(&outcome, so_far);
    if (agenda->venue->rank)
        bw_meeting_attend(agenda, &outcome);
    else
        bw_meeting_host(agenda, &outcome);
    if (agenda->door)
        bw_door_end_meeting(agenda->door);
    return bw_notice_raise(&outcome);
}
