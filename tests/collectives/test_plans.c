/* The algorithms, on maps that no test machine has. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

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
                assert_int_equal(tally.bytes[rank][rank + size], block);
        }
        model_free(group);
    }
}

static void small_all_reduces_take_one_step(void **state)
{
    (void)state;
    for (int ranks = 2; ranks <= 8; ranks++) {
        byway_group *group = model_make(ranks, true);
        size_t most = (ranks == 2 ? 2 * BW_MIB : 512 * BW_KIB) / sizeof(float) / (ranks - 1);
        struct tally tally = run(group, BYWAY_ALL_REDUCE, most, 0);
        assert_true(tally.one_shot && tally.mapped_bytes);
        assert_false(run(group, BYWAY_ALL_REDUCE, most + 1, 0).one_shot);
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

int main(void)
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
        cmocka_unit_test(small_all_reduces_take_one_step),
        cmocka_unit_test(large_groups_take_few_steps),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
