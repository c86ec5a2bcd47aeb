/*
 * The lowest rank that is recovering leads a ballot, and watches every rank. The others watch the
 * leader, and join its ballot. Once each rank has joined, has exited, or has been silent or late
 * for too long, the leader chooses those that have joined. If their group fails to form, or the
 * leader is lost, there is another ballot.
 *
 * Ranks can disagree on all of that, and a paused leader can act on old votes. Three rules alone
 * keep two groups from going on side by side:
 *
 * 1. A group forms only if every member has reached the barrier that ends its set-up.
 * 2. A rank that has reached it never again allows a rank outside that group. So of two groups that
 *    share a rank, one lies within the other, and the larger has failed.
 * 3. A group must be a quorum of one that has formed. Two quorums share a rank, whichever exits
 *    their leaders know of: otherwise each would be among the other's absent ranks, and both cannot
 *    be the larger, or hold the lowest rank.
 *
 * Rule 3 holds while no member of the other group is counted as one that has exited. So a listener
 * shows its vote for as long as its process has a group, and a firewall's refusals are looked for.
 * A member that exits after its group has formed looks like any other, unless this rank has heard
 * of that group (see bw_lineage_fence()), or has had too few while that member was cut off.
 */
#include "transport/recovery/agreement.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/text.h"
#include "transport/monitor/monitor.h"
#include "transport/path/control_links.h"
#include "transport/recovery/watcher.h"

/* A rank that has found no leader watches twice as many lower ranks after this long. */
#define WIDENING (250 * BW_MS)

/* For the rank whose loss has failed the parent, which has had its `peer` deadline already. */
#define LAST_CHANCE (2 * BW_SECOND)

/* While a group forms, the watchers run only now and then, and for this long if a dial needs it. */
#define TURN (20 * BW_MS)

/* A leader gives up once the same ranks have failed to form a group so often. */
#define TRIES 3

struct voter {
    struct bw_watcher watcher;
    int parent_rank; /* or -1 */
    bool is_beside;  /* a local link to it is open, and it is not the parent's lost rank */
    bool exited;     /* for sure; see has_exited() */
    bool wanted;     /* its watcher is to run */
    unsigned fds;    /* its share of the latest wait's */
};

struct bw_agreement {
    byway_group *parent;
    struct bw_membership *membership;
    struct bw_vote *own;
    int rank;
    int ranks;
    uint8_t *formed; /* these four are in `own` */
    uint8_t *pledged;
    uint8_t *cut_off;
    uint8_t *allowed;
    uint8_t *chosen;  /* by the ballot that this rank leads, so far */
    uint8_t *present; /* by any vote at the latest look */
    struct pollfd *fds;
    bw_time connect;
    int lost; /* as byway_group_lost_rank() gives it */

    int reach; /* how many lower ranks it watches in search of a leader */
    bw_time widen_at;
    int awaited; /* the lower rank that it waits for, or -1 */
    struct bw_timer patience;
    int tries;
    int tried_size;
    bool gave_verdict;
    bool suspects_firewall;
    struct voter voters[];
};

enum standing {
    IN_BALLOT,
    EXITED,
    SILENT,
    BARRED, /* it or this rank does not allow the other */
    LATE,
};

static int label_of(const struct bw_agreement *agreement, int rank)
{
    return bw_label(agreement->parent, agreement->voters[rank].parent_rank);
}

/* A host's refusal is normally all that shows of an exit, but a firewall can refuse too. */
static bool has_exited(const struct bw_agreement *agreement, int rank)
{
    const struct voter *voter = &agreement->voters[rank];
    return voter->exited ||
           (voter->watcher.dialled == BYWAY_ERR_PEER && !agreement->suspects_firewall);
}

/* NULL if none has come, or if the rank has been lost since. */
static struct bw_vote *vote_of(const struct bw_agreement *agreement, int rank)
{
    const struct voter *voter = &agreement->voters[rank];
    bool has_one = voter->watcher.message && !voter->watcher.silent && !has_exited(agreement, rank);
    return has_one ? voter->watcher.message->body : NULL;
}

static uint8_t *allowed_by(const struct bw_agreement *agreement, struct bw_vote *vote)
{
    return bw_vote_set(vote, BW_SET_ALLOWED, agreement->ranks);
}

static bool is_in_call(const struct bw_vote *vote)
{
    return vote && vote->phase >= BW_PHASE_SEEKING && vote->phase <= BW_PHASE_FORMING;
}

static bool shares_ballot(const struct bw_agreement *agreement, const struct bw_vote *vote)
{
    return vote && vote->leader == agreement->own->leader && vote->ballot == agreement->own->ballot;
}

static enum standing standing_of(const struct bw_agreement *agreement, int rank)
{
    const struct voter *voter = &agreement->voters[rank];
    struct bw_vote *vote = rank == agreement->rank ? agreement->own : vote_of(agreement, rank);
    if (has_exited(agreement, rank))
        return EXITED;
    /* In a shared folder, a rank has no socket until it calls. */
    if (voter->watcher.silent && !(voter->is_beside && voter->watcher.dialled == BYWAY_ERR_NO_PATH))
        return SILENT;
    if ((voter->watcher.answered && !bw_set_has(agreement->allowed, rank)) ||
        (vote && !bw_set_has(allowed_by(agreement, vote), agreement->rank)))
        return BARRED;
    bool is_in = shares_ballot(agreement, vote) &&
                 (vote->phase == BW_PHASE_JOINED || vote->phase == BW_PHASE_FORMING);
    return is_in ? IN_BALLOT : LATE;
}

static void cast(struct bw_agreement *agreement, enum bw_phase phase, int leader, uint64_t ballot)
{
    struct bw_vote *own = agreement->own;
    if (own->phase == phase && own->leader == leader && own->ballot == ballot)
        return;
    own->phase = phase;
    own->leader = leader;
    own->ballot = ballot;
    if (phase == BW_PHASE_FORMING)
        own->failure = (struct bw_notice){0};
    bw_membership_publish(agreement->membership);
}

static void seek(struct bw_agreement *agreement)
{
    cast(agreement, BW_PHASE_SEEKING, agreement->own->leader, agreement->own->ballot);
}

static byway_status check_not_left_out(const struct bw_agreement *agreement)
{
    if (bw_set_has(agreement->formed, agreement->rank) &&
        !atomic_load(&agreement->parent->lineage.left_out))
        return BYWAY_OK;
    return bw_fail(BYWAY_ERR_PEER,
                   "rank %d has been left out: the other ranks have recovered without it, while "
                   "it was stopped, cut off or late",
                   agreement->parent->label);
}

/* An exit ends a local link in the parent, or a neighbour's. A firewall does not, and nor does a
 * socket in the shared folder that refuses for an instant as it is made. */
static void judge_exit(struct bw_agreement *agreement, struct voter *voter)
{
    const struct bw_peer *peer = &agreement->parent->peers[voter->parent_rank];
    bool is_linked = atomic_load(&peer->control.linked);
    bool is_local = is_linked && bw_mux_is_local(peer->control.channel);
    bool has_ended = is_linked && bw_mux_has_ended(peer->control.channel);
    voter->is_beside = is_local && !has_ended && voter->parent_rank != agreement->lost;
    if (voter->watcher.dialled == BYWAY_ERR_NO_PATH)
        voter->exited |= is_local && has_ended;
    if (voter->watcher.dialled == BYWAY_ERR_PEER)
        voter->exited |=
            has_ended || (voter->watcher.gone && !(is_local && voter->watcher.access->folder));
}

/* Gives whether that has changed this rank's vote. */
static bool list_present(struct bw_agreement *agreement)
{
    uint8_t *present = bw_vote_set(agreement->own, BW_SET_PRESENT, agreement->ranks);
    bool has_changed = false;
    for (int rank = 0; rank < agreement->ranks; rank++) {
        int parent_rank = agreement->voters[rank].parent_rank;
        const struct bw_peer *peer =
            parent_rank < 0 ? NULL : &agreement->parent->peers[parent_rank];
        bool is_present = peer && atomic_load(&peer->control.linked) && bw_is_present(peer) &&
                          (bw_is_adjacent(peer) || bw_mux_is_local(peer->control.channel));
        has_changed |= is_present != bw_set_has(present, rank);
        bw_set_put(present, rank, is_present);
    }
    return has_changed;
}

/* A firewall may come or go between two dials, and so refuse any few of the ranks. But one of those
 * then has a neighbour that answers, and that has not seen it exit. */
static void look_for_firewall(struct bw_agreement *agreement)
{
    int ranks = agreement->ranks;
    if (list_present(agreement))
        bw_membership_publish(agreement->membership);
    memcpy(agreement->present, bw_vote_set(agreement->own, BW_SET_PRESENT, ranks),
           bw_set_bytes(ranks));
    agreement->suspects_firewall = false; /* so no rank that refuses has a vote */
    for (int rank = 0; rank < ranks; rank++) {
        struct bw_vote *vote = vote_of(agreement, rank);
        if (is_in_call(vote))
            bw_set_unite(agreement->present, bw_vote_set(vote, BW_SET_PRESENT, ranks), ranks);
    }
    for (int rank = 0; rank < ranks; rank++) {
        const struct voter *voter = &agreement->voters[rank];
        agreement->suspects_firewall |= voter->watcher.dialled == BYWAY_ERR_PEER &&
                                        !voter->exited && bw_set_has(agreement->present, rank);
    }
}

static void take_in(struct bw_agreement *agreement, int rank)
{
    struct voter *voter = &agreement->voters[rank];
    struct bw_vote *vote = voter->watcher.message ? voter->watcher.message->body : NULL;
    if (vote) {
        const uint8_t *formed = bw_vote_set(vote, BW_SET_FORMED, agreement->ranks);
        /* A rank that is left out passes the news on in its own vote. */
        if (agreement->own->phase != BW_PHASE_FORMING || !bw_set_has(formed, agreement->rank))
            bw_set_intersect(agreement->formed, formed, agreement->ranks);
        bw_set_intersect(agreement->allowed, agreement->formed, agreement->ranks);
    }
    if (voter->watcher.answered && !voter->watcher.asking)
        bw_set_put(agreement->cut_off, rank, false);
    voter->exited |= vote && vote->phase == BW_PHASE_LEFT &&
                     bw_set_has(allowed_by(agreement, vote), agreement->rank);
    judge_exit(agreement, voter);
}

/* Runs the watchers that are wanted and no others, until one has news or until `deadline`. */
static byway_status watch(struct bw_agreement *agreement, bw_time deadline)
{
    struct voter *end = agreement->voters + agreement->ranks;
    struct pollfd *fds = agreement->fds;
    for (struct voter *voter = agreement->voters; voter < end; voter++) {
        if (voter->wanted && !voter->exited) {
            bw_watcher_start(&voter->watcher);
            deadline = bw_earlier(deadline, voter->watcher.look);
        } else {
            bw_watcher_stop(&voter->watcher);
        }
        fds += voter->fds = bw_watcher_fds(&voter->watcher, fds);
    }
    bw_wait_fds(agreement->fds, fds - agreement->fds, deadline);
    fds = agreement->fds;
    for (struct voter *voter = agreement->voters; voter < end; voter++) {
        bool has_input = false;
        for (unsigned i = 0; i < voter->fds; i++)
            has_input |= fds++->revents != 0;
        byway_status status = bw_watcher_step(&voter->watcher, has_input);
        if (status != BYWAY_OK)
            return bw_fail(status, "rank %d cannot look for rank %d: %s", agreement->parent->label,
                           bw_label(agreement->parent, voter->parent_rank), byway_last_error());
        if (voter->watcher.running)
            take_in(agreement, (int)(voter - agreement->voters));
    }
    look_for_firewall(agreement);
    return check_not_left_out(agreement);
}

/* Wants the ranks of `set`, or with NULL nobody. */
static void want(struct bw_agreement *agreement, const uint8_t *set)
{
    for (int rank = 0; rank < agreement->ranks; rank++)
        agreement->voters[rank].wanted = set && bw_set_has(set, rank) && rank != agreement->rank;
}

/* The lowest rank that is recovering, which may be this one; or -1 if it is too soon to say. */
static int find_leader(struct bw_agreement *agreement)
{
    int watched = 0;
    for (int rank = 0; rank < agreement->rank; rank++) {
        enum standing standing = standing_of(agreement, rank);
        agreement->voters[rank].wanted = bw_set_has(agreement->allowed, rank);
        if (!agreement->voters[rank].wanted || standing == EXITED)
            continue;
        if (standing != BARRED && is_in_call(vote_of(agreement, rank))) {
            agreement->widen_at = bw_after(WIDENING);
            return rank;
        }
        if (++watched == agreement->reach && bw_now() >= agreement->widen_at) {
            agreement->reach *= 2;
            agreement->widen_at = bw_after(WIDENING);
        }
        if (watched == agreement->reach)
            return -1;
    }
    return agreement->rank;
}

static void follow(struct bw_agreement *agreement, int leader)
{
    struct bw_vote *vote = vote_of(agreement, leader);
    bool is_joined = agreement->own->phase == BW_PHASE_JOINED && shares_ballot(agreement, vote);
    bool is_open = vote->leader == leader && vote->phase == BW_PHASE_JOINED;
    if (leader != agreement->awaited || (is_open && !is_joined))
        agreement->patience = bw_timer_for(2 * agreement->connect);
    agreement->awaited = leader;
    /* Its listener answers, but its calling thread must be stuck. */
    if (!bw_timer_look(&agreement->patience))
        bw_set_put(agreement->allowed, leader, false);
    const uint8_t *chosen = allowed_by(agreement, vote);
    bool accepts = is_joined && vote->leader == leader && vote->phase == BW_PHASE_FORMING;
    for (size_t i = 0; accepts && i < bw_set_bytes(agreement->ranks); i++)
        accepts = !(chosen[i] & ~agreement->allowed[i]);
    if (accepts)
        bw_set_intersect(agreement->allowed, chosen, agreement->ranks);
    if (accepts || is_open)
        cast(agreement, vote->phase, leader, vote->ballot);
    else
        seek(agreement);
}

static bool counts(const struct bw_agreement *agreement, int rank)
{
    return bw_set_has(agreement->formed, rank) &&
           (!has_exited(agreement, rank) || bw_set_has(agreement->cut_off, rank));
}

/* Chooses the ranks in the ballot that allow each other, and gives whether they are a quorum. */
static bool choose(struct bw_agreement *agreement)
{
    uint8_t *chosen = agreement->chosen;
    int balance = 0;
    int lowest = -1;
    for (int rank = 0; rank < agreement->ranks; rank++)
        bw_set_put(chosen, rank, standing_of(agreement, rank) == IN_BALLOT);
    for (int rank = 0; rank < agreement->ranks; rank++)
        if (bw_set_has(chosen, rank) && rank != agreement->rank)
            bw_set_intersect(chosen, allowed_by(agreement, vote_of(agreement, rank)),
                             agreement->ranks);
    for (int rank = agreement->ranks - 1; rank >= 0; rank--) {
        if (!counts(agreement, rank))
            continue;
        balance += bw_set_has(chosen, rank) ? 1 : -1;
        lowest = rank;
    }
    return balance > 0 || (!balance && bw_set_has(chosen, lowest));
}

/* Lists the ranks that count but are not chosen, and why. */
static void list_absent(const struct bw_agreement *agreement, char *text, size_t size)
{
    static const char *const reasons[] = {
        [IN_BALLOT] = "was left out earlier",
        [EXITED] = "has exited, but was cut off before and may have recovered",
        [SILENT] = "is stopped, frozen or cut off",
        [BARRED] = "has gone another way",
        [LATE] = "did not come before the `connect` deadline",
    };
    int count = 0;
    *text = '\0';
    for (int rank = 0; rank < agreement->ranks; rank++) {
        enum standing standing = standing_of(agreement, rank);
        if (counts(agreement, rank) && !bw_set_has(agreement->chosen, rank) && count++ < 8)
            bw_text_append(text, size, "%srank %d %s", *text ? "; " : "", label_of(agreement, rank),
                           reasons[standing]);
    }
    if (count > 8)
        bw_text_append(text, size, "; and %d more", count - 8);
}

/* Nothing can cut off a rank of this network namespace. */
static void note_cut_off(struct bw_agreement *agreement)
{
    const struct bw_address_list *addresses = agreement->membership->addresses;
    for (int rank = 0; rank < agreement->ranks; rank++)
        if (standing_of(agreement, rank) == SILENT &&
            (!addresses[rank].space || addresses[rank].space != addresses[agreement->rank].space))
            bw_set_put(agreement->cut_off, rank, true);
}

static byway_status decide(struct bw_agreement *agreement, bool is_quorum)
{
    char absent[BW_ERROR_MAX / 2];
    int label = agreement->parent->label;
    /* Ranks that have exited may have gone on without this one first. */
    bw_monitor_catch_up(agreement->parent);
    BW_TRY(check_not_left_out(agreement));
    list_absent(agreement, absent, sizeof absent);
    agreement->gave_verdict = !is_quorum;
    if (!is_quorum) {
        note_cut_off(agreement);
        return bw_fail(BYWAY_ERR_PEER,
                       "too few ranks are with rank %d to recover, and the rest may be going on "
                       "without them: %s. Of the ranks that are not known to have exited it takes "
                       "more than half, or half with the lowest",
                       label, absent);
    }
    if (*absent)
        bw_log(BW_LOG_WARN, "rank %d recovers without ranks that may be alive: %s", label, absent);
    bw_set_intersect(agreement->allowed, agreement->chosen, agreement->ranks);
    cast(agreement, BW_PHASE_FORMING, agreement->rank, agreement->own->ballot);
    return BYWAY_OK;
}

static byway_status lead(struct bw_agreement *agreement)
{
    if (agreement->own->phase != BW_PHASE_JOINED || agreement->own->leader != agreement->rank) {
        cast(agreement, BW_PHASE_JOINED, agreement->rank, ++agreement->membership->ballots);
        agreement->patience = bw_timer_for(agreement->connect);
        agreement->awaited = -1;
    }
    want(agreement, agreement->formed);
    /* A rank that is not allowed matters only if its exit would make a quorum. */
    bool may_gain = false;
    bool is_patient = bw_timer_look(&agreement->patience) > 0;
    for (int rank = 0; rank < agreement->ranks && is_patient; rank++) {
        if (!agreement->voters[rank].wanted || standing_of(agreement, rank) != LATE)
            continue;
        if (bw_set_has(agreement->allowed, rank))
            return BYWAY_OK;
        may_gain = true;
    }
    bool is_quorum = choose(agreement);
    return is_quorum || !may_gain ? decide(agreement, is_quorum) : BYWAY_OK;
}

/* A leader that has given up has done so for its whole ballot. It may have exited since. */
static byway_status hear_verdict(struct bw_agreement *agreement)
{
    int leader = agreement->own->leader;
    const struct bw_message *message =
        leader < 0 ? NULL : agreement->voters[leader].watcher.message;
    struct bw_vote *vote = message ? message->body : NULL;
    if (!shares_ballot(agreement, vote) || is_in_call(vote))
        return BYWAY_OK;
    bw_set_unite(agreement->cut_off, bw_vote_set(vote, BW_SET_CUT_OFF, agreement->ranks),
                 agreement->ranks);
    return bw_notice_raise(&vote->failure);
}

byway_status bw_agree(struct bw_agreement *agreement)
{
    BW_TRY(check_not_left_out(agreement));
    for (;;) {
        BW_TRY(hear_verdict(agreement));
        want(agreement, NULL);
        int leader = find_leader(agreement);
        if (leader == agreement->rank)
            BW_TRY(lead(agreement));
        else if (leader >= 0)
            follow(agreement, leader);
        else
            seek(agreement);
        if (agreement->own->phase == BW_PHASE_FORMING)
            break;
        BW_TRY(watch(agreement, bw_after(BW_TIMER_GAP / 2)));
    }
    int leader = agreement->own->leader;
    want(agreement, leader == agreement->rank ? agreement->allowed : NULL);
    agreement->voters[leader].wanted = leader != agreement->rank;
    return BYWAY_OK;
}

static byway_status check_members(const struct bw_agreement *agreement, bool *is_asking)
{
    for (int rank = 0; rank < agreement->ranks; rank++) {
        enum standing standing = standing_of(agreement, rank);
        const struct bw_vote *vote = vote_of(agreement, rank);
        if (!agreement->voters[rank].wanted)
            continue;
        *is_asking |= agreement->voters[rank].watcher.asking;
        if (standing == IN_BALLOT)
            continue;
        if (vote)
            BW_TRY(bw_notice_raise(&vote->failure));
        return bw_fail(BYWAY_ERR_PEER, "rank %d %s while the group was forming",
                       label_of(agreement, rank),
                       standing == EXITED   ? "exited or was killed"
                       : standing == SILENT ? "was stopped or cut off"
                                            : "gave up");
    }
    return BYWAY_OK;
}

byway_status bw_agreement_watch(void *argument)
{
    struct bw_agreement *agreement = argument;
    struct bw_error before = bw_error_save();
    bool is_asking = false;
    bw_time end = bw_after(TURN);
    do {
        BW_TRY(watch(agreement, is_asking ? end : 0));
        is_asking = false;
        BW_TRY(check_members(agreement, &is_asking));
    } while (is_asking && bw_now() < end);
    bw_error_restore(&before);
    return BYWAY_OK;
}

bool bw_agreement_goes_on(struct bw_agreement *agreement, byway_status status, bool may_exist)
{
    int size = 0;
    if (may_exist)
        bw_set_intersect(agreement->pledged, agreement->allowed, agreement->ranks);
    for (int rank = 0; rank < agreement->ranks; rank++)
        size += bw_set_has(agreement->allowed, rank);
    agreement->tries = size == agreement->tried_size ? agreement->tries + 1 : 1;
    agreement->tried_size = size;
    agreement->gave_verdict =
        agreement->own->leader == agreement->rank && agreement->tries >= TRIES;
    if (agreement->gave_verdict)
        return false;
    bw_notice_fill(&agreement->own->failure, status);
    bw_log(BW_LOG_INFO, "rank %d tries again to recover: %s", agreement->parent->label,
           byway_last_error());
    seek(agreement);
    return true;
}

static void free_agreement(struct bw_agreement *agreement)
{
    atomic_store(&agreement->membership->busy, false);
    free(agreement->chosen);
    free(agreement->present);
    free(agreement->fds);
    free(agreement);
}

byway_status bw_agreement_open(byway_group *parent, const struct bw_timeouts *timeouts,
                               struct bw_agreement **opened)
{
    struct bw_membership *membership = parent->lineage.membership;
    int ranks = membership->ranks;
    struct bw_agreement *agreement = calloc(1, sizeof *agreement + ranks * sizeof(struct voter));
    if (!agreement)
        return bw_fail_memory();
    if (atomic_exchange(&membership->busy, true)) {
        free(agreement);
        return bw_fail(BYWAY_ERR_ARGUMENT,
                       "another thread of rank %d is recovering this group, or one of its line",
                       parent->label);
    }
    *agreement = (struct bw_agreement){
        .parent = parent,
        .membership = membership,
        .own = membership->vote,
        .rank = membership->rank,
        .ranks = ranks,
        .formed = bw_vote_set(membership->vote, BW_SET_FORMED, ranks),
        .pledged = bw_vote_set(membership->vote, BW_SET_PLEDGED, ranks),
        .cut_off = bw_vote_set(membership->vote, BW_SET_CUT_OFF, ranks),
        .allowed = bw_vote_set(membership->vote, BW_SET_ALLOWED, ranks),
        .chosen = calloc(1, bw_set_bytes(ranks)),
        .present = calloc(1, bw_set_bytes(ranks)),
        .fds = calloc(ranks, sizeof(struct pollfd[BW_DIAL_FDS])),
        .connect = timeouts->connect,
        .reach = 1,
        .widen_at = bw_after(WIDENING),
        .awaited = -1,
        .lost = byway_group_lost_rank(parent),
    };
    if (!agreement->chosen || !agreement->present || !agreement->fds) {
        free_agreement(agreement);
        return bw_fail_memory();
    }
    for (int rank = 0, count = 0; rank < ranks; rank++) {
        struct voter *voter = &agreement->voters[rank];
        voter->parent_rank = bw_set_has(parent->lineage.members, rank) ? count++ : -1;
        if (voter->parent_rank < 0)
            continue;
        /* On a file server, another host's socket in the shared folder refuses every dial. */
        bool is_near =
            bw_may_share_kernel(&parent->infos[parent->rank], &parent->infos[voter->parent_rank]);
        voter->watcher = (struct bw_watcher){
            &parent->control.access,
            &membership->addresses[rank],
            is_near ? BW_WAY_ANY : BW_WAY_TCP,
            bw_vote_bytes(ranks),
            bw_earlier(timeouts->peer,
                       voter->parent_rank == agreement->lost ? LAST_CHANCE : INT64_MAX),
            timeouts->peer};
    }
    agreement->own->failure = (struct bw_notice){0};
    list_present(agreement);
    cast(agreement, BW_PHASE_SEEKING, -1, 0);
    *opened = agreement;
    return BYWAY_OK;
}

byway_status bw_agreement_close(struct bw_agreement *agreement, byway_status outcome)
{
    struct bw_vote *own = agreement->own;
    struct bw_notice notice;
    bw_notice_fill(&notice, outcome);
    own->failure = notice;
    if (outcome == BYWAY_OK) {
        bw_set_intersect(agreement->formed, agreement->allowed, agreement->ranks);
        memset(agreement->cut_off, 0, bw_set_bytes(agreement->ranks));
    }
    /* Ranks that were left out of a group which formed nowhere get another chance. */
    bw_set_intersect(agreement->pledged, agreement->formed, agreement->ranks);
    memcpy(agreement->allowed, agreement->pledged, bw_set_bytes(agreement->ranks));
    cast(agreement, BW_PHASE_IDLE, agreement->gave_verdict ? own->leader : -1, own->ballot);
    for (int rank = 0; rank < agreement->ranks; rank++)
        bw_watcher_stop(&agreement->voters[rank].watcher);
    free_agreement(agreement);
    return bw_notice_raise(&notice);
}
