/* Both ends of a shared control connection, in one thread. It is linked with --wrap=calloc. */
#include <string.h>
#include <unistd.h>

#include "tests/support/job.h"
#include "transport/bootstrap/handshake.h"
#include "transport/bootstrap/mux.h"

#define ROUTE 1

struct ends {
    struct bw_mux_channel *dialled;
    struct bw_mux_channel *accepted;
    bool shared; /* it took the connection that was offered */
};

static atomic_bool news;
static unsigned refusals; /* a bit for each of the next calls of calloc(), set if it is to fail */

// NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names
void *__real_calloc(size_t count, size_t bytes);
void *__wrap_calloc(size_t count, size_t bytes);

void *__wrap_calloc(size_t count, size_t bytes)
{
    bool refused = refusals & 1;
    refusals >>= 1;
    return refused ? NULL : __real_calloc(count, bytes);
}
// NOLINTEND(bugprone-reserved-identifier)

static struct ends open_channel(void)
{
    int fds[2];
    struct bw_mux_offer offer;
    uint64_t name;
    assert_int_equal(bw_socket_pair(fds), BYWAY_OK);
    struct bw_control_socket socks[2] = {BW_CONTROL_SOCKET(fds[0]), BW_CONTROL_SOCKET(fds[1])};
    struct ends ends = {bw_mux_offer(ROUTE, &news, &offer)};
    ends.accepted = bw_mux_accept(&offer, &socks[1], &news);
    assert_int_equal(bw_mux_send(ends.accepted, BW_SIGNAL(READY)),
                     BYWAY_OK); /* before the answer */
    bw_mux_answer(ends.accepted, &socks[1]);
    assert_int_equal(bw_control_socket_expect(&socks[0], BW_STEP_ANSWER, &name, sizeof name, 0),
                     BYWAY_OK);
    ends.shared = name == offer.connection;
    if (!ends.shared) {
        bw_mux_close(ends.dialled);
        assert_int_equal(bw_mux_adopt(ROUTE, name, &socks[0], &news, &ends.dialled), BYWAY_OK);
    }
    bw_control_socket_close(&socks[0]);
    bw_control_socket_close(&socks[1]);
    return ends;
}

static byway_status receive(struct bw_mux_channel *channel, struct bw_message **message)
{
    byway_status status;
    for (int turn = 0; (status = bw_mux_receive(channel, message)) == BYWAY_ERR_TIMEOUT; turn++) {
        assert_in_range(turn, 0, 10000);
        bw_mux_progress();
    }
    return status;
}

static void expect(struct bw_mux_channel *channel, enum bw_step step)
{
    struct bw_message *message;
    assert_int_equal(receive(channel, &message), BYWAY_OK);
    assert_int_equal(message->step, step);
    bw_message_free(message);
}

static void close_both(struct ends ends)
{
    bw_mux_close(ends.dialled);
    bw_mux_close(ends.accepted);
}

static void what_the_socket_refuses_comes_later_in_order(void **state)
{
    (void)state;
    static unsigned char body[BW_MIB];
    struct ends ends[2] = {open_channel(), open_channel()};
    assert_true(ends[1].shared);
    for (size_t i = 0; i < 20; i++) {
        int fd = dup(STDERR_FILENO);
        memset(body, (int)i, sizeof body);
        struct bw_control_message outgoing = {BW_STEP_SHARE, body, i % 3 ? i : sizeof body, &fd, 1};
        assert_int_equal(bw_mux_send(ends[i % 2].dialled, &outgoing), BYWAY_OK);
        close(fd);
    }
    assert_false(bw_mux_is_written(ends[1].dialled) || bw_mux_has_room(ends[1].dialled));
    bw_mux_shut(ends[0].dialled);
    struct bw_message *message;
    for (size_t i = 0; i < 20; i++) {
        memset(body, (int)i, sizeof body);
        assert_int_equal(receive(ends[i % 2].accepted, &message), BYWAY_OK);
        assert_int_equal(message->bytes, i % 3 ? i : sizeof body);
        assert_memory_equal(message->body, body, message->bytes);
        assert_int_equal(message->fd_count, 1);
        bw_message_free(message);
    }
    assert_int_equal(receive(ends[0].accepted, &message), BYWAY_ERR_PEER);
    assert_true(bw_mux_is_written(ends[1].dialled) && !bw_mux_has_ended(ends[1].accepted));
    expect(ends[0].dialled, BW_STEP_READY);
    close_both(ends[0]);
    close_both(ends[1]);
}

static void a_connection_that_one_end_has_closed_is_replaced(void **state)
{
    (void)state;
    struct ends first = open_channel();
    bw_mux_close(first.accepted);
    struct ends second = open_channel();
    assert_false(second.shared);
    expect(second.dialled, BW_STEP_READY);
    bw_mux_close(first.dialled);
    close_both(second);
}

static void a_channel_that_was_given_up_ends_at_both_ends(void **state)
{
    (void)state;
    struct ends first = open_channel();
    struct bw_mux_offer offer;
    struct bw_message *message;
    bw_mux_close(bw_mux_offer(ROUTE, &news, &offer));
    bw_mux_progress(); /* the CLOSE overtakes the offer */
    struct bw_mux_channel *late = bw_mux_accept(&offer, &BW_CONTROL_SOCKET(-1), &news);
    assert_int_equal(bw_mux_send(late, BW_SIGNAL(HEARTBEAT)), BYWAY_OK);
    assert_int_equal(receive(late, &message), BYWAY_ERR_PEER);
    bw_mux_close(late);
    close_both(first);
}

static void a_lack_of_memory_fails_one_channel(void **state)
{
    (void)state;
    static unsigned char body[BW_MIB];
    struct ends ends[2] = {open_channel(), open_channel()};
    struct bw_message *message;
    expect(ends[1].dialled, BW_STEP_READY);
    assert_int_equal(bw_mux_send(ends[0].dialled, &BW_CONTROL_MESSAGE(GATHER, &body)), BYWAY_OK);
    assert_int_equal(bw_mux_send(ends[1].dialled, BW_SIGNAL(GOODBYE)), BYWAY_OK);
    refusals = 1;
    assert_int_equal(receive(ends[0].accepted, &message), BYWAY_ERR_NO_MEMORY);
    expect(ends[1].accepted, BW_STEP_GOODBYE);
    /* The first call is for the body, and the second for a next message, which has not come. */
    refusals = 2;
    for (int i = 0; i < 2; i++) {
        assert_int_equal(bw_mux_send(ends[1].dialled, BW_SIGNAL(HEARTBEAT)), BYWAY_OK);
        expect(ends[1].accepted, BW_STEP_HEARTBEAT);
    }
    close_both(ends[0]);
    close_both(ends[1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_the_socket_refuses_comes_later_in_order),
        cmocka_unit_test(a_connection_that_one_end_has_closed_is_replaced),
        cmocka_unit_test(a_lack_of_memory_fails_one_channel),
        cmocka_unit_test(a_channel_that_was_given_up_ends_at_both_ends),
    };
    if (bw_crypto_start() != BYWAY_OK || bw_mux_start(&(int){0}) != BYWAY_OK)
        return 1;
    return cmocka_run_group_tests(tests, NULL, NULL);
}
