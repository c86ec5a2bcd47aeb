/* What a receiver makes of segments that come out of order, or that no sound peer would send. */
#include <string.h>

#include "tests/support/job.h"
#include "transport/link/rdma/conn.h"

static struct bw_rdma_conn conn;
static char ring[BW_RING_MIN];

static int start(void **state)
{
    (void)state;
    conn = (struct bw_rdma_conn){.in_ring = ring, .ring_bytes = sizeof ring};
    return 0;
}

static void land(uint32_t number, size_t offset, uint32_t bytes, uint32_t more)
{
    uint32_t immediate = number << BW_NUMBER_SHIFT | offset / BW_LINE | more;
    bw_inflow_land(&conn, number % 2, (struct bw_arrival){immediate, bytes});
}

static void expect_refusal(const char *text)
{
    assert_int_equal(conn.failure, BYWAY_ERR_MISMATCH);
    assert_non_null(strstr(conn.error, text));
    start(NULL);
}

static void nothing_beyond_a_gap_is_handed_over(void **state)
{
    (void)state;
    char got[8] = "";
    struct bw_piece room = {got, sizeof got};
    memcpy(ring, "one", 4);
    memcpy(ring + BW_LINE, "two", 4);
    land(1, BW_LINE, 3, 0);
    assert_int_equal(bw_inflow_receive(&conn, &room, 1), 0);
    land(0, 0, 3, 0);
    assert_int_equal(bw_inflow_receive(&conn, &room, 1), 6);
    assert_string_equal(got, "onetwo");
}

static void segment_numbers_wrap(void **state)
{
    (void)state;
    char got[8] = "";
    conn.in.arrived = conn.in.consumed = conn.in.told = UINT32_MAX;
    memcpy(ring, "one", 4);
    memcpy(ring + BW_LINE, "two", 4);
    land(0, BW_LINE, 3, 0);
    land(BW_NUMBER_MASK, 0, 3, 0);
    assert_int_equal(bw_inflow_receive(&conn, &(struct bw_piece){got, sizeof got}, 1), 6);
    assert_string_equal(got, "onetwo");
}

static void segments_out_of_bounds_are_refused(void **state)
{
    (void)state;
    land(0, sizeof ring - BW_LINE, BW_LINE + 1, 0);
    expect_refusal("overruns the ring");
    land(BW_SEGMENTS, 0, 8, 0);
    expect_refusal("out of turn");
    land(0, 0, 8, 0);
    land(0, 0, 8, 0);
    expect_refusal("repeated");
    land(0, 0, 0, 0);
    expect_refusal("empty");
}

static void a_write_to_memory_that_was_not_offered_is_refused(void **state)
{
    (void)state;
    char got[8];
    land(0, 0, sizeof got, BW_IS_DIRECT);
    assert_int_equal(bw_inflow_receive(&conn, &(struct bw_piece){got, sizeof got}, 1), 0);
    expect_refusal("not on offer");
}

static void credit_for_what_was_never_sent_is_refused(void **state)
{
    (void)state;
    land(0, 0, 8, 1 << BW_CREDIT_SHIFT);
    expect_refusal("never sent");
    bw_ack_apply(&conn, &(struct bw_ack){.arrived = 1});
    expect_refusal("never sent");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(nothing_beyond_a_gap_is_handed_over, start),
        cmocka_unit_test_setup(segment_numbers_wrap, start),
        cmocka_unit_test_setup(segments_out_of_bounds_are_refused, start),
        cmocka_unit_test_setup(a_write_to_memory_that_was_not_offered_is_refused, start),
        cmocka_unit_test_setup(credit_for_what_was_never_sent_is_refused, start),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
