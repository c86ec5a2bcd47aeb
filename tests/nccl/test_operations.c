/* Every operation gives NCCL's result: alone, in groups, in graphs and on registered memory. */
#include <string.h>

#include "tests/collectives/reference.h"
#include "tests/nccl/program.h"
#include "tests/nccl/rccl.h"
#include "tests/support/marker.h"

#define COUNT 300
#define BLOCK ((size_t)4 * COUNT)
#define ROOT 1

static const struct {
    ncclDataType_t theirs;
    byway_type ours;
} types[] = {
    {ncclInt8, BYWAY_INT8},
    {ncclUint8, BYWAY_UINT8},
    {ncclInt32, BYWAY_INT32},
    {ncclUint32, BYWAY_UINT32},
    {ncclInt64, BYWAY_INT64},
    {ncclUint64, BYWAY_UINT64},
    {ncclFloat16, BYWAY_FLOAT16},
    {ncclFloat32, BYWAY_FLOAT32},
    {ncclFloat64, BYWAY_FLOAT64},
    {ncclBfloat16, BYWAY_BFLOAT16},
    {ncclFloat8e4m3, BYWAY_FLOAT8_E4M3},
    {ncclFloat8e5m2, BYWAY_FLOAT8_E5M2},
};

static void write_samples(const struct buffer *buffer, byway_type type, byway_reduction how,
                          size_t count)
{
    uint64_t elements[COUNT * JOB_RANKS];
    for (size_t i = 0; i < count; i++)
        element_set(elements, type, i, sample(type, how, 1, buffer->rank->rank, i));
    buffer_write(buffer, elements, count * byway_type_bytes(type));
}

static void check_reduced(const struct buffer *buffer, byway_type type, byway_reduction how,
                          size_t first)
{
    uint64_t elements[COUNT];
    finish(buffer->rank, comm);
    buffer_read(buffer, elements, COUNT * byway_type_bytes(type));
    for (size_t i = 0; i < COUNT; i++)
        CHECK(is_reduction_of_samples(element_get(elements, type, i), type, how, 1,
                                      buffer->rank->ranks, first + i));
}

static void reduce_each_way(struct rank *rank)
{
    static const ncclRedOp_t ops[] = {[BYWAY_SUM] = ncclSum,
                                      [BYWAY_PRODUCT] = ncclProd,
                                      [BYWAY_MAX] = ncclMax,
                                      [BYWAY_MIN] = ncclMin,
                                      [BYWAY_AVERAGE] = ncclAvg};
    struct buffer in = allocate(rank, 8 * COUNT);
    struct buffer out = allocate(rank, 8 * COUNT);
    struct buffer scalar = allocate(rank, 8);
    for (size_t t = 0; t < BW_COUNT(types); t++) {
        if (types[t].theirs >= ncclFloat8e4m3 && rank->device->id.vendor == BYWAY_VENDOR_AMD) {
            CHECK_GIVES(
                ncclAllReduce(in.data, out.data, 1, types[t].theirs, ncclSum, comm, rank->stream),
                ncclInvalidUsage, "FNUZ");
            continue;
        }
        EACH_REDUCTION (how) {
            uint64_t factor = sample_factor(types[t].ours, rank->rank);
            ncclRedOp_t op = how < BW_COUNT(ops) ? ops[how] : ncclNumOps;
            buffer_write(&scalar, &factor, sizeof factor);
            if (how == BYWAY_PREMULTIPLIED_SUM)
                CHECK_NCCL(ncclRedOpCreatePreMulSum(
                    &op, t % 2 ? scalar.data : (void *)&factor, types[t].theirs,
                    t % 2 ? ncclScalarDevice : ncclScalarHostImmediate, comm));
            memset(&factor, 0, sizeof factor);
            write_samples(&in, types[t].ours, how, COUNT);
            /* As in PyTorch, the reduction is gone before the group ends. */
            CHECK_NCCL(ncclGroupStart());
            CHECK_NCCL(
                ncclAllReduce(in.data, out.data, COUNT, types[t].theirs, op, comm, rank->stream));
            if (how == BYWAY_PREMULTIPLIED_SUM)
                CHECK_NCCL(ncclRedOpDestroy(op, comm));
            CHECK_NCCL(ncclGroupEnd());
            check_reduced(&out, types[t].ours, how, 0);
        }
    }
}

static void every_type_is_reduced_in_every_way(void **state)
{
    (void)state;
    program_run(3, "", reduce_each_way, true);
}

/* Block b of rank r's input has the pattern 100 * r + b. */
static void fill_blocks(const struct buffer *buffer)
{
    for (int block = 0; block < buffer->rank->ranks; block++)
        buffer_fill_part(buffer, block * BLOCK, BLOCK, 100 * buffer->rank->rank + block);
}

/* Block r came from block `block` of rank r. */
static void check_blocks(const struct buffer *buffer, int block)
{
    finish(buffer->rank, comm);
    for (int from = 0; from < buffer->rank->ranks; from++)
        buffer_check_part(buffer, from * BLOCK, BLOCK, 100 * from + block);
    buffer_fill_part(buffer, 0, buffer->bytes, 9999);
}

static void check_first_block(const struct buffer *buffer, uint64_t seed)
{
    finish(buffer->rank, comm);
    buffer_check_part(buffer, 0, BLOCK, seed);
    buffer_fill_part(buffer, 0, buffer->bytes, 9999);
}

static void record_all_to_all(const struct buffer *in, const struct buffer *out)
{
    struct rank *rank = in->rank;
    CHECK_NCCL(ncclGroupStart());
    for (int peer = 0; peer < rank->ranks; peer++) {
        CHECK_NCCL(ncclGroupStart());
        CHECK_NCCL(ncclSend(in->data + peer * BLOCK, COUNT, ncclFloat, peer, comm, rank->stream));
        CHECK_NCCL(ncclRecv(out->data + peer * BLOCK, BLOCK, ncclChar, peer, comm, rank->stream));
        CHECK_NCCL(ncclGroupEnd());
    }
    CHECK_NCCL(ncclGroupEnd());
}

/* Blocks go to the ranks in reverse order, and rank 0 sends nothing to rank 1. */
static void exchange_unevenly(const struct buffer *in, const struct buffer *out)
{
    struct rank *rank = in->rank;
    size_t sent[JOB_RANKS], from[JOB_RANKS], received[JOB_RANKS], to[JOB_RANKS];
    for (int peer = 0; peer < rank->ranks; peer++) {
        sent[peer] = rank->rank == 0 && peer == 1 ? 0 : COUNT - (size_t)rank->rank;
        received[peer] = rank->rank == 1 && peer == 0 ? 0 : COUNT - (size_t)peer;
        from[peer] = (size_t)(rank->ranks - 1 - peer) * COUNT;
        to[peer] = (size_t)peer * COUNT;
    }
    CHECK_NCCL(
        ncclAllToAllv(in->data, sent, from, out->data, received, to, ncclInt, comm, rank->stream));
    finish(rank, comm);
    for (int peer = 0; peer < rank->ranks; peer++)
        if (received[peer])
            buffer_check_part(out, peer * BLOCK, 4 * received[peer],
                              100 * peer + rank->ranks - 1 - rank->rank);
}

static void call_each_collective(struct rank *rank)
{
    ncclCollConfig_t config = NCCL_COLLCONFIG_INITIALIZER;
    struct buffer in = allocate(rank, rank->ranks * BLOCK);
    struct buffer out = allocate(rank, rank->ranks * BLOCK);
    cudaStream_t stream = rank->stream;
    bool root = rank->rank == ROOT;
    fill_blocks(&in);
    CHECK_NCCL(ncclAllGather(in.data, out.data, BLOCK, ncclFloat8e4m3, comm, stream));
    check_blocks(&out, 0);
    CHECK_NCCL(ncclAlltoAllConfig(in.data, out.data, COUNT, ncclInt, comm, stream, &config));
    check_blocks(&out, rank->rank);
    record_all_to_all(&in, &out);
    check_blocks(&out, rank->rank);
    CHECK_NCCL(ncclAllToAll(in.data, out.data, COUNT, ncclInt, comm, stream));
    check_blocks(&out, rank->rank);
    exchange_unevenly(&in, &out);
    CHECK_NCCL(ncclGather(in.data, root ? out.data : NULL, COUNT, ncclInt, ROOT, comm, stream));
    if (root)
        check_blocks(&out, 0);
    CHECK_NCCL(pncclScatter(root ? in.data : NULL, out.data, COUNT, ncclInt, ROOT, comm, stream));
    check_first_block(&out, 100 * ROOT + rank->rank);
    CHECK_NCCL(
        ncclBroadcast(root ? in.data : NULL, out.data, BLOCK, ncclFloat8e5m2, ROOT, comm, stream));
    check_first_block(&out, 100 * ROOT);
    /* An empty collective is dropped, and an empty message is not. */
    if (root)
        CHECK_NCCL(ncclAllReduce(NULL, NULL, 0, ncclInt, ncclSum, comm, stream));
    CHECK_NCCL(ncclGroupStart());
    CHECK_NCCL(ncclSend(NULL, 0, ncclInt, rank->peer, comm, stream));
    CHECK_NCCL(ncclRecv(NULL, 0, ncclInt, rank->peer, comm, stream));
    CHECK_NCCL(ncclBcast(in.data, COUNT, ncclInt, ROOT, comm, stream));
    CHECK_NCCL(ncclGroupEnd());
    check_first_block(&in, 100 * ROOT);

    write_samples(&in, BYWAY_INT32, BYWAY_MAX, (size_t)rank->ranks * COUNT);
    CHECK_NCCL(ncclReduceScatter(in.data, out.data, COUNT, ncclInt, ncclMax, comm, stream));
    check_reduced(&out, BYWAY_INT32, BYWAY_MAX, (size_t)rank->rank * COUNT);
    CHECK_NCCL(ncclReduce(in.data, in.data, COUNT, ncclInt, ncclMax, ROOT, comm, stream));
    if (root)
        check_reduced(&in, BYWAY_INT32, BYWAY_MAX, 0);
}

static void every_collective_is_right_on_every_path(void **state)
{
    (void)state;
    program_run(3, "", call_each_collective, false);
    program_run(2, ONE_GPU, call_each_collective, false);
    program_run(2, "BYWAY_PATHS=staged", call_each_collective, false);
}

static void replay(struct rank *rank)
{
    struct buffer in = allocate(rank, rank->ranks * BLOCK);
    struct buffer out = allocate(rank, rank->ranks * BLOCK);
    struct buffer sum = allocate(rank, BLOCK);
    capture_begin(rank);
    record_all_to_all(&in, &out);
    CHECK_NCCL(ncclAllReduce(sum.data, sum.data, COUNT, ncclFloat, ncclSum, comm, rank->stream));
    void *graph = capture_end(rank);
    for (int launch = 0; launch < 3; launch++) {
        fill_blocks(&in);
        write_samples(&sum, BYWAY_FLOAT32, BYWAY_SUM, COUNT);
        graph_replay(rank, graph);
        check_blocks(&out, rank->rank);
        check_reduced(&sum, BYWAY_FLOAT32, BYWAY_SUM, 0);
        check_sum(rank, comm, rank->rank, 2, launch, 2 * launch);
    }
    graph_destroy(rank, graph);
}

static void a_graph_replays_groups_and_collectives(void **state)
{
    (void)state;
    program_run(2, "", replay, false);
    program_run(2, ONE_GPU, replay, false);
}

static void use_registered_memory(struct rank *rank)
{
    struct buffer buffers[2];
    void *handles[2];
    for (int i = 0; i < 2; i++) {
        buffers[i] = allocate(rank, 2 * BW_MIB);
        CHECK_NCCL(ncclCommRegister(comm, buffers[i].data, 2 * BW_MIB, &handles[i]));
    }
    for (int round = 0; round < 3; round++) {
        buffer_fill_part(&buffers[0], 0, 2 * BW_MIB, 10 * round + rank->rank);
        CHECK_NCCL(ncclGroupStart());
        CHECK_NCCL(ncclSend(buffers[0].data, BW_MIB, ncclHalf, rank->peer, comm, rank->stream));
        CHECK_NCCL(ncclRecv(buffers[1].data, BW_MIB, ncclHalf, rank->peer, comm, rank->stream));
        CHECK_NCCL(ncclGroupEnd());
        finish(rank, comm);
        buffer_check_part(&buffers[1], 0, 2 * BW_MIB, 10 * round + rank->peer);
    }
    CHECK_NCCL(ncclCommDeregister(comm, handles[0]));
    CHECK_NCCL(ncclMemFree(buffers[0].data));
    CHECK_GIVES(ncclCommDeregister(comm, handles[0]), ncclInvalidUsage, "no registration");
    uint64_t total = 0;
    uint64_t suspendable = 1;
    CHECK_NCCL(ncclCommMemStats(comm, ncclStatGpuMemTotal, &total));
    CHECK_NCCL(ncclCommMemStats(comm, ncclStatGpuMemSuspend, &suspendable));
    CHECK(total > 0 && suspendable == 0);
}

static void memory_is_registered_and_withdrawn(void **state)
{
    (void)state;
    program_run(2, "", use_registered_memory, true);
}

/* Each rank's part is in one group of calls, since any of them alone would wait for the others. */
static void drive_all(struct rank *rank)
{
    ncclComm_t comms[2];
    ncclComm_t flipped[2];
    struct rank views[2] = {*rank, *rank};
    struct buffer buffers[2];
    CHECK_NCCL(ncclCommInitAll(comms, 2, (int[]){0, 0}));
    CHECK_NCCL(ncclGroupStart());
    for (int i = 0; i < 2; i++)
        CHECK_NCCL(ncclCommSplit(comms[i], 0, -i, &flipped[i], NULL));
    CHECK_NCCL(ncclGroupEnd());
    for (int i = 0; i < 2; i++) {
        CHECK_OK(rank->device->ops->stream_create(rank->device, &views[i].stream));
        buffers[i] = allocate(&views[i], 2 * sizeof(int));
        buffer_write(&buffers[i], (int[]){3 + i, 3 + i}, 2 * sizeof(int));
    }
    CHECK_NCCL(ncclGroupStart());
    for (int i = 0; i < 2; i++) {
        char *data = buffers[i].data;
        CHECK_NCCL(ncclAllReduce(data, data, 1, ncclInt, ncclProd, comms[i], views[i].stream));
        CHECK_NCCL(ncclBcast(data + sizeof(int), 1, ncclInt, 0, flipped[i], views[i].stream));
        CHECK_NCCL(ncclCommFinalize(comms[i]));
        CHECK_NCCL(ncclCommDestroy(flipped[i]));
    }
    CHECK_NCCL(ncclGroupEnd());
    for (int i = 0; i < 2; i++) {
        int results[2];
        buffer_read(&buffers[i], results, sizeof results);
        CHECK(results[0] == 12 && results[1] == 4);
        CHECK_NCCL(ncclCommDestroy(comms[i]));
    }
}

static void one_thread_drives_several_ranks(void **state)
{
    (void)state;
    struct job *job = program_start(1, false, "GPU_MAX_HW_QUEUES=16");
    job_run(job, 0, drive_all);
    job_end(job);
    assert_int_equal(job_said(job, "byway:"), 0);
}

/* The other stream is slow, and makes the input of the call on the first. */
static void group_two_streams(struct rank *rank)
{
    struct rank other = on_another_stream(rank);
    struct buffer buffer = allocate(rank, 3 * sizeof(int));
    struct marker marker = marker_make(rank);
    int *data = (int *)buffer.data;
    int values[3] = {1, 100, 7};
    buffer_write(&buffer, values, sizeof values);
    struct gate gate = gate_close(&other);
    CHECK_OK(rank->device->ops->copy(rank->device, other.stream, (uintptr_t)&data[0],
                                     (uintptr_t)&data[2], sizeof *data));
    CHECK_NCCL(ncclGroupStart());
    CHECK_NCCL(ncclAllReduce(&data[0], &data[0], 1, ncclInt, ncclSum, comm, rank->stream));
    CHECK_NCCL(ncclAllReduce(&data[1], &data[1], 1, ncclInt, ncclSum, comm, other.stream));
    CHECK_NCCL(ncclGroupEnd());
    marker_put(&marker, &other);
    if (rank->rank == 0)
        gate_open(&gate);
    expect_held(&marker); /* rank 0's too, since the calls wait for rank 1 */
    rank_barrier(rank);
    gate_open(&gate);
    expect_released(&marker);
    finish(rank, comm);
    buffer_read(&buffer, values, sizeof values);
    CHECK(values[0] == 14 && values[1] == 200);

    capture_begin(&other);
    CHECK_NCCL(ncclGroupStart());
    CHECK_NCCL(ncclAllReduce(data, data, 1, ncclInt, ncclSum, comm, rank->stream));
    CHECK_GIVES(ncclAllReduce(data, data, 1, ncclInt, ncclSum, comm, other.stream),
                ncclInvalidUsage, "the same graph, or none");
    CHECK(ncclGroupEnd() == ncclInvalidUsage);
    graph_destroy(rank, capture_end(&other));

    /* Both streams in one capture. */
    capture_begin(rank);
    CHECK_OK(rank->device->ops->stream_follow(rank->device, other.stream, rank->stream));
    CHECK_NCCL(ncclGroupStart());
    CHECK_NCCL(ncclAllReduce(&data[0], &data[0], 1, ncclInt, ncclSum, comm, rank->stream));
    CHECK_NCCL(ncclAllReduce(&data[1], &data[1], 1, ncclInt, ncclSum, comm, other.stream));
    CHECK_NCCL(ncclGroupEnd());
    CHECK_OK(rank->device->ops->stream_follow(rank->device, rank->stream, other.stream));
    void *graph = capture_end(rank);
    graph_replay(rank, graph);
    finish(rank, comm);
    buffer_read(&buffer, values, sizeof values);
    CHECK(values[0] == 28 && values[1] == 400);
    graph_destroy(rank, graph);
}

static void a_group_waits_for_and_holds_all_its_streams(void **state)
{
    (void)state;
    program_run(2, "", group_two_streams, true);
    program_run(2, "BYWAY_PATHS=staged", group_two_streams, true);
}

/* The event waits for the stream's earlier work, and not for the other rank. */
static void watch_a_launch(struct rank *rank)
{
    const struct bw_device_ops *ops = rank->device->ops;
    ncclCollConfig_t config = NCCL_COLLCONFIG_INITIALIZER;
    struct rank other = on_another_stream(rank);
    struct marker marker = marker_make(rank);
    char *data = allocate(rank, sizeof(int)).data;
    void *event;
    CHECK_OK(ops->event_create(rank->device, &event));
    config.launchCompletionEvent = event;
    struct gate gate = gate_close(rank);
    CHECK_NCCL(ncclAllReduceConfig(data, data, 1, ncclInt, ncclSum, comm, rank->stream, &config));
    CHECK_OK(ops->event_wait(rank->device, event, other.stream));
    marker_put(&marker, &other);
    expect_held(&marker);
    for (int turn = 0; turn < 2; turn++) {
        if (turn == rank->rank) {
            gate_open(&gate);
            expect_released(&marker);
        }
        rank_barrier(rank);
    }
    finish(rank, comm);
    ops->event_destroy(rank->device, event);
}

static void an_event_marks_the_launch(void **state)
{
    (void)state;
    program_run(2, "", watch_a_launch, false);
}

static void call_wrongly(struct rank *rank)
{
    ncclCollConfig_t config = NCCL_COLLCONFIG_INITIALIZER;
    cudaStream_t stream = rank->stream;
    char *data = allocate(rank, 64).data;
    ncclRedOp_t op;
#define REDUCE(type, op, which) ncclAllReduce(data, data, 1, type, op, which, stream)
    CHECK_GIVES(REDUCE(ncclInt, ncclSum, NULL), ncclInvalidArgument, "is NULL");
    CHECK_GIVES(REDUCE(ncclInt, ncclSum, (ncclComm_t)&op), ncclInvalidArgument, "not made by");
    CHECK_GIVES(REDUCE(ncclNumTypes, ncclSum, comm), ncclInvalidArgument, "12 is not a");
    CHECK_GIVES(REDUCE(ncclInt, ncclNumOps, comm), ncclInvalidArgument, "no reduction 5");
    CHECK_NCCL(ncclRedOpCreatePreMulSum(&op, &(int){2}, ncclInt, ncclScalarHostImmediate, comm));
    CHECK_GIVES(REDUCE(ncclFloat, op, comm), ncclInvalidArgument, "made for type 2, not 7");
    CHECK_GIVES(ncclRedOpDestroy(ncclSum, comm), ncclInvalidArgument, "no reduction 0");
    CHECK_GIVES(ncclBcast(data, 1, ncclInt, 2, comm, stream), ncclInvalidArgument, "2");
    CHECK_GIVES(ncclSend(data, SIZE_MAX / 2 + 2, ncclInt, 0, comm, stream), ncclInvalidArgument,
                "too large");
    config.magic = 0;
    CHECK_GIVES(ncclAllGatherConfig(data, data, 1, ncclInt, comm, stream, &config),
                ncclInvalidArgument, "NCCL_COLLCONFIG_INITIALIZER");
    CHECK_GIVES(ncclMemFree(&op), ncclInvalidArgument, "did not come from ncclMemAlloc");
    CHECK_GIVES(ncclGroupEnd(), ncclInvalidUsage, "no ncclGroupStart");

    /* Were either of these groups carried out, the ranks' collectives would differ. */
    ncclSimInfo_t estimate = NCCL_SIM_INFO_INITIALIZER;
    CHECK_NCCL(ncclGroupStart());
    CHECK_NCCL(REDUCE(ncclInt, rank->rank ? ncclMax : ncclMin, comm));
    CHECK_GIVES(ncclWaitSignal(0, NULL, comm, stream), ncclInvalidUsage,
                "ncclWaitSignal is unsupported");
    CHECK_GIVES(ncclGroupEnd(), ncclInvalidUsage, "ncclWaitSignal");
    CHECK_NCCL(ncclGroupStart());
    CHECK_NCCL(REDUCE(ncclInt, rank->rank ? ncclMax : ncclMin, comm));
    estimate.estimatedTime = 1;
    CHECK_NCCL(ncclGroupSimulateEnd(&estimate));
    CHECK(estimate.estimatedTime < 0);
    CHECK_GIVES(ncclGroupSimulateEnd(&estimate), ncclInvalidUsage, "no ncclGroupStart");
    check_sum(rank, comm, rank->rank, 2, 4, 8);
}

static void a_wrong_call_is_refused_and_harms_nothing(void **state)
{
    (void)state;
    program_run(2, "", call_wrongly, true);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        JOB_TEST(every_type_is_reduced_in_every_way),
        JOB_TEST(every_collective_is_right_on_every_path),
        JOB_TEST(a_graph_replays_groups_and_collectives),
        JOB_TEST(memory_is_registered_and_withdrawn),
        JOB_TEST(one_thread_drives_several_ranks),
        JOB_TEST(a_group_waits_for_and_holds_all_its_streams),
        JOB_TEST(an_event_marks_the_launch),
        JOB_TEST(a_wrong_call_is_refused_and_harms_nothing),
    };
    return machine_has_gpu() ? cmocka_run_group_tests(tests, NULL, NULL) : SKIPPED;
}
