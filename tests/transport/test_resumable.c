/* Both ends of a resumable socket, in one rank, which lends them its monitor and its listener. */
#include <netinet/in.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/hosts.h"
#include "tests/support/job.h"
#include "transport/bootstrap/dial.h"
#include "transport/bootstrap/reconnect.h"
#include "transport/group/group.h"
#include "transport/link/pattern.h"
#include "transport/link/tcp/tcp.h"

#define PATIENCE (60 * BW_SECOND)
#define STREAM (32 * BW_MIB)

static int ends[2];
static char *source;
static char *target;

/* Each end has its own terms, which `change` may spoil. */
static void connect_ends(const struct rank *rank, void (*change)(struct bw_reconnect_terms *terms))
{
    struct bw_ip_endpoint endpoint = {4, 0, {127, 0, 0, 1}};
    struct bw_address address = bw_ip_endpoint_address(&endpoint);
    unsigned char nonce[BW_NONCE_BYTES];
    int listener = bw_socket_listen(&address);
    CHECK(bw_ip_endpoint_of(listener, &endpoint));
    address = bw_ip_endpoint_address(&endpoint);
    ends[0] = bw_socket_connect(&address);
    CHECK(bw_wait_fds(&(struct pollfd){listener, POLLIN}, 1, bw_after(PATIENCE)));
    ends[1] = bw_socket_accept(listener);
    bw_socket_close(&listener);
    randombytes_buf(nonce, sizeof nonce);
    for (int end = 0; end < 2; end++) {
        struct bw_reconnect_terms terms = {&rank->group->control.access,
                                           &rank->group->infos[0].addresses, nonce, !end,
                                           .patience = BW_FOR_EVER};
        if (change)
            change(&terms);
        bw_reconnect_enable(ends[end], &terms);
    }
}

static void close_ends(void)
{
    bw_socket_close(&ends[0]);
    bw_socket_close(&ends[1]);
}

static bool has_resumed(void *unused)
{
    (void)unused;
    return bw_reconnect_has_broken(ends[0]) && bw_reconnect_has_broken(ends[1]) &&
           !bw_socket_is_paused(ends[0]) && !bw_socket_is_paused(ends[1]);
}

static void reset(void)
{
    CHECK(hosts_run(0, HOSTS_RESET));
}

static size_t move(int fd, bool sending, char *at, size_t bytes)
{
    size_t moved = 0;
    CHECK(!bytes || !bw_socket_move(fd, sending, &(struct iovec){at, bytes}, 1, &moved));
    return moved;
}

static size_t lend(int fd, char *at, size_t bytes, unsigned *seed)
{
    size_t first = rand_r(seed) % (bytes + 1);
    size_t moved = 0;
    struct iovec parts[] = {{at, first}, {at + first, bytes - first}};
    CHECK(!bytes || !bw_socket_lend(fd, parts, 2, &moved));
    return moved;
}

/* The receivers are late, so each reset finds bytes in every buffer on the way, and the ones that
 * earlier resets have left. */
static void stream_through_resets(struct rank *rank)
{
    size_t sent[2] = {0}, received[2] = {0};
    unsigned seed = 1;
    connect_ends(rank, NULL);
    for (bw_time deadline = bw_after(PATIENCE); received[0] + received[1] < 2 * STREAM;) {
        CHECK(bw_now() < deadline);
        for (int end = 0; end < 2; end++) {
            size_t before = received[end];
            size_t most = rand_r(&seed) % (1U << rand_r(&seed) % 21);
            size_t offered = bw_min(4 * most, STREAM - sent[end]);
            char *from = source + end + sent[end];
            sent[end] +=
                end ? lend(ends[end], from, offered, &seed) : move(ends[end], true, from, offered);
            received[end] += move(ends[!end], false, target, bw_min(most, STREAM - before));
            CHECK(!memcmp(target, source + end + before, received[end] - before));
            if (before / (4 * BW_MIB) != received[end] / (4 * BW_MIB))
                reset();
        }
    }
    close_ends();
}

static bool fails(void *error)
{
    size_t moved;
    *(int *)error = bw_socket_move(ends[0], false, &(struct iovec){target, 1}, 1, &moved);
    CHECK(!moved);
    return *(int *)error;
}

static void expect_error(int expected)
{
    int error;
    CHECK(bw_wait_until(fails, &error, bw_after(PATIENCE)) && error == expected);
    close_ends();
}

static bool is_flushed(void *fd)
{
    return bw_socket_is_flushed(*(int *)fd);
}

static void deliver_to_end_0(void)
{
    CHECK(move(ends[1], true, source, 100) == 100);
    CHECK(bw_wait_until(is_flushed, &ends[1], bw_after(PATIENCE)));
}

static void wake_for_salvaged_bytes(struct rank *rank)
{
    struct epoll_event event;
    int events = epoll_create1(0);
    connect_ends(rank, NULL);
    CHECK(bw_socket_watch(events, ends[0], (struct epoll_event){EPOLLIN}));
    deliver_to_end_0();
    reset();
    CHECK(bw_wait_until(has_resumed, NULL, bw_after(PATIENCE)));
    CHECK(epoll_wait(events, &event, 1, 0) == 1);
    CHECK(move(ends[0], false, target, 200) == 100 && !memcmp(target, source, 100));
    CHECK(epoll_wait(events, &event, 1, 0) == 0);
    deliver_to_end_0();
    CHECK(epoll_wait(events, &event, 1, 0) == 1);
    close_ends();
}

/* Unread input makes the close a reset. */
static void close_with_input(struct rank *rank)
{
    connect_ends(rank, NULL);
    deliver_to_end_0();
    CHECK(move(ends[0], true, source, 1) == 1);
    CHECK(bw_wait_until(is_flushed, &ends[0], bw_after(PATIENCE)));
    bw_socket_close(&ends[1]);
    CHECK(move(ends[0], false, target, 200) == 100);
    expect_error(BW_SOCKET_CLOSED);
}

/* The receiver's window is small at first, so most of the bytes are still lent when it has them. */
static void finish_a_send_after_the_close(struct rank *rank)
{
    const size_t bytes = 512 * BW_KIB;
    size_t sent, more, received = 0;
    int error;
    connect_ends(rank, NULL);
    CHECK(!bw_socket_lend(ends[0], &(struct iovec){source, bytes}, 1, &sent));
    for (bw_time deadline = bw_after(PATIENCE); received < bytes; CHECK(bw_now() < deadline))
        received += move(ends[1], false, target + received, bytes - received);
    bw_socket_close(&ends[1]);
    CHECK(bw_wait_until(fails, &error, bw_after(PATIENCE)));
    bw_socket_lend(ends[0], &(struct iovec){source + sent, bytes - sent}, 1, &more);
    CHECK(sent + more == bytes);
    close_ends();
}

static void spoil_the_secret(struct bw_reconnect_terms *terms)
{
    static struct bw_access other;
    other = *terms->access;
    other.secret[0]++;
    terms->access = terms->dialled ? terms->access : &other;
}

static void spoil_the_nonce(struct bw_reconnect_terms *terms)
{
    static const unsigned char other[BW_NONCE_BYTES];
    terms->nonce = terms->dialled ? terms->nonce : other;
}

static void resume_with_another(struct rank *rank)
{
    for (int way = 0; way < 2; way++) {
        connect_ends(rank, way ? spoil_the_nonce : spoil_the_secret);
        reset();
        expect_error(BW_SOCKET_CLOSED);
    }
}

/* Nothing listens at port 1 of the test's own host. */
static void lead_nowhere(struct bw_reconnect_terms *terms)
{
    static const struct bw_address_list nowhere = {.count = 1,
                                                   .endpoints = {{4, 1, {127, 0, 0, 1}}}};
    terms->peer = &nowhere;
    terms->patience = 100 * BW_MS;
}

static void find_no_way_back(struct rank *rank)
{
    connect_ends(rank, lead_nowhere);
    reset();
    expect_error(BW_SOCKET_NOT_RESUMED);
}

static bool fails_a_poll(void *argument)
{
    struct bw_endpoint *endpoint = argument;
    return endpoint->ops->poll(endpoint, bw_now(), &(bool){false}) == BYWAY_ERR_NO_PATH;
}

/* Disconnecting throws away input that was acknowledged, as a proxy that restarts does. */
static void lose_acknowledged_bytes(struct rank *rank)
{
    connect_ends(rank, NULL);
    CHECK(move(ends[0], true, source, 100) == 100);
    CHECK(bw_wait_until(is_flushed, &ends[0], bw_after(PATIENCE)));
    CHECK(!connect(ends[1], &(struct sockaddr){AF_UNSPEC}, sizeof(struct sockaddr)));
    struct bw_endpoint *endpoint;
    CHECK_OK(bw_tcp_endpoint(&(int){ends[0]}, &endpoint));
    CHECK(bw_wait_until(fails_a_poll, endpoint, bw_after(PATIENCE)) && error_says("were not kept"));
    CHECK(bw_socket_loss(ends[0]) == BW_SOCKET_LOST_BYTES && !bw_socket_loss(ends[1]));
    /* The other end is not told that this one has closed. */
    bw_wait_fds(NULL, 0, bw_after(100 * BW_MS));
    CHECK(!move(ends[1], false, target, 1));
    endpoint->ops->close(endpoint);
    bw_socket_close(&ends[1]);
}

static void run(void **state)
{
    struct job *job = job_join(
        &(struct job_options){.ranks = 1, .environment = "BYWAY_IFNAME=lo", .before = hosts_enter});
    job_run(job, 0, *(step_fn **)*state);
    job_end(job);
}

#define TEST(name, step)                            \
    {                                               \
        name, run, NULL, job_teardown, &(step_fn *) \
        {                                           \
            step                                    \
        }                                           \
    }

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST("no byte is lost or repeated", stream_through_resets),
        TEST("an epoll reports what came before a reset", wake_for_salvaged_bytes),
        TEST("a close that resets is an end", close_with_input),
        TEST("a send succeeds whose receiver has closed", finish_a_send_after_the_close),
        TEST("only the same socket's other end is taken", resume_with_another),
        TEST("a socket ends when its time is up", find_no_way_back),
        TEST("bytes that nobody has are an error", lose_acknowledged_bytes),
    };
    if (!hosts_make(JOB_RANKS) || !hosts_can_reset())
        return SKIPPED;
    source = malloc(STREAM + 8);
    target = malloc(BW_MIB);
    bw_pattern_fill(source, STREAM + 8, 1);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
