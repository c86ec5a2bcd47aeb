/* Long runs, crowded cores, `ulimit -f`, and the memory that a rank holds. */
#include <sched.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "device/kernels/channel.h"
#include "tests/support/buffer.h"
#include "tests/support/folder.h"
#include "transport/probe/cache.h"

/* A signature has 12 bits for its lap, and an empty message has no other bit set. */
static void send_many_laps(struct rank *rank)
{
    const uint64_t count = 4100UL * BW_WINDOW;
    byway_request request;
    for (uint64_t i = 0; i < count; i++)
        CHECK_OK(rank->rank ? byway_recv(rank->group, NULL, 0, 0, NULL, &request)
                            : byway_send(rank->group, NULL, 0, 1, NULL, &request));
    CHECK_OK(byway_wait(request));
    exchange_some(rank);
}

static void the_lap_count_wraps(void **state)
{
    (void)state;
    struct job *job = job_join(&(struct job_options){.ranks = 2});
    job_run(job, EVERY_RANK, send_many_laps);
    job_end(job);
}

static void share_one_core(int rank)
{
    (void)rank;
    cpu_set_t allowed;
    cpu_set_t one;
    CHECK(!sched_getaffinity(0, sizeof allowed, &allowed));
    int cpu = 0;
    while (!CPU_ISSET(cpu, &allowed))
        cpu++;
    CPU_ZERO(&one);
    CPU_SET(cpu, &one);
    CHECK(!sched_setaffinity(0, sizeof one, &one));
}

/* Now and then a rank pauses, so that the others fall asleep and must be woken. */
static void pass_a_token(struct rank *rank)
{
    int next = (rank->rank + 1) % rank->ranks;
    int previous = (rank->rank + rank->ranks - 1) % rank->ranks;
    for (int lap = 0, token = 0; lap < 2000; lap++) {
        byway_request request;
        if (rank->rank || lap) {
            CHECK_OK(byway_recv(rank->group, &token, sizeof token, previous, NULL, &request));
            CHECK_OK(byway_wait(request));
        }
        CHECK(token++ == lap * rank->ranks + rank->rank);
        if (lap % 100 == rank->rank)
            bw_wait_fds(NULL, 0, bw_after(BW_MS));
        if (next || lap < 1999) {
            CHECK_OK(byway_send(rank->group, &token, sizeof token, next, NULL, &request));
            CHECK_OK(byway_wait(request));
        }
    }
}

static void eight_ranks_share_one_core(void **state)
{
    (void)state;
    struct job *job = job_join(&(struct job_options){.ranks = 8, .before = share_one_core});
    job_run(job, EVERY_RANK, pass_a_token);
    job_end(job);
}

static void check_footprint(struct rank *rank)
{
    byway_footprint footprint = BYWAY_FOOTPRINT_INIT;
    CHECK_OK(byway_group_footprint(rank->group, &footprint));
    CHECK(footprint.device > 0 && footprint.device <= 128 * BW_MIB);
    CHECK(footprint.pinned > 0 && footprint.pinned <= 64 * BW_MIB);
}

static void a_rank_keeps_to_its_budget(void **state)
{
    (void)state;
    static const int sizes[] = {2, 4, 8, 15};
    for (size_t i = 0; i < BW_COUNT(sizes); i++) {
        struct job *job = job_join(&(struct job_options){.ranks = sizes[i], .gpu = true});
        job_run(job, EVERY_RANK, check_footprint);
        job_end(job);
    }
}

static void store_a_verdict(struct rank *rank)
{
    char folder[] = "/tmp/byway-cache.XXXXXX";
    struct bw_config config = {.cache_dir = folder};
    struct bw_cache_key key = {{&rank->device->id, &rank->device->id}};
    struct bw_trial trial = {BW_TRIAL_PASSED};
    struct rlimit limit;
    CHECK(mkdtemp(folder) && !getrlimit(RLIMIT_FSIZE, &limit));
    CHECK(!setrlimit(RLIMIT_FSIZE, &(struct rlimit){0, limit.rlim_max}));
    bw_cache_store(&config, &key, &trial);
    CHECK(!setrlimit(RLIMIT_FSIZE, &limit) && !bw_cache_recall(&config, &key, &trial));
    bw_cache_store(&config, &key, &(struct bw_trial){BW_TRIAL_PASSED});
    CHECK(bw_cache_recall(&config, &key, &trial) && remove_folder(folder, 0));
}

static void a_process_that_may_write_no_file_caches_nothing(void **state)
{
    (void)state;
    struct job *job = job_start(&(struct job_options){.ranks = 1, .gpu = true});
    job_run(job, EVERY_RANK, store_a_verdict);
    job_end(job);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        JOB_TEST(the_lap_count_wraps),
        JOB_TEST(eight_ranks_share_one_core),
        JOB_TEST(a_rank_keeps_to_its_budget),
        JOB_TEST(a_process_that_may_write_no_file_caches_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
