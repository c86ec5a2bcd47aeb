/* One rank's host tells of all 256, which have only the control links of separate hosts. It also
 * prints how long answers take, and what they cost the ranks. */
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "base/text.h"
#include "tests/status/ask.h"
#include "tests/support/hosts.h"

#define RANKS 256
#define ASKED 171 /* alone on its host, and deep in the tree */
#define LATE 77
#define TIMES 9

static pid_t pids[RANKS];

static void on_asked_host(void)
{
    hosts_enter(0);
}

static _Noreturn void be_rank(const byway_id *id, int rank)
{
    byway_group *group;
    byway_request request;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    hosts_enter(rank == ASKED ? 0 : JOB_RANKS - 1);
    CHECK_OK(byway_group_create(
        &(byway_group_options){sizeof(byway_group_options), id, rank, RANKS, BYWAY_GPU_NONE},
        &group));
    if (rank != LATE)
        CHECK_OK(byway_barrier(group, NULL, &request));
    for (;;)
        pause();
}

static int compare_times(const void *a, const void *b)
{
    return (*(const bw_time *)a > *(const bw_time *)b) -
           (*(const bw_time *)a < *(const bw_time *)b);
}

static bw_time cpu_time(pid_t pid)
{
    clockid_t clock;
    struct timespec used;
    assert_int_equal(clock_getcpuclockid(pid, &clock), 0);
    assert_int_equal(clock_gettime(clock, &used), 0);
    return used.tv_sec * BW_SECOND + used.tv_nsec;
}

static void time_answers(const char *when)
{
    bw_time times[TIMES];
    bw_time used[RANKS];
    bw_time most = 0;
    for (int rank = 0; rank < RANKS; rank++)
        used[rank] = cpu_time(pids[rank]);
    for (int i = 0; i < TIMES; i++) {
        bw_time start = bw_now();
        ask_for_text(0, "--json");
        times[i] = bw_now() - start;
    }
    for (int rank = 0; rank < RANKS; rank++)
        most = (bw_time)bw_max(most, cpu_time(pids[rank]) - used[rank]);
    qsort(times, TIMES, sizeof *times, compare_times);
    print_message(
        "%s: a median of %.3f s, and at most %.3f; the busiest rank used %.1f ms for each\n", when,
        bw_seconds(times[TIMES / 2]), bw_seconds(times[TIMES - 1]), 1e3 * bw_seconds(most / TIMES));
}

static void await_states(int stopped)
{
    static char states[16 * RANKS];
    *states = 0;
    for (int rank = 0; rank < RANKS; rank++)
        bw_text_append(states, sizeof states, "%s ",
                       rank == LATE      ? "not-posted"
                       : rank == stopped ? "silent"
                                         : "waiting");
    bw_text_append(states, sizeof states, stopped < 0 ? "[%d]" : "[%d,%d]", LATE, stopped);
    await_answer("*", states);
}

static void every_rank_is_told_of(void **state)
{
    (void)state;
    await_states(-1);
    time_answers("stuck");
    assert_int_equal(kill(pids[ASKED - 1], SIGSTOP), 0);
    await_states(ASKED - 1);
    time_answers("with the asked rank's parent stopped");
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_rank_is_told_of)};
    if (!hosts_make(JOB_RANKS / 2))
        return SKIPPED;
    before_asking = on_asked_host;
    byway_id id;
    CHECK_OK(byway_id_create(&id));
    for (int rank = 0; rank < RANKS; rank++)
        if (!(pids[rank] = fork()))
            be_rank(&id, rank);
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    for (int rank = 0; rank < RANKS; rank++)
        if (pids[rank] > 0)
            kill(pids[rank], SIGKILL);
    while (wait(NULL) > 0)
        ;
    return failed;
}
