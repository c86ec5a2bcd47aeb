#include "tests/rdma/flow.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/status.h"
#include "base/text.h"
#include "transport/bootstrap/socket.h"
#include "transport/link/pattern.h"

#define PERIOD 1000003 /* of the stream's bytes; a prime, so that no slip goes unseen */
#define LARGEST (1536 * BW_KIB)
#define ON_OFFER 3
#define PATIENCE (120 * BW_SECOND)

struct plan *plan;
struct pair_end here;

static int listener = -1;
static struct bw_address door;

/* The pieces on offer in one direction. */
struct queue {
    char *memory;
    size_t bytes;
    char *registered; /* the same bytes, at the address that the region has */
    struct bw_region *region;
    struct bw_piece pieces[ON_OFFER];
    unsigned count;
    unsigned made;
    struct bw_frame_queue frames;
    uint64_t checked; /* of those */
    uint64_t offered;
    uint64_t moved;
};

static struct queue out, in;

/* The simulator's dma-buf can be mapped, which gives the CPU a view of device memory. */
static void open_device_queue(struct bw_device *gpu, struct queue *queue)
{
    uint64_t address;
    struct bw_dmabuf dmabuf;
    CHECK_OK(gpu->ops->allocate(gpu, queue->bytes, &address));
    CHECK_OK(gpu->ops->export_dmabuf(gpu, address, queue->bytes, &dmabuf));
    queue->memory = mmap(NULL, queue->bytes, PROT_READ | PROT_WRITE, MAP_SHARED, dmabuf.fd,
                         lseek(dmabuf.fd, 0, SEEK_CUR));
    queue->registered = (char *)address;
    close(dmabuf.fd);
}

static void open_queue(struct rank *rank, struct queue *queue, size_t bytes)
{
    queue->bytes = bytes;
    if (rank->device && here.reaches_gpu)
        open_device_queue(rank->device, queue);
    else
        queue->memory = queue->registered =
            mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(queue->memory != MAP_FAILED);
    CHECK_OK(bw_region_create(here.nics, here.reaches_gpu ? BW_MEMORY_DEVICE : BW_MEMORY_HOST,
                              queue->registered, bytes, &queue->region));
}

/* The memory is kept, since flushes use it. */
static void try_gpu(struct rank *rank)
{
    uint64_t address;
    CHECK_OK(rank->device->ops->allocate(rank->device, (size_t)2 * BW_GPU_TRIAL_BYTES, &address));
    here.reaches_gpu = bw_nics_try_gpu(here.nics, rank->stream, address);
}

static void open_nics(struct rank *rank)
{
    CHECK_OK(bw_config_load(NULL, &here.config));
    bw_verbs_open(here.config, rank->device, rank->rank, rank->rank, 2, &here.facts, &here.nics);
    here.socket = -1;
    CHECK(here.nics);
    if (rank->device && bw_nics_are_near_gpu(here.nics))
        try_gpu(rank);
    open_queue(rank, &out, PERIOD + LARGEST);
    open_queue(rank, &in, ON_OFFER * LARGEST);
    bw_pattern_fill(out.memory, PERIOD, 1);
    for (size_t at = PERIOD; at < PERIOD + LARGEST; at += PERIOD)
        memcpy(out.memory + at, out.memory, bw_min(PERIOD, PERIOD + LARGEST - at));
}

struct job *pair_start_after(const struct job_options *options, step_fn *step)
{
    if (!plan) {
        plan = mmap(NULL, sizeof *plan, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        door.length = sizeof(struct sockaddr_in);
        *(struct sockaddr_in *)&door.storage =
            (struct sockaddr_in){AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
        listener = socket(AF_INET, SOCK_STREAM, 0);
        assert_false(bind(listener, (struct sockaddr *)&door.storage, door.length) ||
                     getsockname(listener, (struct sockaddr *)&door.storage, &door.length) ||
                     listen(listener, 1));
    }
    *plan = (struct plan){.in_regions = {4, 4}, .largest = LARGEST};
    struct job *job = job_start(options);
    if (step)
        job_run(job, EVERY_RANK, step);
    job_run(job, EVERY_RANK, open_nics);
    return job;
}

struct job *pair_start(const struct job_options *options)
{
    return pair_start_after(options, NULL);
}

static void close_endpoint(void)
{
    if (here.endpoint)
        here.endpoint->ops->close(here.endpoint);
    here.endpoint = NULL;
    bw_socket_close(&here.socket);
}

static int call(void)
{
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(fd >= 0 && !connect(fd, (struct sockaddr *)&door.storage, door.length));
    CHECK(!fcntl(fd, F_SETFL, O_NONBLOCK));
    CHECK(!setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)));
    return fd;
}

static struct bw_endpoint *connect_to_peer(const struct rank *rank, int *socket)
{
    struct bw_endpoint *endpoint = NULL;
    if (!rank->rank)
        CHECK(bw_wait_fds(&(struct pollfd){listener, POLLIN}, 1, bw_after(PATIENCE)));
    *socket = rank->rank ? call() : bw_socket_accept(listener);
    CHECK(*socket >= 0);
    CHECK_OK(bw_rdma_connect(here.nics, &(struct bw_rdma_terms){rank->peer, !plan->forbids_tcp},
                             socket, bw_after(PATIENCE), &plan->trials[rank->rank], &endpoint));
    CHECK((plan->trials[rank->rank].result == BW_TRIAL_PASSED) == (*socket < 0));
    return endpoint;
}

void pair_connect(struct rank *rank)
{
    close_endpoint();
    here.endpoint = connect_to_peer(rank, &here.socket);
    plan->paths[rank->rank] = here.endpoint ? here.endpoint->path : BYWAY_PATH_TCP;
}

struct bw_endpoint *pair_connect_again(const struct rank *rank)
{
    int socket;
    struct bw_endpoint *endpoint = connect_to_peer(rank, &socket);
    CHECK(endpoint);
    return endpoint;
}

struct bw_piece pair_memory(bool sending)
{
    const struct queue *queue = sending ? &out : &in;
    return (struct bw_piece){queue->registered, queue->bytes, queue->region};
}

void pair_close(struct rank *rank)
{
    (void)rank;
    close_endpoint();
    bw_region_destroy(out.region);
    bw_region_destroy(in.region);
    bw_nics_close(here.nics);
    bw_config_free(here.config);
}

void pair_end(struct job *job)
{
    rails_mend();
    job_run(job, EVERY_RANK, pair_close);
    job_end(job);
}

static struct bw_piece piece_at(const struct queue *queue, const struct rank *rank, size_t at,
                                size_t bytes)
{
    bool registered = random() % 8 < plan->in_regions[rank->rank];
    return registered ? (struct bw_piece){queue->registered + at, bytes, queue->region}
                      : (struct bw_piece){queue->memory + at, bytes};
}

/* Counts the start of a piece as moved, and checks it if it was received. */
static void check(struct queue *queue, const struct bw_piece *piece, size_t bytes)
{
    const char *seen = queue->memory + ((char *)piece->address -
                                        (piece->region ? queue->registered : queue->memory));
    CHECK(queue == &out || !memcmp(seen, out.memory + queue->moved % PERIOD, bytes));
    queue->moved += bytes;
}

/* The two ends cut the stream differently, into pieces of every magnitude. */
static void offer(struct queue *queue, const struct rank *rank, uint64_t goal)
{
    while (queue->count < ON_OFFER && queue->offered < goal) {
        size_t most = bw_max(plan->largest >> (random() % 6 * 3), 1);
        size_t bytes = bw_min(1 + random() % most, goal - queue->offered);
        size_t at = queue == &out ? queue->offered % PERIOD : queue->made++ % ON_OFFER * LARGEST;
        queue->pieces[queue->count++] = piece_at(queue, rank, at, bytes);
        queue->offered += bytes;
    }
}

static void take(struct queue *queue, size_t moved)
{
    while (moved) {
        struct bw_piece *first = queue->pieces;
        size_t part = bw_min(moved, first->bytes);
        CHECK(queue->count);
        check(queue, first, part);
        *first =
            (struct bw_piece){(char *)first->address + part, first->bytes - part, first->region};
        moved -= part;
        if (!first->bytes)
            memmove(first, first + 1, --queue->count * sizeof *first);
    }
}

static byway_status move_bytes(struct queue *queue, const struct rank *rank, uint64_t goal,
                               bool *any)
{
    const struct bw_endpoint_ops *ops = here.endpoint->ops;
    size_t moved = 0;
    offer(queue, rank, goal);
    if (queue->count)
        BW_TRY((queue == &out ? ops->send : ops->receive)(here.endpoint, queue->pieces,
                                                          queue->count, &moved));
    take(queue, moved);
    *any = moved;
    return BYWAY_OK;
}

static uint64_t frames_at_once(void)
{
    return bw_min(BW_FRAMES, in.bytes / plan->largest);
}

/* Both ends know each frame's size, so that the receiver posts no more frames than come. */
static void post_frames(struct queue *queue, const struct rank *rank, uint64_t goal)
{
    struct bw_frame_queue *frames = &queue->frames;
    for (; frames->posted - frames->done < frames_at_once() && queue->offered < goal;
         frames->posted++) {
        struct bw_frame *frame = bw_frame_at(frames, frames->posted);
        uint64_t dice = (frames->posted + 1) * UINT64_C(0x9e3779b97f4a7c15) >> 20;
        size_t bytes =
            bw_min(dice / 7 % ((plan->largest >> dice % 7 * 3) + 1), goal - queue->offered);
        if (queue == &out)
            *frame = (struct bw_frame){{bytes, {frames->posted, [4] = queue->offered}},
                                       piece_at(queue, rank, queue->offered % PERIOD, bytes)};
        else
            *frame = (struct bw_frame){
                .body = piece_at(queue, rank, frames->posted % frames_at_once() * plan->largest,
                                 plan->largest)};
        queue->offered += bytes;
    }
}

static byway_status move_frames(struct queue *queue, const struct rank *rank, uint64_t goal,
                                bool *any)
{
    const struct bw_endpoint_ops *ops = here.endpoint->ops;
    struct bw_frame_queue *frames = &queue->frames;
    uint64_t partly = frames->moved;
    post_frames(queue, rank, goal);
    if (frames->done < frames->posted)
        BW_TRY((queue == &out ? ops->send_frames : ops->receive_frames)(here.endpoint, frames));
    *any = queue->checked < frames->done || frames->moved != partly;
    for (; queue->checked < frames->done; queue->checked++) {
        const struct bw_frame *frame = bw_frame_at(frames, queue->checked);
        CHECK(frame->header.note[0] == queue->checked && frame->header.note[4] == queue->moved);
        check(queue, &frame->body, frame->header.bytes);
    }
    return BYWAY_OK;
}

static byway_status turn(struct rank *rank, bool *sent, bool *received, bool *flushed)
{
    __typeof__(&move_bytes) move = plan->frames ? move_frames : move_bytes;
    if (plan->stopping && plan->goals[rank->rank] == ENDLESS) /* past all offers */
        plan->goals[rank->rank] =
            out.offered + ((plan->frames ? frames_at_once() : ON_OFFER) + 1) * plan->largest;
    BW_TRY(move(&out, rank, plan->goals[rank->rank], sent));
    BW_TRY(move(&in, rank, plan->goals[rank->peer], received));
    plan->received[rank->rank] = in.moved;
    plan->rails_up[rank->rank] = here.endpoint->rails.up;
    return here.endpoint->ops->poll(here.endpoint, bw_now(), flushed);
}

static void flow(struct rank *rank)
{
    struct pollfd fds[BW_ENDPOINT_FDS];
    struct pause pause = {0};
    unsigned armed = 0;
    bool sent, received, flushed;
    byway_status status;
    srandom(rank->rank + out.moved);
    while ((status = turn(rank, &sent, &received, &flushed)) == BYWAY_OK) {
        bool sending = out.moved < plan->goals[rank->rank];
        bool receiving = in.moved < plan->goals[rank->peer];
        if (!sending && !receiving && flushed)
            break;
        pause_note(&pause, received || !receiving);
        CHECK(pause.current < PATIENCE);
        if (armed && !sent && !received)
            bw_wait_fds(fds, armed, bw_after(40 * BW_MS));
        armed = armed || sent || received
                    ? 0
                    : here.endpoint->ops->arm(here.endpoint, sending, receiving, fds);
    }
    plan->statuses[rank->rank] = status;
    if (status != BYWAY_OK)
        fprintf(stderr, "the flow failed: %s\n", byway_last_error());
    bw_text_copy(plan->errors[rank->rank], sizeof plan->errors[0],
                 status ? byway_last_error() : "");
    plan->longest_pause[rank->rank] = pause.longest;
    plan->paths[rank->rank] = here.endpoint->path;
}

static void expect_success(void)
{
    for (int rank = 0; rank < 2; rank++) {
        assert_string_equal(plan->errors[rank], "");
        assert_int_equal(plan->received[rank], plan->goals[!rank]);
    }
}

void flow_run(struct job *job, uint64_t bytes)
{
    plan->goals[0] += bytes;
    plan->goals[1] += bytes;
    job_run(job, EVERY_RANK, flow);
    expect_success();
}

void flow_begin(struct job *job)
{
    plan->stopping = false;
    plan->goals[0] = plan->goals[1] = ENDLESS;
    job_begin(job, EVERY_RANK, flow);
}

static bool has_received(void *marks)
{
    return plan->statuses[0] || plan->statuses[1] ||
           (plan->received[0] >= ((uint64_t *)marks)[0] &&
            plan->received[1] >= ((uint64_t *)marks)[1]);
}

void flow_await(uint64_t more_bytes)
{
    uint64_t marks[2] = {plan->received[0] + more_bytes, plan->received[1] + more_bytes};
    assert_true(bw_wait_until(has_received, marks, bw_after(PATIENCE)));
}

static bool has_rails(void *up)
{
    return plan->statuses[0] || plan->statuses[1] ||
           (plan->rails_up[0] == *(unsigned *)up && plan->rails_up[1] == *(unsigned *)up);
}

void flow_await_rails(unsigned up)
{
    assert_true(bw_wait_until(has_rails, &up, bw_after(PATIENCE)));
    assert_false(plan->statuses[0] || plan->statuses[1]);
}

void flow_stop(struct job *job)
{
    plan->stopping = true;
    job_finish(job, EVERY_RANK);
    expect_success();
}

struct job *pair_start_connected(const char *settings, bool forbids_tcp)
{
    struct job *job =
        pair_start(&(struct job_options){2, .environment = settings, .before = take_rail_ends});
    plan->forbids_tcp = forbids_tcp;
    job_run(job, EVERY_RANK, pair_connect);
    assert_int_equal(plan->trials[0].result, BW_TRIAL_PASSED);
    return job;
}

bool pair_is_flushed(void *unused)
{
    (void)unused;
    bool flushed;
    CHECK_OK(here.endpoint->ops->poll(here.endpoint, bw_now(), &flushed));
    return flushed;
}

void pair_end_quietly(struct job *job)
{
    assert_int_equal(plan->paths[0], BYWAY_PATH_RDMA);
    pair_end(job);
    assert_int_equal(job_said(job, "byway:"), 0);
}
