/*
 * Times NCCL calls on two thread ranks that share GPU 0, in whichever library it is given:
 *
 *     byway-bench-nccl LIBRARY WORK:BYTES...
 *
 * For each it prints a line of "us" and the microseconds of one call. work.c has the names.
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/deadline.h"
#include "bench/nccl/work.h"
#include "device/cuda/api.h"

#define MOST_CELLS 64
#define SAMPLES 5 /* odd, for a median that leaves out the first, cold one */
#define CHECKS 8  /* of floats, spread over the output */

extern const char bw_ll_ptx[];

static struct cell {
    const struct work *work;
    size_t bytes;
} cells[MOST_CELLS];

static int cell_count;
static void *context;
static ncclUniqueId id;
static pthread_barrier_t barrier;
static struct rank ranks[RANKS];

/* The driver may wait for the whole GPU in a call that allocates or frees, so one rank must not be
 * in such a call while the other's kernel waits for it. */
static void meet(void)
{
    pthread_barrier_wait(&barrier);
}

static void copy_now(const struct rank *rank, void *to, const void *from, size_t bytes)
{
    CALL(cuMemcpyAsync, to, from, bytes, rank->stream);
    CALL(cuStreamSynchronize, rank->stream);
}

static size_t checked_at(const struct cell *cell, size_t check)
{
    size_t count = cell->bytes / sizeof(float) / (cell->work->scatters ? RANKS : 1);
    return (count - 1) * check / (CHECKS - 1);
}

static void reset(const struct rank *rank, const struct cell *cell)
{
    for (size_t i = 0; i < CHECKS; i++)
        copy_now(rank, rank->output + checked_at(cell, i), &(float){-1}, sizeof(float));
    memset(rank->pinned_state, 0, FLOOR_STATE_BYTES);
    copy_now(rank, rank->device_state, rank->pinned_state, FLOOR_STATE_BYTES);
}

static void check(const struct rank *rank, const struct cell *cell)
{
    for (size_t i = 0; i < CHECKS; i++) {
        size_t at = checked_at(cell, i);
        float expected = cell->work->expected(rank->index, cell->bytes / sizeof(float), at);
        float found = 0;
        copy_now(rank, &found, rank->output + at, sizeof found);
        if (found != expected)
            die("%s of %zu bytes is wrong on rank %d: element %zu is %g, not %g", cell->work->name,
                cell->bytes, rank->index, at, found, expected);
    }
}

static void post(const struct rank *rank, const struct cell *cell, int calls)
{
    for (int i = 0; i < calls; i++)
        cell->work->post(rank, cell->bytes / sizeof(float));
}

static void *capture(const struct rank *rank, const struct cell *cell)
{
    void *graph = NULL;
    void *instance = NULL;
    CALL(cuStreamBeginCapture, rank->stream, BW_CU_STREAM_CAPTURE_MODE_RELAXED);
    post(rank, cell, cell->work->calls_in_graph);
    CALL(cuStreamEndCapture, rank->stream, &graph);
    CALL(cuGraphInstantiateWithFlags, &instance, graph, 0);
    CALL(cuGraphUpload, instance, rank->stream);
    CALL(cuStreamSynchronize, rank->stream);
    CALL(cuGraphDestroy, graph);
    return instance;
}

static double sample(const struct rank *rank, const struct cell *cell, void *graph)
{
    int plain_calls = cell->bytes > BW_MIB ? 4 : 20;
    meet();
    bw_time start = bw_now();
    if (graph)
        CALL(cuGraphLaunch, graph, rank->stream);
    else
        post(rank, cell, plain_calls);
    CALL(cuStreamSynchronize, rank->stream);
    if (cell->work->two_streams)
        CALL(cuStreamSynchronize, rank->second_stream);
    return bw_seconds(bw_now() - start) / (graph ? cell->work->calls_in_graph : plain_calls);
}

static int ascending(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* A sample lasts until the slower rank has finished. */
static void measure(const struct rank *rank, const struct cell *cell)
{
    static double seconds[RANKS][SAMPLES];
    reset(rank, cell);
    meet();
    void *graph = cell->work->calls_in_graph ? capture(rank, cell) : NULL;
    for (int i = 0; i < SAMPLES; i++)
        seconds[rank->index][i] = sample(rank, cell, graph);
    meet();
    check(rank, cell);
    if (graph)
        CALL(cuGraphExecDestroy, graph);
    meet();
    if (rank->index != 0)
        return;
    for (int i = 0; i < SAMPLES; i++)
        if (seconds[1][i] > seconds[0][i])
            seconds[0][i] = seconds[1][i];
    qsort(seconds[0], SAMPLES, sizeof(double), ascending);
    dprintf(STDOUT_FILENO, "us %.3f\n", seconds[0][SAMPLES / 2] * 1e6);
}

static void *run_rank(void *argument)
{
    struct rank *rank = argument;
    CALL(cuCtxSetCurrent, context);
    CALL(ncclCommInitRank, &rank->comm, RANKS, id, rank->index);
    meet();
    for (int i = 0; i < cell_count; i++)
        measure(rank, &cells[i]);
    return NULL;
}

static void make_rank(int index, size_t bytes, void *module)
{
    struct rank *rank = &ranks[index];
    *rank = (struct rank){.index = index, .peer = &ranks[!index]};
    CALL(cuModuleGetFunction, &rank->floor_kernel, module, "bench_ll_floor");
    CALL(cuStreamCreate, &rank->stream, BW_CU_STREAM_NON_BLOCKING);
    CALL(cuStreamCreate, &rank->second_stream, BW_CU_STREAM_NON_BLOCKING);
    CALL(cuMemAlloc, &rank->input, bytes);
    CALL(cuMemAlloc, &rank->output, bytes);
    CALL(cuMemAlloc, &rank->device_state, FLOOR_STATE_BYTES);
    CALL(cuMemAllocHost, &rank->pinned_input, bytes);
    CALL(cuMemAllocHost, &rank->pinned_state, FLOOR_STATE_BYTES);
    for (size_t at = 0; at < bytes / sizeof(float); at++)
        rank->pinned_input[at] = input_at(index, at);
    copy_now(rank, rank->input, rank->pinned_input, bytes);
}

static struct cell parse_cell(char *text)
{
    const char *name = strsep(&text, ":");
    struct cell cell = {work_named(name), text ? strtoul(text, &text, 10) : 0};
    if (!cell.work)
        die("there is no work named '%s'", name);
    if (!text || *text || cell.bytes == 0 || cell.bytes % (RANKS * sizeof(float)))
        die("%s needs a size in bytes that is a multiple of 8, as in %s:1024", name, name);
    if (cell.work->most_bytes && cell.bytes > cell.work->most_bytes)
        die("%s takes at most %zu bytes", name, cell.work->most_bytes);
    return cell;
}

/* Both ranks are in this process, so neither library has cause to use a network. */
static void stay_on_loopback(void)
{
    setenv("BYWAY_IFNAME", "lo", 1);
    setenv("NCCL_SOCKET_IFNAME", "lo", 1);
    setenv("NCCL_IB_DISABLE", "1", 1);
    setenv("NCCL_NET_PLUGIN", "none", 1);
}

int main(int argc, char **argv)
{
    if (argc < 3 || argc - 2 > MOST_CELLS)
        die("give a library and 1 to %d of WORK:BYTES, such as allreduce:1024", MOST_CELLS);
    size_t most_bytes = 0;
    for (; cell_count < argc - 2; cell_count++) {
        cells[cell_count] = parse_cell(argv[cell_count + 2]);
        most_bytes = bw_max(most_bytes, cells[cell_count].bytes);
    }
    stay_on_loopback();
    setenv("NCCL_MULTI_RANK_GPU_ENABLE", "1", 1); /* NCCL 2.30 or later */
    api_load(argv[1]);

    void *module = NULL;
    CALL(cuInit, 0);
    CALL(cuDevicePrimaryCtxRetain, &context, 0);
    CALL(cuCtxSetCurrent, context);
    CALL(cuModuleLoadData, &module, bw_ll_ptx);
    for (int i = 0; i < RANKS; i++)
        make_rank(i, most_bytes, module);
    CALL(ncclGetUniqueId, &id);

    pthread_t second;
    pthread_barrier_init(&barrier, NULL, RANKS);
    if (pthread_create(&second, NULL, run_rank, &ranks[1]) != 0)
        die("cannot start a thread");
    run_rank(&ranks[0]);
    pthread_join(second, NULL);
    /* The libraries' threads are still running, so their destructors must not. */
    _Exit(EXIT_SUCCESS);
}
