/*
 * Usage: damage FIRST LAST [rdma]
 *
 * For each seed, processes with simulated GPUs form a group and use it, while one kind of their
 * control messages is damaged on its way out: the program is linked with --wrap=sendmsg. It reaches
 * the messages that the `group` target's threads never send. Calls may fail, but must end, and so
 * must each process, cleanly. With `rdma` it runs only in scripts/softroce-vm.
 *
 * Whatever could name something outside the job stays whole: an address, or a driver's handle.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/collectives/reference.h"
#include "tests/rdma/rails.h"
#include "tests/support/buffer.h"
#include "tests/support/regroup.h"
#include "transport/bootstrap/control_socket.h"
#include "transport/bootstrap/peer_info.h"

#define BYTES (256 * BW_KIB)
#define HANG_SECONDS 120
#define DEADLINES(time)                                                                      \
    " BYWAY_TIMEOUT_CONNECT=" time " BYWAY_TIMEOUT_PROBE=" time " BYWAY_TIMEOUT_STALL=" time \
    " BYWAY_TIMEOUT_PEER=" time " BYWAY_TIMEOUT_OPERATION=" time
#define ONE_OF(array) ((array)[below(BW_COUNT(array))])

static uint64_t first_seed, last_seed, drawn;
static bool rdma;

static struct damage {
    enum bw_step step;
    uint64_t turns; /* a bit for each message of that step that the job sends, modulo 64 */
    uint64_t place;
    size_t length;
    uint8_t value;
    bool adds; /* the value, in place of setting it */
} damage;

/* Shared with the ranks. */
static struct tally {
    atomic_uint sent;
    atomic_uint damaged;
    atomic_uint failed;
} * tally;

static size_t below(size_t limit)
{
    return scramble(drawn++) % limit;
}

static bool may_change(size_t at, size_t bytes)
{
    size_t handle = bytes - sizeof(struct bw_export) + offsetof(struct bw_export, handle);
    if (damage.step == BW_STEP_PEER_INFO)
        return at - offsetof(struct bw_peer_info, gpu) < sizeof(struct bw_gpu_id);
    if (damage.step == BW_STEP_LANE || damage.step == BW_STEP_SHARE)
        return at - handle >= sizeof((struct bw_export){0}.handle);
    return true;
}

/* Most of a message is unused room, so the place is within a few bytes of something. */
static void spoil(uint8_t *body, size_t bytes)
{
    size_t start = 0;
    for (uint64_t try = 0; try < 4096; try++) {
        uint64_t random = scramble(damage.place + try);
        size_t used = random % bytes;
        start = (used + (random >> 61) * (random >> 60 & 1) * 2) % bytes;
        if (body[used] && may_change(start, bytes))
            break;
    }
    for (size_t at = start; at < bw_min(start + damage.length, bytes); at++)
        if (may_change(at, bytes))
            body[at] = damage.value + (damage.adds ? body[at] : 0);
    fprintf(stderr, "damaged: step %d, from byte %zu of %zu\n", damage.step, start, bytes);
    tally->damaged++;
}

// NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names
ssize_t __real_sendmsg(int fd, const struct msghdr *packet, int flags);
ssize_t __wrap_sendmsg(int fd, const struct msghdr *packet, int flags);

ssize_t __wrap_sendmsg(int fd, const struct msghdr *packet, int flags)
{
    const struct iovec *parts = packet->msg_iov;
    uint8_t body[32 * BW_KIB];
    if (!damage.turns || packet->msg_iovlen != 2 ||
        parts[0].iov_len != sizeof(struct bw_message_header) || !parts[1].iov_len ||
        ((const struct bw_message_header *)parts[0].iov_base)->step != damage.step ||
        parts[1].iov_len != ((const struct bw_message_header *)parts[0].iov_base)->bytes ||
        !(damage.turns >> tally->sent++ % 64 & 1))
        return __real_sendmsg(fd, packet, flags);
    CHECK(parts[1].iov_len <= sizeof body);
    memcpy(body, parts[1].iov_base, parts[1].iov_len);
    spoil(body, parts[1].iov_len);
    struct msghdr damaged = *packet;
    damaged.msg_iov = (struct iovec[]){parts[0], {body, parts[1].iov_len}};
    return __real_sendmsg(fd, &damaged, flags);
}
// NOLINTEND(bugprone-reserved-identifier)

static byway_status move_data(struct rank *rank, char *out, char *in)
{
    byway_op_options options = in_batch(rank);
    int next = (rank->rank + 1) % rank->ranks;
    int previous = (rank->rank + rank->ranks - 1) % rank->ranks;
    BW_TRY(byway_send(rank->group, out, BYTES, next, &options, NULL));
    BW_TRY(byway_recv(rank->group, in, BYTES, previous, &options, NULL));
    BW_TRY(byway_batch_post(rank->batch));
    BW_TRY(byway_batch_wait(rank->batch));
    BW_TRY(byway_all_reduce(rank->group, out, in, BYTES, BYWAY_UINT8, BYWAY_SUM, &rank->on_stream,
                            NULL));
    return byway_group_wait(rank->group);
}

static byway_status work(struct rank *rank, char *data)
{
    byway_memory *memory;
    byway_request request;
    BW_TRY(byway_group_create(&rank->options, &rank->group));
    BW_TRY(byway_memory_register(rank->group, data, 2 * BYTES, &memory, &request));
    BW_TRY(byway_wait(request));
    BW_TRY(move_data(rank, data, data + BYTES));
    BW_TRY(byway_memory_deregister(memory, &request));
    BW_TRY(byway_wait(request));
    /* A peer unmaps only within a call. */
    BW_TRY(byway_barrier(rank->group, NULL, &request));
    return byway_wait(request);
}

static void play(struct rank *rank)
{
    alarm(HANG_SECONDS);
    struct buffer buffer = buffer_make(rank, DEVICE, 2 * BYTES, 0);
    byway_status status = work(rank, buffer.data);
    CHECK(status == BYWAY_OK || (damage.turns && *byway_last_error()));
    tally->failed += status != BYWAY_OK;
    byway_group_destroy(rank->group);
    rank->group = NULL;
}

static void run_job(const char *settings, int ranks)
{
    char environment[512];
    /* A damaged verdict must not outlive its job. */
    snprintf(environment, sizeof environment, "BYWAY_CACHE_DIR=/dev/null/none %s%s", settings,
             !damage.turns ? ""
             : rdma        ? DEADLINES("5s")
                           : DEADLINES("1s"));
    memset(tally, 0, sizeof *tally);
    struct job *job = job_start(
        &(struct job_options){ranks, .gpu = true, environment, rdma ? take_rail_ends : NULL});
    job_run(job, EVERY_RANK, play);
    job_end(job);
    job_forget(job);
}

static void draw_damage(void)
{
    static const enum bw_step of_gpus[] = {
        BW_STEP_PEER_INFO, BW_STEP_FACTS,  BW_STEP_RULING,  BW_STEP_HELPER, BW_STEP_TRIAL,
        BW_STEP_LANE,      BW_STEP_WROTE,  BW_STEP_VERDICT, BW_STEP_SHARE,  BW_STEP_WITHDRAW,
        BW_STEP_RECEIPT,   BW_STEP_GATHER, BW_STEP_GOODBYE};
    static const enum bw_step of_rdma[] = {BW_STEP_FACTS, BW_STEP_TRIAL,   BW_STEP_READY,
                                           BW_STEP_WROTE, BW_STEP_VERDICT, BW_STEP_GATHER};
    static const uint64_t turns[] = {1,         2, 4, 8, 0x5555555555555555, 0xaaaaaaaaaaaaaaaa,
                                     UINT64_MAX};
    static const uint8_t values[] = {0, 1, 2, 3, 0x40, 0x7f, 0x80, 0xff};
    static const size_t lengths[] = {1, 1, 1, 4, 8, 300};
    damage.step = rdma ? ONE_OF(of_rdma) : ONE_OF(of_gpus);
    damage.turns = ONE_OF(turns);
    damage.place = scramble(drawn++);
    damage.length = ONE_OF(lengths);
    damage.value = ONE_OF(values);
    damage.adds = damage.value && below(2);
}

static void damaged_messages_end_in_errors_at_worst(void **state)
{
    (void)state;
    static const char *const settings[] = {"", "", ONE_GPU, "BYWAY_PATHS=staged"};
    unsigned damaged = 0;
    unsigned failed = 0;
    if (rdma)
        in_guest("true");
    run_job(rdma ? "BYWAY_PATHS=rdma" : "", 2);
    for (uint64_t seed = first_seed; seed <= last_seed; seed++) {
        printf("seed %llu\n", (unsigned long long)seed);
        drawn = seed << 8;
        draw_damage();
        const char *chosen = rdma ? "BYWAY_PATHS=rdma" : ONE_OF(settings);
        run_job(chosen, rdma ? 2 : 2 + (int)below(2));
        damaged += tally->damaged > 0;
        failed += tally->failed > 0;
    }
    printf("%u jobs had damaged messages, and %u ended in named errors\n", damaged, failed);
    assert_true(damaged > 0 || first_seed == last_seed);
}

int main(int argc, char **argv)
{
    if (argc < 3 || !getenv("BWSIM_GPUS")) {
        fputs("usage: scripts/simulate --gpus nvidia:3 -- damage FIRST LAST [rdma]\n", stderr);
        return 2;
    }
    first_seed = strtoull(argv[1], NULL, 10);
    last_seed = strtoull(argv[2], NULL, 10);
    rdma = argc > 3;
    tally = shared_memory(sizeof *tally);
    const struct CMUnitTest tests[] = {JOB_TEST(damaged_messages_end_in_errors_at_worst)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
