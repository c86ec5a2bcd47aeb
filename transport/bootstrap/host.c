/* A rendezvous, for rank 0. */
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"
#include "transport/bootstrap/meeting.h"

/* How often the parent's members that have yet to come are looked in on. */
#define ROLL_CALL (250 * BW_MS)

struct seat {
    struct bw_wire spoke;
    bool heard; /* at the current step */
};

struct host {
    const struct bw_agenda *agenda;
    const struct bw_venue *venue;
    struct bw_limit limit; /* its news is an epoll of the spokes */
    struct seat *seats;
    int missing;
    struct bw_notice ending; /* the first failure that the news brought */
    struct bw_door *root;
    struct bw_wire board; /* an id's door stays open for as long as this does */
};

static void note_heard(struct host *host, int rank)
{
    host->missing -= !host->seats[rank].heard;
    host->seats[rank].heard = true;
}

static byway_status read_spoke(struct host *host, int rank)
{
    bool heard = false;
    BW_TRY(bw_meeting_hear_meshed(host->venue, &host->seats[rank].spoke, rank, &heard));
    if (heard)
        note_heard(host, rank);
    return BYWAY_OK;
}

/* It leaves the last error alone unless there is news. */
static byway_status take_news(void *argument)
{
    struct host *host = argument;
    struct epoll_event event;
    while (host->ending.status == BYWAY_OK && epoll_wait(host->limit.news, &event, 1, 0) == 1)
        bw_notice_fill(&host->ending, read_spoke(host, (int)event.data.u32));
    if (host->ending.status == BYWAY_OK && host->venue->watch)
        bw_notice_fill(&host->ending, host->venue->watch(host->venue->parent));
    BW_TRY(bw_notice_raise(&host->ending));
    BW_TRY(bw_door_check(host->root, 0));
    return bw_door_check(host->agenda->door, 0);
}

static byway_status fail_absent(const struct host *host, const char *what, const char *advice)
{
    char list[128] = "";
    int count = 0;
    for (int rank = 1; rank < host->venue->ranks; rank++)
        if (!host->seats[rank].heard && count++ < 12)
            bw_text_append(list, sizeof list, "%s%d", count > 1 ? ", " : "", rank);
    return bw_fail(BYWAY_ERR_TIMEOUT,
                   "rank%s %s%s of %d did not %s before the `connect` deadline%s",
                   count > 1 ? "s" : "", list, count > 12 ? " and more" : "", host->venue->ranks,
                   what, advice ? advice : "");
}

static byway_status check_card(const struct host *host, const struct bw_message *message,
                               struct bw_card *card)
{
    const struct bw_card *own = &host->agenda->cards[0];
    memcpy(card, message->body, bw_min(message->bytes, sizeof *card));
    if (strncmp(card->version, own->version, sizeof card->version) != 0)
        return bw_fail(BYWAY_ERR_MISMATCH,
                       "rank %d runs Byway %.31s, but rank 0 runs %s; use one version for all",
                       card->rank, card->version, own->version);
    BW_TRY(bw_message_open(message, BW_STEP_CARD, card, sizeof *card));
    if (card->ranks != own->ranks || card->rank < 1 || card->rank >= own->ranks)
        return bw_fail(BYWAY_ERR_MISMATCH,
                       "rank %d expects a group of %d, but rank 0 expects one of %d", card->rank,
                       card->ranks, own->ranks);
    if (host->seats[card->rank].heard)
        return bw_fail(BYWAY_ERR_MISMATCH, "two members both say that they are rank %d",
                       card->rank);
    return BYWAY_OK;
}

/* Seats whoever is at the door. One that is turned away is told why: with `failure`, all are. */
static byway_status take_cards(struct host *host, const struct bw_notice *failure)
{
    struct bw_message *message;
    struct bw_wire wire;
    while (bw_door_take(host->agenda->door, &message, &wire)) {
        struct bw_card card = {0};
        struct bw_notice refusal;
        byway_status status = check_card(host, message, &card);
        bw_message_free(message);
        if (status == BYWAY_OK && !failure &&
            epoll_ctl(host->limit.news, EPOLL_CTL_ADD, wire.fd,
                      &(struct epoll_event){EPOLLIN, {.u32 = card.rank}}))
            status = bw_fail_errno("rank 0 cannot watch rank %d", card.rank);
        if (card.rank > 0 && card.rank < host->venue->ranks)
            note_heard(host, card.rank);
        if (status != BYWAY_OK || failure) {
            bw_notice_fill(&refusal, status);
            bw_meeting_tell(&wire, failure ? failure : &refusal);
            bw_wire_close(&wire);
            return bw_notice_raise(&refusal);
        }
        host->agenda->cards[card.rank] = card;
        host->seats[card.rank].spoke = wire;
        bw_log(BW_LOG_DEBUG, "rank %d of %d has come", card.rank, card.ranks);
    }
    return BYWAY_OK;
}

/* A member of the parent whose door there is gone will never come. */
static byway_status call_roll(struct host *host)
{
    const struct bw_venue *venue = host->venue;
    struct bw_limit limit = host->limit;
    for (int rank = 1; rank < venue->ranks && bw_now() < host->limit.deadline; rank++) {
        if (host->seats[rank].heard || !venue->former[rank])
            continue;
        int fd = -1;
        limit.deadline = bw_earlier(host->limit.deadline, bw_after(2 * BW_SECOND));
        byway_status status =
            bw_dial(&venue->access, &venue->former[rank]->place, BW_WAY_ANY, &limit, &fd);
        bw_socket_close(&fd);
        BW_TRY(take_news(host));
        BW_TRY(take_cards(host, NULL));
        if (status == BYWAY_ERR_PEER && !host->seats[rank].heard) {
            note_heard(host, rank);
            return bw_meeting_fail_lost(venue, rank);
        }
    }
    return BYWAY_OK;
}

static byway_status await_cards(struct host *host)
{
    struct pollfd fds[2] = {{bw_door_bell(host->agenda->door), POLLIN}};
    for (bw_time roll = bw_after(ROLL_CALL); host->missing;) {
        byway_status status = bw_wait_within(&host->limit, fds, 1, INT64_MAX);
        /* Its own deadline, or another rank's. */
        if (status == BYWAY_ERR_TIMEOUT && !host->venue->watch)
            return fail_absent(host, "join the group", host->venue->advice);
        BW_TRY(status);
        BW_TRY(take_cards(host, NULL));
        if (host->missing && bw_now() >= host->limit.deadline)
            return fail_absent(host, "join the group", host->venue->advice);
        if (host->venue->former && bw_now() >= roll) {
            BW_TRY(call_roll(host));
            roll = bw_after(ROLL_CALL);
        }
    }
    return BYWAY_OK;
}

static byway_status open_root(struct host *host)
{
    const struct bw_venue *venue = host->venue;
    struct bw_access access = venue->access;
    struct bw_place place = venue->place;
    access.same_user_only = venue->same_user_only;
    if (venue->barred_ways & BW_WAY_FOLDER)
        access.folder = NULL;
    byway_status status =
        bw_door_open(&(struct bw_door_options){&access, host->agenda->config}, &place, &host->root);
    if (status == BYWAY_OK && venue->place.count && !place.count)
        status = bw_fail(BYWAY_ERR_CONFIG, "that is not an address of its host");
    if (status != BYWAY_OK)
        return bw_fail(status, "rank 0 cannot meet the others at %s: %s", venue->name,
                       byway_last_error());
    return BYWAY_OK;
}

/* Says where rank 0 is, or why there is no point in coming. */
static byway_status post(struct host *host, const struct bw_notice *outcome)
{
    const struct bw_venue *venue = host->venue;
    struct bw_post post = {.tag = venue->tag,
                           .attempt = venue->attempts ? venue->attempts->made : 0,
                           .place = host->agenda->cards[0].place};
    if (!host->agenda->door || venue->board == BW_BOARD_PARENT)
        post.failure = *outcome;
    if (venue->board == BW_BOARD_NONE)
        return BYWAY_OK;
    if (venue->board == BW_BOARD_ID) {
        BW_TRY(bw_meeting_find_board(venue, &host->limit, &host->board));
        return bw_wire_send(&host->board, &BW_PARCEL(POST, &post), host->limit.deadline);
    }
    if (venue->board == BW_BOARD_ROOT)
        BW_TRY(open_root(host));
    return bw_door_post(host->root ? host->root : venue->door, &post);
}

static void close_board(struct host *host)
{
    bw_door_close(host->root);
    host->root = NULL;
    bw_wire_close(&host->board);
}

static byway_status lead(struct host *host)
{
    const struct bw_venue *venue = host->venue;
    BW_TRY(await_cards(host));
    /* Before any rank can finish, and come back for another group. */
    close_board(host);
    if (venue->door)
        bw_door_withdraw(venue->door, venue->tag);
    for (int rank = 1; rank < venue->ranks; rank++)
        host->seats[rank].heard = false;
    host->missing = venue->ranks - 1;
    BW_TRY(bw_meeting_mingle(host->agenda, &host->limit));
    while (host->missing) {
        if (bw_now() >= host->limit.deadline)
            return fail_absent(host, "connect to the others", NULL);
        BW_TRY(bw_wait_within(&host->limit, (struct pollfd[1]){{0}}, 0, INT64_MAX));
    }
    /* A rank that cannot be written to is found out by the watchdogs. */
    for (int rank = 1; rank < venue->ranks; rank++)
        bw_wire_send(&host->seats[rank].spoke, BW_SIGNAL(MESHED), host->limit.deadline);
    return BYWAY_OK;
}

/* Tells those who have come, and for a short while those who still do. A parent's board keeps the
 * failure, so there only those who are on their way need be waited for. */
static void spread(struct host *host, const struct bw_notice *failure)
{
    struct bw_door *door = host->agenda->door;
    bw_time linger = host->root || host->board.fd >= 0 ? BW_LINGER : 0;
    if (host->venue->door && post(host, failure) == BYWAY_OK)
        linger = ROLL_CALL;
    for (int rank = 1; rank < host->venue->ranks; rank++)
        bw_meeting_tell(&host->seats[rank].spoke, failure);
    bw_time end = failure->status == BYWAY_ERR_TIMEOUT ? 0 : bw_after(linger);
    struct pollfd bell = {door ? bw_door_bell(door) : -1, POLLIN};
    while (host->missing && bw_now() < end && bw_wait_fds(&bell, 1, end))
        take_cards(host, failure);
}

static void hold_meeting(struct host *host, struct bw_notice *outcome)
{
    byway_status status = post(host, outcome);
    /* A rank that is alone has only told its id that it is done with. */
    if (outcome->status == BYWAY_OK)
        bw_notice_fill(outcome, status == BYWAY_OK || !host->missing ? lead(host) : status);
    if (outcome->status != BYWAY_OK)
        spread(host, outcome);
    close_board(host);
}

void bw_meeting_host(const struct bw_agenda *agenda, struct bw_notice *outcome)
{
    int ranks = agenda->venue->ranks;
    struct host host = {
        .agenda = agenda,
        .venue = agenda->venue,
        .limit = {bw_after(agenda->config->timeouts.connect), epoll_create1(EPOLL_CLOEXEC),
                  take_news, &host},
        .missing = ranks - 1,
        .board = BW_WIRE(-1),
    };
    if (host.limit.news < 0) {
        bw_notice_fill(outcome, bw_fail_errno("rank 0 cannot make an epoll"));
        return;
    }
    host.seats = calloc(ranks, sizeof *host.seats);
    if (host.seats) {
        for (int rank = 0; rank < ranks; rank++)
            host.seats[rank].spoke = BW_WIRE(-1);
        hold_meeting(&host, outcome);
        for (int rank = 0; rank < ranks; rank++)
            bw_wire_close(&host.seats[rank].spoke);
    } else {
        bw_notice_fill(outcome, bw_fail_memory());
    }
    free(host.seats);
    close(host.limit.news);
}
