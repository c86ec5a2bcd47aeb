/* Decides a pair's path with the peer, and logs the decision. */
#ifndef BW_TRANSPORT_PATH_PAIR_H
#define BW_TRANSPORT_PATH_PAIR_H

#include "transport/group/group.h"

/* Gives the peer a pair, with what the two peer infos say. */
byway_status bw_pair_create(struct bw_peer *peer);

/* Frees its earlier states too. */
void bw_pair_free(struct bw_pair *pair);

void bw_pair_decide(struct bw_pair *pair);

/* Gives the peer this rank's ruling, and takes the peer's. */
byway_status bw_pair_send_ruling(struct bw_peer *peer);
byway_status bw_pair_take_ruling(struct bw_peer *peer);

/* Fails, at both ends, if no path is left or a fallback is forbidden. */
byway_status bw_pair_check(const struct bw_pair *pair);

/* Each logs one line, if there is something to say. `others` are pairs of which the same is true.
 */
void bw_pair_tell_difference(const struct bw_pair *pair, int others);
void bw_pair_tell_path(const struct bw_pair *pair, int others);

static inline bool bw_is_network(byway_path path)
{
    return path == BYWAY_PATH_RDMA || path == BYWAY_PATH_TCP;
}

#endif
