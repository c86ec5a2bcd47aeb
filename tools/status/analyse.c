/* From the ranks' reports to who waits for whom, each rank's state, and the degraded pairs. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "tools/status/view.h"
#include "transport/group/call_log.h"

/* The ranks answer at different moments. So a call counts as waiting only if it began before any of
 * them answered, and this long before: see bw_view_analyse(). */
#define SHORTEST_WAIT 0.1

/* A call is `waiting`, not `moving`, once the monitor has seen no progress for a few ticks. */
#define STALLED 0.5

static bool has_lasted(const struct bw_status_call *call, enum bw_call_phase phase, double seconds)
{
    return call->phase == phase && bw_seconds(call->lasted) >= seconds;
}

static struct bw_view_call name_collective(const struct bw_status_rank *report)
{
    const struct bw_status_call *status = &report->collective;
    struct bw_view_call call = {"", status->number, bw_seconds(status->lasted),
                                bw_seconds(status->stalled)};
    char summary[BW_CALL_TEXT];
    if (status->phase == BW_BEGUN)
        snprintf(call.text, sizeof call.text, "collective #%" PRIu64 " (%s)", status->number,
                 bw_summary_text(&report->summary, summary));
    else
        snprintf(call.text, sizeof call.text, "collective #%" PRIu64, status->number);
    return call;
}

/* The message of a record's `role`, as the end that has `shown` sees it. */
static struct bw_view_call name_message(const struct bw_status_peer *record, int role, int shown,
                                        const struct bw_view_rank *other)
{
    const struct bw_status_call *status = &record->messages[role];
    struct bw_view_call call = {"", 0, bw_seconds(status->lasted), bw_seconds(status->stalled)};
    snprintf(call.text, sizeof call.text, "%s #%" PRIu64 " (%" PRIu64 " bytes %s rank %d)",
             shown == BW_SENDER ? "send" : "receive", status->number, record->bytes[role],
             shown == BW_SENDER ? "to" : "from", other->label);
    return call;
}

/* For each rank, the most telling of what its peers' links to it say. The caller frees it. */
static enum bw_status_link *find_links(struct bw_view_group *group)
{
    enum bw_status_link *links = bw_view_allocate(group->size, sizeof *links);
    BW_EACH_RANK (rank, group) {
        BW_EACH_RECORD (record, rank) {
            struct bw_view_rank *peer = &group->ranks[record->rank];
            links[peer->rank] = bw_max(links[peer->rank], record->link);
            if (!peer->report && record->link == BW_LINK_UNHEARD)
                peer->call.seconds = fmax(peer->call.seconds, bw_seconds(record->silent));
        }
    }
    return links;
}

/* For a rank that no link leads to. It lies behind ranks that have left, or behind lost ones, and
 * is taken to share their fate only if it shares their host. */
static enum bw_state state_behind(const struct bw_view_rank *rank, const enum bw_status_link *links)
{
    enum bw_state state = BW_STATE_LEFT;
    BW_EACH_RANK (other, rank->group) {
        if (!links[other->rank] || other->state > BW_STATE_SILENT)
            continue;
        if (!strcmp(other->host, rank->host))
            return BW_STATE_SILENT;
        state = BW_STATE_UNREACHED;
    }
    return state;
}

/* The states of the ranks that have not answered. */
static void find_missing(struct bw_view_group *group)
{
    enum bw_status_link *links = find_links(group);
    BW_EACH_RANK (rank, group) {
        if (rank->report)
            rank->state = BW_STATE_IDLE;
        else if (rank->process->answer || links[rank->rank] == BW_LINK_LEFT)
            rank->state = BW_STATE_LEFT;
        else
            rank->state = links[rank->rank] == BW_LINK_CLOSED ? BW_STATE_DEAD : BW_STATE_SILENT;
    }
    BW_EACH_RANK (rank, group)
        if (!links[rank->rank] && !rank->process->answer && !rank->process->asked)
            rank->state = state_behind(rank, links);
    free(links);
}

/* Whom a wait is best blamed on: the lower, the better. */
static int blame_order(const struct bw_view_rank *rank)
{
    return !rank->report ? 0 : 1 + (rank->blocker != NULL);
}

static bool is_longest_waiter(const struct bw_view_rank *rank, const struct bw_status_call *call)
{
    return !rank->waiter || bw_seconds(call->lasted) > rank->wanted.seconds;
}

static void note_message_wait(struct bw_view_rank *rank, const struct bw_status_peer *record,
                              int role)
{
    struct bw_view_rank *peer = &rank->group->ranks[record->rank];
    const struct bw_status_call *mine = &record->messages[role];
    const struct bw_status_call *theirs = &bw_view_record(peer, rank)->messages[!role];
    bool is_late = theirs->number <= mine->number && theirs->phase != BW_BEGUN;
    if (is_late && is_longest_waiter(peer, mine)) {
        peer->waiter = rank;
        peer->wanted = name_message(record, role, !role, rank);
        peer->has_posted = theirs->phase == BW_POSTED;
    }
    if (is_late == (rank->blocker != NULL) ? bw_seconds(mine->lasted) > rank->wait.seconds
                                           : is_late) {
        rank->wait = name_message(record, role, role, peer);
        rank->blocker = is_late ? peer : NULL;
    }
}

static void find_message_waits(struct bw_view_group *group, double shortest)
{
    BW_EACH_RANK (rank, group)
        BW_EACH_RECORD (record, rank)
            for (int role = 0; role < 2; role++)
                if (has_lasted(&record->messages[role], BW_BEGUN, shortest))
                    note_message_wait(rank, record, role);
}

static uint64_t number_of(const struct bw_view_rank *rank)
{
    return rank->report ? rank->report->collective.number : 0;
}

static bool waits_in_collective(const struct bw_view_rank *rank, double shortest)
{
    return rank->report && has_lasted(&rank->report->collective, BW_BEGUN, shortest);
}

/* Ranks that only send can be some calls ahead of the rest. */
static void find_collective_waits(struct bw_view_group *group, double shortest)
{
    struct bw_view_rank *first = NULL; /* who has waited longest in the earliest call */
    struct bw_view_rank *last = NULL;
    struct bw_view_rank *blocker = NULL;
    BW_EACH_RANK (rank, group) {
        if (!waits_in_collective(rank, shortest))
            continue;
        if (!first || number_of(rank) < number_of(first) ||
            (number_of(rank) == number_of(first) &&
             rank->report->collective.lasted > first->report->collective.lasted))
            first = rank;
        if (!last || number_of(rank) > number_of(last))
            last = rank;
    }
    if (!first || !last)
        return;
    BW_EACH_RANK (rank, group) {
        struct bw_view_rank *waiter = number_of(rank) <= number_of(first) ? first : last;
        if (rank->report
                ? rank->report->collective.phase == BW_BEGUN || number_of(rank) > number_of(waiter)
                : rank->state > BW_STATE_SILENT)
            continue;
        rank->waiter = waiter;
        rank->wanted = name_collective(waiter->report);
        rank->has_posted = rank->report && rank->report->collective.phase == BW_POSTED;
        if (!blocker || blame_order(rank) < blame_order(blocker))
            blocker = rank;
    }
    BW_EACH_RANK (rank, group) {
        if (!waits_in_collective(rank, shortest) || (rank->blocker && !blocker))
            continue;
        rank->wait = name_collective(rank->report);
        rank->blocker = blocker;
    }
}

static bool is_down(const struct bw_status_peer *record)
{
    return record->link == BW_LINK_UNHEARD ||
           (record->path == BYWAY_PATH_RDMA && record->rails && !record->rails_up);
}

/* A link holds a call up if one end has data that it cannot send, and the other waits for it. */
static bool holds_up(const struct bw_view_rank *sender, const struct bw_view_rank *receiver)
{
    const struct bw_status_peer *out = bw_view_record(sender, receiver);
    const struct bw_status_peer *in = bw_view_record(receiver, sender);
    if (waits_in_collective(receiver, BW_LONG_WAIT) && in->holds_up >> BW_RECEIVER & 1 &&
        (out->holds_up >> BW_SENDER & 1 || is_down(in)))
        return true;
    return has_lasted(&in->messages[BW_RECEIVER], BW_BEGUN, BW_LONG_WAIT) &&
           (has_lasted(&out->messages[BW_SENDER], BW_BEGUN, BW_LONG_WAIT) ||
            out->messages[BW_SENDER].number > in->messages[BW_RECEIVER].number);
}

/* Those that are waited for and do not wait themselves. Failing that, those that wait in a circle;
 * and if nobody is late, the ends of the links that hold calls up. */
static void find_causes(struct bw_view_group *group)
{
    for (int pass = 0; pass < 2 && !group->cause_count; pass++) {
        BW_EACH_RANK (rank, group) {
            rank->is_cause = rank->waiter && (pass || !rank->blocker);
            group->cause_count += rank->is_cause;
        }
    }
    if (group->cause_count)
        return;
    BW_EACH_RANK (rank, group) {
        BW_EACH_RECORD (record, rank) {
            struct bw_view_rank *peer = &group->ranks[record->rank];
            if (!peer->report || !holds_up(rank, peer))
                continue;
            rank->slow_to = peer;
            peer->slow_to = peer->slow_to ? peer->slow_to : rank;
        }
    }
    BW_EACH_RANK (rank, group) {
        rank->is_cause = rank->slow_to != NULL;
        group->cause_count += rank->is_cause;
    }
}

/* For a rank that neither waits nor is waited for. */
static void find_own_state(struct bw_view_rank *rank, double shortest)
{
    bool moves = rank->report->collective.phase != BW_NOT_POSTED;
    if (has_lasted(&rank->report->collective, BW_POSTED, shortest))
        rank->call = name_collective(rank->report);
    BW_EACH_RECORD (record, rank) {
        for (int role = 0; role < 2; role++) {
            moves |= record->messages[role].phase != BW_NOT_POSTED;
            if (has_lasted(&record->messages[role], BW_POSTED, fmax(shortest, rank->call.seconds)))
                rank->call = name_message(record, role, role, &rank->group->ranks[record->rank]);
        }
    }
    rank->state = *rank->call.text ? BW_STATE_STREAM_BUSY : moves ? BW_STATE_MOVING : BW_STATE_IDLE;
}

static void find_state(struct bw_view_rank *rank, double shortest)
{
    if (rank->is_cause && rank->waiter) {
        rank->call = rank->wanted;
        if (rank->report)
            rank->state = rank->has_posted ? BW_STATE_STREAM_BUSY : BW_STATE_NOT_POSTED;
    } else if (*rank->wait.text) {
        rank->call = rank->wait;
        rank->state =
            rank->blocker || rank->wait.stalled >= STALLED ? BW_STATE_WAITING : BW_STATE_MOVING;
    } else if (rank->report) {
        find_own_state(rank, shortest);
    }
}

static const char *why_degraded(const struct bw_view_rank *rank, const struct bw_view_rank *peer)
{
    const struct bw_status_peer *record = bw_view_record(rank, peer);
    if (record->link == BW_LINK_UNHEARD && peer->report && !*rank->group->error)
        return "cut";
    if (record->rails_up < record->rails)
        return "rails";
    if (rank->slow_to == peer)
        return "slow";
    return record->fell_back_from && record->fell_back_from - 1 != record->path ? "fallback" : NULL;
}

/* Either end may know of it. With no list yet, it only counts. */
static void list_pairs(struct bw_view_group *group)
{
    group->pair_count = 0;
    BW_EACH_RANK (rank, group) {
        BW_EACH_RECORD (record, rank) {
            const struct bw_view_rank *peer = &group->ranks[record->rank];
            const char *cause = why_degraded(rank, peer);
            if (!cause || (peer < rank && why_degraded(peer, rank)))
                continue;
            if (group->pairs)
                group->pairs[group->pair_count] = (struct bw_view_pair){
                    {peer < rank ? peer : rank, peer < rank ? rank : peer}, record, cause};
            group->pair_count++;
        }
    }
}

static int gpu_of(const struct bw_view_rank *rank)
{
    return rank->report ? rank->report->gpu : BYWAY_GPU_NONE;
}

/* If a process has two ranks of one group on one GPU, nothing tells which thread has which. */
static void find_workers(const struct bw_view_process *process)
{
    bool is_known = true;
    for (const struct bw_view_rank *rank = process->ranks; rank && rank->next; rank = rank->next)
        is_known &= rank->group != rank->next->group || gpu_of(rank) != gpu_of(rank->next);
    for (struct bw_view_rank *rank = process->ranks; rank; rank = rank->next) {
        rank->worker = is_known ? process->ranks : rank;
        while (gpu_of(rank->worker) != gpu_of(rank))
            rank->worker = rank->worker->next;
    }
}

void bw_view_analyse(struct bw_view *view)
{
    double shortest = SHORTEST_WAIT + view->span;
    for (const struct bw_view_process *process = view->processes; process; process = process->next)
        find_workers(process);
    BW_EACH_GROUP (group, view) {
        find_missing(group);
        if (!*group->error) {
            find_message_waits(group, shortest);
            find_collective_waits(group, shortest);
            find_causes(group);
            BW_EACH_RANK (rank, group)
                find_state(rank, shortest);
        }
        list_pairs(group);
        group->pairs = bw_view_allocate(group->pair_count, sizeof *group->pairs);
        list_pairs(group);
    }
}
