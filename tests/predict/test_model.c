/* The prediction's short cuts give what the long way gives, and no plan beats the bound. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/predict/cluster.h"

#define GBIT 1000

static const byway_operation operations[] = {
    BYWAY_ALL_REDUCE,     BYWAY_REDUCE,     BYWAY_BROADCAST, BYWAY_ALL_GATHER,
    BYWAY_REDUCE_SCATTER, BYWAY_ALL_TO_ALL, BYWAY_GATHER,    BYWAY_SCATTER};

static void expect_same_stage(const struct bw_stage *a, const struct bw_stage *b)
{
    assert_true(a->chunk == b->chunk && a->lanes == b->lanes && a->span == b->span);
    assert_int_equal(a->move_count, b->move_count);
    assert_int_equal(a->peer_count, b->peer_count);
    for (unsigned i = 0; i < a->move_count; i++)
        assert_memory_equal(&a->moves[i], &b->moves[i], offsetof(struct bw_move, flags) + 1);
    assert_memory_equal(a->peers, b->peers, a->peer_count * sizeof *a->peers);
}

static void expect_real_plan(const struct bw_cluster *cluster, struct bw_predicted_call call,
                             int rank, const struct bw_layout *real)
{
    struct bw_layout derived = bw_cluster_layout(cluster, rank);
    struct bw_coll_plan *a = bw_plan_as_predicted(&derived, call);
    struct bw_coll_plan *b = bw_plan_as_predicted(real, call);
    assert_int_equal(a->stage_count, b->stage_count);
    for (unsigned stage = 0; stage < a->stage_count; stage++)
        expect_same_stage(&a->stages[stage], &b->stages[stage]);
    free(a);
    free(b);
}

static void every_rank_plans_as_with_its_own_layout(void **state)
{
    (void)state;
    static const int shapes[][2] = {{1, 8}, {5, 8}, {11, 1}, {18, 3}};
    for (size_t i = 0; i < BW_COUNT(shapes); i++) {
        struct made_cluster made;
        cluster_make(&made, shapes[i][0], shapes[i][1], 400 * GBIT);
        for (int rank = 0; rank < made.cluster.ranks; rank++) {
            struct bw_layout *real = bw_layout_make(made.cluster.table, rank, true);
            for (size_t k = 0; k < BW_COUNT(operations); k++)
                for (uint64_t bytes = 8; bytes <= 8 * BW_GIB; bytes *= 32)
                    expect_real_plan(&made.cluster,
                                     (struct bw_predicted_call){operations[k], bytes}, rank, real);
            free(real);
        }
        cluster_free(&made);
    }
}

static void expect_near(double short_cut, double whole, double share)
{
    if (fabs(short_cut - whole) > share * whole)
        fail_msg("the short cut gives %g, and the whole simulation %g", short_cut, whole);
}

static void expect_short_cut(int hosts, int gpus, byway_operation operation, uint64_t bytes,
                             double share)
{
    struct made_cluster made;
    struct bw_predicted_call call = {operation, bytes};
    cluster_make(&made, hosts, gpus, 400 * GBIT);
    struct bw_clock whole = predict(&made, call, UINT32_MAX).end;
    struct bw_clock cut = predict(&made, call, 1).end;
    print_message("%s: %.0f us for %.0f\n", byway_operation_name(operation), cut.us, whole.us);
    expect_near(cut.us, whole.us, share);
    expect_near(cut.steps, whole.steps, share);
    expect_near(cut.network_steps, whole.network_steps, share);
    cluster_free(&made);
}

static void one_host_and_a_few_waves_stand_for_all(void **state)
{
    (void)state;
    expect_short_cut(5, 4, BYWAY_ALL_REDUCE, 3 * BW_GIB, 0.02);
    expect_short_cut(12, 8, BYWAY_ALL_REDUCE, 500000004, 0.02);
    expect_short_cut(80, 2, BYWAY_ALL_REDUCE, 16 * BW_MIB + 4, 0.02);
    expect_short_cut(5, 4, BYWAY_ALL_GATHER, 100 * BW_MIB, 0.02);
    expect_short_cut(5, 4, BYWAY_REDUCE_SCATTER, 100 * BW_MIB, 0.02);
    expect_short_cut(12, 4, BYWAY_BROADCAST, BW_GIB, 0.02);
    expect_short_cut(12, 4, BYWAY_REDUCE, BW_GIB, 0.02);
    expect_short_cut(5, 4, BYWAY_GATHER, 64 * BW_MIB, 0.02);
    /* One host cannot show that the others wait while a host exchanges within itself. */
    expect_short_cut(32, 4, BYWAY_ALL_TO_ALL, BW_MIB, 0.1);
}

static void no_plan_beats_the_bound_or_deadlocks(void **state)
{
    (void)state;
    static const int shapes[][3] = {{1, 2, 400}, {1, 9, 400},  {2, 8, 400},
                                    {3, 3, 10},  {12, 1, 100}, {9, 2, 800}};
    for (size_t i = 0; i < BW_COUNT(shapes); i++) {
        struct made_cluster made;
        cluster_make(&made, shapes[i][0], shapes[i][1], shapes[i][2] * GBIT);
        for (size_t k = 0; k < BW_COUNT(operations); k++) {
            for (uint64_t bytes = 0; bytes <= 1024 * BW_GIB; bytes = 61 * bytes + 4) {
                struct bw_prediction found =
                    predict(&made, (struct bw_predicted_call){operations[k], bytes}, 1);
                assert_true(found.bound_us > 0 && found.bound_us <= found.end.us);
            }
        }
        cluster_free(&made);
    }
}

/* Each of two ranks receives before it sends. */
static void plans_that_wait_for_each_other_are_found(void **state)
{
    (void)state;
    struct made_cluster made;
    struct bw_program program;
    struct bw_clock clocks[2] = {0};
    struct bw_wire_state wires[16] = {0};
    cluster_make(&made, 1, 2, 400 * GBIT);
    assert_int_equal(bw_program_build(&program, &made.cluster,
                                      (struct bw_predicted_call){BYWAY_ALL_TO_ALL, 64}, 0, 1),
                     BYWAY_OK);
    assert_int_equal(bw_simulate(&program, 1, &(struct bw_timeline){clocks, wires}), BYWAY_OK);

    for (int rank = 0; rank < 2; rank++) {
        struct bw_program_move *moves = &program.moves[program.ranks[rank].move];
        struct bw_program_move send = moves[0];
        moves[0] = moves[1];
        moves[1] = send;
    }
    assert_int_equal(bw_simulate(&program, 1, &(struct bw_timeline){clocks, wires}),
                     BYWAY_ERR_MISMATCH);
    bw_program_free(&program);
    cluster_free(&made);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_rank_plans_as_with_its_own_layout),
                                       cmocka_unit_test(one_host_and_a_few_waves_stand_for_all),
                                       cmocka_unit_test(no_plan_beats_the_bound_or_deadlocks),
                                       cmocka_unit_test(plans_that_wait_for_each_other_are_found)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
