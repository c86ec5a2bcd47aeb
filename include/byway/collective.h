/*
 * Collectives, and the hooks that see every operation.
 *
 * Every rank of a group issues the same collectives in the same order, with the same count, type,
 * reduction and root. Calls that differ fail the group. Collectives match apart from sends and
 * receives, and take the same options, batches and requests; `options` and `request` may be NULL.
 * A batch posts its collectives before its sends and receives.
 *
 * Counts are in elements, and may be 0. Buffers are aligned to their element. They do not overlap,
 * except in the form that each call names as in place. A buffer that a rank does not use is ignored
 * and may be NULL. In one call, all the ranks that have a GPU use the same kind of memory, host or
 * device, for all their buffers.
 *
 * Every rank gets the same bits, and the same call on the same group gives them again.
 *
 * All calls are thread-safe. Threads that share a rank must settle the order of its collectives.
 */
#ifndef BYWAY_COLLECTIVE_H
#define BYWAY_COLLECTIVE_H

#include <byway/transfer.h>

/* Sums and products of integers wrap. Their average is the exact sum divided, rounded towards zero.
 * Floats are rounded to their type at each step of an algorithm, within which 16-bit ones are
 * summed in 32 bits. The average of equal inputs is that input, and that of finite inputs is
 * finite. The maximum or minimum of a NaN and anything is a NaN. */
typedef enum byway_reduction {
    BYWAY_SUM = 0,
    BYWAY_PRODUCT = 1,
    BYWAY_MAX = 2,
    BYWAY_MIN = 3,
    BYWAY_AVERAGE = 4,
    BYWAY_PREMULTIPLIED_SUM = 5, /* of each rank's input times its options' `factor` */
} byway_reduction;

/* "sum", "product", "max", "min", "average" or "premultiplied-sum". */
BYWAY_API const char *byway_reduction_name(byway_reduction reduction);

typedef enum byway_operation {
    BYWAY_SEND = 0,
    BYWAY_RECV = 1,
    BYWAY_ALL_REDUCE = 2,
    BYWAY_REDUCE = 3,
    BYWAY_BROADCAST = 4,
    BYWAY_ALL_GATHER = 5,
    BYWAY_REDUCE_SCATTER = 6,
    BYWAY_ALL_TO_ALL = 7,
    BYWAY_ALL_TO_ALL_UNEVEN = 8,
    BYWAY_GATHER = 9,
    BYWAY_SCATTER = 10,
    BYWAY_BARRIER = 11,
} byway_operation;

/* "send", "receive", "all-reduce" and so on. */
BYWAY_API const char *byway_operation_name(byway_operation operation);

/* Every rank's output gets the reduction of all the inputs. In place: input == output. */
BYWAY_API byway_status byway_all_reduce(byway_group *group, const void *input, void *output,
                                        size_t count, byway_type type, byway_reduction reduction,
                                        const byway_op_options *options, byway_request *request);

/* The same, for the root's output alone. */
BYWAY_API byway_status byway_reduce(byway_group *group, const void *input, void *output,
                                    size_t count, byway_type type, byway_reduction reduction,
                                    int root, const byway_op_options *options,
                                    byway_request *request);

/* Every rank's output gets the root's input. In place: input == output. */
BYWAY_API byway_status byway_broadcast(byway_group *group, const void *input, void *output,
                                       size_t count, byway_type type, int root,
                                       const byway_op_options *options, byway_request *request);

/* An output is a block of `count` for each rank, and block r gets rank r's input. In place: the
 * input is the rank's own block of the output. */
BYWAY_API byway_status byway_all_gather(byway_group *group, const void *input, void *output,
                                        size_t count, byway_type type,
                                        const byway_op_options *options, byway_request *request);

/* An input is a block of `count` for each rank, and rank r's output gets the reduction of every
 * block r. In place: the output is the rank's own block of the input. */
BYWAY_API byway_status byway_reduce_scatter(byway_group *group, const void *input, void *output,
                                            size_t count, byway_type type,
                                            byway_reduction reduction,
                                            const byway_op_options *options,
                                            byway_request *request);

/* Both buffers are a block of `count` for each rank. Block b of rank a's input goes to block a of
 * rank b's output. In place: input == output. */
BYWAY_API byway_status byway_all_to_all(byway_group *group, const void *input, void *output,
                                        size_t count, byway_type type,
                                        const byway_op_options *options, byway_request *request);

/*
 * The same, with a count and an offset for each block, in elements. What a sends to b must be as
 * long as what b expects from a. NULL offsets put the blocks end to end. The arrays are read during
 * the call. In place: input == output, with the same counts and offsets.
 *
 * A rank whose blocks are all empty counts as using device memory if it gives a stream, unless it
 * also sets `host_memory`.
 */
BYWAY_API byway_status byway_all_to_all_uneven(
    byway_group *group, const void *input, const size_t *input_counts, const size_t *input_offsets,
    void *output, const size_t *output_counts, const size_t *output_offsets, byway_type type,
    const byway_op_options *options, byway_request *request);

/* As byway_all_gather(), for the root's output alone. */
BYWAY_API byway_status byway_gather(byway_group *group, const void *input, void *output,
                                    size_t count, byway_type type, int root,
                                    const byway_op_options *options, byway_request *request);

/* The root's input is a block of `count` for each rank, and rank r's output gets block r. In place:
 * the root's output is its own block of the input. */
BYWAY_API byway_status byway_scatter(byway_group *group, const void *input, void *output,
                                     size_t count, byway_type type, int root,
                                     const byway_op_options *options, byway_request *request);

/* Completes on no rank before it has started on all. */
BYWAY_API byway_status byway_barrier(byway_group *group, const byway_op_options *options,
                                     byway_request *request);

/* An operation, as a hook sees it. It stays at one address from `before` until `after` returns.
 * `size` tells which fields the loaded library has. */
typedef struct byway_call {
    size_t size;
    byway_group *group;
    byway_operation operation; /* a later release may report new ones */
    bool reduces;
    bool on_device;
    bool captured; /* into a graph: both hooks fire now, and neither at a replay */
    /* How many came before it: the group's collectives, or the sends to or receives from `peer`. */
    uint64_t sequence;
    const void *input; /* NULL if this rank has none */
    void *output;
    size_t input_count; /* elements in all; for uneven blocks, up to the end of the last */
    size_t output_count;
    /* For an uneven all-to-all, one for each rank; else NULL. */
    const size_t *input_counts;
    const size_t *input_offsets;
    const size_t *output_counts;
    const size_t *output_offsets;
    byway_type type;
    byway_reduction reduction; /* if it `reduces` */
    int root;                  /* or -1 */
    int peer;                  /* of a send or a receive; or -1 */
    byway_stream stream;
} byway_call;

typedef struct byway_hook byway_hook;

typedef struct byway_hook_options {
    size_t size;
    const char *name; /* for messages; it is copied */
    /* Runs on the posting thread, before the operation is issued, and may put work on its stream.
     * It returns NULL, or a reason to veto, which is copied: then the group fails on every rank. */
    const char *(*before)(const byway_call *call, void *context);
    /* Runs once for each operation that got as far as this hook, when it has completed or failed,
     * and before a wait or a test reports that. It may run on a thread of Byway's own. */
    void (*after)(const byway_call *call, byway_status status, void *context);
    void *context;
} byway_hook_options;

#define BYWAY_HOOK_OPTIONS_INIT BYWAY_SIZED_(byway_hook_options, NULL, NULL, NULL, NULL)

/*
 * Adds a hook to one rank, for the operations posted from now on. Hooks run in the order in which
 * they were added. Either function may be NULL. They may query the group and add or remove hooks,
 * but may not post to it, wait on it or destroy it. `hook` may be NULL.
 * If an `after` keeps a wait or a destroy waiting until the `operation` deadline, the group fails;
 * that destroy then leaks it.
 */
BYWAY_API byway_status byway_hook_add(byway_group *group, const byway_hook_options *options,
                                      byway_hook **hook);

/* Frees the handle, as destroying the group also does. The hook will not start again, even for
 * operations in flight. After BYWAY_OK it is running on no other thread either. */
BYWAY_API byway_status byway_hook_remove(byway_hook *hook);

/*
 * Turns this rank's NaN check on or off; BYWAY_NAN_CHECK gives the start. A NaN in a floating-point
 * input then fails the group on every rank with BYWAY_ERR_NAN, naming the rank, the operation and
 * the first index. Infinity passes. A send is checked if its options give a `type`.
 */
BYWAY_API byway_status byway_group_set_nan_check(byway_group *group, bool on);

#endif
