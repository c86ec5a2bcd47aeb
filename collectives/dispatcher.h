/*
 * The dispatcher: every operation passes through it, on any vendor and path. It numbers the
 * operation, runs the hooks, and posts to the transport.
 */
#ifndef BW_COLLECTIVES_DISPATCHER_H
#define BW_COLLECTIVES_DISPATCHER_H

#include <byway/collective.h>

#include "collectives/plan/layout.h"
#include "transport/enqueue/messages.h"
#include "transport/group/hold.h"
#include "transport/plan/plan.h"

/* Operations that complete in order: the collectives, or one direction of one pair. */
struct bw_backlog {
    _Atomic uint64_t issued; /* only a count, ordering nothing */
    /* The hook calls whose `after` hooks have yet to return, oldest first. Under the dispatcher's
     * `lock`. */
    struct bw_hook_call *first;
    struct bw_hook_call *last;
    struct bw_backlog *next_busy;
    bool busy;
};

/* What collectives/ keeps for one rank of a group. */
struct bw_dispatch {
    struct bw_extension extension;
    byway_group *group;
    struct bw_layout *_Atomic layouts[2]; /* by `on_device`; setting one releases its contents */
    /* Whether to take `lock` at all. They change under it, and order nothing themselves. */
    atomic_uint hook_count;
    atomic_uint hook_call_count;
    atomic_uint driver_looks; /* see arguments.c; only a count, ordering nothing */

    pthread_mutex_t lock; /* never held across a hook or a call into the transport */
    byway_hook *hooks;
    struct bw_backlog *busy;
    bool has_thread;
    bool dormant;
    bool closing;

    pthread_mutex_t firing; /* held, before `lock`, by whoever runs `after` hooks */
    pthread_t thread;
    _Atomic uint32_t doorbell;

    byway_hook *_Atomic nan_check; /* whoever takes it out removes it */
    struct bw_trace *trace;
    struct bw_totals *summary;
    struct bw_backlog lines[]; /* the collectives', then each peer's sends and receives */
};

/* A checked operation. */
struct bw_ticket {
    byway_call call;
    byway_request *request; /* the caller's, or NULL */
    size_t *blocks;         /* from malloc(): the call's uneven counts and offsets; or NULL */
    struct bw_hook_call *hook_call; /* during the post, if the group has hooks */
};

/* Operations that are posted together: collectives, or else sends and receives. */
struct bw_op_list {
    size_t count;
    struct bw_ticket *tickets;
    byway_request *requests;
    struct bw_coll_plan **plans; /* one of these two is NULL */
    struct bw_call *calls;
};

#define BW_TICKET_INIT                                                              \
    (struct bw_ticket)                                                              \
    {                                                                               \
        {                                                                           \
            .size = sizeof(byway_call), .type = BYWAY_UINT8, .root = -1, .peer = -1 \
        }                                                                           \
    }

byway_status bw_dispatch_open(byway_group *group);

/* NULL until collectives/ first uses the group. */
static inline struct bw_dispatch *bw_dispatch_of(byway_group *group)
{
    return (struct bw_dispatch *)atomic_load_explicit(&group->extension, memory_order_acquire);
}

/* Every public call of collectives/ that takes a group calls this first. */
static inline byway_status bw_dispatch_enter(byway_group *group)
{
    BW_TRY(bw_group_usable(group));
    return bw_dispatch_of(group) ? BYWAY_OK : bw_dispatch_open(group);
}

/* `peer` is -1 for a collective. A send's or a receive's operation is also its end's role. */
static inline struct bw_backlog *bw_backlog_for(byway_group *group, int peer, unsigned operation)
{
    return &bw_dispatch_of(group)->lines[peer < 0 ? 0 : 1 + 2 * (size_t)peer + operation];
}

static inline struct bw_backlog *bw_backlog_of(const byway_call *call)
{
    return bw_backlog_for(call->group, call->peer, call->operation);
}

/* NULL if memory ran out. */
const struct bw_layout *bw_dispatch_layout(struct bw_dispatch *dispatcher, bool on_device);

/* Runs the hooks and posts. It takes ownership of the entries' plans and blocks, even on failure,
 * and leaves in `requests` those of the operations that were posted; the others are all zero. */
byway_status bw_dispatch_post(const struct bw_op_list *ops);

/* The NaN check, the trace and the summary are hooks too. With no hook, nobody reads a ticket, so a
 * single send or receive may use bw_dispatch_pass(), which only counts and posts it. */
static inline bool bw_dispatch_is_unwatched(byway_group *group)
{
    return !atomic_load_explicit(&bw_dispatch_of(group)->hook_count, memory_order_relaxed);
}

static inline byway_status bw_dispatch_pass(struct bw_call *call)
{
    const struct bw_end *end = call->end;
    byway_status status = bw_post(call, 1);
    struct bw_backlog *backlog = bw_backlog_for(end->source.group, end->peer->rank, end->role);
    atomic_fetch_add_explicit(&backlog->issued, call->posted, memory_order_relaxed);
    return bw_hold_answer(end->source.group, status);
}

/* Frees the plans and blocks of a list that will not be posted. */
void bw_op_list_drop(const struct bw_op_list *ops);

#endif
