/* A group's connections to its remote peers. They are made at first use, by a thread. */
#ifndef BW_TRANSPORT_PATH_NET_NET_H
#define BW_TRANSPORT_PATH_NET_NET_H

#include "transport/group/group.h"
#include "transport/link/endpoint.h"

/*
 * One of a remote pair's two endpoints: that of sends and receives, or that of collectives. Asking
 * at either end has it connected. It never blocks, and gives NULL until then, and once the group or
 * the endpoint has failed. If it cannot be connected, the group fails.
 *
 * Call it with the group's `lock`, and use the endpoint only until that is released. It is polled,
 * flushed and closed here. After a failure, this call is what makes the NICs let go of its chunks.
 */
struct bw_endpoint *bw_net_endpoint(struct bw_peer *peer, bool collectives);

/* Reports that a verb has failed, with the last error; under the `lock`. The group fails a moment
 * later, unless the true cause, such as the peer's own failure, has come by then. */
void bw_net_broke(struct bw_peer *peer, bool collectives, byway_status status);

/* Says, under the `lock`, whether the endpoint was what held up the last send or receive. While it
 * is, news on it wakes those who sleep in bw_pace(). */
void bw_net_await(struct bw_peer *peer, bool collectives, enum bw_role role, bool held_up);

/* The rest is for the transport itself. */

/* What bw_net_await() was last told. No lock is needed. */
bool bw_net_holds_up_collective(const struct bw_peer *peer, enum bw_role role);

byway_status bw_net_create(byway_group *group);

/* Plans the remote pairs, once it is known which those are. Every rank calls it. */
byway_status bw_net_plan(byway_group *group);

/* Before a sleep, with the `lock` held: has the monitor ring the doorbell when an endpoint that
 * blocks a transfer becomes ready. */
void bw_net_arm(byway_group *group);

/* For the monitor, at each tick: polls idle endpoints, and reports a broken one. */
void bw_net_watch(byway_group *group);

/* The peer whose connection has broken, while the group waits for the true cause; or NULL. */
struct bw_peer *bw_net_broken_peer(byway_group *group);

/* Does the endpoints' housekeeping, under the `lock`, if `poll_due` is set. */
void bw_net_poll(byway_group *group);

/* Waits until all that was sent will arrive. */
byway_status bw_net_flush(byway_group *group);
bool bw_net_is_flushed(byway_group *group);

/* The peer has closed an endpoint, as it does only when it fails, leaves or exits. */
bool bw_net_is_closed_by(const struct bw_peer *peer);

/* Ends the connector; later, closes the endpoints; and last, frees the rest. */
void bw_net_stop(byway_group *group);
void bw_net_close(byway_group *group);
void bw_net_free(byway_group *group);

#endif
