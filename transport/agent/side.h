/*
 * One side of the connection between two agents. They form a group of two, which chooses and
 * proves their path, watches the peer, and outlives flaps. Each side has a thread, the only one
 * that copies or calls the GPU driver for it, and which ends the group.
 */
#ifndef BW_TRANSPORT_AGENT_SIDE_H
#define BW_TRANSPORT_AGENT_SIDE_H

#include "transport/agent/agent.h"
#include "transport/agent/copier.h"

#define BW_TITLE_MAX (2 * BYWAY_NAME_MAX + 48)

struct bw_agent_side {
    byway_agent *agent;
    char name[BYWAY_NAME_MAX]; /* the other agent's */
    char title[BW_TITLE_MAX];
    uint64_t tag;         /* random, and the same on both sides */
    atomic_bool stopping; /* orders nothing */

    /* These change under the agent's lock. */
    LIST_ENTRY(bw_agent_side) entry;
    byway_group *group; /* NULL before it has formed, and once it is ending */

    /* The thread's. */
    struct bw_peer *peer;
    bool has_entered;
    struct bw_pace pace;
    uint32_t inbox; /* the control link's doorbell, when the registry was last attended to */
    bw_time attended;
    struct bw_slots slots;
    struct bw_copier copier;
};

/* These two need the agent's lock. The thread holds a reference to the agent. */
byway_status bw_side_start(struct bw_agent_side *side, void *(*run)(void *));
void bw_side_wake(const struct bw_agent_side *side);

/* The rest is for the thread. A failure here or in the next two has failed the group. */
byway_status bw_side_open(struct bw_agent_side *side, bool initiates);
byway_status bw_side_fail(struct bw_agent_side *side, byway_status status);
byway_status bw_side_check(struct bw_agent_side *side);

bool bw_side_is_stopping(const struct bw_agent_side *side);

/* The pause after a round that did, or did not, move anything. With `polls`, the side is waiting
 * for something that cannot wake it. */
void bw_side_pause(struct bw_agent_side *side, bool moved, bool polls);

/* Asks `ready` until it is true. False if the process has begun to exit first. */
bool bw_side_await(bool (*ready)(void *), void *argument);

/* Ends the group. Nothing of the side's may be left on the GPU, unless the process is exiting. */
void bw_side_close(struct bw_agent_side *side);

/* The thread's last step, with the agent's lock. */
void bw_side_end(struct bw_agent_side *side);

/* For a caller, without the lock: unmaps and frees what the threads may not, beside graphs. */
void bw_sides_tidy(void);

/* Has the threads stop before a GPU driver's exit handlers run. Call it after opening a GPU. */
void bw_sides_watch_exit(const struct bw_device *device);

#endif
