#include "transport/group/control.h"

#include <string.h>

#include "base/log.h"
#include "transport/bootstrap/rendezvous.h"
#include "transport/group/failure.h"
#include "transport/link/pattern.h"

static bool is_written(void *argument)
{
    const struct bw_peer *peer = argument;
    return bw_mux_is_written(peer->control.channel) || bw_failed(peer->group) ||
           !bw_is_present(peer);
}

byway_status bw_control_send(struct bw_peer *peer, const struct bw_control_message *outgoing)
{
    byway_group *group = peer->group;
    BW_TRY(bw_group_check(group));
    byway_status status = atomic_load(&peer->control.linked)
                              ? bw_mux_send(peer->control.channel, outgoing)
                              : bw_fail(BYWAY_ERR_MISMATCH, "the two have no control link");
    if (status == BYWAY_OK &&
        !bw_wait_until(is_written, peer, bw_after(group->config->timeouts.peer)))
        status = bw_fail(BYWAY_ERR_TIMEOUT, "it took nothing before the `peer` deadline");
    if (status == BYWAY_OK || bw_failed(group))
        return bw_group_check(group);
    if (status == BYWAY_ERR_PEER)
        return BYWAY_OK;
    return bw_group_fail(group, bw_fail(status, "rank %d cannot write to rank %d: %s", group->label,
                                        peer->label, byway_last_error()));
}

bool bw_control_offer(struct bw_peer *peer, const struct bw_control_message *outgoing)
{
    return bw_mux_send(peer->control.channel, outgoing) == BYWAY_OK;
}

static struct bw_message *take(struct bw_peer *peer, struct bw_message_queue *inbox)
{
    pthread_mutex_lock(&peer->group->control.inbox_lock);
    struct bw_message *message = inbox->first;
    if (message) {
        inbox->first = message->next;
        atomic_fetch_sub(&peer->group->registry.chores, inbox == &peer->control.inbox);
    }
    pthread_mutex_unlock(&peer->group->control.inbox_lock);
    return message;
}

struct bw_message *bw_control_take(struct bw_peer *peer)
{
    return take(peer, &peer->control.inbox);
}

void bw_control_close(struct bw_peer *peer)
{
    for (struct bw_message *message; (message = take(peer, &peer->control.inbox)) ||
                                     (message = take(peer, &peer->control.rows));)
        bw_message_free(message);
    bw_mux_close(peer->control.channel);
}

static struct bw_message_queue *inbox_for(struct bw_peer *peer, enum bw_step step)
{
    return step == BW_STEP_GATHER ? &peer->control.rows : &peer->control.inbox;
}

void bw_control_deliver(struct bw_peer *peer, struct bw_message *message)
{
    byway_group *group = peer->group;
    struct bw_message_queue *inbox = inbox_for(peer, message->step);
    pthread_mutex_lock(&group->control.inbox_lock);
    *(inbox->first ? &inbox->last->next : &inbox->first) = message;
    inbox->last = message;
    atomic_fetch_add(&group->registry.chores, inbox == &peer->control.inbox);
    pthread_mutex_unlock(&group->control.inbox_lock);
    bw_wake_word(&group->control.inbox_doorbell);
    bw_ring_doorbell(group->shared_block);
}

/* Only a split gathers in a group that has formed. A late rank is waited for as in an operation. */
static byway_status bear_with_split(const struct bw_peer *peer, bw_time waited, bw_time *warn_at)
{
    const byway_group *group = peer->group;
    bool is_over = waited >= group->config->timeouts.operation;
    if (!is_over && waited < *warn_at)
        return BYWAY_OK;
    bw_error_set(
        "rank %d has waited %.1f s%s in byway_group_split(): rank %d is alive, but it or a "
        "rank behind it has not called that",
        group->label, bw_seconds(waited), is_over ? ", the `operation` deadline," : "",
        peer->label);
    /* The ranks that are waiting for the result cannot say who is late. */
    if (!is_over && peer->rank > group->rank)
        bw_log(BW_LOG_WARN, "%s", byway_last_error());
    *warn_at = bw_next_warning(group, waited);
    return is_over ? BYWAY_ERR_TIMEOUT : BYWAY_OK;
}

static byway_status await_message(struct bw_peer *peer, enum bw_step step,
                                  struct bw_message **message)
{
    byway_group *group = peer->group;
    const struct bw_timeouts *timeouts = &group->config->timeouts;
    /* In set-up, the peer may first have to sit out a trial with each rank of its host. */
    bw_time trials = atomic_load(&group->open) ? 0 : (bw_time)bw_min(group->ranks, 64);
    bw_time limit = timeouts->connect + trials * timeouts->probe;
    bw_time warn_at = bw_next_warning(group, 0);
    struct bw_timer timer = bw_timer_for(INT64_MAX);
    for (;;) {
        uint32_t doorbell = atomic_load(&group->control.inbox_doorbell);
        bool left = atomic_load(&peer->left); /* first: after this it sends nothing */
        BW_TRY(bw_group_check(group));
        if ((*message = take(peer, inbox_for(peer, step))))
            return BYWAY_OK;
        if (left)
            return bw_fail(BYWAY_ERR_PEER,
                           "rank %d left the group while rank %d was waiting for it", peer->label,
                           group->label);
        bw_time waited = INT64_MAX - bw_timer_look(&timer);
        if (step == BW_STEP_GATHER && atomic_load(&group->formed))
            BW_TRY(bear_with_split(peer, waited, &warn_at));
        else if (waited >= limit)
            return bw_fail(BYWAY_ERR_TIMEOUT,
                           "rank %d is alive, but %s did not finish setting up with rank %d before "
                           "the `connect` deadline",
                           peer->label, step == BW_STEP_GATHER ? "it, or a rank behind it," : "it",
                           group->label);
        bw_wait_word(&group->control.inbox_doorbell, doorbell, bw_after(BW_TIMER_GAP));
    }
}

byway_status bw_control_expect(struct bw_peer *peer, enum bw_step step, void *body, size_t bytes,
                               struct bw_message **message)
{
    byway_group *group = peer->group;
    struct bw_message *taken;
    BW_TRY(await_message(peer, step, &taken));
    byway_status status = bw_message_open(taken, step, body, bytes);
    if (status == BYWAY_OK && message)
        *message = taken;
    else
        bw_message_free(taken);
    if (status != BYWAY_OK)
        return bw_fail(status, "rank %d is out of step with rank %d: %s", group->label, peer->label,
                       byway_last_error());
    return BYWAY_OK;
}

byway_status bw_control_swap(struct bw_peer *peer, const struct bw_control_message *mine,
                             void *theirs, struct bw_message **message)
{
    BW_TRY(bw_control_send(peer, mine));
    return bw_control_expect(peer, mine->step, theirs, mine->bytes, message);
}

byway_status bw_control_agree(struct bw_peer *peer, enum bw_step step, struct bw_trial *trial)
{
    struct bw_trial sides[2];
    int own = bw_own_index(peer);
    sides[own] = *trial;
    BW_TRY(bw_control_swap(peer, &(struct bw_control_message){step, trial, sizeof *trial},
                           &sides[!own], NULL));
    bw_trial_merge(&sides[0], &sides[1], trial);
    return BYWAY_OK;
}

byway_status bw_control_gather(byway_group *group, const void *mine, void *all, size_t row_bytes)
{
    int rank = group->rank;
    int run = bw_tree_run(rank, group->ranks);
    char *rows = row_bytes ? all : &(char){0};
    struct bw_control_message up = {BW_STEP_GATHER, rows + rank * row_bytes, run * row_bytes};
    struct bw_control_message down = {BW_STEP_GATHER, rows, group->ranks * row_bytes};
    if (row_bytes)
        memmove(rows + rank * row_bytes, mine, row_bytes);
    for (int child = rank + 1; child < rank + run; child += child - rank)
        BW_TRY(bw_control_expect(&group->peers[child], BW_STEP_GATHER, rows + child * row_bytes,
                                 bw_tree_run(child, group->ranks) * row_bytes, NULL));
    if (rank) {
        struct bw_peer *parent = &group->peers[bw_tree_parent(rank)];
        BW_TRY(bw_control_send(parent, &up));
        BW_TRY(bw_control_expect(parent, BW_STEP_GATHER, rows, down.bytes, NULL));
        /* Callers rely on their own row being intact. */
        if (row_bytes && memcmp(rows + rank * row_bytes, mine, row_bytes) != 0)
            return bw_fail(BYWAY_ERR_MISMATCH, "what rank %d gave came back changed from rank %d",
                           group->label, parent->label);
    }
    for (int child = rank + 1; child < rank + run; child += child - rank)
        BW_TRY(bw_control_send(&group->peers[child], &down));
    return BYWAY_OK;
}

bool bw_control_has_retired(struct bw_peer *peer)
{
    struct bw_message *message;
    while (bw_mux_receive(peer->control.channel, &message) == BYWAY_OK) {
        peer->control.retired |= message->step == BW_STEP_RETIRED;
        bw_message_free(message);
    }
    return peer->control.retired;
}

int bw_rounds(const byway_group *group)
{
    return group->ranks;
}

struct bw_peer *bw_partner(byway_group *group, int round)
{
    int rank = (round + group->ranks - group->rank) % group->ranks;
    return rank == group->rank || group->peers[rank].remote ? NULL : &group->peers[rank];
}
