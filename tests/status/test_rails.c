/* byway-status lists a pair that has lost a rail. It runs in the guest of scripts/softroce-vm. */
#include "tests/rdma/group.h"
#include "tests/status/ask.h"

static void swap_for_ever(struct rank *rank)
{
    struct buffer out = buffer_make(rank, HOST, 700001, 0);
    struct buffer in = buffer_make(rank, HOST, 700001, 0);
    for (uint64_t round = 0;; round++) {
        exchange(&out, &in, 2 * round);
        bw_wait_fds(NULL, 0, bw_after(100 * BW_MS));
    }
}

static bool has_a_pair(void *unused)
{
    (void)unused;
    json_t *pair = json_array_get(json_at(await_answer("*", NULL), "groups/0/pairs"), 0);
    return pair && json_integer_value(json_at(pair, "rails_up")) == 1;
}

static void a_lost_rail_is_listed(void **state)
{
    (void)state;
    struct job *job = job_join(
        &(struct job_options){2, .environment = OVER_THE_NETWORK, .before = take_rail_ends});
    job_run(job, EVERY_RANK, exchange_some);
    expect_json(await_answer("*", "idle idle []"), "groups/0/pairs", "[]");
    job_begin(job, EVERY_RANK, swap_for_ever);
    rail_cut(0, SILENT_LOSS);
    assert_true(bw_wait_until(has_a_pair, NULL, bw_after(120 * BW_SECOND)));
    expect_match("*ranks 0 and 1 use rdma, with 1 of 2 rails up*", ask_for_text(0, ""));
    expect_match("*\nbyway_pair_rails_down{*path=\"rdma\",cause=\"rails\"} 1\n",
                 ask_for_text(0, "--prometheus"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {RAILS_TEST(a_lost_rail_is_listed)};
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
