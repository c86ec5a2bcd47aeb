#include "bench/rows.h"

#include "bench/contenders/contenders.h"
#include "bench/measure.h"
#include "tools/measure/collective.h"
#include "tools/measure/one_sided.h"

/* More than one chunk of the raw pipeline. */
#define SMALL_BYTES (5 * BW_MIB)
#define SMALL_WINDOW 4

// clang-format off
#define BYWAY {"Byway", &bw_byway_carrier, false}
#define HOST_PEERS {"Open MPI", NULL, true}, {"UCX", &bw_ucx_carrier, true}

#define HOST .set = "host", .measure = bw_measure_contest, .launch = BW_LAUNCH_MPI, .ranks = 2
#define GPU(by) \
    .set = "gpu", .measure = bw_measure_contest, .ranks = 2, .on_gpu = true, .path = (by)
#define NETWORK(name, by) .set = (name), .measure = bw_measure_contest, .ranks = 2, .path = (by)
#define GROUP .set = "group", .ranks = 8, .contenders = {BYWAY}
#define SIMULATED .launch = BW_LAUNCH_SIMULATED, .on_gpu = true, .path = BYWAY_PATH_P2P

/* Every message of a window has its own place at both ends. */
#define HOST_STREAM(bytes, window)                                               \
    HOST, .load = {&bw_traffic_stream, bytes, window, window},                   \
    .contenders = {BYWAY, HOST_PEERS, {"memcpy", &bw_copy_floor, false}},        \
    .unit = BW_UNIT_GB_PER_S, .bound = BW_AT_LEAST, .target = 1.2

#define SUMS(bytes) .load = {&bw_traffic_collectives[BYWAY_ALL_REDUCE], bytes, 1, 1}, .unit = BW_UNIT_US
#define HOST_SUMS(bytes, ratio) \
    HOST, SUMS(bytes), .contenders = {BYWAY, {"Open MPI", NULL, true}}, AT_MOST(ratio)
#define GPU_SUMS(count, bytes) \
    .set = "gpu", .measure = bw_measure_contest, .ranks = (count), .on_gpu = true, \
    .path = BYWAY_PATH_IPC, SUMS(bytes)
#define THREADS_LARGE(count) \
    GPU_SUMS(count, 256 * BW_MIB), .launch = BW_LAUNCH_THREADS, \
    .contenders = {BYWAY, {"one kernel over all buffers", &bw_sum_floor, true}}
#define THREADS_SMALL(count) \
    GPU_SUMS(count, BW_KIB), .launch = BW_LAUNCH_THREADS, \
    .contenders = {BYWAY, {"bare kernels, device flags", &bw_device_meeting_floor, true}, \
                   {"bare kernels, pinned flags", &bw_pinned_meeting_floor, true}}
#define TCP_SUMS(name) \
    NETWORK(name, BYWAY_PATH_TCP), .unbound = true, .unit = BW_UNIT_GB_PER_S, \
    .load = {&bw_traffic_collectives[BYWAY_ALL_REDUCE], 256 * BW_MIB, 1, 1}, \
    .contenders = {BYWAY, {"raw sockets, both ways", &bw_sockets_floor, true}}
#define PIECES(op, by, count, bytes, ...) \
    .set = "agent", .measure = bw_measure_contest, .ranks = 2, .on_gpu = true, .path = (by), \
    .load = {&bw_traffic_##op, bytes, count, count}, \
    .contenders = {{"Byway", &bw_##op##_carrier, false}, {__VA_ARGS__, true}}
#define MAPPED(op, count, bytes) \
    PIECES(op, BYWAY_PATH_IPC, count, bytes, "one contiguous copy", &bw_awaited_copy_floor)
#define KV_CACHE(op) \
    MAPPED(op, 100000, 32 * BW_KIB), .unit = BW_UNIT_GB_PER_S, \
    .bound = BW_AT_LEAST, .target = 0.8, .post_target = 1000
#define UNMAPPED(op, by) \
    PIECES(op, by, 100000, 32 * BW_KIB, "a copy to pinned memory", &bw_pinned_copy_floor), \
    .unbound = true, .unit = BW_UNIT_GB_PER_S
#define AT_MOST(ratio) .bound = BW_AT_MOST, .target = (ratio)

const struct bw_row bw_rows[] = {
    {"host-8", .title = "Host, 8 B one way",
     HOST, .load = {&bw_traffic_pingpong, 8, 1, 1},
     .contenders = {BYWAY, HOST_PEERS, {"bare cache line", &bw_cache_line_floor, false}},
     .unit = BW_UNIT_US, .bound = BW_AT_MOST, .target = 1.0},
    {"host-64k", .title = "Host, stream of 64 KiB", HOST_STREAM(64 * BW_KIB, 64)},
    {"host-1m", .title = "Host, stream of 1 MiB", HOST_STREAM(BW_MIB, 8)},
    {"host-64m", .title = "Host, stream of 64 MiB", HOST_STREAM(64 * BW_MIB, 2)},
    {"allreduce-host-8", .title = "Host, all-reduce of 8 B", HOST_SUMS(8, 1.3)},
    {"allreduce-host-64k", .title = "Host, all-reduce of 64 KiB", HOST_SUMS(64 * BW_KIB, 0.6)},
    {"allreduce-host-1m", .title = "Host, all-reduce of 1 MiB", HOST_SUMS(BW_MIB, 0.6)},
    {"allreduce-host-64m", .title = "Host, all-reduce of 64 MiB", HOST_SUMS(64 * BW_MIB, 0.5)},

    /* The batch alternates between two places, which is far more than a GPU's cache holds. */
    {"ipc-registered", .title = "One GPU, two processes, ipc, registered, batches of 256 MiB",
     GPU(BYWAY_PATH_IPC), .registered = true, .load = {&bw_traffic_stream, 256 * BW_MIB, 64, 2},
     .contenders = {BYWAY, {"raw device copies", &bw_copy_floor, true},
                    {"UCX", &bw_ucx_carrier, false}},
     .unit = BW_UNIT_GB_PER_S, .bound = BW_AT_LEAST, .target = 0.97},
    {"threads-256m", .title = "One GPU, two threads, sendrecv of 256 MiB, not registered",
     GPU(BYWAY_PATH_IPC), .launch = BW_LAUNCH_THREADS,
     .load = {&bw_traffic_sendrecv, 256 * BW_MIB, 1, 1},
     .contenders = {BYWAY, {"one raw device copy", &bw_copy_floor, true}},
     .unit = BW_UNIT_US, .bound = BW_AT_MOST, .target = 6},
    {"processes-1k", .title = "One GPU, two processes, 1 KiB one way",
     GPU(BYWAY_PATH_IPC), .load = {&bw_traffic_pingpong, BW_KIB, 1, 1},
     .contenders = {BYWAY, {"raw hop, a device copy", &bw_device_hop_floor, true},
                    {"raw hop, two pinned copies", &bw_pinned_hop_floor, false},
                    {"raw hop, flags and no data", &bw_bare_hop_floor, false},
                    {"UCX", &bw_ucx_carrier, false}},
     .unit = BW_UNIT_US, .bound = BW_AT_MOST, .target = 1.1},
    {"threads-1k", .title = "One GPU, two threads, sendrecv of 1 KiB",
     GPU(BYWAY_PATH_IPC), .launch = BW_LAUNCH_THREADS,
     .load = {&bw_traffic_sendrecv, BW_KIB, 1, 1},
     .contenders = {BYWAY, {"bare kernels, device flags", &bw_device_meeting_floor, true},
                    {"bare kernels, pinned flags", &bw_pinned_meeting_floor, true}},
     .unit = BW_UNIT_US, .bound = BW_AT_MOST, .target = 1.4},
    {"staged-256m", .title = "One GPU, two processes, staged, stream of 256 MiB",
     GPU(BYWAY_PATH_STAGED), .load = {&bw_traffic_stream, 256 * BW_MIB, 4, 1},
     .contenders = {BYWAY, {"raw pipeline, stream-driven", &bw_stream_pipeline_floor, true},
                    {"raw pipeline, host-driven", &bw_host_pipeline_floor, true}},
     .unit = BW_UNIT_GB_PER_S, .bound = BW_AT_LEAST, .target = 0.9},

    {"allreduce-2-threads-256m", .title = "One GPU, two threads, all-reduce of 256 MiB",
     THREADS_LARGE(2), AT_MOST(2.0)},
    {"allreduce-2-threads-registered",
     .title = "One GPU, two threads, all-reduce of 256 MiB, registered",
     THREADS_LARGE(2), .registered = true, AT_MOST(1.4)},
    {"allreduce-2-threads-1k", .title = "One GPU, two threads, all-reduce of 1 KiB",
     THREADS_SMALL(2), AT_MOST(1.4)},
    {"allreduce-4-threads-256m", .title = "One GPU, four threads, all-reduce of 256 MiB",
     THREADS_LARGE(4)},
    {"allreduce-4-threads-registered",
     .title = "One GPU, four threads, all-reduce of 256 MiB, registered",
     THREADS_LARGE(4), .registered = true},
    {"allreduce-4-threads-1k", .title = "One GPU, four threads, all-reduce of 1 KiB",
     THREADS_SMALL(4)},
    {"allreduce-processes-1k", .title = "One GPU, two processes, all-reduce of 1 KiB",
     GPU_SUMS(2, BW_KIB), AT_MOST(3),
     .contenders = {BYWAY,
                    {"raw hop, a device copy", &bw_device_hop_floor, true, &bw_traffic_pingpong}}},
    {"allreduce-processes-256m", .title = "One GPU, two processes, all-reduce of 256 MiB",
     GPU_SUMS(2, 256 * BW_MIB), .contenders = {BYWAY}},
    {"allreduce-processes-registered",
     .title = "One GPU, two processes, all-reduce of 256 MiB, registered",
     GPU_SUMS(2, 256 * BW_MIB), .registered = true, .contenders = {BYWAY}},
    {"allreduce-tcp-threads", .title = "One GPU, two threads, tcp on loopback, all-reduce of 256 MiB",
     TCP_SUMS("gpu"), .on_gpu = true, .launch = BW_LAUNCH_THREADS,
     .bound = BW_AT_LEAST, .target = 0.85},
    {"allreduce-tcp-processes",
     .title = "One GPU, two processes, tcp on loopback, all-reduce of 256 MiB",
     TCP_SUMS("gpu"), .on_gpu = true, .bound = BW_AT_LEAST, .target = 0.85},

    {"put-32k", .title = "One GPU, two processes, ipc, put of pieces of 32 KiB", KV_CACHE(put)},
    {"get-32k", .title = "One GPU, two processes, ipc, get of pieces of 32 KiB", KV_CACHE(get)},
    {"get-512", .title = "One GPU, two processes, ipc, get of pieces of 512 B",
     MAPPED(get, 1000000, 512), .unit = BW_UNIT_GB_PER_S},
    {"get-64m", .title = "One GPU, two processes, ipc, get of one piece of 64 MiB",
     MAPPED(get, 1, 64 * BW_MIB), .unit = BW_UNIT_GB_PER_S},
    {"get-4k", .title = "One GPU, two processes, ipc, get of one piece of 4 KiB",
     MAPPED(get, 1, 4 * BW_KIB), .unit = BW_UNIT_US},
    {"put-staged", .title = "One GPU, two processes, staged, put of pieces of 32 KiB",
     UNMAPPED(put, BYWAY_PATH_STAGED)},
    {"get-staged", .title = "One GPU, two processes, staged, get of pieces of 32 KiB",
     UNMAPPED(get, BYWAY_PATH_STAGED)},
    {"put-tcp", .title = "One GPU, two processes, tcp on loopback, put of pieces of 32 KiB",
     UNMAPPED(put, BYWAY_PATH_TCP)},
    {"get-tcp", .title = "One GPU, two processes, tcp on loopback, get of pieces of 32 KiB",
     UNMAPPED(get, BYWAY_PATH_TCP)},

    {"tcp-8", .title = "tcp on loopback, 8 B one way",
     NETWORK("tcp", BYWAY_PATH_TCP), .load = {&bw_traffic_pingpong, 8, 1, 1},
     .contenders = {BYWAY, {"UCX", &bw_ucx_carrier, true}},
     .unit = BW_UNIT_US, .bound = BW_AT_MOST, .target = 1.1},
    {"tcp-1m", .title = "tcp on loopback, stream of 1 MiB",
     NETWORK("tcp", BYWAY_PATH_TCP), .load = {&bw_traffic_stream, BW_MIB, 8, 8},
     .contenders = {BYWAY, {"UCX", &bw_ucx_carrier, true}},
     .unit = BW_UNIT_GB_PER_S, .bound = BW_AT_LEAST, .target = 1.0},
    {"allreduce-tcp-host", .title = "tcp on loopback, all-reduce of 256 MiB in host memory",
     TCP_SUMS("tcp")},

    {"rdma-8", .title = "rdma on one rail, 8 B one way",
     NETWORK("rdma", BYWAY_PATH_RDMA), .load = {&bw_traffic_pingpong, 8, 1, 1},
     .contenders = {BYWAY, {"ib_send_lat", NULL, true, .command = "ib_send_lat"}},
     .unit = BW_UNIT_US, .bound = BW_AT_MOST, .target = 1.2},
    /* Soft-RoCE is slower with ib_write_bw's deep queue than with one write at a time. */
    {"rdma-1m", .title = "rdma on one rail, registered, stream of 1 MiB",
     NETWORK("rdma", BYWAY_PATH_RDMA), .registered = true,
     .load = {&bw_traffic_stream, BW_MIB, 8, 8},
     .contenders = {BYWAY, {"ib_write_bw", NULL, true, .command = "ib_write_bw"},
                    {"ib_write_bw, depth 1", NULL, true, .command = "ib_write_bw -t 1"}},
     .unit = BW_UNIT_GB_PER_S, .bound = BW_AT_LEAST, .target = 0.9},

    {"crowd", .title = "8 ranks on 2 cores, a ring of 1 KiB in host memory",
     GROUP, .measure = bw_measure_contest, .cores = 2, .load = {&bw_traffic_sendrecv, BW_KIB, 1, 1},
     .unit = BW_UNIT_STEPS_PER_S},
    {"idle", .title = "An idle group of 8 host ranks, their processor time together",
     GROUP, .measure = bw_measure_idle,
     .unit = BW_UNIT_PERCENT, .bound = BW_AT_MOST, .target = 1},
    {"device-memory", .title = "8 GPUs, the most device memory that a rank holds",
     GROUP, .measure = bw_measure_device_memory, SIMULATED,
     .unit = BW_UNIT_MIB, .bound = BW_AT_MOST, .target = 128},
    {"pinned-memory", .title = "8 GPUs, the most pinned memory that a rank holds",
     GROUP, .measure = bw_measure_pinned_memory, SIMULATED,
     .unit = BW_UNIT_MIB, .bound = BW_AT_MOST, .target = 64},
    {"form", .title = "8 GPUs, forming the group with a cold probe cache",
     GROUP, .measure = bw_measure_forming, SIMULATED,
     .relaunch = true, .unit = BW_UNIT_SECONDS, .bound = BW_AT_MOST, .target = 2},
};
// clang-format on

const unsigned bw_row_count = BW_COUNT(bw_rows);

unsigned bw_row_contenders(const struct bw_row *row)
{
    unsigned count = 0;
    while (count < BW_CONTENDERS_MAX && row->contenders[count].name)
        count++;
    return count;
}

struct bw_load bw_row_load(const struct bw_row *row, const struct bw_settings *settings)
{
    struct bw_load load = row->load;
    if (settings->bytes && load.bytes)
        load.bytes = settings->bytes;
    if (settings->small) {
        load.bytes = bw_min(load.bytes, SMALL_BYTES);
        load.window = (unsigned)bw_min(load.window, SMALL_WINDOW);
        load.slots = (unsigned)bw_min(load.slots, load.window);
    }
    return load;
}
