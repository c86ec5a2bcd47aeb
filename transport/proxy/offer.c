#include "transport/proxy/offer.h"

#include "transport/path/net/net.h"
#include "transport/path/net/state.h"

struct bw_endpoint *bw_offer_begin(struct bw_peer *peer, enum bw_traffic traffic, enum bw_role role)
{
    /* First: after the group's failure this closes the endpoint, which may still hold pieces. */
    struct bw_endpoint *endpoint = bw_net_endpoint(peer, traffic);
    return bw_remote_of(peer)->lines[traffic].broken[role] ? NULL : endpoint;
}

bool bw_offer_end(struct bw_peer *peer, enum bw_traffic traffic, enum bw_role role,
                  byway_status status, bool held_up)
{
    if (status != BYWAY_OK) {
        bw_remote_of(peer)->lines[traffic].broken[role] = true;
        bw_net_broke(peer, traffic, status);
    }
    bw_net_await(peer, traffic, role, held_up && status == BYWAY_OK);
    return status == BYWAY_OK;
}

bool bw_offer_pass(struct bw_peer *peer, enum bw_traffic traffic, enum bw_role role,
                   const struct bw_offer *offer, uint64_t *moved)
{
    struct bw_endpoint *endpoint = offer->count ? bw_offer_begin(peer, traffic, role) : NULL;
    size_t count = 0;
    byway_status status = BYWAY_OK;
    if (endpoint)
        status = (role == BW_SENDER ? endpoint->ops->send : endpoint->ops->receive)(
            endpoint, offer->pieces, offer->count, &count);

    *moved =
        bw_offer_end(peer, traffic, role, status, endpoint && count < offer->bytes) ? count : 0;
    return *moved && *moved == offer->bytes;
}
