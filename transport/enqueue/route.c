/*
 * Two kernels settle a copy in place as they meet. Two streams must do so at their posts: a message
 * goes in place if the rank that posts it first has a buffer that the other has mapped. The first
 * rank then only waits, and the second enqueues the copy.
 */
#include "transport/enqueue/route.h"

#include "transport/exec/method.h"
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
        call->signature |= call->by_gpudirect ? BW_SIGN_GPUDIRECT : 0;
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

/* Returns how many messages the peer had posted before this end's. Releases this end's signatures
 * and offers to the peer's claim, and acquires the peer's. */
static uint64_t claim(struct bw_end *end)
{
    bw_u64 before = bw_load(&end->channel->claimed);
    while (before < end->posted &&
           !__atomic_compare_exchange_n(&end->channel->claimed, &before, end->posted, true,
                                        __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE))
        ;
    return before;
}

static uint64_t peer_offer(const struct bw_end *end, const struct bw_call *call)
{
    uint64_t theirs = bw_peer_signature(end, call->number);
    if (!(theirs & BW_SIGN_OFFER) || (theirs & BW_SIZE_MAX) != call->bytes)
        return 0;
    return end->channel->offers[!end->role][call->number % BW_WINDOW];
}

static void route_in_place(struct bw_end *end, struct bw_call *call, bool second)
{
    if (second && (call->remote = peer_offer(end, call))) {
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
        if (call->on_device && !call->lease)
            call->method = by_kernel ? &bw_kernel_method : &bw_pump_method;
        else if (call->has_stream || call->lease)
            call->method = &bw_gate_method;
    }
    if (!any_large || !end->peer->lends)
        return;

    uint64_t claimed = claim(end);
    for (struct bw_call *call = calls; call; call = call->next)
        if (call->bytes >= BW_IN_PLACE)
            route_in_place(end, call, call->number < claimed);
}

uint64_t bw_route_borrow(struct bw_end *end, const struct bw_call *call)
{
    bool second = end->peer->lends && call->bytes >= BW_IN_PLACE && call->number < claim(end);
    return second ? peer_offer(end, call) : 0;
}
