/* The algorithms, on maps that no test machine has. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/util.h"
#include "tests/collectives/model.h"

#define LARGE 40000 /* floats: beyond the small algorithms of up to 4 nodes */

static uint64_t seed;

/* Each algorithm weighs its operands in its own way, and a wrong weight shows best in float32. */
static void try_averages(byway_group *group, byway_operation operation, size_t bytes)
{
    struct trial trial = trial_drawn(operation, group->ranks, bytes, ++seed);
    trial.how = BYWAY_AVERAGE;
    model_run(group, &trial);
    trial.count = trial.count * byway_type_bytes(trial.type) / sizeof(float) + 9;
    trial.type = BYWAY_FLOAT32;
    model_run(group, &trial);
}

/* Every collective at sizes on both sides of each choice. The rest of a trial is drawn by lot. */
static void sweep(byway_group *group, size_t most)
{
    static const size_t sizes[] = {0, 1, 200, 3000, 9000, 70000, 300000};
    EACH_COLLECTIVE (operation) {
        for (size_t k = 0; k < BW_COUNT(sizes) && sizes[k] <= most; k++) {
            struct trial trial = trial_drawn(operation, group->ranks, sizes[k], ++seed);
            model_run(group, &trial);
            if (reduces(operation) && sizes[k] > 1)
                try_averages(group, operation, sizes[k]);
        }
    }
    for (size_t count = 100; count * 4 <= most && count <= LARGE; count *= 20) {
        model_run_inexact(group, count, BYWAY_SUM);
        model_run_inexact(group, count, BYWAY_AVERAGE);
    }
}

static struct tally run(byway_group *group, byway_operation operation, size_t count, int root)
{
    return model_run(group, &(struct trial){operation, group->ranks, count, BYWAY_INT32, BYWAY_SUM,
                                            root, .seed = ++seed});
}

static void set_nodes(byway_group *group, int size, bool interleaved)
{
    int nodes = (group->ranks + size - 1) / size;
    for (int rank = 0; rank < group->ranks; rank++)
        group->nodes[rank] = interleaved ? rank % nodes : rank / size * size;
}

static void one_node_of_any_size(void **state)
{
    (void)state;
    for (int ranks = 1; ranks <= 18; ranks++) {
        for (int kind = 0; kind < 3; kind++) {
            byway_group *group = model_make(ranks, kind > 0);
            group->near.mapped = kind < 2;
            sweep(group, ranks < 10 ? SIZE_MAX : 70000);
            model_free(group);
        }
    }
}

static void every_type_and_reduction(void **state)
{
    (void)state;
    for (int ranks = 1; ranks <= 9; ranks += 2) {
        byway_group *group = model_make(ranks, false);
        set_nodes(group, ranks == 5 ? 3 : ranks, false);
        EACH_TYPE (type)
            EACH_REDUCTION (how)
                for (size_t count = 3; count < 20000; count *= 70)
                    model_run(group, &(struct trial){BYWAY_ALL_REDUCE, ranks, count, type, how,
                                                     .seed = ++seed});
        model_free(group);
    }
}

static void nodes_of_equal_and_unequal_sizes(void **state)
{
    (void)state;
    for (int ranks = 2; ranks <= 20; ranks += ranks < 9 ? 1 : 11) {
        for (int size = 1; size < ranks; size += size < 4 ? 1 : 5) {
            byway_group *group = model_make(ranks, (ranks + size) % 2);
            set_nodes(group, size, ranks % 3 == 0);
            sweep(group, SIZE_MAX);
            model_free(group);
        }
    }
}

/* More nodes than one step can join, so that rings and trees carry unequal weights. */
static void many_nodes_of_unequal_sizes(void **state)
{
    (void)state;
    byway_group *group = model_make(33, false);
    for (int rank = 1; rank < group->ranks; rank++)
        group->nodes[rank] = rank % 7 % 3 || rank % 7 == 6 ? group->nodes[rank - 1] : rank;
    for (size_t bytes = 3000; bytes < BW_MIB; bytes *= 200)
        EACH_COLLECTIVE (operation)
            if (reduces(operation))
                try_averages(group, operation, bytes);
    model_free(group);
}

static void links_of_random_quality(void **state)
{
    (void)state;
    for (int round = 0; round < 40; round++) {
        byway_group *group = model_make(3 + round % 10, true);
        for (int a = 0; a < group->ranks; a++)
            for (int b = 0; b < a; b++)
                if (scramble(++seed) % 8 <= (unsigned)round % 7)
                    model_set_link(group, a, b, (double)(1 + scramble(seed) / 8 % 60),
                                   scramble(seed) >> 20 & 1);
        if (round % 4 == 3)
            set_nodes(group, 4, false);
        sweep(group, round % 4 == 3 ? SIZE_MAX : 70000);
        model_free(group);
    }
}

static void ranks_without_a_gpu_plan_alike(void **state)
{
    (void)state;
    for (int ranks = 2; ranks <= 9; ranks++) {
        byway_group *group = model_make(ranks, true);
        group->near = (struct bw_link_cost){{10, 10}, {{{4096, 0, 1, 4096}}, {{4096, 0, 1, 4096}}}};
        group->lacks_gpu[ranks / 2] = true;
        sweep(group, 70000);
        model_free(group);
    }
}

static void a_demoted_pair_carries_nothing_and_the_rest_stay_mapped(void **state)
{
    (void)state;
    static const byway_operation operations[] = {BYWAY_ALL_REDUCE, BYWAY_REDUCE, BYWAY_BROADCAST,
                                                 BYWAY_ALL_GATHER, BYWAY_REDUCE_SCATTER};
    for (int ranks = 3; ranks <= 9; ranks++) {
        for (int bad = 1; bad < ranks; bad++) {
            byway_group *group = model_make(ranks, true);
            model_set_link(group, 0, bad, 12, false);
            /* Three ranks have only one ring, and the last two operations need one. */
            for (size_t k = 0; k < (ranks == 3 ? 3 : BW_COUNT(operations)); k++) {
                for (size_t count = 1; count < LARGE; count *= 6000) {
                    struct tally tally = run(group, operations[k], count, bad - 1);
                    assert_int_equal(tally.bytes[0][bad] + tally.bytes[bad][0], 0);
                    assert_int_equal(tally.mapped_bytes, tally.all_bytes);
                }
            }
            struct tally tally = run(group, BYWAY_ALL_TO_ALL, 100, 0);
            assert_int_equal(tally.all_bytes - tally.mapped_bytes, 2 * 400);
            model_free(group);
        }
    }
}

/* Eight GPUs on the corners of a cube, with fast links along its edges alone. */
static void a_ring_follows_the_fast_links(void **state)
{
    (void)state;
    byway_group *group = model_make(8, true);
    for (int a = 0; a < 8; a++)
        for (int b = 0; b < a; b++)
            model_set_link(group, a, b, __builtin_popcount(a ^ b) == 1 ? 48 + a : 11, true);
    struct tally tally = run(group, BYWAY_ALL_REDUCE, LARGE, 0);
    for (int a = 0; a < 8; a++)
        for (int b = 0; b < 8; b++)
            assert_true(!tally.bytes[a][b] || __builtin_popcount(a ^ b) == 1);
    assert_int_equal(tally.all_bytes, 2 * 7 * 4 * LARGE);
    model_free(group);
}

static void noise_in_the_speeds_changes_nothing(void **state)
{
    (void)state;
    struct tally tallies[2];
    for (int round = 0; round < 2; round++) {
        byway_group *group = model_make(10, true);
        for (int a = 0; a < 10; a++)
            for (int b = 0; b < a; b++)
                model_set_link(group, a, b, (double)(90 + scramble(++seed) % 20), true);
        tallies[round] = run(group, BYWAY_ALL_REDUCE, LARGE, 0);
        model_free(group);
    }
    assert_memory_equal(tallies[0].bytes, tallies[1].bytes, sizeof tallies->bytes);
}

static void only_partial_results_cross_between_nodes(void **state)
{
    (void)state;
    for (int ranks = 7; ranks <= 8; ranks++) {
        byway_group *group = model_make(ranks, true);
        set_nodes(group, 4, true);
        for (size_t count = 4; count <= LARGE; count *= 100) {
            assert_int_equal(run(group, BYWAY_ALL_REDUCE, count, 0).far_bytes, 2 * 4 * count);
            assert_int_equal(run(group, BYWAY_REDUCE, count, 5).far_bytes, 4 * count);
            assert_int_equal(run(group, BYWAY_BROADCAST, count, 2).far_bytes, 4 * count);
        }
        model_free(group);
    }
}

static void blocks_cross_between_equal_nodes_once_and_on_every_lane(void **state)
{
    (void)state;
    for (int size = 2; size <= 9; size++) {
        int nodes = size < 5 ? 4 : 2;
        byway_group *group = model_make(size * nodes, true);
        set_nodes(group, size, false);
        if (size % 2)
            model_set_link(group, 0, 1, 12, false);
        for (size_t k = 0; k < 4; k++) {
            struct trial trial = trial_drawn(k % 2 ? BYWAY_ALL_GATHER : BYWAY_REDUCE_SCATTER,
                                             group->ranks, 600000, ++seed);
            trial.how = k && is_float(trial.type) ? BYWAY_AVERAGE : BYWAY_PREMULTIPLIED_SUM;
            uint64_t block = trial.count * byway_type_bytes(trial.type);
            struct tally tally = model_run(group, &trial);
            assert_int_equal(tally.far_bytes, group->ranks * (nodes - 1) * block);
            for (int rank = 0; size % 2 == 0 && rank < size; rank++)
                assert_int_equal(tally.bytes[rank][rank + size], (nodes - 1) * block);
        }
        model_free(group);
    }
}

/* Nodes of these sizes, ending with 0, on a network whose latency counts for nothing. */
static byway_group *make_nodes(const int *sizes)
{
    int ranks = 0;
    for (const int *size = sizes; *size; size++)
        ranks += *size;
    byway_group *group = model_make(ranks, true);
    for (int first = 0; *sizes; first += *sizes++)
        for (int rank = first; rank < first + *sizes; rank++)
            group->nodes[rank] = first;
    group->near.geometries[1].delays = (struct bw_delays){.link = 10240};
    group->far.geometries[1].delays = (struct bw_delays){.link = 102400};
    return group;
}

static void striped_patterns_are_right_on_any_nodes(void **state)
{
    (void)state;
    static const int shapes[][9] = {{2, 2},
                                    {8, 8, 8},
                                    {8, 8, 2},
                                    {2, 7, 3, 8},
                                    {9, 9, 4},
                                    {3, 3, 3, 3},
                                    {8, 8, 8, 8, 8, 8, 8, 8}};
    static const byway_operation operations[] = {BYWAY_ALL_REDUCE, BYWAY_REDUCE, BYWAY_BROADCAST,
                                                 BYWAY_ALL_GATHER, BYWAY_REDUCE_SCATTER};
    for (size_t s = 0; s < BW_COUNT(shapes); s++) {
        byway_group *group = make_nodes(shapes[s]);
        if (s == 5) {
            model_set_link(group, 0, 1, 30, true);
            group->links[0][1].geometries[1].delays.step = 0;
            group->links[1][0] = group->links[0][1];
        }
        for (size_t k = 0; k < 2 * BW_COUNT(operations); k++) {
            struct trial trial = trial_drawn(operations[k / 2], group->ranks, 1000, ++seed);
            trial.count = (k < 6 ? 70001 : 70001 / group->ranks) + seed % 100;
            trial.type = BYWAY_FLOAT32;
            trial.how = k % 2 ? BYWAY_AVERAGE : BYWAY_PREMULTIPLIED_SUM;
            assert_non_null(strstr(model_run(group, &trial).algorithm, "striped"));
        }
        model_free(group);
    }
}

/* Nodes of unequal sizes, so that the sections' sums have unequal weights. */
static void middle_sizes_go_round_short_rings_of_many_nodes(void **state)
{
    (void)state;
    static const int shapes[][19] = {{2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2},
                                     {4, 2, 3, 2, 2, 8, 2, 3, 2, 2, 5, 2, 2, 2, 9, 2}};
    for (size_t s = 0; s < BW_COUNT(shapes); s++) {
        byway_group *group = make_nodes(shapes[s]);
        int chosen = 0;
        group->far.geometries[1].delays.step = 300000;
        for (size_t count = 301; count < 30000; count *= 2) {
            struct trial trial = trial_drawn(BYWAY_ALL_REDUCE, group->ranks, 1000, ++seed);
            trial.count = count;
            trial.type = BYWAY_FLOAT32;
            trial.how = chosen % 2 ? BYWAY_PREMULTIPLIED_SUM : BYWAY_AVERAGE;
            chosen += !strcmp(model_run(group, &trial).algorithm, "striped sections");
        }
        assert_true(chosen >= 2);
        model_free(group);
    }
}

/* One stage has the work within the nodes and between them, so that they overlap. */
static void a_large_collective_loads_every_nic_alike_and_no_more_than_it_must(void **state)
{
    (void)state;
    const size_t count = 16 * 8192;
    byway_group *group = make_nodes((const int[]){4, 4, 4, 4, 0});
    struct tally tally = run(group, BYWAY_ALL_REDUCE, count, 0);
    assert_int_equal(tally.stages, 1);
    for (int rank = 0; rank < 16; rank++)
        assert_int_equal(tally.bytes[rank][(rank + 4) % 16], 2 * 3 * (4 * count / 16));
    assert_int_equal(tally.far_bytes, 2 * 3 * 4 * count);

    tally = run(group, BYWAY_BROADCAST, count, 1);
    assert_int_equal(tally.stages, 1);
    for (int rank = 0; rank < 12; rank++)
        assert_int_equal(tally.bytes[rank][rank + 4], 4 * count / 4);
    model_free(group);
}

static void an_all_to_all_keeps_to_the_rails(void **state)
{
    (void)state;
    for (int size = 2; size <= 8; size += 3) {
        byway_group *group = model_make(16 / size * size, true);
        group->has_rails = true;
        set_nodes(group, size, false);
        for (size_t bytes = 16; bytes < BW_MIB; bytes *= 6) {
            struct trial trial = trial_drawn(BYWAY_ALL_TO_ALL, group->ranks, bytes, ++seed);
            struct tally tally = model_run(group, &trial);
            for (int a = 0; a < group->ranks; a++)
                for (int b = 0; b < group->ranks; b++)
                    assert_true(!tally.bytes[a][b] || a / size == b / size || a % size == b % size);
        }
        model_free(group);
    }
}

static void middle_sizes_cross_many_nodes_in_few_steps(void **state)
{
    (void)state;
    byway_group *group = model_make(128, true);
    set_nodes(group, 2, false);
    group->near.geometries[1].delays = model_delays(100);
    struct tally tally = run(group, BYWAY_ALL_REDUCE, 8000, 0);
    assert_string_equal(tally.algorithm, "striped sections");
    assert_in_range(tally.steps, 16, 64);
    tally = run(group, BYWAY_ALL_GATHER, 31, 0);
    assert_string_equal(tally.algorithm, "doubling");
    assert_in_range(tally.steps, 7, 16);
    assert_string_equal(run(group, BYWAY_BROADCAST, 20000, 5).algorithm, "striped tree");
    model_free(group);
}

static void small_all_reduces_take_one_step(void **state)
{
    (void)state;
    for (int ranks = 2; ranks <= 8; ranks++) {
        byway_group *group = model_make(ranks, true);
        struct tally tally = run(group, BYWAY_ALL_REDUCE, 4000, 0);
        assert_string_equal(tally.algorithm, "one shot");
        assert_true(tally.ll && tally.mapped_bytes);
        tally = run(group, BYWAY_ALL_REDUCE, 1500000, 0);
        assert_string_equal(tally.algorithm, "reduce-scatter and all-gather");
        assert_false(tally.ll);
        assert_int_equal(run(group, BYWAY_BARRIER, 0, 0).steps, 1);
        model_free(group);
    }
}

static void large_groups_take_few_steps(void **state)
{
    (void)state;
    static const byway_operation operations[] = {BYWAY_ALL_REDUCE,     BYWAY_REDUCE,
                                                 BYWAY_BROADCAST,      BYWAY_ALL_GATHER,
                                                 BYWAY_REDUCE_SCATTER, BYWAY_BARRIER};
    static const int sizes[] = {1, 8, 100, 256};
    for (size_t s = 0; s < BW_COUNT(sizes); s++) {
        byway_group *group = model_make(256, s % 2);
        set_nodes(group, sizes[s], false);
        for (size_t k = 0; k < BW_COUNT(operations); k++)
            assert_in_range(run(group, operations[k], 2, 77).steps, 1, 8);
        if (sizes[s] == 8)
            sweep(group, 9000);
        model_free(group);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_node_of_any_size),
        cmocka_unit_test(every_type_and_reduction),
        cmocka_unit_test(nodes_of_equal_and_unequal_sizes),
        cmocka_unit_test(many_nodes_of_unequal_sizes),
        cmocka_unit_test(links_of_random_quality),
        cmocka_unit_test(ranks_without_a_gpu_plan_alike),
        cmocka_unit_test(a_demoted_pair_carries_nothing_and_the_rest_stay_mapped),
        cmocka_unit_test(a_ring_follows_the_fast_links),
        cmocka_unit_test(noise_in_the_speeds_changes_nothing),
        cmocka_unit_test(only_partial_results_cross_between_nodes),
        cmocka_unit_test(blocks_cross_between_equal_nodes_once_and_on_every_lane),
        cmocka_unit_test(striped_patterns_are_right_on_any_nodes),
        cmocka_unit_test(middle_sizes_go_round_short_rings_of_many_nodes),
        cmocka_unit_test(a_large_collective_loads_every_nic_alike_and_no_more_than_it_must),
        cmocka_unit_test(an_all_to_all_keeps_to_the_rails),
        cmocka_unit_test(middle_sizes_cross_many_nodes_in_few_steps),
        cmocka_unit_test(small_all_reduces_take_one_step),
        cmocka_unit_test(large_groups_take_few_steps),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
