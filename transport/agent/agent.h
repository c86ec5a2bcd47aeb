/*
 * An agent's state. One lock covers it, and its regions, tables, peers and transfers. That is never
 * held across a copy, a driver call, a call on a listener or a wait.
 */
#ifndef BW_TRANSPORT_AGENT_AGENT_H
#define BW_TRANSPORT_AGENT_AGENT_H

#include <pthread.h>
#include <sys/queue.h>

#include <byway/agent.h>

#include "transport/bootstrap/id.h"

/* The longest sleep, so that timers count. */
#define BW_AGENT_TICK (BW_TIMER_GAP / 2)

/* How long an orderly end waits for last replies to cross. */
#define BW_LEAVING_TIME (2 * BW_SECOND)

/* In an agent's address, in the place of a group's tag. */
#define BW_AGENT_TAG UINT64_C(0x746e656761)

struct byway_agent {
    /* Constant. */
    unsigned fork_count;
    char name[BYWAY_NAME_MAX];
    byway_group_options options; /* for each connection, as is the next */
    struct bw_config *config;
    struct bw_device *device; /* or NULL */
    struct bw_access access;
    struct bw_id_contents address;
    struct bw_listener *listener;

    pthread_mutex_t lock;
    _Atomic uint32_t doorbell; /* for every caller that waits */
    size_t references;         /* its handle, and whatever points here */
    bool is_ending;
    LIST_HEAD(, bw_agent_side) sides;  /* those that have a thread */
    LIST_HEAD(, byway_peer) peers;     /* those that have a handle */
    LIST_HEAD(, byway_region) regions; /* its own that have a handle */
    uint64_t serials;                  /* given to regions and tables */
    uint64_t withdrawals;
    STAILQ_HEAD(, bw_notification) notifications;
    size_t notification_bytes;
};

/* Fails for NULL, which it calls `what`, and in a forked child. */
static inline byway_status bw_agent_usable(const byway_agent *agent, const char *what)
{
    if (!agent)
        return bw_fail(BYWAY_ERR_ARGUMENT, "the %s is NULL", what);
    if (agent->fork_count != bw_fork_count)
        return bw_fail(BYWAY_ERR_ARGUMENT, "an agent cannot be used in a forked child");
    return BYWAY_OK;
}

static inline void bw_agent_lock(byway_agent *agent)
{
    pthread_mutex_lock(&agent->lock);
}

/* Frees the agent if it has no reference left. */
void bw_agent_unlock(byway_agent *agent);

/* The rest needs the lock. */
static inline void bw_agent_wake(byway_agent *agent)
{
    bw_wake_word(&agent->doorbell);
}

/* Releases the lock until the next wake, for a tick or `most` at most. */
void bw_agent_sleep(byway_agent *agent, bw_time most);

/* Sleeps until `ready` is true, or gives false after `duration`. */
bool bw_agent_await(byway_agent *agent, bool (*ready)(void *), void *argument, bw_time duration);

/* notification.c */
byway_status bw_notification_add(byway_agent *agent, const char *sender, const void *data,
                                 size_t bytes);
void bw_notifications_free(byway_agent *agent);

#endif
