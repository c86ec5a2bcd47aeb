#include "tests/predict/run.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/plugin/net.h"
#include "tests/predict/paced.h"
#include "tests/support/buffer.h"
#include "tests/support/hosts.h"

/* For the ranks to learn of a call before it starts. */
#define NOTICE (10 * BW_MS)

/* Shared with the ranks. */
static struct board {
    struct bw_predicted_call call;
    bw_time tick;
    bw_time start;
    struct {
        bw_time end;
        uint64_t sent;
        uint64_t received;
        uint64_t last_departure;
    } ranks[JOB_RANKS];
} * board;

static struct run_options shape;

bool run_prepare(void)
{
    board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (board == MAP_FAILED)
        abort();
    return hosts_make(1);
}

/* The hosts were made for one rank each, so that every shape can use them. */
static void enter_host(int rank)
{
    hosts_enter(rank / shape.gpus);
    if (shape.before)
        shape.before(rank);
}

static void make_buffer(struct rank *rank)
{
    static struct buffer buffer;
    buffer = buffer_make(rank, DEVICE, 2 * shape.room, 0);
    rank->kept = &buffer;
}

/* The hosts use staged, since the probe's measurements of p2p would make the plans depend on the
 * machine's speed. */
struct job *run_start(const struct run_options *options)
{
    shape = *options;
    setenv("BYWAY_PATHS", shape.over_tcp ? "staged,tcp" : "staged,rdma", 1);
    struct job *job = job_join(&(struct job_options){
        shape.hosts * shape.gpus, .gpu = true, .before = enter_host,
        .environment = shape.over_tcp ? NULL
                                      : "NCCL_NET_PLUGIN=" PACED_PLUGIN_FILE
                                        " NCCL_NET=paced NCCL_NET_GDR_LEVEL=SYS"});
    job_run(job, EVERY_RANK, make_buffer);
    return job;
}

static void free_buffer(struct rank *rank)
{
    buffer_free(rank->kept);
}

void run_end(struct job *job)
{
    job_run(job, EVERY_RANK, free_buffer);
    job_end(job);
}

static byway_status post(struct rank *rank, const void *in, void *out, size_t count)
{
    byway_group *group = rank->group;
    const byway_op_options *options = &rank->on_stream;
    switch (board->call.operation) {
    case BYWAY_ALL_REDUCE:
        return byway_all_reduce(group, in, out, count, BYWAY_FLOAT32, BYWAY_SUM, options, NULL);
    case BYWAY_REDUCE:
        return byway_reduce(group, in, out, count, BYWAY_FLOAT32, BYWAY_SUM, 0, options, NULL);
    case BYWAY_BROADCAST:
        return byway_broadcast(group, in, out, count, BYWAY_FLOAT32, 0, options, NULL);
    case BYWAY_ALL_GATHER:
        return byway_all_gather(group, in, out, count, BYWAY_FLOAT32, options, NULL);
    case BYWAY_REDUCE_SCATTER:
        return byway_reduce_scatter(group, in, out, count, BYWAY_FLOAT32, BYWAY_SUM, options, NULL);
    case BYWAY_ALL_TO_ALL:
        return byway_all_to_all(group, in, out, count, BYWAY_FLOAT32, options, NULL);
    case BYWAY_GATHER:
        return byway_gather(group, in, out, count, BYWAY_FLOAT32, 0, options, NULL);
    default:
        return byway_scatter(group, in, out, count, BYWAY_FLOAT32, 0, options, NULL);
    }
}

static void time_call(struct rank *rank)
{
    const struct buffer *buffer = rank->kept;
    while (bw_now() < board->start)
        usleep(500);
    CHECK_OK(post(rank, buffer->data, buffer->data + shape.room, board->call.bytes / 4));
    stream_drain(rank, rank->stream);
    board->ranks[rank->rank].end = bw_now();
}

static void *exported(const char *file, const char *name)
{
    void *library = dlopen(file, RTLD_NOW | RTLD_NOLOAD);
    CHECK(library);
    return dlsym(library, name);
}

/* With GPUDirect the payload is what the plug-in moves of device memory. */
static void count_call(struct rank *rank)
{
    struct test_net *net = exported(TEST_PLUGIN_FILE, "test_net");
    struct paced *paced = exported(PACED_PLUGIN_FILE, "paced");
    net->sent[1] = net->received[1] = paced->last_departure = 0;
    paced->tick = board->tick;
    time_call(rank);
    paced->tick = 0;
    board->ranks[rank->rank].sent = net->sent[1];
    board->ranks[rank->rank].received = net->received[1];
    board->ranks[rank->rank].last_departure = paced->last_departure;
}

struct run_outcome run_call(struct job *job, struct bw_predicted_call call, bw_time tick)
{
    struct run_outcome outcome = {0};
    *board = (struct board){call, tick, (bw_time)bw_round_up(bw_now() + NOTICE, bw_max(tick, 1))};
    job_run(job, EVERY_RANK, shape.over_tcp ? time_call : count_call);
    for (int rank = 0; rank < shape.hosts * shape.gpus; rank++) {
        uint64_t sent = board->ranks[rank].sent;
        uint64_t departure = bw_max(board->ranks[rank].last_departure, board->start);
        outcome.elapsed = (bw_time)bw_max(outcome.elapsed, board->ranks[rank].end - board->start);
        outcome.ticks = bw_max(outcome.ticks, tick ? (departure - board->start) / tick : 0);
        outcome.nic_bytes = bw_max(outcome.nic_bytes, bw_max(sent, board->ranks[rank].received));
        outcome.network_bytes += sent;
    }
    return outcome;
}
