/* A peer's messages may hold any bytes. Here even ranks' are changed on their way out: the program
 * is linked with --wrap=sendmsg. */
#include <stdio.h>
#include <string.h>

#include "tests/support/buffer.h"
#include "transport/group/group.h"
#include "transport/path/net/provider.h"
#include "transport/progress/wait.h"

/* To every message of this step and size. */
static struct damage {
    enum bw_step step;
    size_t bytes;
    size_t offset;
    size_t length;
    uint8_t value;
} damage;

static bool is_culprit;

// NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names
ssize_t __real_sendmsg(int fd, const struct msghdr *packet, int flags);
ssize_t __wrap_sendmsg(int fd, const struct msghdr *packet, int flags);

ssize_t __wrap_sendmsg(int fd, const struct msghdr *packet, int flags)
{
    const struct iovec *parts = packet->msg_iov;
    uint8_t body[4 * BW_KIB];
    if (!is_culprit || packet->msg_iovlen != 2 ||
        parts[0].iov_len != sizeof(struct bw_message_header) || parts[1].iov_len != damage.bytes ||
        ((const struct bw_message_header *)parts[0].iov_base)->step != damage.step)
        return __real_sendmsg(fd, packet, flags);
    CHECK(damage.bytes <= sizeof body);
    memcpy(body, parts[1].iov_base, damage.bytes);
    memset(body + damage.offset, damage.value, damage.length);
    fputs("damaged\n", stderr);
    struct msghdr damaged = *packet;
    damaged.msg_iov = (struct iovec[]){parts[0], {body, damage.bytes}};
    return __real_sendmsg(fd, &damaged, flags);
}
// NOLINTEND(bugprone-reserved-identifier)

static void choose_culprit(int rank)
{
    is_culprit = rank % 2 == 0;
}

static void run(struct damage chosen, const char *environment, step_fn *step)
{
    damage = chosen;
    struct job *job = job_start(
        &(struct job_options){.ranks = 2, .environment = environment, .before = choose_culprit});
    job_run(job, EVERY_RANK, step);
    job_end(job);
    assert_int_equal(job_said(job, "damaged\n"), 1);
}

static void split_apart(struct rank *rank)
{
    byway_group *part = NULL;
    rank_join(rank);
    byway_status status = byway_group_split(rank->group, rank->rank, 0, NULL, &part);
    if (rank->rank)
        CHECK_FAILS(status, BYWAY_ERR_MISMATCH, "what rank 1 gave came back changed from rank 0");
    byway_group_destroy(part);
    byway_group_destroy(rank->group);
    rank->group = NULL;
}

/* A row of a split is a colour, a key and a rank. */
static void a_rank_s_own_row_must_come_back_as_it_went(void **state)
{
    (void)state;
    run((struct damage){BW_STEP_GATHER, sizeof(int[2][3]), sizeof(int[3]), 1, 7}, "", split_apart);
}

static void check_infos(struct rank *rank)
{
    rank_join(rank);
    const struct bw_peer_info *infos = rank->group->infos;
    CHECK(!strcmp(infos[0].host, infos[1].host));
    CHECK(infos[0].solitary == 1);
}

static void a_rank_keeps_its_own_peer_info(void **state)
{
    (void)state;
    run((struct damage){BW_STEP_PEER_INFOS, sizeof(struct bw_peer_info[2]),
                        sizeof(struct bw_peer_info) + offsetof(struct bw_peer_info, host), 1, '?'},
        "BYWAY_PATHS=tcp", check_infos);
}

static void refuse_the_ruling(struct rank *rank)
{
    byway_group *group;
    CHECK_FAILS(byway_group_create(&rank->options, &group), BYWAY_ERR_MISMATCH,
                "rank 0 sent a malformed ruling");
}

static void blame_the_right_nics(struct rank *rank)
{
    byway_reason reason = BYWAY_REASON_INIT;
    rank_join(rank);
    CHECK(!rank->rank ||
          (byway_group_reason(rank->group, 0, BYWAY_PATH_RDMA, &reason) == BYWAY_OK &&
           strstr(reason.why, "on rank 1, ")));
}

static void a_flag_may_have_any_value(void **state)
{
    (void)state;
    run((struct damage){BW_STEP_PEER_INFOS, sizeof(struct bw_peer_info[2]),
                        offsetof(struct bw_peer_info, solitary), 1, 0x80},
        "BYWAY_PATHS=tcp", check_infos);
    run((struct damage){BW_STEP_RULING, sizeof(struct bw_ruling),
                        offsetof(struct bw_ruling, fail_on_fallback), 1, 2},
        "", refuse_the_ruling);
    /* `usable` chooses between the pair's two ends. */
    run((struct damage){BW_STEP_GATHER, sizeof(struct bw_provider_row[2]),
                        offsetof(struct bw_provider_row, facts.present), 2, 0xff},
        "BYWAY_PATHS=rdma,tcp BYWAY_NICS=none-such", blame_the_right_nics);
}

static bool has_failed(void *group)
{
    return byway_group_status(group) != BYWAY_OK;
}

static void send_where_none_is_expected(struct rank *rank)
{
    static const char byte = 1;
    if (rank->rank == 1)
        byway_send(rank->group, &byte, 1, 0, NULL, NULL); /* it may be buffered, or fail */
    CHECK(bw_wait_until(has_failed, rank->group, bw_after(30 * BW_SECOND)));
    /* Either end may be the first to say so. */
    CHECK(error_says("it asks for a network") || error_says("lost its tcp connection"));
    byway_group_destroy(rank->group);
    rank->group = NULL;
}

/* Ranks 0 and 2 both give up `staged` between them. Rank 1 alone gives it up with rank 0. */
static void a_neighbour_gets_no_endpoint(void **state)
{
    (void)state;
    damage = (struct damage){BW_STEP_VERDICT, sizeof(struct bw_trial),
                             offsetof(struct bw_trial, result), 1, BW_TRIAL_FAILED};
    struct job *job = job_join(&(struct job_options){
        .ranks = 3, .environment = "BYWAY_PATHS=staged,tcp", .before = choose_culprit});
    job_run(job, EVERY_RANK, send_where_none_is_expected);
    job_end(job);
}

static void exchange_over_staged(struct rank *rank)
{
    CHECK(path_to(rank, rank->peer) == BYWAY_PATH_STAGED);
    exchange_some(rank);
}

/* An offer is a trial, an address, a serial number and an export. Rank 0 goes on to say that all is
 * well. */
static void a_lane_that_is_not_offered_is_not_written(void **state)
{
    (void)state;
    damage = (struct damage){
        BW_STEP_LANE, sizeof(struct bw_trial) + sizeof(uint64_t[2]) + sizeof(struct bw_export),
        offsetof(struct bw_trial, result), 1, BW_TRIAL_FAILED};
    struct job *job = job_join(&(struct job_options){
        .ranks = 2, .gpu = true, .environment = ONE_GPU, .before = choose_culprit});
    job_run(job, EVERY_RANK, exchange_over_staged);
    job_end(job);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        JOB_TEST(a_rank_s_own_row_must_come_back_as_it_went),
        JOB_TEST(a_rank_keeps_its_own_peer_info),
        JOB_TEST(a_flag_may_have_any_value),
        JOB_TEST(a_neighbour_gets_no_endpoint),
        JOB_TEST(a_lane_that_is_not_offered_is_not_written),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
