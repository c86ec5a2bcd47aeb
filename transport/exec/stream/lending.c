#include "transport/exec/stream/lending.h"

uint64_t bw_lending_claim(struct bw_end *end)
{
    bw_u64 before = bw_load(&end->channel->claimed);
    while (before < end->posted &&
           !__atomic_compare_exchange_n(&end->channel->claimed, &before, end->posted, true,
                                        __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE))
        ;
    return before;
}

uint64_t bw_lending_offer(const struct bw_end *end, const struct bw_call *call)
{
    uint64_t theirs = bw_peer_signature(end, call->number);
    if (!(theirs & BW_SIGN_OFFER) || (theirs & BW_SIZE_MAX) != call->bytes)
        return 0;
    return end->channel->offers[!end->role][call->number % BW_WINDOW];
}

uint64_t bw_lending_borrow(struct bw_end *end, const struct bw_call *call)
{
    bool second =
        end->peer->lends && call->bytes >= BW_IN_PLACE && call->number < bw_lending_claim(end);
    return second ? bw_lending_offer(end, call) : 0;
}
