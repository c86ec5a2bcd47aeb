/*
 * Sending and receiving.
 *
 * Sends and receives match in posting order for each pair of ranks, without tags, and a send and
 * its receive have equal sizes. Either end may be host or device memory, and a rank may send to
 * itself. A send may need its receive to be posted before it can finish, so post operations that
 * depend on each other, such as the two halves of an exchange on one stream, in one batch.
 *
 * A post does not wait for the peer, except when too much is already in flight. A buffer is lent to
 * Byway until its request completes.
 *
 * A call that is refused for its arguments leaves the group as it was. An operation that fails,
 * fails its group for good, and its buffers then stay lent until byway_group_abort() returns
 * BYWAY_OK. A post that fails after it has issued an operation still sets that one's request.
 *
 * All calls are thread-safe, except that a batch belongs to one thread at a time.
 */
#ifndef BYWAY_TRANSFER_H
#define BYWAY_TRANSFER_H

#include <byway/group.h>

/* A GPU stream. Set both fields: all zero means no stream, and a vendor with a NULL handle means
 * CUDA's or HIP's default stream. */
typedef struct byway_stream {
    byway_vendor vendor;
    /* Of the rank's GPU. NVIDIA: a cudaStream_t or CUstream of its primary context. AMD: a
     * hipStream_t. Intel: an immediate, asynchronous ze_command_list_handle_t of the group's
     * `gpu_context`, to which no other thread appends during a call. */
    void *handle;
} byway_stream;

/*
 * A receipt for something in progress. It is a plain value: copy it, drop it or wait on it twice.
 * It is valid until its group is destroyed. One that is all zero is complete.
 */
typedef struct byway_request {
    uint64_t opaque[2];
} byway_request;

typedef struct byway_batch byway_batch;

typedef struct byway_op_options {
    size_t size;
    /* The operation starts after the work already on this stream, and later work waits for it. This
     * holds for host buffers too. Without a stream it starts at once, so the buffer must be ready.
     * A failure holds the stream, so wait on the request before synchronising or freeing: see
     * group.h. */
    byway_stream stream;
    /* If set, the operation is only recorded. byway_batch_post() posts it and sets its request. */
    byway_batch *batch;
    /* A promise that the buffers are host memory, which saves asking the GPU driver. */
    bool host_memory;
    /* What a send or a receive holds, for hooks and the NaN check. The two need not agree, but
     * the buffer must be whole, aligned elements. */
    byway_type type;
    /* For BYWAY_PREMULTIPLIED_SUM: one element, which may differ by rank. In host memory it is read
     * during the call. In device memory, where the buffers must then be too, it is read when the
     * operation runs. */
    const void *factor;
} byway_op_options;

#define BYWAY_OP_OPTIONS_INIT \
    BYWAY_SIZED_(byway_op_options, {BYWAY_VENDOR_NONE, NULL}, NULL, false, BYWAY_UINT8, NULL)

/* `options` and `request` may be NULL. So may `buffer`, if `bytes` is 0. */
BYWAY_API byway_status byway_send(byway_group *group, const void *buffer, size_t bytes, int peer,
                                  const byway_op_options *options, byway_request *request);
BYWAY_API byway_status byway_recv(byway_group *group, void *buffer, size_t bytes, int peer,
                                  const byway_op_options *options, byway_request *request);

/*
 * Sets *sent, without blocking, if `peer` has posted a send for which this rank has posted no
 * receive. Over a network that shows only once the earlier receives from `peer` are complete, and
 * the send has begun to arrive. A caller that polls this has no deadline but its own.
 */
BYWAY_API byway_status byway_peek(byway_group *group, int peer, bool *sent);

/* Sets *done without blocking, or returns the failure that ended the request. */
BYWAY_API byway_status byway_test(byway_request request, bool *done);

/* Blocks until the request completes or its group fails, which a deadline guarantees. */
BYWAY_API byway_status byway_wait(byway_request request);

/*
 * A batch collects operations, of any groups and streams, and posts them together so that none
 * waits for another. One thread can drive several ranks this way. A batch can be used again.
 */
BYWAY_API byway_status byway_batch_create(byway_batch **batch);

/* Drops what is recorded. What was posted goes on. NULL is accepted. */
BYWAY_API void byway_batch_destroy(byway_batch *batch);

/* Posts and forgets what was recorded, even if that fails. The groups, and the places for the
 * requests, that were given when recording must still exist. */
BYWAY_API byway_status byway_batch_post(byway_batch *batch);

/* Waits for every operation of the latest byway_batch_post(), whose groups must still exist. */
BYWAY_API byway_status byway_batch_wait(byway_batch *batch);

typedef struct byway_memory byway_memory;

/*
 * Lets large transfers within a range be made in place, and not through a FIFO: device memory on
 * `p2p`, `ipc` and GPUDirect, and host memory on `rdma`. Register both ends to be sure of that.
 * Memory that a path cannot use so, such as managed or pool memory, is accepted, and goes through
 * the FIFO. Deregister the range before freeing it.
 *
 * The call is local and waits for no peer. Each peer maps the range during its next call into
 * Byway, and `request`, which may be NULL, completes when all have. Until then the FIFO is used.
 */
BYWAY_API byway_status byway_memory_register(byway_group *group, void *buffer, size_t bytes,
                                             byway_memory **memory, byway_request *request);

/*
 * Withdraws the range and frees the handle, as destroying the group also does. Each peer unmaps it
 * during a call into Byway at which its process has no GPU operation in flight. `request`, which
 * may be NULL, completes when all have: only then does freeing the memory really release it.
 */
BYWAY_API byway_status byway_memory_deregister(byway_memory *memory, byway_request *request);

#endif
