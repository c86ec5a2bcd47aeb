/*
 * How two agents form their group. The initiator sends a HELLO to the target's listener, with a
 * random tag. The target announces the group there under that tag, as for a group that grows.
 */
#ifndef BW_TRANSPORT_AGENT_CONNECT_H
#define BW_TRANSPORT_AGENT_CONNECT_H

#include "transport/agent/side.h"

#define BW_TARGET_RANK 0
#define BW_INITIATOR_RANK 1

/* For the initiator. It gives the side its name, title and tag. */
byway_status bw_connect_call(struct bw_agent_side *side, const byway_address *address,
                             byway_group **group);

/* For an agent's listener. */
bw_hello_fn bw_connect_on_hello;

/* For the target's thread. It closes the socket. */
byway_status bw_connect_answer(struct bw_agent_side *side, struct bw_control_socket *sock,
                               byway_group **group);

/* target.c: starts that thread, under the agent's lock. Only on success does it take the socket. */
byway_status bw_target_start(byway_agent *agent, const char *name, uint64_t tag,
                             const struct bw_control_socket *sock);

/* Whether the target with this tag is in this process, and may still copy. */
bool bw_target_may_copy(uint64_t tag);

#endif
