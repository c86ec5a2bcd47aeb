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
    bw_ack_apply(&conn, &(struct bw_ack){.arrived = 1}, NULL);
    expect_refusal("never sent");
}

static void the_socket_writes_only_to_the_ring_and_to_memory_on_offer(void **state)
{
    (void)state;
    static char slot[256];
    struct bw_frame_queue frames = {1, .frames[0].body = {slot, 128, &(struct bw_region){0}}};
    struct bw_piece room;
    bw_inflow_post_frames(&conn, &frames);
    assert_true(bw_inflow_find_room(&conn, BW_IS_DIRECT, (uintptr_t)slot + 28, 100, &room));
    assert_ptr_equal(room.address, slot + 28);
    assert_true(bw_inflow_find_room(&conn, 2, 0, sizeof ring - 2 * BW_LINE, &room));
    assert_ptr_equal(room.address, ring + 2 * BW_LINE);
    assert_false(bw_inflow_find_room(&conn, BW_IS_DIRECT, (uintptr_t)slot + 29, 100, &room));
    assert_false(bw_inflow_find_room(&conn, BW_IS_DIRECT, (uintptr_t)slot - 1, 1, &room));
    expect_refusal("not on offer");
    assert_false(bw_inflow_find_room(&conn, 1, 0, sizeof ring, &room));
    expect_refusal("overruns the ring");
}

static void a_late_ack_changes_neither_a_newer_rail_nor_a_newer_frame(void **state)
{
    (void)state;
    struct bw_cts older[BW_FRAMES] = {{.address = 1}};
    struct bw_cts newer[BW_FRAMES] = {{.address = 2}};
    conn.rail_count = 1;
    conn.rails[0].generation = 1;
    conn.out.frames_made = conn.out.frames_cleared = BW_FRAMES;
    bw_ack_apply(&conn, &(struct bw_ack){.frames_from = BW_FRAMES, BW_FRAMES + 1, {1}}, newer);
    bw_ack_apply(&conn, &(struct bw_ack){.frames_to = 1, .stopped = 1, {BW_FAULT_SILENT}}, older);
    assert_int_equal(conn.out.frames[0].address, 2);
    assert_false(conn.peer_stopped || conn.rails[0].qp.fault || conn.failure);
    bw_ack_apply(&conn, &(struct bw_ack){.frames_from = BW_FRAMES + 2, BW_FRAMES + 3}, newer);
    expect_refusal("out of turn");
}

static void steps_out_of_turn_are_refused(void **state)
{
    (void)state;
    bw_revival_hear(&conn, &(struct bw_revival_step){BW_RAILS_MAX});
    expect_refusal("out of turn");
    conn.rail_count = 1;
    bw_revival_hear(&conn, &(struct bw_revival_step){0});
    assert_int_equal(conn.failure, BYWAY_OK);
    bw_revival_hear(&conn, &(struct bw_revival_step){0});
    expect_refusal("out of turn");
}

static void a_rail_that_keeps_flapping_rests_longer_until_it_is_steady(void **state)
{
    (void)state;
    for (int loss = 0; loss < 10; loss++) {
        bw_revival_note_loss(&conn, 0);
        assert_int_equal(conn.rails[0].revival.rest, bw_min(500 * BW_MS << loss, 32 * BW_SECOND));
        conn.clock += 59 * BW_SECOND;
    }
    conn.clock += BW_SECOND;
    bw_revival_note_loss(&conn, 0);
    assert_int_equal(conn.rails[0].revival.rest, 500 * BW_MS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(nothing_beyond_a_gap_is_handed_over, start),
        cmocka_unit_test_setup(segment_numbers_wrap, start),
        cmocka_unit_test_setup(segments_out_of_bounds_are_refused, start),
        cmocka_unit_test_setup(a_write_to_memory_that_was_not_offered_is_refused, start),
        cmocka_unit_test_setup(credit_for_what_was_never_sent_is_refused, start),
        cmocka_unit_test_setup(the_socket_writes_only_to_the_ring_and_to_memory_on_offer, start),
        cmocka_unit_test_setup(a_late_ack_changes_neither_a_newer_rail_nor_a_newer_frame, start),
        cmocka_unit_test_setup(steps_out_of_turn_are_refused, start),
        cmocka_unit_test_setup(a_rail_that_keeps_flapping_rests_longer_until_it_is_steady, start),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
