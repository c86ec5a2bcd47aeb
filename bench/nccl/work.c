#include "bench/nccl/work.h"

#include <string.h>

#include "bench/nccl/ll_args.h"

#define FLOOR_MOST_BLOCKS 32

float input_at(int rank, size_t at)
{
    return (float)(at % 1021 + rank);
}

static void all_reduce(const struct rank *rank, size_t count)
{
    CALL(ncclAllReduce, rank->input, rank->output, count, ncclFloat32, ncclSum, rank->comm,
         rank->stream);
}

static float summed(int rank, size_t count, size_t at)
{
    (void)count;
    return input_at(rank, at) + input_at(!rank, at);
}

static void all_gather(const struct rank *rank, size_t count)
{
    CALL(ncclAllGather, rank->input, rank->output, count / RANKS, ncclFloat32, rank->comm,
         rank->stream);
}

static float gathered(int rank, size_t count, size_t at)
{
    (void)rank;
    size_t share = count / RANKS;
    return input_at((int)(at / share), at % share);
}

static void reduce_scatter(const struct rank *rank, size_t count)
{
    CALL(ncclReduceScatter, rank->input, rank->output, count / RANKS, ncclFloat32, ncclSum,
         rank->comm, rank->stream);
}

static float scattered(int rank, size_t count, size_t at)
{
    return summed(rank, count, rank * (count / RANKS) + at);
}

static void swap_with(const struct rank *rank, int peer, size_t at, size_t count)
{
    CALL(ncclSend, rank->input + at, count, ncclFloat32, peer, rank->comm, rank->stream);
    CALL(ncclRecv, rank->output + at, count, ncclFloat32, peer, rank->comm, rank->stream);
}

static void all_to_all(const struct rank *rank, size_t count)
{
    size_t share = count / RANKS;
    api_check(api.ncclGroupStart(), "ncclGroupStart");
    for (int peer = 0; peer < RANKS; peer++)
        swap_with(rank, peer, peer * share, share);
    api_check(api.ncclGroupEnd(), "ncclGroupEnd");
}

static float transposed(int rank, size_t count, size_t at)
{
    size_t share = count / RANKS;
    return input_at((int)(at / share), rank * share + at % share);
}

static void send_receive(const struct rank *rank, size_t count)
{
    api_check(api.ncclGroupStart(), "ncclGroupStart");
    swap_with(rank, rank->peer->index, 0, count);
    api_check(api.ncclGroupEnd(), "ncclGroupEnd");
}

static float swapped(int rank, size_t count, size_t at)
{
    (void)count;
    return input_at(!rank, at);
}

static void launch_floor(const struct rank *rank, size_t count, const float *own,
                         const float *theirs)
{
    struct bw_ll_floor_args args = {
        .input = (uintptr_t)rank->input,
        .output = (uintptr_t)rank->output,
        .own_lines = (uintptr_t)own + FLOOR_STEPS_BYTES,
        .peer_lines = (uintptr_t)theirs + FLOOR_STEPS_BYTES,
        .steps = (uintptr_t)rank->device_state,
        .lines = count / 2,
    };
    size_t blocks = bw_round_up(args.lines, BW_KERNEL_THREADS) / BW_KERNEL_THREADS;
    CALL(cuLaunchKernel, rank->floor_kernel, (unsigned)bw_min(blocks, FLOOR_MOST_BLOCKS), 1, 1,
         BW_KERNEL_THREADS, 1, 1, 0, rank->stream, (void *[]){&args}, NULL);
}

static void device_floor(const struct rank *rank, size_t count)
{
    launch_floor(rank, count, rank->device_state, rank->peer->device_state);
}

static void pinned_floor(const struct rank *rank, size_t count)
{
    launch_floor(rank, count, rank->pinned_state, rank->peer->pinned_state);
}

/* In an all-reduce of two, each rank's bytes cross the bus once in each direction. These copies
 * wait for nothing: the pinned memory already holds what is being written to it. */
static void copy_both_ways(const struct rank *rank, size_t count)
{
    size_t bytes = count * sizeof(float);
    CALL(cuMemcpyAsync, rank->pinned_input, rank->input, bytes, rank->second_stream);
    CALL(cuMemcpyAsync, rank->output, rank->peer->pinned_input, bytes, rank->stream);
}

const struct work *work_named(const char *name)
{
    static const struct work works[] = {
        {"allreduce", all_reduce, summed},
        {"allgather", all_gather, gathered},
        {"reducescatter", reduce_scatter, scattered, .scatters = true},
        {"alltoall", all_to_all, transposed},
        {"sendrecv", send_receive, swapped},
        {"graph-allreduce", all_reduce, summed, .calls_in_graph = 20},
        {"device-floor", device_floor, summed, .calls_in_graph = 50,
         .most_bytes = FLOOR_MOST_BYTES},
        {"pinned-floor", pinned_floor, summed, .calls_in_graph = 50,
         .most_bytes = FLOOR_MOST_BYTES},
        {"copies", copy_both_ways, swapped, .two_streams = true},
    };
    for (size_t i = 0; i < BW_COUNT(works); i++)
        if (strcmp(works[i].name, name) == 0)
            return &works[i];
    return NULL;
}
