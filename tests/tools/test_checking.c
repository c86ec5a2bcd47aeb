/* The checking behind byway-perf and the benchmark counts every wrong byte, on every rank. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "tools/measure/collective.h"
#include "tools/measure/one_sided.h"
#include "tools/measure/threads.h"
#include "tools/measure/timing.h"

#define RANKS 3
#define BYTES (BW_RIG_BOUNCE + 13)

static const struct bw_cli cli = {.name = "test"};

static byway_status lose_everything(struct bw_carrier *carrier, const struct bw_transfer *transfers,
                                    unsigned count)
{
    (void)carrier, (void)transfers, (void)count;
    return BYWAY_OK;
}

static byway_status flip_last_bit_on_rank_2(struct bw_carrier *carrier,
                                            const struct bw_transfer *transfers, unsigned count)
{
    BW_TRY(bw_byway_carrier.step(carrier, transfers, count));
    if (carrier->rig->rank == 2)
        ((unsigned char *)carrier->rig->in)[BYTES - 1] ^= 0x80;
    return BYWAY_OK;
}

static byway_status go_the_other_way(struct bw_carrier *carrier,
                                     const struct bw_transfer *transfers, unsigned count)
{
    struct bw_transfer reversed[] = {transfers[0], transfers[1]};
    reversed[0].peer = transfers[1].peer;
    reversed[1].peer = transfers[0].peer;
    return bw_byway_carrier.step(carrier, reversed, count);
}

struct experiment {
    struct bw_carrier_ops faulty;
    uint64_t *wrong; /* by rank */
    struct bw_load load;
};

/* A sound run comes first, so that the buffer holds the right bytes unless it is poisoned. */
static byway_status run_both(struct bw_rig *rig, const struct experiment *experiment)
{
    struct bw_load load = experiment->load;
    const struct bw_carrier_ops *both[] = {bw_traffic_carrier(load.traffic), &experiment->faulty};
    struct bw_tally tally = {0};
    BW_TRY(bw_timing_prepare(rig, &load));
    for (size_t i = 0; i < BW_COUNT(both); i++) {
        struct bw_carrier *carrier;
        BW_TRY(bw_carrier_open(both[i], rig, NULL, &carrier));
        byway_status status = bw_timing_run(carrier, &load, 1, &tally);
        bw_carrier_close(carrier);
        BW_TRY(status);
    }
    experiment->wrong[rig->rank] = tally.wrong;
    return bw_rig_settle(rig);
}

static enum bw_exit run_rank(byway_group *group, const void *experiment)
{
    struct bw_rig rig;
    bool failed = bw_rig_open(&rig, group, BYTES, false) != BYWAY_OK ||
                  run_both(&rig, experiment) != BYWAY_OK;
    if (failed)
        bw_cli_say(&cli, "%s", byway_last_error());
    bw_rig_close(&rig, failed);
    return failed ? BW_EXIT_FAILED : BW_EXIT_OK;
}

typedef byway_status step_fn(struct bw_carrier *, const struct bw_transfer *, unsigned);

static uint64_t count_wrong_in(struct bw_load load, step_fn *step)
{
    byway_group *groups[RANKS];
    uint64_t wrong[RANKS] = {0};
    struct experiment experiment = {bw_byway_carrier, wrong, load};
    experiment.faulty.step = step;
    assert_int_equal(byway_group_create_all(NULL, RANKS, NULL, groups), BYWAY_OK);
    enum bw_exit code = bw_threads_run(&cli, groups, RANKS, run_rank, &experiment);
    assert_int_equal(bw_threads_leave(&cli, groups, RANKS, code), BW_EXIT_OK);
    for (int rank = 1; rank < RANKS; rank++)
        assert_int_equal(wrong[rank], wrong[0]);
    return wrong[0];
}

static uint64_t count_wrong(step_fn *step)
{
    return count_wrong_in(bw_load_within(&bw_traffic_sendrecv, BYTES, BYTES), step);
}

static void every_block_of_every_collective_is_checked(void **state)
{
    (void)state;
    static const unsigned blocks[BW_OPERATION_COUNT] = {
        [BYWAY_ALL_REDUCE] = RANKS,         [BYWAY_REDUCE] = 1,
        [BYWAY_BROADCAST] = RANKS,          [BYWAY_ALL_GATHER] = RANKS * RANKS,
        [BYWAY_REDUCE_SCATTER] = RANKS,     [BYWAY_GATHER] = RANKS,
        [BYWAY_ALL_TO_ALL] = RANKS * RANKS, [BYWAY_SCATTER] = RANKS};
    for (size_t i = 0; i < BW_COUNT(blocks); i++) {
        struct bw_load load = {&bw_traffic_collectives[i], 100, 1, RANKS};
        if (blocks[i])
            assert_int_equal(count_wrong_in(load, lose_everything), blocks[i] * load.bytes);
    }
}

static void bytes_that_never_arrive_are_all_wrong(void **state)
{
    (void)state;
    assert_int_equal(count_wrong(lose_everything), RANKS * BYTES);
}

static void one_wrong_bit_is_known_to_all_ranks(void **state)
{
    (void)state;
    assert_int_equal(count_wrong(flip_last_bit_on_rank_2), 1);
}

static void bytes_from_another_sender_are_wrong(void **state)
{
    (void)state;
    assert_in_range(count_wrong(go_the_other_way), RANKS * BYTES * 9 / 10, RANKS * BYTES);
}

/* A plain send of the buffer leaves nearly every piece in another's place. */
static void pieces_that_are_lost_or_misplaced_are_wrong(void **state)
{
    (void)state;
    struct bw_load load = {&bw_traffic_get, 13, 1000, 1000};
    size_t bytes = bw_load_capacity(&load);
    assert_int_equal(count_wrong_in(load, lose_everything), bytes);
    assert_in_range(count_wrong_in(load, bw_byway_carrier.step), bytes * 9 / 10, bytes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bytes_that_never_arrive_are_all_wrong),
        cmocka_unit_test(one_wrong_bit_is_known_to_all_ranks),
        cmocka_unit_test(bytes_from_another_sender_are_wrong),
        cmocka_unit_test(every_block_of_every_collective_is_checked),
        cmocka_unit_test(pieces_that_are_lost_or_misplaced_are_wrong),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
