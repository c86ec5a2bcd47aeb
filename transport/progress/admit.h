/*
 * The steps by which a send or a receive enters its channel, under the group's `lock`. A caller's
 * post takes them, and so does a graph's replay. They are inline for the sake of small messages.
 */
#ifndef BW_TRANSPORT_PROGRESS_ADMIT_H
#define BW_TRANSPORT_PROGRESS_ADMIT_H

#include "transport/group/failure.h"
#include "transport/progress/progress.h"

/* A message's places in the channel are free once both ranks are done with the one a lap before. */
static inline bool bw_end_has_room(void *source, uint64_t count)
{
    struct bw_end *end = source;
    if (bw_load(&end->captured))
        bw_progress_end(end); /* which catches up with its graphs */
    if (end->posted + count > end->room)
        end->room = bw_min(end->retired, bw_load(&end->theirs->done)) + BW_WINDOW;
    return end->posted + count <= end->room;
}

/* Both ends count a message's chunks in every FIFO that it may cross, whichever it does. */
static inline void bw_take_places(struct bw_end *end, struct bw_call *call)
{
    bw_u64 *positions = end->conn->state->positions;
    const struct bw_fifo *fifo = bw_host_fifo(end, call->bytes);
    for (int counter = 0; counter < BW_COUNTERS; counter++)
        call->positions[counter] = bw_load(&positions[counter]);
    if (end->peer->remote && (!call->on_device || call->region_ref))
        return;

    bw_store(&positions[fifo->counter],
             call->positions[fifo->counter] + bw_message_chunks(fifo, call->bytes));
    if (end->mapped && fifo[1].counter == BW_COUNT_DEVICE)
        bw_store(&positions[BW_COUNT_DEVICE],
                 call->positions[BW_COUNT_DEVICE] + bw_message_chunks(fifo + 1, call->bytes));
}

static inline void bw_number_call(struct bw_end *end, struct bw_call *call)
{
    call->number = end->posted++;
    call->signature = call->bytes | BW_SIGN_LAP(call->number) |
                      (call->on_device ? BW_SIGN_DEVICE : 0) |
                      (call->by_gpudirect ? BW_SIGN_GPUDIRECT : 0);
    call->posted = true;
    bw_take_places(end, call);
    end->bytes += call->bytes;
    if (call->request)
        *call->request = bw_request(&end->source, end->posted);
}

static inline struct bw_op *bw_record_call(struct bw_end *end, const struct bw_call *call,
                                           bool by_cpu)
{
    byway_group *group = end->source.group;
    struct bw_op *op = &end->ops[call->number % BW_WINDOW];
    *op = (struct bw_op){
        .number = call->number,
        .buffer = call->buffer,
        .bytes = call->bytes,
        .position = call->positions[bw_host_fifo(end, call->bytes)->counter],
        .region_ref = call->region_ref,
        .poster = pthread_self(),
        .by_cpu = by_cpu,
        .fenced = by_cpu && call->method,
        .bridged = !call->on_device && call->remote,
        .pending = by_cpu || end->peer->remote,
    };
    group->progress.cpu_pending += op->pending;
    group->progress.cpu_posted += op->pending;

    if (call->method)
        bw_store(&end->gpu_until, call->number + 1);
    if (call->method && call->has_stream)
        bw_store(&end->stream_until, call->number + 1);
    if (call->method && by_cpu)
        bw_store(&end->fenced_until, call->number + 1);
    return op;
}

/*
 * No data is taken from a message of another size, but a GPU can then only wait. So the rank that
 * posts second compares sizes here. Each rank publishes, fences and then looks, so at least one
 * sees the other. The same fence makes sure of seeing a failure that the peer raised before it saw
 * these calls, which is what lets the peer take its lent buffers back.
 */
static inline byway_status bw_compare_posted_sizes(struct bw_end *end, const struct bw_call *calls)
{
    atomic_thread_fence(memory_order_seq_cst);
    for (const struct bw_call *call = calls; call; call = call->next)
        BW_TRY(bw_compare_sizes(end, call->number));
    return bw_group_check(end->source.group);
}

static inline void bw_publish_calls(struct bw_end *end, const struct bw_call *calls)
{
    for (const struct bw_call *call = calls; call; call = call->next)
        bw_store(bw_signature_at(end->channel, end->role, call->number), call->signature);
    bw_store(&end->mine->posted, end->posted);
    bw_store(&end->mine->posted_flag, end->posted);
}

#endif
