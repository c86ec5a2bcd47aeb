/*
 * Groups: ranks that have met, and have proved a path for every pair.
 *
 * A byway_group is one rank's handle. Ranks may be processes or threads. Every call may be made
 * from any thread at any time, except that the one that frees the handle must be the last.
 */
#ifndef BYWAY_GROUP_H
#define BYWAY_GROUP_H

#include <byway/common.h>

typedef struct byway_group byway_group;

/* A meeting place and its secret. One rank creates it; pass the bytes to the others, privately. */
typedef struct byway_id {
    unsigned char bytes[128];
} byway_id;

/* An id serves for one group. The ranks find each other through a thread that this starts, so the
 * process must live until they have. It need not be one of them. */
BYWAY_API byway_status byway_id_create(byway_id *id);

/* An id that each rank can make for itself: rank 0 is to listen at `address`, which is "host:port"
 * or "[IPv6]:port". It serves one group at a time. Ranks on several hosts need BYWAY_SECRET. */
BYWAY_API byway_status byway_id_at(const char *address, byway_id *id);

/* getenv(), once NCCL's configuration files have filled in what the environment lacks. */
BYWAY_API const char *byway_getenv(const char *name);

/* Counts the GPUs that this process can use. With none, it fails with BYWAY_ERR_NO_DEVICE, and the
 * error says why. */
BYWAY_API byway_status byway_gpu_count(int *count);

/* The index among those of the GPU that a vendor's runtime calls `ordinal`. */
BYWAY_API byway_status byway_gpu_index(byway_vendor vendor, int ordinal, int *index);

#define BYWAY_GPU_NONE (-1) /* host memory only */
#define BYWAY_GPU_AUTO (-2) /* the launcher's local rank, or the rank, modulo the GPU count */

/*
 * The caller's own way to pass bytes between the ranks: either `set` and `get`, or `all_gather`.
 * Each returns 0 on success, and is called once at most, on the thread that creates the group and
 * during that call. What passes holds the group's secret.
 */
typedef struct byway_store {
    size_t size;
    void *context;
    /* For `set` and `get`. Each group needs a key of its own. NULL means "byway". */
    const char *key;
    int (*set)(void *context, const char *key, const void *value, size_t bytes);
    /* Waits until the key has been set, for `seconds` at most. */
    int (*get)(void *context, const char *key, void *value, size_t bytes, double seconds);
    /* Fills `all` with `bytes` from each rank, in order of rank. */
    int (*all_gather)(void *context, const void *mine, void *all, size_t bytes);
} byway_store;

#define BYWAY_STORE_INIT BYWAY_SIZED_(byway_store, NULL, NULL, NULL, NULL, NULL)

/* What its pointers lead to is read only during the call, except for `gpu_context`. */
typedef struct byway_group_options {
    size_t size;
    /* With an id or a store, set `rank` and `ranks` too. With neither, leave those at -1:
     * everything then comes from the environment that byway-run, torchrun, mpirun or srun sets. */
    const byway_id *id;
    int rank;
    int ranks;
    /* The rank's GPU: BYWAY_GPU_NONE, which is the default, BYWAY_GPU_AUTO, or an index among the
     * visible ones. NVIDIA's come first, then AMD's, then Intel's, each in its runtime's order. */
    int gpu;
    /* A policy file, applied with the system's and the user's; or NULL. */
    const char *policy_file;
    const byway_store *store;
    /* This group's deadlines, in seconds, held between 1 ms and a year; 0 leaves one as it is. They
     * override the policy files, and the BYWAY_TIMEOUT_ variables override them. */
    struct {
        double connect;   /* for the ranks to meet */
        double probe;     /* for one trial of a path */
        double stall;     /* for a transfer that both ends have begun, without progress */
        double peer;      /* for a rank's heartbeat */
        double operation; /* for a peer to post its side */
    } timeouts;
    /* For an Intel GPU, the ze_context_handle_t of the rank's buffers and streams. Byway keeps its
     * kernels there, so it must not be destroyed before the process exits. NULL means the driver's
     * default context, or Byway's own if it has none. For other vendors it must be NULL. */
    void *gpu_context;
    /* For a library between Byway and the program. If it is not 0, a call that returns the group's
     * failure releases no stream: the library calls byway_group_acknowledge() for the program. */
    uint64_t manual_acknowledge;
    /* As `timeouts`, but these replace only Byway's defaults, so a policy file overrides them. */
    struct {
        double operation;
        double unnoticed; /* for the program to ask about a failure that holds its streams */
    } default_timeouts;
    /* For a group of some of a job's ranks: the number in the job of each of the `ranks`, or NULL.
     * Messages name the ranks by these. Calls, hooks and policy rules do not. */
    const int *labels;
    /* This group's NCCL_NET, NCCL_IB_TC, NCCL_IB_SL and NCCL_MAX_CTAS, which count unless those
     * variables are set. An empty name or 0 leaves one as it is. */
    char network[32];
    uint16_t traffic_class;
    uint16_t service_level;
    uint32_t max_blocks;
} byway_group_options;

#define BYWAY_GROUP_OPTIONS_INIT                                                                 \
    BYWAY_SIZED_(byway_group_options, NULL, -1, -1, BYWAY_GPU_NONE, NULL, NULL, {0, 0, 0, 0, 0}, \
                 NULL, 0, {0, 0}, NULL, "", 0, 0, 0)

/*
 * Joins a group: meets the other ranks, probes and maps every pair, and agrees on the paths. Every
 * rank calls it, and it blocks until all have, or until the `connect` deadline. If a rank cannot
 * use its GPU or reach a peer, all fail with its reason. One whose arguments or settings are wrong
 * may fail alone, and is then absent to the others.
 *
 * NULL options mean the defaults: a rank of the launcher's job, without a GPU.
 */
BYWAY_API byway_status byway_group_create(const byway_group_options *options, byway_group **group);

/*
 * Makes all `ranks` ranks of a group in this process. Rank r is groups[r], and takes GPU gpus[r],
 * or options->gpu if `gpus` is NULL. The id, store, rank and ranks of `options` are ignored.
 */
BYWAY_API byway_status byway_group_create_all(const byway_group_options *options, int ranks,
                                              const int *gpus, byway_group **groups);

/*
 * The next four make a new group from the ranks of `parent`, and block as byway_group_create()
 * does. Only a recovery changes the parent, and either may be destroyed first. Each rank keeps its
 * GPU. Of `options`, which may be NULL, only `policy_file`, `timeouts` and the fields from
 * `network` to `max_blocks` are read: what they leave unset is as in the parent. For one parent,
 * make one of these calls at a time, in the same order on every rank.
 */

#define BYWAY_NO_COLOUR (-1)

/* Every rank calls it, and is waited for until the parent's `operation` deadline. Those of one
 * colour form a group, in order of `key` and then of rank. A rank with BYWAY_NO_COLOUR gets NULL.
 */
BYWAY_API byway_status byway_group_split(byway_group *parent, int colour, int key,
                                         const byway_group_options *options, byway_group **group);

/*
 * Every rank calls it but the `count` that are `excluded`, which may be dead, and all give the same
 * list. They keep their order. The parent may have failed or been aborted, so excluding nobody
 * rebuilds it.
 */
BYWAY_API byway_status byway_group_shrink(byway_group *parent, const int *excluded, int count,
                                          const byway_group_options *options, byway_group **group);

/*
 * Aborts the parent, as byway_group_abort() does. Every rank that can calls it: they agree on who
 * is lost, and the rest form a group, in their old order. A rank that is silent is waited for until
 * `peer`, and one that is alive but has not called until `connect`. A rank that is lost meanwhile
 * is left out too, or else fails the new group, which is then recovered in its turn.
 *
 * Ranks that have exited, or have freed the parent, do not count. Of the others the new group needs
 * more than half, or half with the lowest, so that at most one side of a partition goes on. A rank
 * that is left out, or is among too few, gets BYWAY_ERR_PEER. In the second case it may call again.
 */
BYWAY_API byway_status byway_group_recover(byway_group *parent, const byway_group_options *options,
                                           byway_group **group);

/*
 * Every rank calls it, and keeps its number in a group of `ranks`. Each newcomer calls
 * byway_group_create() with the id below, `ranks`, and one of the new numbers.
 */
BYWAY_API byway_status byway_group_grow(byway_group *parent, int ranks,
                                        const byway_group_options *options, byway_group **group);

/* The id for the newcomers of the group's next byway_group_grow(). Any one rank may ask for it. */
BYWAY_API byway_status byway_group_grow_id(byway_group *group, byway_id *id);

/*
 * Ending a group. Every handle is freed by one call of destroy or discard, failed or not.
 *
 *   destroy   the normal end: finishes what is in flight, then frees the handle
 *   discard   in a destructor or on an error path: frees the handle without waiting for a peer
 *   abort     from any thread, to stop the group or to take buffers back: keeps the handle
 */

/*
 * Waits for this rank's operations and launched graphs, under their deadlines, says goodbye and
 * frees the handle. It does not wait for other ranks to do the same. Returns the group's status.
 * NULL is accepted.
 */
BYWAY_API byway_status byway_group_destroy(byway_group *group);

/*
 * If this rank's operations and launched graphs end within a quarter of a second, this is
 * byway_group_destroy(), and the other ranks are spared. Otherwise it aborts first. BYWAY_OK means
 * that the buffers are free, as after an abort, and not that the operations succeeded. NULL is
 * accepted.
 */
BYWAY_API byway_status byway_group_discard(byway_group *group);

/*
 * Fails the group on every rank, ends every wait and releases its held streams. Returns BYWAY_OK
 * once no GPU and no peer can touch this rank's buffers any more, or BYWAY_ERR_TIMEOUT if that is
 * not so by the `stall` deadline: the buffers then stay lent. A group that has failed already keeps
 * its cause. The handle can still be queried and shrunk, and must still be freed.
 */
BYWAY_API byway_status byway_group_abort(byway_group *group);

/* Changes this rank's `operation` deadline, unless BYWAY_TIMEOUT_OPERATION is set. A kernel that
 * was launched or captured earlier still gives up soon after the deadline that it had then. */
BYWAY_API byway_status byway_group_set_timeout(byway_group *group, double seconds);

/* As byway_wait() and byway_test() in transfer.h, for all that this rank has posted so far. The
 * launches of a graph are not waited for, but while a graph exists any failure is returned. */
BYWAY_API byway_status byway_group_wait(byway_group *group);
BYWAY_API byway_status byway_group_test(byway_group *group, bool *done);

/* BYWAY_OK, or the failure that has ended the group, with its text in byway_last_error(). */
BYWAY_API byway_status byway_group_status(byway_group *group);

/*
 * A failure holds every stream that has an unfinished operation of the group, so that no later work
 * uses its output. The streams of all the process's failed groups are released when the program has
 * the failure: from a wait, a test or a post, or from byway_group_status() on a thread whose
 * operation it ended. Aborting, recovering, shrinking or destroying the group releases them too. If
 * none of that happens within the `unnoticed` deadline, Byway ends the process with status 70.
 *
 * The next two are for any other thread, and for `manual_acknowledge`. On a group that has not
 * failed they do nothing.
 */

/* Releases the streams. Work behind a failed operation then runs on undefined data. */
BYWAY_API byway_status byway_group_acknowledge(byway_group *group);

/* Leaves them held, and makes the deadline at least 10 minutes: the program has been told, but the
 * threads that use the streams may not know. */
BYWAY_API byway_status byway_group_extend_hold(byway_group *group);

/* The rank whose death or silence has failed the group, or -1. If several are lost at once, ranks
 * may name different ones. Once a shrink of the group has failed for the loss of another, it names
 * that one. */
BYWAY_API int byway_group_lost_rank(byway_group *group);

/* The number that `rank` had in the group that this one was made from, which may have been freed.
 * It is -1 for a newcomer, in a group that has no parent, and if there is no such rank. */
BYWAY_API int byway_group_parent_rank(const byway_group *group, int rank);

/* Each returns -1 for NULL. byway_group_gpu() returns BYWAY_GPU_NONE for a rank without one. */
BYWAY_API int byway_group_rank(const byway_group *group);
BYWAY_API int byway_group_size(const byway_group *group);
BYWAY_API int byway_group_gpu(const byway_group *group);

/* The path to and from `peer`, on which both ends agree. A pair on `rdma` has `tcp` while it has
 * lost every rail. On `p2p` and `ipc`, host buffers still go through shared host memory. */
BYWAY_API byway_status byway_group_path(const byway_group *group, int peer, byway_path *path);

/* The verdict on any path to `peer`: why it is in use, or why it was passed over. The strings last
 * as long as the handle. */
BYWAY_API byway_status byway_group_reason(const byway_group *group, int peer, byway_path path,
                                          byway_reason *reason);

/* The calls of byway_send() and byway_recv() for one peer, counted as they are posted. Collectives
 * belong to no one peer and are not counted here; a hook sees those. */
typedef struct byway_counters {
    size_t size;
    uint64_t sends;
    uint64_t receives;
    uint64_t bytes_sent;
    uint64_t bytes_received;
    uint64_t bytes_in_place; /* of both, those copied straight between the callers' buffers */
} byway_counters;

#define BYWAY_COUNTERS_INIT BYWAY_SIZED_(byway_counters, 0, 0, 0, 0, 0)

BYWAY_API byway_status byway_group_counters(byway_group *group, int peer, byway_counters *counters);

/* The memory that this rank holds for the group, in bytes. */
typedef struct byway_footprint {
    size_t size;
    uint64_t device;
    uint64_t pinned; /* its own rings and those of its peers that it has pinned */
} byway_footprint;

#define BYWAY_FOOTPRINT_INIT BYWAY_SIZED_(byway_footprint, 0, 0)

BYWAY_API byway_status byway_group_footprint(const byway_group *group, byway_footprint *footprint);

#endif
