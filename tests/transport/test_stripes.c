/* A busy `tcp` endpoint uses extra sockets. Both ends are in this process, without a group. */
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "tests/support/holdings.h"
#include "tests/support/job.h"
#include "transport/bootstrap/socket.h"
#include "transport/link/pattern.h"
#include "transport/link/tcp/tcp.h"

#define STREAM (26 * BW_MIB) /* an endpoint invites after 16 MiB */
#define SLOT (256 * BW_KIB)

/* The sender is end 0. The test is the owner of both. */
static struct pair {
    unsigned threads;
    unsigned sockets;
    unsigned dials; /* that succeed; the next fails once the sender has its socket */
    int first;      /* the sender's first socket */
    int extra;      /* and its first extra one */
    unsigned asked;
    unsigned seed;
    _Atomic uint32_t wakes;
    struct bw_endpoint *ends[2];
} pair;

static char *source;
static char *target;

static void dial(void *owner, const struct bw_endpoint *endpoint, unsigned sockets)
{
    (void)owner;
    assert_ptr_equal(endpoint, pair.ends[1]);
    assert_int_equal(pair.asked, 0);
    pair.asked = sockets;
    for (unsigned i = 0; i < sockets && i <= pair.dials; i++) {
        int fds[2];
        assert_int_equal(bw_socket_pair(fds), BYWAY_OK);
        assert_true(bw_tcp_add_socket(pair.ends[0], true, fds[0]));
        if (i < pair.dials)
            assert_true(bw_tcp_add_socket(pair.ends[1], false, fds[1]));
        else
            bw_socket_close(&fds[1]);
        pair.extra = i ? pair.extra : fds[0];
    }
    bw_tcp_end_dialling(pair.ends[1]);
}

static void wake(void *owner)
{
    (void)owner;
    bw_wake_word(&pair.wakes);
}

static void open_pair(unsigned threads, unsigned sockets, unsigned dials)
{
    static cpu_set_t cpus;
    int fds[2];
    assert_false(sched_getaffinity(0, sizeof cpus, &cpus));
    assert_int_equal(bw_socket_pair(fds), BYWAY_OK);
    pair = (struct pair){threads, sockets, dials, fds[0], .seed = threads + sockets + dials};
    memset(target, 0, STREAM);
    for (int end = 0; end < 2; end++) {
        assert_int_equal(bw_tcp_endpoint(&fds[end], &pair.ends[end]), BYWAY_OK);
        bw_tcp_allow_stripes(pair.ends[end],
                             &(struct bw_tcp_terms){sockets, threads, &cpus, dial, wake});
    }
}

static void close_end(int end)
{
    if (pair.ends[end])
        pair.ends[end]->ops->close(pair.ends[end]);
    pair.ends[end] = NULL;
}

static size_t any_size(void)
{
    static const size_t limits[] = {1, 64, 8 * BW_KIB, SLOT + 1, SLOT + 1};
    return rand_r(&pair.seed) % limits[rand_r(&pair.seed) % BW_COUNT(limits)];
}

/* After a turn in which neither end got anywhere, a descriptor or a worker must bring news. */
struct news {
    uint32_t wakes;
    unsigned count;
    struct pollfd fds[2 * BW_ENDPOINT_FDS];
};

static struct news arm(void)
{
    struct news news = {atomic_load(&pair.wakes)};
    for (int end = 0; end < 2; end++)
        if (pair.ends[end])
            news.count +=
                pair.ends[end]->ops->arm(pair.ends[end], !end, end, news.fds + news.count);
    return news;
}

static bool has_come(void *argument)
{
    struct news *news = argument;
    return atomic_load(&pair.wakes) != news->wakes || bw_wait_fds(news->fds, news->count, 0);
}

static void await(struct news *news)
{
    assert_true(bw_wait_until(has_come, news, bw_after(60 * BW_SECOND)));
}

/* One end's place in the stream. What it has offered, it offers again, in other pieces. */
struct cursor {
    size_t moved;
    size_t offered;
};

static byway_status step(int end, struct cursor *cursor, size_t limit)
{
    struct bw_endpoint *endpoint = pair.ends[end];
    struct bw_piece pieces[BW_ENDPOINT_PIECES];
    unsigned count = 1 + rand_r(&pair.seed) % BW_ENDPOINT_PIECES;
    size_t at = cursor->moved;
    size_t moved;
    for (unsigned i = 0; i < count; at += pieces[i++].bytes) {
        size_t bytes = bw_min(any_size(), limit - at);
        pieces[i] =
            (struct bw_piece){(end ? target : source) + at,
                              i + 1 < count ? bytes : bw_max(at + bytes, cursor->offered) - at};
    }
    cursor->offered = at;
    BW_TRY((end ? endpoint->ops->receive : endpoint->ops->send)(endpoint, pieces, count, &moved));
    assert_true(!end || !memcmp(target + cursor->moved, source + cursor->moved, moved));
    cursor->moved += moved;
    return BYWAY_OK;
}

/* Until both ends are at `limit`. A sender that `leaves` closes as soon as it is there. */
static void stream(struct cursor cursors[2], size_t limit, bool leaves)
{
    while (cursors[0].moved < limit || cursors[1].moved < limit) {
        size_t before = cursors[0].moved + cursors[1].moved;
        struct news news = arm();
        for (int end = 0; end < 2; end++)
            if (pair.ends[end])
                assert_int_equal(step(end, &cursors[end], limit), BYWAY_OK);
        if (leaves && cursors[0].moved == limit)
            close_end(0);
        if (cursors[0].moved + cursors[1].moved == before && cursors[0].offered == limit &&
            cursors[1].offered == limit)
            await(&news);
    }
}

static byway_status step_until_it_fails(int end, struct cursor *cursor)
{
    bw_time deadline = bw_after(60 * BW_SECOND);
    while (bw_now() < deadline)
        BW_TRY(step(end, cursor, STREAM));
    return BYWAY_OK;
}

static void bytes_arrive_in_order_over_the_sockets_that_came(void **state)
{
    (void)state;
    static const unsigned ways[][3] = {{3, 8, 8}, {0, 8, 8}, {2, 8, 3}, {2, 8, 0}, {1, 1, 1}};
    struct holdings before = holdings_now();
    for (size_t i = 0; i < BW_COUNT(ways); i++) {
        struct cursor cursors[2] = {0};
        open_pair(ways[i][0], ways[i][1], ways[i][2]);
        stream(cursors, STREAM - 1, true);
        assert_int_equal(pair.asked, pair.sockets);
        assert_int_equal(atomic_load(&pair.wakes) > 0, pair.dials > 0);
        assert_int_equal(holdings_now().threads - before.threads, pair.dials ? pair.threads : 0);
        assert_int_equal(step_until_it_fails(1, &cursors[1]), BYWAY_ERR_PEER);
        assert_int_equal(cursors[1].moved, STREAM - 1);
        close_end(1);
        assert_true(holdings_are_within(before));
    }
}

static void become_busy(struct cursor cursors[2], unsigned threads)
{
    open_pair(threads, 4, 4);
    stream(cursors, STREAM - 4 * BW_MIB, false);
    assert_int_equal(pair.asked, 4);
}

static void a_small_message_needs_no_worker(void **state)
{
    (void)state;
    struct cursor cursors[2] = {0};
    become_busy(cursors, 2);
    for (size_t bytes = 1; bytes <= 32 * BW_KIB; bytes *= 8) {
        size_t moved;
        pair.ends[0]->ops->send(pair.ends[0], &(struct bw_piece){source, bytes}, 1, &moved);
        assert_int_equal(moved, bytes);
        pair.ends[1]->ops->receive(pair.ends[1], &(struct bw_piece){target, SLOT}, 1, &moved);
        assert_int_equal(moved, bytes);
    }
    close_end(0);
    close_end(1);
}

/* The sanitizers see a worker that touches the room after it is freed. */
static void nothing_is_written_after_a_close(void **state)
{
    (void)state;
    struct cursor cursors[2] = {0};
    size_t moved;
    become_busy(cursors, 2);
    char *room = calloc(1, 4 * BW_MIB);
    cursors[0] = (struct cursor){0, STREAM}; /* far more than the room */
    assert_int_equal(step(0, &cursors[0], STREAM), BYWAY_OK);
    pair.ends[1]->ops->receive(pair.ends[1], &(struct bw_piece){room, 4 * BW_MIB}, 1, &moved);
    close_end(1);
    memset(room, 0, 4 * BW_MIB);
    assert_int_equal(step_until_it_fails(0, &cursors[0]), BYWAY_ERR_PEER);
    close_end(0);
    assert_true(!room[0] && !memcmp(room, room + 1, 4 * BW_MIB - 1));
    free(room);
}

/* The last call before the sleep takes the record, so the armed socket has nothing to tell. */
static void stripes_that_follow_their_record_end_a_sleep(void **state)
{
    (void)state;
    struct cursor cursors[2] = {0};
    size_t moved;
    open_pair(0, 1, 1);
    stream(cursors, STREAM, false);
    struct news news = {atomic_load(&pair.wakes)};
    news.count = pair.ends[1]->ops->arm(pair.ends[1], false, true, news.fds);
    assert_int_equal(send(pair.first, (uint32_t[]){0, 1, 0}, 12, 0), 12);
    pair.ends[1]->ops->receive(pair.ends[1], &(struct bw_piece){target, 1}, 1, &moved);
    assert_int_equal(moved, 0);
    assert_int_equal(send(pair.extra, source, 1, 0), 1);
    assert_true(has_come(&news));
    close_end(0);
    close_end(1);
}

static bool is_flushed(void)
{
    bool flushed;
    assert_int_equal(pair.ends[0]->ops->poll(pair.ends[0], bw_now(), &flushed), BYWAY_OK);
    return flushed;
}

/* A local socket is flushed once it has been read, which the first one is after one byte. */
static void a_flush_waits_for_the_extra_sockets(void **state)
{
    (void)state;
    struct cursor cursors[2] = {0};
    size_t moved;
    become_busy(cursors, 0);
    size_t at = cursors[0].moved;
    pair.ends[0]->ops->send(pair.ends[0], &(struct bw_piece){source + at, SLOT}, 1, &moved);
    cursors[0] = (struct cursor){at + moved, at + SLOT};
    pair.ends[1]->ops->receive(pair.ends[1], &(struct bw_piece){target + at, 1}, 1, &moved);
    cursors[1].moved += moved;
    assert_false(is_flushed());
    stream(cursors, at + SLOT, false);
    assert_true(is_flushed());
    close_end(0);
    close_end(1);
}

static void pass(struct bw_endpoint *const ends[2], size_t bytes)
{
    for (size_t at[2] = {0}, moved; at[1] < bytes;) {
        for (int end = 0; end < 2; end++) {
            struct bw_piece rest = {(end ? target : source) + at[end], bytes - at[end]};
            assert_int_equal(
                (end ? ends[end]->ops->receive : ends[end]->ops->send)(ends[end], &rest, 1, &moved),
                BYWAY_OK);
            at[end] += moved;
        }
    }
}

/* The other pair stands for the many of an all-to-all. */
static void a_pair_with_little_of_the_traffic_stays_on_one_socket(void **state)
{
    (void)state;
    open_pair(0, 0, 0);
    struct bw_endpoint *others[2] = {pair.ends[0], pair.ends[1]};
    open_pair(0, 4, 4);
    for (int round = 0; round < 17; round++) {
        pass(pair.ends, BW_MIB);
        pass(others, 20 * BW_MIB);
        pass(others, 20 * BW_MIB);
    }
    assert_int_equal(pair.asked, 0);
    pass(pair.ends, STREAM);
    pass(pair.ends, STREAM);
    assert_int_equal(pair.asked, 4);
    for (int end = 0; end < 2; end++) {
        others[end]->ops->close(others[end]);
        close_end(end);
    }
}

/* Both ends are in this process, and the sender reserves its sockets first. */
static void extra_sockets_take_an_eighth_of_the_descriptors(void **state)
{
    (void)state;
    struct rlimit before;
    assert_false(getrlimit(RLIMIT_NOFILE, &before));
    open_pair(0, 64, 64);
    bw_tcp_allow_stripes(pair.ends[0], &(struct bw_tcp_terms){.sockets = 24, .wake = wake});
    assert_false(setrlimit(RLIMIT_NOFILE, &(struct rlimit){256, before.rlim_max}));
    pass(pair.ends, STREAM);
    assert_false(setrlimit(RLIMIT_NOFILE, &before));
    assert_int_equal(pair.asked, 256 / 8 - 24);
    close_end(0);
    close_end(1);
}

static void a_broken_extra_socket_fails_both_ends(void **state)
{
    (void)state;
    for (unsigned threads = 0; threads < 3; threads += 2) {
        struct cursor cursors[2] = {0};
        byway_status statuses[2] = {BYWAY_OK, BYWAY_OK};
        bw_time deadline = bw_after(60 * BW_SECOND);
        become_busy(cursors, threads);
        assert_false(shutdown(pair.extra, SHUT_RDWR));
        cursors[0].offered = STREAM;
        while ((!statuses[0] || !statuses[1]) && bw_now() < deadline)
            for (int end = 0; end < 2; end++)
                statuses[end] = step(end, &cursors[end], STREAM);
        assert_true(statuses[0] == BYWAY_ERR_PEER && statuses[1] == BYWAY_ERR_PEER);
        close_end(0);
        close_end(1);
    }
}

static void frames_keep_their_bounds(void **state)
{
    (void)state;
    static struct bw_frame_queue out;
    static struct bw_frame_queue in;
    const uint64_t count = 600;
    for (unsigned threads = 0; threads < 4; threads += 3) {
        out = in = (struct bw_frame_queue){0};
        open_pair(threads, 5, 5);
        for (uint64_t checked = 0; checked < count;) {
            for (int i = rand_r(&pair.seed) % 32;
                 i && out.posted < bw_min(out.done + BW_FRAMES, count); i--, out.posted++) {
                size_t bytes = any_size();
                *bw_frame_at(&out, out.posted) =
                    (struct bw_frame){{bytes, {out.posted, bytes}}, {source + out.posted, bytes}};
            }
            for (int i = rand_r(&pair.seed) % 32;
                 i && in.posted < bw_min(in.done + BW_FRAMES, count); i--, in.posted++)
                bw_frame_at(&in, in.posted)->body =
                    (struct bw_piece){target + in.posted % BW_FRAMES * SLOT, SLOT};
            assert_int_equal(pair.ends[0]->ops->send_frames(pair.ends[0], &out), BYWAY_OK);
            assert_int_equal(pair.ends[1]->ops->receive_frames(pair.ends[1], &in), BYWAY_OK);
            for (; checked < in.done; checked++) {
                const struct bw_frame *frame = bw_frame_at(&in, checked);
                assert_int_equal(frame->header.note[0], checked);
                assert_int_equal(frame->header.note[1], frame->header.bytes);
                assert_false(memcmp(frame->body.address, source + checked, frame->header.bytes));
            }
        }
        assert_int_equal(pair.asked, 5);
        assert_true(atomic_load(&pair.wakes) > 0);
        close_end(0);
        close_end(1);
    }
}

static void bad_input_is_refused(void **state)
{
    (void)state;
    static struct bw_frame_queue out = {1, .frames = {{{9}, {"too large", 9}}}};
    static struct bw_frame_queue in = {1};
    open_pair(0, 4, 4);
    in.frames[0].body = (struct bw_piece){target, 8};
    assert_int_equal(pair.ends[0]->ops->send_frames(pair.ends[0], &out), BYWAY_OK);
    for (int again = 0; again < 2; again++)
        assert_int_equal(pair.ends[1]->ops->receive_frames(pair.ends[1], &in), BYWAY_ERR_MISMATCH);
    assert_true(error_says("9 bytes for a slot of 8") && !target[8]);
    close_end(0);
    close_end(1);

    /* A record that has striped bytes, from a peer that has invited to no sockets. */
    open_pair(0, 4, 4);
    assert_int_equal(send(pair.first, (uint32_t[]){0, 1, 0}, 12, 0), 12);
    assert_int_equal(step_until_it_fails(1, &(struct cursor){0}), BYWAY_ERR_MISMATCH);
    assert_true(error_says("malformed record"));
    close_end(0);
    close_end(1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bytes_arrive_in_order_over_the_sockets_that_came),
        cmocka_unit_test(a_small_message_needs_no_worker),
        cmocka_unit_test(nothing_is_written_after_a_close),
        cmocka_unit_test(stripes_that_follow_their_record_end_a_sleep),
        cmocka_unit_test(a_flush_waits_for_the_extra_sockets),
        cmocka_unit_test(a_pair_with_little_of_the_traffic_stays_on_one_socket),
        cmocka_unit_test(extra_sockets_take_an_eighth_of_the_descriptors),
        cmocka_unit_test(a_broken_extra_socket_fails_both_ends),
        cmocka_unit_test(frames_keep_their_bounds),
        cmocka_unit_test(bad_input_is_refused),
    };
    source = malloc(STREAM);
    target = malloc(STREAM);
    bw_pattern_fill(source, STREAM, 1);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
