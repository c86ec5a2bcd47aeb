/*
 * Times all-reduce through the proxy, on two thread ranks that share GPU 0, over the plug-in that
 * lies beside this program:
 *
 *     byway-bench-plugin [MIB [SECONDS]]
 *
 * MIB is the large size, 256 by default, and SECONDS how long that is repeated, 2 by default.
 */
#include <dlfcn.h>
#include <libgen.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <byway/byway.h>

#include "base/deadline.h"
#include "bench/nccl/api.h"
#include "bench/plugin/cores.h"
#include "bench/plugin/net.h"
#include "bench/plugin/ping.h"
#include "device/cuda/api.h"

#define RANKS 2
#define SMALL BW_KIB
#define CALLS_IN_GRAPH 50
#define SAMPLES 9 /* odd, for a median */

#define BYWAY(call) ((call) == BYWAY_OK ? (void)0 : die("%s", byway_last_error()))

static struct rank {
    int index;
    byway_group *group;
    cudaStream_t stream;
    float *input;
    float *output;
    float *pinned;
    void *graph;
    struct ping ping;
} ranks[RANKS];

static size_t large;
static double duration;
static void *context;
static void *plugin;
static pthread_barrier_t barrier;

/* The driver may wait for the whole GPU in a call that allocates, so the ranks keep in step. */
static void meet(void)
{
    pthread_barrier_wait(&barrier);
}

static float input_at(int rank, size_t at)
{
    return (float)(at % 1021 + rank);
}

static void copy_and_wait(const struct rank *rank, float *to, const float *from, size_t bytes)
{
    CALL(cuMemcpyAsync, to, from, bytes, rank->stream);
    CALL(cuStreamSynchronize, rank->stream);
}

static void all_reduce(const struct rank *rank, size_t bytes, int calls)
{
    byway_op_options options = BYWAY_OP_OPTIONS_INIT;
    options.stream = (byway_stream){BYWAY_VENDOR_NVIDIA, rank->stream};
    for (int call = 0; call < calls; call++)
        BYWAY(byway_all_reduce(rank->group, rank->input, rank->output, bytes / sizeof(float),
                               BYWAY_FLOAT32, BYWAY_SUM, &options, NULL));
}

static void spoil_output(const struct rank *rank, size_t bytes)
{
    copy_and_wait(rank, rank->output, rank->input, bytes);
    meet();
}

static void check_output(const struct rank *rank, size_t bytes)
{
    copy_and_wait(rank, rank->pinned, rank->output, bytes);
    for (size_t at = 0; at < bytes / sizeof(float); at++)
        if (rank->pinned[at] != input_at(0, at) + input_at(1, at))
            die("element %zu of %zu bytes is wrong on rank %d", at, bytes, rank->index);
    meet();
}

/* What the process has done so far. */
struct totals {
    double seconds;
    double byway;
    double workers;
    double driver;
    double by_cpu;
    double by_gpu;
    double messages;
    double copies;
};

static struct totals since(struct totals start)
{
    const struct copy_net_counts *counts = dlsym(plugin, "copy_net_counts");
    return (struct totals){bw_seconds(bw_now()) - start.seconds,
                           cpu_seconds_of("byway-") - cpu_seconds_of("byway-bench") - start.byway,
                           cpu_seconds_of("byway-plugin") - start.workers,
                           (double)counts->driver_ns / 1e9 - start.driver,
                           (double)counts->bytes[0] - start.by_cpu,
                           (double)counts->bytes[1] - start.by_gpu,
                           (double)counts->messages - start.messages,
                           (double)counts->copies - start.copies};
}

static struct totals time_large(const struct rank *rank, int calls)
{
    meet();
    struct totals start = since((struct totals){0});
    all_reduce(rank, large, calls);
    CALL(cuStreamSynchronize, rank->stream);
    meet();
    return since(start);
}

/* In an all-reduce of two ranks, each sends and receives the buffer's size. */
static void measure_large(const struct rank *rank)
{
    static int calls;
    time_large(rank, 1); /* which connects */
    struct totals used = time_large(rank, 2);
    if (!rank->index)
        calls = 1 + (int)(duration / used.seconds * 2);
    spoil_output(rank, large);
    used = time_large(rank, calls);
    check_output(rank, large);
    if (rank->index)
        return;
    double cores = 1 / used.seconds / RANKS;
    printf("all-reduce of %zu MiB, %d times: %.3f ms\n", large >> 20, calls,
           used.seconds / calls * 1e3);
    printf("  each way for each rank: %.2f GB/s\n", (double)large * calls / used.seconds / 1e9);
    printf("  cores for each rank: %.2f in Byway's threads, of which %.2f in the plug-in's worker, "
           "of which %.2f in its driver calls\n",
           used.byway * cores, used.workers * cores, used.driver * cores);
    printf("  copied by the GPU: %.1f%%, in messages of %.0f KiB and copies of %.0f KiB\n",
           100 * used.by_gpu / (used.by_gpu + used.by_cpu), used.by_gpu / used.messages / 1024,
           used.by_gpu / used.copies / 1024);
}

static void launch_graph(const struct rank *rank)
{
    CALL(cuGraphLaunch, rank->graph, rank->stream);
    CALL(cuStreamSynchronize, rank->stream);
}

static void ping_device(const struct rank *rank)
{
    ping_run(&rank->ping, !rank->index, (char *)rank->output, SMALL, BW_NCCL_DEVICE,
             CALLS_IN_GRAPH / 2);
}

static void ping_host(const struct rank *rank)
{
    ping_run(&rank->ping, !rank->index, (char *)rank->pinned, SMALL, BW_NCCL_HOST,
             CALLS_IN_GRAPH / 2);
}

static int by_value(const void *a, const void *b)
{
    double difference = *(const double *)a - *(const double *)b;
    return (difference > 0) - (difference < 0);
}

/* The first run of each sample brings the ranks into step, and wakes the threads that serve them.
 */
static double median_us(const struct rank *rank, void (*run)(const struct rank *))
{
    double samples[SAMPLES];
    for (int i = 0; i < SAMPLES; i++) {
        meet();
        run(rank);
        bw_time start = bw_now();
        run(rank);
        samples[i] = bw_seconds(bw_now() - start) / CALLS_IN_GRAPH * 1e6;
    }
    meet();
    qsort(samples, SAMPLES, sizeof *samples, by_value);
    return samples[SAMPLES / 2];
}

static void measure_small(struct rank *rank)
{
    void *graph = NULL;
    spoil_output(rank, SMALL);
    CALL(cuStreamBeginCapture, rank->stream, BW_CU_STREAM_CAPTURE_MODE_RELAXED);
    all_reduce(rank, SMALL, CALLS_IN_GRAPH);
    CALL(cuStreamEndCapture, rank->stream, &graph);
    meet();
    CALL(cuGraphInstantiateWithFlags, &rank->graph, graph, 0);
    meet();
    struct totals used = since((struct totals){0});
    double ours = median_us(rank, launch_graph);
    bool by_gpu = since(used).by_gpu > 0;
    check_output(rank, SMALL);

    ping_listen(&rank->ping, dlsym(plugin, "ncclNetPlugin_v9"));
    meet();
    ping_connect(&rank->ping, &ranks[!rank->index].ping);
    double device = median_us(rank, ping_device), host = median_us(rank, ping_host);
    if (rank->index)
        return;
    printf("all-reduce of 1 KiB in a graph, through %s memory: %.2f us\n",
           by_gpu ? "device" : "pinned", ours);
    printf("  the plug-in's own one-way time: %.2f us in device memory, %.2f us in pinned memory\n",
           device, host);
    printf("  Byway adds: %.2f us\n", ours - (by_gpu ? device : host));
}

static void *run_rank(void *rank)
{
    CALL(cuCtxSetCurrent, context);
    measure_large(rank);
    measure_small(rank);
    return NULL;
}

static void make_rank(struct rank *rank, int index, byway_group *group)
{
    *rank = (struct rank){index, group};
    CALL(cuStreamCreate, &rank->stream, BW_CU_STREAM_NON_BLOCKING);
    CALL(cuMemAlloc, &rank->input, large);
    CALL(cuMemAlloc, &rank->output, large);
    CALL(cuMemAllocHost, &rank->pinned, large);
    for (size_t at = 0; at < large / sizeof(float); at++)
        rank->pinned[at] = input_at(index, at);
    copy_and_wait(rank, rank->input, rank->pinned, large);
}

static void choose_plugin(void)
{
    char *program = realpath("/proc/self/exe", NULL), *path;
    if (!program || asprintf(&path, "%s/" COPY_NET_FILE, dirname(program)) < 0)
        die("cannot find the program's own folder");
    if (!(plugin = dlopen(path, RTLD_NOW)))
        die("%s", dlerror());
    setenv("NCCL_NET_PLUGIN", path, 1);
    setenv("NCCL_NET", "copy", 1);
    setenv("BYWAY_PATHS", "rdma", 1);
    setenv("BYWAY_IFNAME", "lo", 1);
    setenv("NCCL_NET_GDR_LEVEL", "SYS", 0);
    /* The plug-in's streams must not share a hardware queue with a kernel that waits for them. */
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 1);
    free(program);
    free(path);
}

int main(int argc, char **argv)
{
    char *rests[2] = {"", ""};
    long mib = argc > 1 ? strtol(argv[1], &rests[0], 10) : 256;
    duration = argc > 2 ? strtod(argv[2], &rests[1]) : 2;
    if (argc > 3 || *rests[0] || *rests[1] || mib < 1 || mib > 16384 ||
        !(duration >= 0 && duration <= 3600))
        die("give at most a size of 1 to 16384 MiB, and 0 to 3600 seconds");
    large = mib * BW_MIB;
    setvbuf(stdout, NULL, _IOLBF, 0);
    choose_plugin();
    api_load(NULL);
    CALL(cuInit, 0);
    CALL(cuDevicePrimaryCtxRetain, &context, 0);
    CALL(cuCtxSetCurrent, context);

    byway_group *groups[RANKS];
    BYWAY(byway_group_create_all(NULL, RANKS, (int[]){0, 0}, groups));
    for (int i = 0; i < RANKS; i++)
        make_rank(&ranks[i], i, groups[i]);
    pthread_t other;
    pthread_barrier_init(&barrier, NULL, RANKS);
    if (pthread_create(&other, NULL, run_rank, &ranks[1]) != 0)
        die("cannot start a thread");
    run_rank(&ranks[0]);
    pthread_join(other, NULL);
    _Exit(EXIT_SUCCESS); /* the graphs still hold the groups */
}
