/*
 * A rank's state in a group.
 *
 * Several kinds of thread work on it. Callers post and wait, and only they call the GPU driver
 * until the group is destroyed. The progress thread moves host buffers when no caller does. The
 * monitor reads the control sockets and holds the deadlines; it takes no lock that is held across
 * a copy or a driver call. The listener and the connector make connections.
 *
 * Locks are taken in this order: each end's `post_lock` by address, the process's (quiesce.h), the
 * registry's, the group's `lock`, then any other.
 */
#ifndef BW_TRANSPORT_GROUP_GROUP_H
#define BW_TRANSPORT_GROUP_GROUP_H

#include <pthread.h>

#include "base/lock.h"
#include "transport/bootstrap/peer_info.h"
#include "transport/group/control_state.h"
#include "transport/group/destroy_state.h"
#include "transport/group/end.h"
#include "transport/group/failure_state.h"
#include "transport/group/kernel_state.h"
#include "transport/group/memory_state.h"
#include "transport/group/monitor_state.h"
#include "transport/group/progress_state.h"
#include "transport/link/endpoint.h"

/* The shared block: a rank's failure flags, doorbell and progress counters, which its peers map. */
struct bw_shared_block {
    /* The rank that failed the group, plus one. It is set in every shared block before any flag is
     * released or any kernel stopped, and read after every completion: so nobody succeeds on
     * garbage. */
    bw_u64 failed;
    struct bw_failure_flags flags;
    _Atomic uint32_t armed; /* a thread of this rank is, or is about to be, asleep on `doorbell` */
    _Atomic uint32_t doorbell;
    struct bw_notice notice; /* written before this rank sets `failed` anywhere */
    _Alignas(128) struct bw_coll_counters counters;
};

/* The rank's struct bw_positions follows the shared block here, out of the peers' reach. */
#define BW_SHARED_BLOCK_BYTES (64 * BW_KIB)

/* Where all of a rank's connections stand. It has a copy in pinned and one in device memory. */
struct bw_positions {
    struct bw_call_position calls;
    bw_u64 pad[2];
    struct bw_conn_state states[]; /* the collectives' by rank and role, and then the messages' */
};

/* The facts, rulings and trials from which a pair's path was chosen. */
struct bw_pair {
    struct bw_pair_facts facts;
    struct bw_ruling rulings[2];
    struct bw_trial trials[BW_PATH_COUNT];
    struct bw_plan plan;
    bool needs_trial;
    struct bw_pair *next; /* among the group's `pairs`; it comes last */
};

struct bw_multicast_segment {
    void *mapping; /* or NULL */
    size_t bytes;
    uint64_t on_gpu; /* 0 unless it is pinned */
};

struct bw_peer {
    byway_group *group;
    int rank;
    int label;       /* the number by which messages name it */
    int parent_rank; /* or -1 */
    int node;        /* the lowest of the ranks that can share memory with it; all ranks agree */
    bool remote;     /* the pair uses a network, and has no channels until it first needs them */

    const struct bw_peer_info *info;
    bool same_process;
    struct bw_conn (*conns)[2];    /* by traffic, then by this rank's role; zeros until used */
    struct bw_slot_pool slot_pool; /* of the collectives' FIFOs, between two CPUs */
    struct bw_multicast_segment multicast; /* the one that this peer writes */
    enum bw_executor executors[2];         /* the peer's, by traffic; not known of a remote one */
    struct bw_end ends[2];                 /* by this rank's role */
    struct bw_shared_block *_Atomic shared_block; /* NULL unless the two share memory */
    struct bw_peer *next_attached;

    struct bw_pair *_Atomic pair;       /* see pair.h; after set-up, a store releases another */
    _Atomic byway_path chosen;          /* a failover can change it; it orders nothing */
    _Atomic struct bw_rail_count rails; /* of its worse endpoint, when last polled; likewise */
    bool connected;                     /* a pattern has crossed its path in shared memory */

    struct bw_control_peer control;
    atomic_bool left;           /* it said goodbye, after all that it wrote to the channels */
    atomic_bool gone;           /* its socket has closed, or its listener has */
    uint64_t collectives;       /* that it had begun when it left; `left` releases this */
    uint64_t posted[2];         /* by its role, as a remote peer last said; the monitor's */
    struct bw_peer_waits waits; /* the monitor's */

    /* For `p2p` and `ipc`. */
    uint64_t device_buffer;      /* this rank's device memory for the pair */
    uint64_t peer_device_buffer; /* the peer's, as mapped here */
    struct bw_import *arena;     /* the mapping that holds it, if it came from another process */
    bool lends;                  /* the two ranks' streams copy registered messages in place */
    struct bw_mapping *mappings; /* the peer's registrations; under the registry's lock */
};

struct bw_registry {
    struct bw_source source;
    pthread_mutex_t lock; /* never held across a wait for a peer's call */
    byway_memory *memories;
    struct bw_pending_receipt *pending_receipts;
    uint64_t tickets;
    atomic_uint chores; /* messages to read and mappings to close; only a hint, ordering nothing */
};

/* The first member of the state that collectives/ keeps for a group. The transport closes the
 * extension once nothing is in flight. */
struct bw_extension {
    byway_status (*may_close)(const struct bw_extension *extension); /* on this thread */
    byway_status (*close)(
        struct bw_extension *extension);             /* on failure, it still needs the group */
    void (*at_exit)(struct bw_extension *extension); /* in place of `close`; it frees nothing */
};

/* The state that split, shrink, recover and grow need. */
struct bw_lineage {
    byway_group_options options; /* owns its `policy_file` */
    uint64_t splits;
    _Atomic uint64_t grows;    /* orders nothing */
    struct bw_shrink *shrinks; /* one for each list */
    size_t shrink_count;
    atomic_int lost; /* the rank, plus one, whose loss has failed a shrink; orders nothing */

    struct bw_membership *membership; /* NULL until it recovers, unless it comes from a recovery */
    uint8_t *members;                 /* the set of the membership's ranks that it has */
    atomic_bool left_out;             /* see bw_lineage_fence(); orders nothing */
};

struct byway_group {
    int rank;
    int label; /* as in a peer */
    int ranks;
    int gpu;
    unsigned fork_count;
    char *title; /* if it joins two agents, what messages call it; or NULL */
    struct bw_config *config;
    struct bw_peer_info *infos;
    struct bw_peer *peers; /* by rank; this rank is its own peer too */
    struct bw_pair *pairs; /* all that any peer has had, the latest first */
    /* The peers that have channels. It only grows, and a store releases the new peer's ends. */
    struct bw_peer *_Atomic attached;
    struct bw_device *device;
    const struct bw_device_ops *classifier; /* tells device memory from host memory; or NULL */
    bool any_gpu;                           /* some rank of this host has one */
    bool all_gpus;                          /* every rank of the group has one */
    bool oversubscribed;                    /* this host has more ranks than cores */
    bool any_remote;
    atomic_bool any_managed; /* this rank has posted managed memory; it orders nothing */
    int node_size;

    struct bw_control control;
    struct bw_monitor monitor;
    struct bw_teardown teardown;
    struct bw_net *net;
    atomic_bool poll_due; /* see bw_net_poll(); orders nothing */
    struct bw_lineage lineage;

    struct bw_shared_block *shared_block;
    struct bw_shared_memory shared;
    struct bw_device_memory device_memory;
    struct bw_own_memory *own_memories;
    void *stream; /* for set-up, an agent's copies, and asking after the context's health */
    struct {
        _Atomic uint64_t device;
        _Atomic uint64_t pinned;
    } footprint; /* it grows as remote peers are first used; orders nothing */

    struct bw_lock lock; /* never held across a driver call or a wait */
    struct bw_end *active;
    struct bw_queue *queues; /* see queue.h */
    struct bw_progress progress;

    struct bw_kernel_state kernel;
    struct bw_registry registry;
    struct bw_coll *_Atomic coll; /* set once, during set-up, which releases its contents */
    struct bw_extension
        *_Atomic extension; /* set once, at first use, which releases its contents */

    struct bw_failure_state failure;
    struct bw_hold_state hold;
    byway_group *next_live; /* see live.h */

    atomic_bool copies;  /* an agent has work on `stream`; see bw_gpu_is_idle() */
    atomic_bool formed;  /* all of set-up is over; orders nothing */
    atomic_bool open;    /* the channels are ready; releases them to the monitor */
    atomic_bool leaving; /* after its goodbye, its peers owe it nothing; orders nothing */
};

#define BW_EACH_PEER(peer, group)                                                            \
    for (struct bw_peer * (peer) = (group)->peers; (peer) < (group)->peers + (group)->ranks; \
         (peer)++)

#define BW_EACH_ATTACHED(peer, group)                                       \
    for (struct bw_peer * (peer) = atomic_load(&(group)->attached); (peer); \
         (peer) = (peer)->next_attached)

#define BW_EACH_LINKED(peer, group)                                               \
    for (struct bw_peer * (peer) = atomic_load(&(group)->control.linked); (peer); \
         (peer) = (peer)->control.next_linked)

/* Only one thread at a time may call this. */
static inline void bw_note_attached(struct bw_peer *peer)
{
    peer->next_attached = atomic_load(&peer->group->attached);
    atomic_store(&peer->group->attached, peer);
}

/* `rank` may have come from a peer, unchecked. */
static inline int bw_label(const byway_group *group, int rank)
{
    return rank >= 0 && rank < group->ranks ? group->peers[rank].label : rank;
}

static inline bool bw_is_self(const struct bw_peer *peer)
{
    return peer->rank == peer->group->rank;
}

static inline bool bw_is_present(const struct bw_peer *peer)
{
    return !bw_is_self(peer) && !atomic_load(&peer->gone) && !atomic_load(&peer->left);
}

/* This rank's index in the pair's facts and rulings. */
static inline int bw_own_index(const struct bw_peer *peer)
{
    return peer->group->rank > peer->rank;
}

static inline bool bw_has_gpu(const struct bw_peer_info *info)
{
    return info->gpu.vendor != BYWAY_VENDOR_NONE;
}

/* Whether the pair's device buffers are mapped, and both GPUs have kernels to use them with. */
static inline bool bw_kernels_share_device_buffers(const struct bw_peer *peer)
{
    return peer->peer_device_buffer && !peer->info->gpu.no_kernels &&
           !peer->group->device->id.no_kernels;
}

static inline enum bw_executor bw_own_executor(const byway_group *group, enum bw_traffic traffic)
{
    return group->peers[group->rank].executors[traffic];
}

static inline uint64_t bw_abort_flag_on_gpu(const byway_group *group)
{
    return group->shared.shared_block_on_gpu + offsetof(struct bw_shared_block, flags.abort_flag);
}

/* The wait on the hold, with which every operation on a stream ends. `kind` is BW_HOLD_POSTED or
 * BW_HOLD_GRAPHS. */
static inline struct bw_flag_step bw_hold_step(const byway_group *group, unsigned kind)
{
    return (struct bw_flag_step){true,
                                 group->shared.shared_block_on_gpu +
                                     offsetof(struct bw_shared_block, flags.holds) +
                                     kind * sizeof(struct bw_hold),
                                 BW_STREAMS_RUN};
}

/* When a spinning kernel gives up: later than the monitor, which can say more about the cause. */
static inline bw_time bw_kernel_timeout(const byway_group *group)
{
    bw_time operation = group->config->timeouts.operation;
    return operation + operation / 4 + 2 * BW_SECOND;
}

/* bw_warning_due(), for an operation that waits for a late peer. */
static inline bw_time bw_next_warning(const byway_group *group, bw_time warned)
{
    return bw_warning_due(warned, group->config->timeouts.operation / 10);
}

/* The start of every public call on a group. */
static inline byway_status bw_group_usable(const byway_group *group)
{
    if (!group)
        return bw_fail(BYWAY_ERR_ARGUMENT, "the group is NULL");
    if (group->fork_count != bw_fork_count)
        return bw_fail(BYWAY_ERR_ARGUMENT, "a group cannot be used in a forked child");
    return BYWAY_OK;
}

static inline byway_status bw_check_peer(const byway_group *group, int peer)
{
    BW_TRY(bw_group_usable(group));
    if (peer < 0 || peer >= group->ranks)
        return bw_fail(BYWAY_ERR_ARGUMENT, "there is no rank %d: the group has ranks 0 to %d", peer,
                       group->ranks - 1);
    return BYWAY_OK;
}

/* Wakes a rank's sleepers. See SETTLE in progress.c for why the load can be relaxed. */
static inline void bw_ring_doorbell(struct bw_shared_block *shared_block)
{
    if (atomic_load_explicit(&shared_block->armed, memory_order_relaxed) &&
        atomic_exchange(&shared_block->armed, 0))
        bw_wake_word(&shared_block->doorbell);
}

#endif
