#include "transport/exec/kernel/work.h"

#include <stdlib.h>
#include <string.h>

#include "transport/exec/kernel/ll_kernel.h"
#include "transport/exec/kernel/pool.h"
#include "transport/group/device_layout.h"
#include "transport/group/graph_resources.h"

_Static_assert(sizeof(struct bw_execute_args) <= 2048, "the words must fit in the arguments");

static bool make_room(struct bw_work *work, size_t words)
{
    if (work->count + words <= work->room || work->out_of_memory)
        return !work->out_of_memory;

    bool in_args = work->words == work->args.words;
    size_t room = 2 * (work->count + words);
    bw_u64 *grown = realloc(in_args ? NULL : work->words, room * sizeof *grown);
    work->out_of_memory = !grown;
    if (!grown)
        return false;
    if (in_args)
        memcpy(grown, work->args.words, work->count * sizeof *grown);
    work->words = grown;
    work->room = room;
    return true;
}

static void append(struct bw_work *work, const void *data, size_t bytes)
{
    memcpy(work->words + work->count, data, bytes);
    work->count += bytes / sizeof *work->words;
}

/* Sets an `unsigned` member of the struct that starts at word `at`. */
static void patch(struct bw_work *work, size_t at, size_t offset, size_t value)
{
    memcpy((char *)(work->words + at) + offset, &(unsigned){value}, sizeof(unsigned));
}

void bw_work_begin(struct bw_work *work, byway_group *group, unsigned runs)
{
    memset(work, 0, offsetof(struct bw_work, args.words));
    work->group = group;
    work->words = work->args.words;
    work->room = BW_WORK_WORDS;
    work->run = SIZE_MAX;
    work->args.run_count = runs;
    work->args.stride = bw_work_stride(group);
    if (make_room(work, runs * (size_t)BW_WORDS(struct bw_run)))
        work->count = runs * (size_t)BW_WORDS(struct bw_run);
}

void bw_work_add_run(struct bw_work *work, const struct bw_run *run)
{
    struct bw_run placed = *run;
    const byway_group *group = work->group;
    const unsigned stride = work->args.stride;
    work->run++;
    work->segment = 0;
    placed.first = work->count;
    placed.mirror = group->shared.shared_block_on_gpu + BW_SHARED_BLOCK_BYTES -
                    group->device_memory.positions_on_gpu;
    placed.first_block = work->run < stride ? work->blocks : work->run % stride;
    for (unsigned block = 0; work->run < stride && block < run->blocks; block++)
        work->args.runs[work->blocks++] = work->run;
    if (!work->out_of_memory)
        memcpy(work->words + work->run * BW_WORDS(struct bw_run), &placed, sizeof placed);
}

void bw_work_add_segment(struct bw_work *work, const struct bw_segment_parts *parts)
{
    struct bw_segment head = parts->head;
    head.words = bw_segment_words(head.connector_count, head.move_count, parts->edge_count);
    if (!make_room(work, head.words))
        return;

    if (work->segment)
        patch(work, work->segment, offsetof(struct bw_segment, next_words), head.words);
    else
        patch(work, work->run * BW_WORDS(struct bw_run), offsetof(struct bw_run, first_words),
              head.words);
    work->segment = work->count;
    append(work, &head, sizeof head);
    append(work, parts->connectors, head.connector_count * sizeof *parts->connectors);
    append(work, parts->moves, head.move_count * sizeof *parts->moves);
    append(work, parts->edges, parts->edge_count * sizeof *parts->edges);
}

struct bw_connector bw_connector_for(const struct bw_conn *conn, const struct bw_fifo *fifo)
{
    return (struct bw_connector){
        .near = fifo->near,
        .far = fifo->far,
        .slots = fifo->slots_on_gpu,
        .state = bw_state_on_gpu(conn),
        .slot_shift = __builtin_ctz(fifo->shape.slot_bytes),
        .count_shift = __builtin_ctz(fifo->shape.slot_count),
        .counter = fifo->counter,
        .flags = (conn->role == BW_SENDER ? BW_CONNECTOR_SENDS : 0) |
                 (fifo->slots || fifo->inlines ? BW_CONNECTOR_ON_HOST : 0),
    };
}

static byway_status spill(struct bw_work *work, uint64_t capture, const struct bw_run_end *ends)
{
    struct bw_run_end graph = {.value = 1};
    if (capture)
        BW_TRY(bw_graphs_watch(work->group->coll, capture, &graph.word));
    return bw_pool_store(work->group, work->words, work->count, capture ? &graph : ends,
                         capture ? 1 : work->args.run_count, &work->args.work);
}

byway_status bw_work_launch(struct bw_work *work, void *stream, uint64_t capture,
                            const struct bw_run_end *ends)
{
    byway_group *group = work->group;
    struct bw_execute_args *args = &work->args;
    byway_status status = work->out_of_memory ? bw_fail_memory() : BYWAY_OK;
    if (work->words == args->words) {
        args->word_count = work->count;
    } else {
        if (status == BYWAY_OK)
            status = spill(work, capture, ends);
        free(work->words);
    }
    BW_TRY(status);

    args->abort_flag = bw_abort_flag_on_gpu(group);
    args->timeout_ns = bw_kernel_timeout(group);
    args->lease = group->device_memory.lease_on_gpu;
    args->hold = capture ? BW_HOLD_GRAPHS : BW_HOLD_POSTED;
    args->managed = atomic_load_explicit(&group->any_managed, memory_order_relaxed);

    struct bw_ll_args ll;
    if (bw_ll_args_from(args, &ll))
        return group->device->ops->launch(group->device, stream, BW_KERNEL_LL, work->blocks, &ll);
    return group->device->ops->launch(group->device, stream, BW_KERNEL_EXECUTE, work->blocks, args);
}
