/* Decides a pair's path with the peer, and logs the decision. */
#ifndef BW_TRANSPORT_PATH_PAIR_H
#define BW_TRANSPORT_PATH_PAIR_H

#include "transport/group/group.h"

/* Fills a pair with what the two peer infos say. */
void bw_pair_init(const struct bw_peer *peer, struct bw_pair *pair);

/* Gives a peer of this node such a pair of its own, which set-up changes in place. */
byway_status bw_pair_create(struct bw_peer *peer);

/*
 * Remote peers whose pairs differ only in `facts.ends` share one, which is constant and names
 * neither end. To change such a pair, or to check it or tell of it, load a copy. Only one thread at
 * a time may store. Every stored pair lasts as long as the group, since callers hold its strings.
 */
void bw_pair_load(const struct bw_peer *peer, struct bw_pair *pair);
byway_status bw_pair_store(struct bw_peer *peer, const struct bw_pair *pair);

void bw_pairs_free(byway_group *group);

void bw_pair_decide(struct bw_pair *pair);

/* Gives the peer this rank's ruling, and takes the peer's. */
byway_status bw_pair_send_ruling(struct bw_peer *peer);
byway_status bw_pair_take_ruling(struct bw_peer *peer, struct bw_pair *pair);

/* Fails, at both ends, if no path is left or a fallback is forbidden. */
byway_status bw_pair_check(const byway_group *group, const struct bw_pair *pair);

/* Each logs one line, if there is something to say. `others` are pairs of which the same is true.
 */
void bw_pair_tell_difference(const byway_group *group, const struct bw_pair *pair, int others);
void bw_pair_tell_path(const byway_group *group, const struct bw_pair *pair, int others);

/* Between two agents bw_pair_tell_path() says nothing: the one that connects calls this. */
void bw_pair_log_path(const byway_group *group, const struct bw_pair *pair, int others);

/* For a caller. The strings are the plan's. */
byway_status bw_plan_give_reason(const struct bw_plan *plan, byway_path path, byway_reason *reason);

static inline bool bw_is_network(byway_path path)
{
    return path == BYWAY_PATH_RDMA || path == BYWAY_PATH_TCP;
}

#endif
