#include "transport/agent/transfer.h"

#include <inttypes.h>
#include <sched.h>
#include <stdlib.h>

#include "transport/agent/peer.h"

void bw_transfer_drop(byway_transfer *transfer)
{
    if (--transfer->references)
        return;
    bw_peer_drop(transfer->peer);
    free(transfer);
}

void bw_transfer_enqueue(byway_transfer *transfer, struct bw_transfer_queue *queue)
{
    if (transfer->queue)
        TAILQ_REMOVE(transfer->queue, transfer, queued);
    transfer->queue = queue;
    if (queue)
        TAILQ_INSERT_TAIL(queue, transfer, queued);
}

static void finish(byway_transfer *transfer)
{
    byway_peer *peer = transfer->peer;
    bw_transfer_enqueue(transfer, NULL);
    LIST_REMOVE(transfer, entry);
    if (transfer->local) {
        for (size_t i = 0; i < transfer->local->region_count; i++)
            bw_region_unuse(transfer->local->regions[i]);
        bw_table_drop(transfer->local);
        bw_table_drop(transfer->remote);
    }
    if (transfer->import)
        bw_region_drop(transfer->import);
    if (transfer->list)
        bw_kernel_list_return(peer, transfer->list);
    free(transfer->spans);
    free(transfer->notification);
    transfer->is_over = true;
    bw_agent_wake(peer->side.agent);
    bw_transfer_drop(transfer);
}

void bw_transfer_advance(byway_transfer *transfer)
{
    bool has_failed = bw_transfer_has_failed(transfer);
    if (transfer->is_over || transfer->touches ||
        (!has_failed && (transfer->queue || transfer->requests)))
        return;
    if (has_failed || !transfer->notification)
        finish(transfer);
    else
        bw_transfer_enqueue(transfer, &transfer->peer->to_request);
}

void bw_transfer_start(byway_transfer *transfer, byway_peer *peer)
{
    transfer->peer = peer;
    transfer->references = 2;
    transfer->timer = bw_timer_for(transfer->timeout);
    peer->references++;
    LIST_INSERT_HEAD(&peer->transfers, transfer, entry);
    if (transfer->bytes || (transfer->verb != BW_VERB_PUT && transfer->verb != BW_VERB_GET))
        bw_transfer_enqueue(transfer, transfer->list ? &peer->to_launch : &peer->to_request);
    if (peer->failure.status != BYWAY_OK)
        bw_transfer_fail(transfer, bw_notice_raise(&peer->failure));
    else
        bw_transfer_advance(transfer);
    bw_side_wake(&peer->side);
}

static const char *noun_for(const byway_transfer *transfer)
{
    switch (transfer->verb) {
    case BW_VERB_PING:
        return "the first message";
    case BW_VERB_IMPORT:
        return "the import of a key";
    default:
        return !transfer->bytes                ? "a notification"
               : transfer->verb == BW_VERB_PUT ? "a put"
                                               : "a get";
    }
}

void bw_transfer_fail(byway_transfer *transfer, byway_status status)
{
    byway_peer *peer = transfer->peer;
    if (transfer->is_over || bw_transfer_has_failed(transfer))
        return;
    const char *path = byway_path_name(atomic_load(&peer->path));
    if (transfer->bytes)
        bw_error_set("%s: %s over %s ended after %" PRIu64 " of %" PRIu64 " bytes: %s",
                     peer->side.title, noun_for(transfer), path, transfer->crossed, transfer->bytes,
                     byway_last_error());
    else
        bw_error_set("%s: %s over %s failed: %s", peer->side.title, noun_for(transfer), path,
                     byway_last_error());
    bw_notice_fill(&transfer->outcome, status);
    transfer->timer = bw_timer_for(peer->side.agent->config->timeouts.stall);
    if (transfer->queue != &peer->launched)
        bw_transfer_enqueue(transfer, NULL);
    if (transfer->list && transfer->touches)
        bw_kernel_list_cancel(transfer->list);
    bw_transfer_advance(transfer);
}

bool bw_transfer_review(byway_transfer *transfer)
{
    if (transfer->is_over)
        return true;
    if (bw_timer_look(&transfer->timer))
        return false;
    if (bw_transfer_has_failed(transfer))
        return true;
    bool ends = !transfer->touches;
    bw_transfer_fail(
        transfer, bw_fail(BYWAY_ERR_TIMEOUT, "its deadline of %.3g s passed while it waited for %s",
                          bw_seconds(transfer->timeout), transfer->list ? "its GPU" : "the peer"));
    return ends;
}

static byway_status outcome_of(const byway_transfer *transfer)
{
    if (transfer->is_over)
        return bw_notice_raise(&transfer->outcome);
    return bw_fail(
        BYWAY_ERR_LENT,
        "the memory stays lent, since a copy had not stopped by the `stall` deadline: %s",
        transfer->outcome.text);
}

byway_status bw_transfer_wait(byway_transfer *transfer)
{
    while (!bw_transfer_review(transfer))
        bw_agent_sleep(transfer->peer->side.agent, transfer->timer.left);
    return outcome_of(transfer);
}

static byway_status lock_for(const byway_transfer *transfer, byway_agent **agent)
{
    *agent = transfer ? transfer->peer->side.agent : NULL;
    BW_TRY(bw_agent_usable(*agent, "transfer"));
    bw_agent_lock(*agent);
    return BYWAY_OK;
}

byway_status byway_transfer_test(byway_transfer *transfer, bool *done)
{
    byway_agent *agent;
    if (!done)
        return bw_fail(BYWAY_ERR_ARGUMENT, "byway_transfer_test: `done` is NULL");
    BW_TRY(lock_for(transfer, &agent));
    bool has_ended = bw_transfer_review(transfer);
    byway_status status = has_ended ? outcome_of(transfer) : BYWAY_OK;
    bw_agent_unlock(agent);
    if (!has_ended) /* a caller that polls must not keep the side's thread from a core */
        sched_yield();
    if (status == BYWAY_OK)
        *done = has_ended;
    return status;
}

byway_status byway_transfer_wait(byway_transfer *transfer)
{
    byway_agent *agent;
    BW_TRY(lock_for(transfer, &agent));
    byway_status status = bw_transfer_wait(transfer);
    bw_agent_unlock(agent);
    return status;
}

static byway_status cancel(byway_transfer *transfer)
{
    bw_transfer_fail(transfer, bw_fail(BYWAY_ERR_CANCELLED, "it was cancelled"));
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): the handle is a reference */
    return bw_transfer_wait(transfer);
}

byway_status byway_transfer_cancel(byway_transfer *transfer)
{
    byway_agent *agent;
    BW_TRY(lock_for(transfer, &agent));
    byway_status status = cancel(transfer);
    bw_agent_unlock(agent);
    return status;
}

byway_status byway_transfer_free(byway_transfer *transfer)
{
    byway_agent *agent;
    if (lock_for(transfer, &agent) != BYWAY_OK)
        return BYWAY_OK;
    bool is_lent = !transfer->is_over && cancel(transfer) == BYWAY_ERR_LENT;
    bw_transfer_drop(transfer);
    bw_agent_unlock(agent);
    if (!is_lent)
        bw_sides_tidy();
    return is_lent ? BYWAY_ERR_LENT : BYWAY_OK;
}
