#include "transport/exec/kernel/messages.h"

#include <stdlib.h>

#include "transport/exec/kernel/work.h"
#include "transport/exec/method.h"
#include "transport/group/device_layout.h"

/* A send of up to this size does not wait to learn what kind of memory the receiver has. It goes to
 * both FIFOs instead. */
#define EAGER (8 * BW_KIB)

#define FEW_RUNS 16

static unsigned lanes_for(const struct bw_fifo *fifo, uint64_t bytes)
{
    return bw_min(bw_message_chunks(fifo, bytes), fifo->shape.lanes);
}

/* No block may be without a chunk of the device's FIFO: see await_peer_memory(). */
static unsigned blocks_for(const struct bw_call *call)
{
    const struct bw_end *end = call->end;
    return lanes_for(bw_host_fifo(end, call->bytes) + bw_may_use_device_fifo(end, call->bytes),
                     call->bytes);
}

static struct bw_connector describe_fifo(const struct bw_call *call, const struct bw_fifo *fifo)
{
    const struct bw_end *end = call->end;
    struct bw_connector connector = bw_connector_for(end->conn, fifo);
    connector.position = call->positions[fifo->counter];
    connector.advance = bw_message_chunks(fifo, call->bytes);
    connector.stride = 1;
    if (fifo->counter == BW_COUNT_LL) /* either end may be a CPU */
        connector.lent = bw_on_gpu(end, &bw_host_fifo(end, 0)->flags->ll_head);
    return connector;
}

/* The second connector of a message that may go through device memory. */
static void offer_device_fifo(const struct bw_call *call, struct bw_segment_parts *parts)
{
    const struct bw_end *end = call->end;
    const struct bw_fifo *fifo = bw_host_fifo(end, call->bytes) + 1;
    struct bw_segment *head = &parts->head;
    struct bw_connector *device = &parts->connectors[1];
    uint64_t theirs = call->capture ? 0 : bw_peer_signature(end, call->number);
    if (theirs && !(theirs & BW_SIGN_DEVICE))
        return;

    *device = describe_fifo(call, fifo);
    head->connector_count = parts->edge_count = 2;
    head->device_chunk = bw_message_chunk(fifo, call->bytes);
    head->device_lanes = fifo->shape.lanes;
    if (fifo->counter == BW_COUNT_DEVICE) {
        device->flags |= BW_CONNECTOR_ZERO_COPY | BW_CONNECTOR_ANNOUNCES | BW_CONNECTOR_EMPTY;
        device->lent = bw_is_self(end->peer) ? (uintptr_t)call->buffer : call->lent;
    } else if (fifo->counter == BW_COUNT_LL && end->role == BW_RECEIVER && call->bytes > EAGER) {
        device->flags |= BW_CONNECTOR_ANNOUNCES;
    }
    head->flags |= device->flags & BW_CONNECTOR_ANNOUNCES ? BW_SEGMENT_ANNOUNCES : 0;

    if (theirs && fifo->counter == BW_COUNT_LL)
        parts->moves->from = parts->moves->to = 1;
    else if (fifo->counter == BW_COUNT_LL && end->role == BW_SENDER && call->bytes <= EAGER)
        parts->moves->to_count = 2;
    else
        head->flags |= BW_SEGMENT_CHOOSES;
}

static void add_message(struct bw_work *work, const struct bw_call *call, unsigned blocks)
{
    const struct bw_end *end = call->end;
    const struct bw_fifo *fifo = bw_host_fifo(end, call->bytes);
    uint64_t buffer = (uintptr_t)call->buffer;
    bool sends = end->role == BW_SENDER;
    bool ll = fifo->counter == BW_COUNT_LL;
    uint64_t signs = BW_SIGN_DEVICE | (call->by_gpudirect ? BW_SIGN_GPUDIRECT : 0);
    unsigned zero_copy = sends ? BW_MOVE_OFFER | BW_MOVE_PUSH : BW_MOVE_PULL | BW_MOVE_PUSHED;
    struct bw_connector connectors[2] = {describe_fifo(call, fifo + call->by_gpudirect)};
    struct bw_work_edge edges[2] = {{.connector = 0}, {.connector = 1}};
    struct bw_move move = {buffer,
                           buffer,
                           call->bytes,
                           .from_count = !sends,
                           .to_count = sends,
                           .flags = (sends ? BW_MOVE_OWN : BW_MOVE_KEEP) | zero_copy};
    struct bw_segment_parts parts = {{.seal = call->bytes,
                                      .span = call->bytes,
                                      .chunks = bw_message_chunks(fifo, call->bytes),
                                      .input = buffer,
                                      .output = buffer,
                                      .chunk = bw_message_chunk(fifo, call->bytes),
                                      .lanes = fifo->shape.lanes,
                                      .blocks = bw_min(blocks, blocks_for(call)),
                                      .index = signs >> 48,
                                      .flags = BW_SEGMENT_LAST | (ll ? BW_SEGMENT_LL : 0),
                                      .widening = 1,
                                      .connector_count = 1,
                                      .move_count = 1},
                                     connectors,
                                     &move,
                                     edges,
                                     1};

    /* Nothing keeps the proxy at work for a graph that has gone. */
    if (call->capture && sends && end->peer->remote)
        connectors->flags |= BW_CONNECTOR_DRAINS;
    if (bw_may_use_device_fifo(end, call->bytes))
        offer_device_fifo(call, &parts);
    bw_work_add_segment(work, &parts);
}

static void add_run(struct bw_work *work, const struct bw_message_run *run)
{
    const struct bw_call *call = run->first;
    const struct bw_end *end = call->end;
    bw_work_add_run(work, &(struct bw_run){
                              .counters = end->on_gpu,
                              .sync = bw_sync_on_gpu(work->group, end),
                              .number = call->number,
                              .number_at = bw_on_gpu(end, &end->mine->posted),
                              .seal = call->bytes,
                              .stage_count = run->count,
                              .turn = run->turn,
                              .blocks = run->blocks,
                              .flags = BW_RUN_MESSAGES | (call->capture ? BW_RUN_LATE : 0),
                              .role = end->role,
                          });
    for (unsigned i = 0; i < run->count; i++, call = call->next)
        add_message(work, call, run->blocks);
}

/* A kernel that waits keeps its blocks, and the one that it waits for needs some too. So a launch
 * takes at most half of what the rank's kernels on other streams have left. Other groups
 * need blocks too, hence the fixed limit, which fits a sender beside a receiver that handles only
 * flags. */
static unsigned blocks_to_spare(const byway_group *group, uint64_t stream_id)
{
    uint64_t taken = 0;
    BW_EACH_ATTACHED (peer, group)
        for (const struct bw_end *end = peer->ends; end < peer->ends + 2; end++)
            if (bw_load(&end->blocks) && bw_load(&end->blocks_stream) != stream_id &&
                bw_load(&end->mine->done) < bw_load(&end->blocks_until))
                taken += bw_load(&end->blocks);
    return bw_min((group->kernel.resident_blocks - bw_min(taken, group->kernel.resident_blocks)) /
                      2,
                  bw_blocks_allowed(group, BW_BLOCKS + 1));
}

/* The sender writes straight to a lent receive buffer, so the receiver handles only flags. */
static unsigned blocks_wanted(const struct bw_message_run *run)
{
    const struct bw_call *call = run->first;
    const struct bw_end *end = call->end;
    unsigned most = 1;
    for (unsigned i = 0; i < run->count && !run->turn; i++, call = call->next)
        if (!(bw_is_self(end->peer) || call->lent) || end->role == BW_SENDER ||
            bw_goes_by_ll(end, call->bytes))
            most = bw_max(most, blocks_for(call));
    return most;
}

static void share_blocks(struct bw_message_run *runs, unsigned count, uint64_t stream_id)
{
    unsigned total = 0;
    for (unsigned i = 0; i < count; i++)
        total += runs[i].blocks = blocks_wanted(&runs[i]);
    if (total == count)
        return;

    unsigned spare = blocks_to_spare(runs->first->end->source.group, stream_id);
    for (unsigned most = BW_BLOCKS - 1; total > spare && most; most--) {
        for (unsigned i = 0; i < count; i++) {
            total -= runs[i].blocks > most;
            runs[i].blocks = bw_min(runs[i].blocks, most);
        }
    }
}

/* How far round the ring of ranks the messages go. Where blocks take several runs in turn, all
 * ranks thus do the two ends of a message at the same turn. */
static uint64_t distance_of(const struct bw_message_run *run)
{
    const struct bw_end *end = run->first->end;
    const byway_group *group = end->source.group;
    int ahead =
        end->role == BW_SENDER ? end->peer->rank - group->rank : group->rank - end->peer->rank;
    return (2 * (uint64_t)((ahead + group->ranks) % group->ranks) + end->role) << 32 | run->turn;
}

static int by_distance(const void *a, const void *b)
{
    return (distance_of(a) > distance_of(b)) - (distance_of(a) < distance_of(b));
}

byway_status bw_kernel_messages(struct bw_message_run *runs, unsigned count, void *stream,
                                uint64_t stream_id)
{
    struct bw_run_end few[FEW_RUNS];
    struct bw_run_end *ends = count <= FEW_RUNS ? few : calloc(count, sizeof *ends);
    uint64_t capture = runs->first->capture;
    if (!ends)
        return bw_fail_memory();
    if (count > bw_work_stride(runs->first->end->source.group))
        qsort(runs, count, sizeof *runs, by_distance);
    share_blocks(runs, count, stream_id);

    struct bw_work work;
    bw_work_begin(&work, runs->first->end->source.group, count);
    for (unsigned i = 0; i < count; i++) {
        struct bw_end *end = runs[i].first->end;
        add_run(&work, &runs[i]);
        ends[i] = (struct bw_run_end){&end->mine->done, runs[i].first->number + runs[i].count};
        if (capture)
            continue;
        bw_store(&end->blocks, runs[i].blocks);
        bw_store(&end->blocks_stream, stream_id);
        bw_store(&end->blocks_until, ends[i].value);
    }

    byway_status status = bw_work_launch(&work, stream, capture, ends);
    if (ends != few)
        free(ends);
    return status;
}

static byway_status kernel_step(struct bw_end *end, bool *finished)
{
    struct bw_flags flags = {.end = end};
    bw_flags_follow(&flags);
    BW_TRY(bw_flags_send(&flags));

    struct bw_message_run few[FEW_RUNS];
    unsigned count = 1;
    for (const struct bw_end *served = end->track.aggregated; served;
         served = served->track.aggregated)
        count++;
    struct bw_message_run *runs = count <= FEW_RUNS ? few : calloc(count, sizeof *runs);
    if (!runs)
        return bw_fail_memory();

    struct bw_message_run *run = runs;
    for (const struct bw_end *served = end; served; served = served->track.aggregated) {
        const struct bw_track *track = &served->track;
        *run++ =
            (struct bw_message_run){track->run, track->run_last->number - track->run->number + 1};
    }
    *finished = true;
    byway_status status = bw_kernel_messages(runs, count, end->track.stream, end->track.stream_id);
    if (runs != few)
        free(runs);
    return status;
}

const struct bw_method bw_kernel_method = {.joins = bw_always_joins, .step = kernel_step};
