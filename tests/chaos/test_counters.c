/* Counters that wrap or outgrow a field. A group at rest is made to look as if it were very old. */
#include <sys/socket.h>

#include "tests/collectives/act.h"
#include "transport/group/coll_state.h"
#include "transport/path/net/attach.h"
#include "transport/path/net/state.h"

#define POWER(bits) (UINT64_C(1) << (bits))

static uint64_t old_number; /* these are set before the ranks are forked */
static uint64_t old_position;

static void age_side(struct bw_side *side)
{

    side->arrived = side->started = side->done = side->posted = side->posted_flag = old_number;
}

/* Flags in device memory stay as they are. For a message, its hello makes up for that. */
static void age_conn(struct bw_conn *conn)
{
    for (int counter = 0; counter < BW_COUNTERS; counter++)
        conn->state->positions[counter] = old_position;
    for (struct bw_fifo *fifo = conn->fifos; fifo < conn->fifos + BW_FIFO_KINDS; fifo++) {
        for (uint64_t back = 1; fifo->flags && back <= fifo->shape.slot_count; back++)
            bw_fifo_take(fifo, old_position - back);
        if (fifo->flags)
            fifo->flags->ll_head = old_position;
    }
}

static void age_end(struct bw_end *end)
{
    end->posted = end->retired = end->good = old_number;
    age_conn(end->conn);
    for (uint64_t number = old_number - BW_WINDOW; number < old_number; number++)
        *bw_signature_at(end->channel, end->role, number) = BW_SIGN_LAP(number);
    age_side(end->mine);
    if (!end->peer->remote)
        return;
    struct bw_proxy_flow *flow = &bw_remote_of(end->peer)->flows[end->role];
    flow->number = flow->known = old_number;
    flow->position = old_position;
    age_side(end->theirs);
}

static void age_channels(struct rank *rank)
{
    struct bw_peer *peer = &rank->group->peers[rank->peer];
    if (peer->remote)
        CHECK_OK(bw_proxy_attach(peer, BW_MESSAGES));
    bw_lock(&rank->group->lock);
    age_end(&peer->ends[BW_SENDER]);
    age_end(&peer->ends[BW_RECEIVER]);
    bw_unlock(&rank->group->lock);
}

static void exchange_each_size(struct rank *rank)
{
    static const size_t sizes[] = {8, 50, 5000, 300000};
    for (size_t i = 0; i < 3 * BW_COUNT(sizes); i++) {
        enum memory memory = i % 3 ? best_memory(rank) : HOST;
        struct buffer out = buffer_make(rank, memory, sizes[i % BW_COUNT(sizes)], 0);
        struct buffer in = buffer_make(rank, memory, out.bytes, 0);
        exchange(&out, &in, i);
        buffer_free(&out);
        buffer_free(&in);
    }
    CHECK(rank->group->peers[rank->peer].ends[BW_SENDER].good > old_number + 8);
}

static const struct job_options ways[] = {
    {2, false, false, "BYWAY_PATHS=staged"},
    {2, false, true, "BYWAY_PATHS=staged"},
    {2, false, true, "BYWAY_PATHS=p2p BYWAY_PROBE=never"},
    {2, false, true, "BYWAY_PATHS=tcp"},
};

static void run_aged(step_fn *step)
{
    for (size_t i = 0; i < BW_COUNT(ways); i++) {
        struct job *job = job_join(&ways[i]);
        job_run(job, EVERY_RANK, age_channels);
        job_run(job, EVERY_RANK, step);
        job_end(job);
    }
}

/* At these powers every lesser one passes too: an endpoint's header has 16 bits of the number, and
 * a signature 11 of its lap. */
static void message_numbers_and_positions_pass_any_power_of_two(void **state)
{
    (void)state;
    old_number = POWER(53) - 6;
    old_position = POWER(61) - 6;
    run_aged(exchange_each_size);
}

/* Sizes differ, so that a long message finds words that only an earlier lap has written. */
static void exchange_many_small_ones(struct rank *rank)
{
    for (uint64_t i = 0; i < 4 * (uint64_t)BW_SLOTS; i++) {
        enum memory memory = i % 7 == (uint64_t)rank->rank ? HOST : best_memory(rank);
        struct buffer out = buffer_make(rank, memory, i % 3 ? 100 : 20000, 0);
        struct buffer in = buffer_make(rank, memory, out.bytes, 0);
        exchange(&out, &in, i);
        buffer_free(&out);
        buffer_free(&in);
    }
}

/* The FIFO has 32 slots, and the messages go round it ten times. */
static void ll_messages_arrive_once_their_tags_repeat(void **state)
{
    (void)state;
    old_number = POWER(40);
    old_position = (BW_LL_LAST_TAG - 3) * 32;
    run_aged(exchange_many_small_ones);
}

static void age_coll(struct rank *rank, uint64_t calls)
{
    byway_group *group = rank->group;
    struct bw_coll *coll = group->coll;
    rank_barrier(rank);
    bw_lock(&group->lock);
    group->shared.positions->calls.number = calls;
    bw_store(&coll->counters->finished, BW_CALL_END(BW_STAGE_ID(calls, 0)));
    bw_store(&coll->counters->entered, BW_STAGE_ID(calls, 0));
    bw_unlock(&group->lock);
    rank_barrier(rank);
}

static void reduce_across_powers(struct rank *rank)
{
    static const int powers[] = {29, 31, 32, 35, 37, 48};
    struct buffer buffer = buffer_make(rank, best_memory(rank), ARENA_FOR(100000), 0);
    for (size_t i = 0; i < BW_COUNT(powers); i++) {
        age_coll(rank, POWER(powers[i]) - 4);
        for (int k = 0; k < 12; k++) {
            struct trial trial =
                trial_drawn(BYWAY_ALL_REDUCE, rank->ranks, k % 2 ? 100000 : 500, next_seed(rank));
            act_out(&trial, &buffer, rank->on_stream);
        }
        stream_drain(rank, rank->stream);
    }
    CHECK(BW_CALL_NUMBER(bw_load(&rank->group->coll->counters->entered)) == POWER(48) + 8);
    buffer_free(&buffer);
}

static void call_numbers_pass_any_power_of_two(void **state)
{
    (void)state;
    for (size_t i = 0; i < BW_COUNT(ways); i++) {
        struct job *job = job_join(&ways[i]);
        job_run(job, EVERY_RANK, reduce_across_powers);
        job_end(job);
    }
}

static void control_sequence_numbers_wrap(void **state)
{
    (void)state;
    int fds[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds), 0);
    struct bw_control_socket from = {.fd = fds[0], .sent = UINT32_MAX - 1};
    struct bw_control_socket to = {.fd = fds[1], .received = UINT32_MAX - 1};
    for (int sent = 0, got = -1; sent < 4; sent++) {
        assert_int_equal(bw_control_socket_send(&from, &BW_CONTROL_MESSAGE(HEARTBEAT, &sent), 0),
                         BYWAY_OK);
        assert_int_equal(bw_control_socket_expect(&to, BW_STEP_HEARTBEAT, &got, sizeof got, 0),
                         BYWAY_OK);
        assert_int_equal(got, sent);
    }
    assert_int_equal(to.received, 2);
    bw_control_socket_close(&from);
    bw_control_socket_close(&to);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        JOB_TEST(message_numbers_and_positions_pass_any_power_of_two),
        JOB_TEST(ll_messages_arrive_once_their_tags_repeat),
        JOB_TEST(call_numbers_pass_any_power_of_two),
        cmocka_unit_test(control_sequence_numbers_wrap),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
