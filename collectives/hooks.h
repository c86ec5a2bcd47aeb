/* Adds, runs and removes a rank's hooks. */
#ifndef BW_COLLECTIVES_HOOKS_H
#define BW_COLLECTIVES_HOOKS_H

#include "collectives/dispatcher.h"

/* One operation's passage through the hooks. Byway's own hooks find it with bw_hook_call_of(). */
struct bw_hook_call {
    byway_call call;
    /* One of these is about to be posted. They last until the post ends. */
    struct bw_coll_plan *plan;
    struct bw_call *transfer;
    bw_time traced;
    size_t *blocks;
    byway_request request;
    struct bw_hook_call *next; /* in its backlog */
    bool has_after;
    bool nan_checked; /* the NaN check has had `transfer` */
    unsigned hook_count;
    byway_hook *hooks[]; /* the hooks reached so far; it holds a reference to each */
};

static inline struct bw_hook_call *bw_hook_call_of(const byway_call *call)
{
    return (struct bw_hook_call *)call;
}

byway_status bw_hook_add(struct bw_dispatch *dispatcher, const byway_hook_options *options,
                         byway_hook **hook);

/* Gives the ticket its hook call, and runs the `before` hooks. A veto fails the group. */
byway_status bw_hooks_before(struct bw_dispatch *dispatcher, struct bw_ticket *ticket,
                             struct bw_coll_plan *plan, struct bw_call *transfer);

/* For a failure, each hook finds the last error as it is now, and so does the caller. */
void bw_hooks_after(const struct bw_hook_call *hook_call, byway_status status);

void bw_hook_call_free(struct bw_hook_call *hook_call);

/* Whether this thread is inside one of the dispatcher's hooks. */
bool bw_in_hook(const struct bw_dispatch *dispatcher);

static inline byway_status bw_refuse_in_hook(const struct bw_dispatch *dispatcher, const char *what)
{
    if (atomic_load_explicit(&dispatcher->hook_count, memory_order_relaxed) &&
        bw_in_hook(dispatcher))
        return bw_fail(BYWAY_ERR_ARGUMENT, "a hook may not %s its own group", what);
    return BYWAY_OK;
}

/* Fails the group, since a hook has been waited for until the deadline. */
byway_status bw_hooks_fail_stuck(struct bw_dispatch *dispatcher);

void bw_hooks_close(struct bw_dispatch *dispatcher);

#endif
