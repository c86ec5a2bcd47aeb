#include "transport/proxy/offer.h"

#include "transport/path/net/net.h"
#include "transport/path/net/state.h"

bool bw_offer_pass(struct bw_peer *peer, enum bw_traffic traffic, enum bw_role role,
                   const struct bw_offer *offer, uint64_t *moved)
{
    bool *broken = &bw_remote_of(peer)->lines[traffic].broken[role];
    struct bw_endpoint *endpoint = offer->count && !*broken ? bw_net_endpoint(peer, traffic) : NULL;
    size_t count = 0;
    byway_status status = BYWAY_OK;
    if (endpoint)
        status = (role == BW_SENDER ? endpoint->ops->send : endpoint->ops->receive)(
            endpoint, offer->pieces, offer->count, &count);
    if (status != BYWAY_OK) {
        *broken = true;
        bw_net_broke(peer, traffic, status);
    }

    *moved = *broken ? 0 : count;
    bw_net_await(peer, traffic, role, endpoint && !*broken && count < offer->bytes);
    return *moved && *moved == offer->bytes;
}
