/* Bytes and frames over a bare endpoint, in pieces of every kind whose bounds do not match. */
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "tests/plugin/common.h"
#include "transport/link/plugin/plugin.h"

#define BYTES (12 * BW_MIB)
#define KINDS 3 /* plain, registered and device memory */
#define FRAMES 300
#define SLOT (40 * BW_KIB)

static int sockets[2];

/* What a rank holds. Arrays of two are for sending and for receiving. */
static struct bw_config *config;
static struct bw_nics *nics;
static struct bw_endpoint *endpoint;
static struct buffer buffers[2][KINDS];
static struct bw_region *regions[2][KINDS];

static void open_endpoint(struct rank *rank)
{
    struct bw_rdma_facts facts;
    struct bw_trial trial;
    CHECK_OK(bw_config_load(NULL, &config));
    bw_plugin_open(&(struct bw_plugin_terms){config, rank->device, rank->rank, 0, true}, &facts,
                   (char[BW_PLUGIN_NAME_MAX]){0}, &nics);
    for (int i = 0; i < 2 * KINDS; i++)
        buffers[i / KINDS][i % KINDS] = buffer_make(rank, i % KINDS == 2 ? DEVICE : HOST, BYTES, 0);
    CHECK(nics && bw_nics_try_gpu(nics, rank->stream, (uintptr_t)buffers[0][2].data));
    for (int kind = 0; kind < KINDS; kind++) {
        buffer_fill(&buffers[0][kind], rank->rank);
        buffer_fill(&buffers[1][kind], 9);
        for (int way = 0; way < 2 && kind; way++)
            CHECK_OK(bw_region_create(nics, kind == 2 ? BW_MEMORY_DEVICE : BW_MEMORY_HOST,
                                      buffers[way][kind].data, BYTES, &regions[way][kind]));
    }
    CHECK_OK(bw_rdma_connect(nics, &(struct bw_rdma_terms){rank->peer}, &sockets[rank->rank],
                             bw_after(60 * BW_SECOND), &trial, &endpoint));
    CHECK(trial.result == BW_TRIAL_PASSED && endpoint->gpudirect);
}

static bool is_flushed(void *unused)
{
    (void)unused;
    bool flushed;
    CHECK_OK(endpoint->ops->poll(endpoint, bw_now(), &flushed));
    return flushed;
}

static void close_endpoint(struct rank *rank)
{
    rank_barrier(rank);
    endpoint->ops->close(endpoint);
    for (int i = 0; i < 2 * KINDS; i++) {
        bw_region_destroy(regions[i / KINDS][i % KINDS]);
        buffer_free(&buffers[i / KINDS][i % KINDS]);
    }
    bw_nics_close(nics);
    bw_config_free(config);
}

static struct bw_piece piece_of(int way, int kind, size_t at, size_t bytes)
{
    return (struct bw_piece){buffers[way][kind].data + at, bytes, regions[way][kind]};
}

/* All that was received is put together in the plain buffer, where it has its place in the stream.
 */
static void gather(struct bw_piece piece)
{
    static char *from_device;
    int kind = !piece.region ? 0 : piece.region->on_device ? 2 : 1;
    if (kind == 2 && !from_device) {
        CHECK((from_device = malloc(BYTES)));
        buffer_read(&buffers[1][2], from_device, BYTES);
    }
    size_t at = (char *)piece.address - buffers[1][kind].data;
    memmove(buffers[1][0].data + at, kind == 2 ? from_device + at : piece.address, piece.bytes);
}

struct stream {
    struct bw_piece pieces[4096];
    unsigned count;
    unsigned next;
    size_t moved; /* of that one */
};

static void cut(struct stream *stream, int way, unsigned seed)
{
    for (size_t at = 0, bytes; at < BYTES; at += bytes) {
        bytes = bw_min(1 + rand_r(&seed) % (4 << rand_r(&seed) % 19), BYTES - at);
        CHECK(stream->count < BW_COUNT(stream->pieces));
        stream->pieces[stream->count++] = piece_of(way, rand_r(&seed) % KINDS, at, bytes);
    }
}

static bool advance(struct stream *stream, int way)
{
    struct bw_piece offer[BW_ENDPOINT_PIECES];
    unsigned count = bw_min(stream->count - stream->next, BW_ENDPOINT_PIECES);
    size_t moved;
    if (!count)
        return false;
    memcpy(offer, stream->pieces + stream->next, count * sizeof *offer);
    offer->address = (char *)offer->address + stream->moved;
    offer->bytes -= stream->moved;
    CHECK_OK((way ? endpoint->ops->receive : endpoint->ops->send)(endpoint, offer, count, &moved));
    for (stream->moved += moved;
         stream->next < stream->count && stream->moved >= stream->pieces[stream->next].bytes;)
        stream->moved -= stream->pieces[stream->next++].bytes;
    return true;
}

static void move_bytes(struct rank *rank)
{
    static struct stream streams[2];
    for (int way = 0; way < 2; way++)
        cut(&streams[way], way, 2 * rank->rank + way);
    /* For spells the receiver only polls, so that parts go through its backlog. */
    for (unsigned turn = 0; advance(&streams[0], 0) | (streams[1].next < streams[1].count);
         turn++, sched_yield()) {
        if (turn / 8 % 2)
            is_flushed(NULL);
        else
            advance(&streams[1], 1);
    }
    CHECK(bw_wait_until(is_flushed, NULL, bw_after(60 * BW_SECOND)));
    for (unsigned i = 0; i < streams[1].count; i++)
        gather(streams[1].pieces[i]);
    buffer_check(&buffers[1][0], rank->peer);
}

/* A frame's body is the start of its slot. Every fifth is empty. */
static size_t size_of(uint64_t number)
{
    return number % 5 ? 1 + number * 7919 % SLOT : 0;
}

static struct bw_piece slot_of(int way, uint64_t number)
{
    return piece_of(way, (int)(number / (way ? 3 : 1) % KINDS), number * SLOT, SLOT);
}

static void move_frames(struct rank *rank)
{
    static struct bw_frame_queue out, in;
    for (uint64_t checked = 0; out.done < FRAMES || in.done < FRAMES; sched_yield()) {
        for (; out.posted < bw_min(out.done + BW_FRAMES, FRAMES); out.posted++)
            *bw_frame_at(&out, out.posted) = (struct bw_frame){
                {size_of(out.posted), {out.posted, [4] = ~out.posted}}, slot_of(0, out.posted)};
        for (; in.posted < bw_min(in.done + BW_FRAMES, FRAMES); in.posted++)
            bw_frame_at(&in, in.posted)->body = slot_of(1, in.posted);
        CHECK_OK(endpoint->ops->send_frames(endpoint, &out));
        CHECK_OK(endpoint->ops->receive_frames(endpoint, &in));
        for (; checked < in.done; checked++) {
            const struct bw_frame_header *header = &bw_frame_at(&in, checked)->header;
            CHECK(header->bytes == size_of(checked) && header->note[0] == checked &&
                  header->note[4] == ~checked);
        }
    }
    struct buffer expected = buffer_make(rank, HOST, BYTES, 0);
    buffer_fill(&expected, 9);
    buffer_fill(&buffers[0][0], rank->peer);
    for (uint64_t number = 0; number < FRAMES; number++) {
        gather(slot_of(1, number));
        memcpy(expected.data + number * SLOT, buffers[0][0].data + number * SLOT, size_of(number));
    }
    CHECK(!memcmp(expected.data, buffers[1][0].data, BYTES));
    buffer_free(&expected);
}

static void overflow_a_frame(struct rank *rank)
{
    static struct bw_frame_queue queue = {.posted = 1};
    byway_status status = BYWAY_OK;
    *queue.frames = (struct bw_frame){{SLOT}, piece_of(rank->rank, 1, 0, rank->rank ? 64 : SLOT)};
    while (status == BYWAY_OK && !queue.done)
        status = (rank->rank ? endpoint->ops->receive_frames : endpoint->ops->send_frames)(endpoint,
                                                                                           &queue);
    if (!rank->rank)
        return;
    CHECK_FAILS(status, BYWAY_ERR_MISMATCH, "bytes for a slot of 64");
    buffer_fill(&buffers[1][0], 9);
    CHECK(!memcmp(buffers[1][1].data + 64, buffers[1][0].data + 64, SLOT));
}

static void run(void **state)
{
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, sockets), 0);
    struct job *job = job_start(&(struct job_options){2, .gpu = true, .environment = PLUGIN});
    job_run(job, EVERY_RANK, open_endpoint);
    job_run(job, EVERY_RANK, *(step_fn **)*state);
    job_run(job, EVERY_RANK, close_endpoint);
    job_end(job);
}

#define STEP_TEST(step)                              \
    {                                                \
#step, run, NULL, job_teardown, &(step_fn *) \
        {                                            \
            step                                     \
        }                                            \
    }

int main(void)
{
    const struct CMUnitTest tests[] = {
        STEP_TEST(move_bytes),
        STEP_TEST(move_frames),
        STEP_TEST(overflow_a_frame),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
