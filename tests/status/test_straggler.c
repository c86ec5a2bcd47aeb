/*
 * test_straggler RANKS GLOB: one rank's work between calls takes 20% longer, and byway-status names
 * it. The work is sleep, so a busy machine slows all ranks alike. A step is as long as the
 * monitor's tick, which sampling at the ticks would not see through.
 */
#include <stdlib.h>
#include <unistd.h>

#include "tests/status/ask.h"
#include "tests/support/buffer.h"
#include "tests/support/hosts.h"
#include "tests/support/marker.h"
#include "tests/support/regroup.h"

#define STEP (200 * BW_MS)
#define AHEAD 8 /* steps that the CPU posts before the GPU has done them */

static int ranks;

static int straggler(void)
{
    return 2 * ranks / 3;
}

static void work(const struct rank *rank)
{
    bw_wait_fds(NULL, 0, bw_after(rank->rank == straggler() ? STEP : STEP * 5 / 6));
}

static void sum_in(byway_group *group)
{
    byway_request request;
    CHECK_OK(byway_all_reduce(group, &(int32_t){1}, &(int32_t){0}, 1, BYWAY_INT32, BYWAY_SUM, NULL,
                              &request));
    CHECK_OK(byway_wait(request));
}

static void sums(struct rank *rank)
{
    for (;; sum_in(rank->group))
        work(rank);
}

/* The straggler's neighbour in the first group is as late as it is for the second. */
static void sums_in_rows_and_columns(struct rank *rank)
{
    byway_group *row;
    byway_group *column;
    CHECK_OK(byway_group_split(rank->group, rank->rank / 2, 0, NULL, &row));
    CHECK_OK(byway_group_split(rank->group, rank->rank % 2, 0, NULL, &column));
    for (;; sum_in(column)) {
        work(rank);
        sum_in(row);
    }
}

static void sends_round_a_ring(struct rank *rank)
{
    for (int32_t words[2] = {0};;) {
        byway_request requests[2];
        work(rank);
        CHECK_OK(byway_send(rank->group, &words[0], sizeof *words, (rank->rank + 1) % ranks, NULL,
                            &requests[0]));
        CHECK_OK(byway_recv(rank->group, &words[1], sizeof *words, (rank->rank + ranks - 1) % ranks,
                            NULL, &requests[1]));
        CHECK_OK(byway_wait(requests[0]));
        CHECK_OK(byway_wait(requests[1]));
    }
}

static void post_sum(struct rank *rank, const struct buffer *buffer)
{
    CHECK_OK(byway_all_reduce(rank->group, buffer->data, buffer->data, 1, BYWAY_INT32, BYWAY_MAX,
                              &rank->on_stream, NULL));
}

/* The stream's work is a wait for a flag, which this thread raises a step after the stream has come
 * to it. */
static void work_on_stream(struct rank *rank, bool in_graph)
{
    struct buffer buffer = buffer_make(rank, DEVICE, sizeof(int32_t), 0);
    struct marker begun = marker_make(rank);
    struct marker over = marker_make(rank);
    void *graph = NULL;
    if (in_graph) {
        capture_begin(rank);
        post_sum(rank, &buffer);
        graph = capture_end(rank);
    }
    for (uint64_t step = 1;; step++) {
        while (begun.count < step + AHEAD) {
            marker_put(&begun, rank);
            struct bw_flag_step wait = {true, (uintptr_t)over.word, begun.count};
            CHECK_OK(rank->device->ops->flags(rank->device, rank->stream, &wait, 1));
            if (graph)
                graph_replay(rank, graph);
            else
                post_sum(rank, &buffer);
        }
        while (*begun.word < step)
            bw_wait_fds(NULL, 0, bw_after(BW_MS));
        work(rank);
        *over.word = step;
    }
}

static void gpu_sums(struct rank *rank)
{
    work_on_stream(rank, false);
}

static void gpu_graphs(struct rank *rank)
{
    work_on_stream(rank, true);
}

static void on_first_host(void)
{
    hosts_enter(0);
}

static bool has_made_others_wait_most(json_t *answer)
{
    json_t *all = json_at(answer, "groups/0/ranks");
    double most = json_real_value(json_at(json_array_get(all, straggler()), "made_others_wait_s"));
    for (int rank = 0; rank < ranks; rank++)
        if (rank != straggler() &&
            2 * json_real_value(json_at(json_array_get(all, rank), "made_others_wait_s")) >= most)
            return false;
    return true;
}

/* A busy machine can truly make another rank the latest for a while, so the test waits. */
static void it_is_named(void **state)
{
    step_fn *step = *(step_fn **)*state;
    struct job *job = job_join(&(struct job_options){
        ranks, false, step == gpu_sums || step == gpu_graphs, PATIENT, hosts_enter});
    char glob[64];
    job_begin(job, EVERY_RANK, step);
    snprintf(glob, sizeof glob, "Rank * (pid %d on *) is a straggler*",
             (int)job_pid(job, straggler()));
    bw_time start = bw_now();
    json_t *answer = await_answer(glob, NULL);
    print_message("it was named after %.1f s, with a share of %.2f\n", bw_seconds(bw_now() - start),
                  json_real_value(json_at(answer, "stragglers/0/share")));
    expect_json(answer, "stragglers/0/significant", "true");
    while (step != sums_in_rows_and_columns && !has_made_others_wait_most(answer)) {
        assert_true(bw_now() - start < 1000 * STEP);
        bw_wait_fds(NULL, 0, bw_after(STEP));
        answer = await_answer(glob, NULL);
    }
}

#define CASE(step)                                           \
    {                                                        \
#step, it_is_named, NULL, job_teardown, &(step_fn *) \
        {                                                    \
            step                                             \
        }                                                    \
    }

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {CASE(sums), CASE(sums_in_rows_and_columns),
                                       CASE(sends_round_a_ring), CASE(gpu_sums), CASE(gpu_graphs)};
    if (argc != 3)
        return 2;
    ranks = (int)strtol(argv[1], NULL, 10);
    if (!hosts_make(ranks > 4 ? 4 : 2))
        return SKIPPED;
    before_asking = on_first_host;
    cmocka_set_test_filter(argv[2]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
