/*
 * Two kernels agree on a zero-copy transfer when they run. Two streams must agree when they are
 * posted: a message goes in place if the rank that posts it first has a buffer that the other has
 * mapped. The first rank then only waits, and the second enqueues the copy.
 */
#include "transport/enqueue/route.h"

#include "transport/exec/kernel/messages.h"
#include "transport/exec/stream/lending.h"
#include "transport/exec/stream/messages.h"
#include "transport/path/mapped/registry.h"
#include "transport/path/net/direct.h"

static bool joins_kernels(const struct bw_end *end)
{
    return !end->conn->fifos[BW_FIFO_DEVICE].flags;
}

void bw_route_prepare(struct bw_end *end, struct bw_call *calls)
{
    if (end->peer->remote)
        bw_direct_prepare(end, calls);
    for (struct bw_call *call = calls; call && (end->peer->lends || joins_kernels(end));
         call = call->next)
        if (call->on_device && call->bytes >= BW_IN_PLACE)
            call->registration = bw_registry_find(end->peer, call->buffer, call->bytes);
}

void bw_route_sign(struct bw_end *end, struct bw_call *calls)
{
    const struct bw_call *before = NULL;
    for (struct bw_call *call = calls; call; before = call, call = call->next) {
        if (!end->mapped || !call->registration || !(call->lent = bw_registry_lend(end, call)))
            continue;
        if (!end->peer->lends) {
            bw_store(&end->lent_until, call->number + 1);
            continue;
        }

        end->channel->offers[end->role][call->number % BW_WINDOW] = call->lent;
        call->signature |= BW_SIGN_OFFER;
        if (before && before->signature & BW_SIGN_OFFER && bw_same_stream(before, call))
            call->signature |= BW_SIGN_JOINED;
    }
}

static void route_in_place(struct bw_end *end, struct bw_call *call, bool second)
{
    if (second && (call->remote = bw_lending_offer(end, call))) {
        call->method = call->on_device ? &bw_direct_method : &bw_bridge_method;
        end->bytes_in_place += call->on_device ? call->bytes : 0;
    } else if (!second && call->signature & BW_SIGN_OFFER) {
        call->method = &bw_lend_method;
        end->bytes_in_place += call->bytes;
        bw_store(&end->lent_until, call->number + 1);
    }
}

void bw_route_choose(struct bw_end *end, struct bw_call *calls)
{
    bool by_kernel = bw_own_executor(end->source.group, BW_MESSAGES) == BW_EXECUTOR_KERNEL;
    bool any_large = false;
    for (struct bw_call *call = calls; call; call = call->next) {
        any_large |= call->bytes >= BW_IN_PLACE;
        if (call->on_device && !call->region_ref)
            call->method = by_kernel ? &bw_kernel_method : &bw_pipeline_method;
        else if (call->has_stream || call->region_ref)
            call->method = &bw_stream_fence_method;
    }
    if (!any_large || !end->peer->lends)
        return;

    uint64_t claimed = bw_lending_claim(end);
    for (struct bw_call *call = calls; call; call = call->next)
        if (call->bytes >= BW_IN_PLACE)
            route_in_place(end, call, call->number < claimed);
}
