/*
 * Three thread ranks form a group and use it, while the input damages their messages on the way
 * out: the program is linked with --wrap=sendmsg. So every parser meets its messages in the state
 * in which it really does. Calls may fail, but must end.
 *
 * The input is a byte of `enum plot`, then `struct edit`s. A damaged peer info can hold any
 * address, so this runs only in a network namespace that has nothing but loopback.
 */
#include <byway/byway.h>
#include <net/if.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/fuzz/fuzz.h"
#include "transport/bootstrap/control_socket.h"

#define RANKS 3
#define EDITS 8
#define STREAM 31 /* in place of a step: the bytes of a `tcp` endpoint */

enum plot {
    OVER_TCP = 1,
    CALLS_DIFFER = 2,
    ONE_ABORTS = 4,
    SPLITS = 8,
};

struct edit {
    uint8_t step;    /* its low five bits; with the top bit, the header is damaged */
    uint8_t turns;   /* a bit for each of the step's first eight messages, and so on */
    uint16_t offset; /* modulo the size */
    uint8_t length;
    uint8_t value[3]; /* the first byte, the last, and those between */
};

static struct {
    uint8_t plot;
    size_t count;
    struct edit edits[EDITS];
    atomic_uint turns[STREAM + 1];
    byway_id id;
} play;

static void damage(const struct edit *edit, uint8_t *bytes, size_t count)
{
    size_t start = count ? edit->offset % count : 0;
    for (size_t i = 0; i < edit->length && start + i < count; i++)
        bytes[start + i] = edit->value[i == 0 ? 0 : i + 1 == edit->length ? 1 : 2];
}

// NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names
ssize_t __real_sendmsg(int fd, const struct msghdr *packet, int flags);
ssize_t __wrap_sendmsg(int fd, const struct msghdr *packet, int flags);

ssize_t __wrap_sendmsg(int fd, const struct msghdr *packet, int flags)
{
    uint8_t bytes[16 * BW_KIB];
    size_t count = 0;
    for (size_t i = 0; i < packet->msg_iovlen; i++) {
        size_t part = bw_min(packet->msg_iov[i].iov_len, sizeof bytes - count);
        if (part)
            memcpy(bytes + count, packet->msg_iov[i].iov_base, part);
        count += part;
    }
    bool framed = count && packet->msg_iovlen == 2 && bytes[0] < STREAM &&
                  packet->msg_iov[0].iov_len == sizeof(struct bw_message_header);
    size_t header = framed ? sizeof(struct bw_message_header) : 0;
    unsigned step = framed ? bytes[0] : STREAM;
    unsigned turn = play.turns[step]++ % 8;
    for (const struct edit *edit = play.edits; edit < play.edits + play.count; edit++) {
        if ((edit->step & STREAM) != step || !(edit->turns >> turn & 1))
            continue;
        if (!(edit->step & 0x80))
            damage(edit, bytes + header, count - header);
        else if (step !=
                 BW_STEP_ANNOUNCE) /* without its post, an id's listener would stay for a day */
            damage(edit, bytes, header);
    }
    struct msghdr damaged = *packet;
    damaged.msg_iov = &(struct iovec){bytes, count};
    damaged.msg_iovlen = 1;
    return __real_sendmsg(fd, &damaged, flags);
}
// NOLINTEND(bugprone-reserved-identifier)

static byway_status work(byway_group *group, int rank, float values[3][8])
{
    byway_request sum;
    BW_TRY(byway_send(group, values[0], sizeof *values, (rank + 1) % RANKS, NULL, NULL));
    BW_TRY(byway_recv(group, values[1], sizeof *values, (rank + RANKS - 1) % RANKS, NULL, NULL));
    BW_TRY(byway_group_wait(group));
    if (play.plot & SPLITS) {
        byway_group *part;
        BW_TRY(byway_group_split(group, rank > 0, 0, NULL, &part));
        BW_TRY(byway_group_destroy(part));
    }
    if (play.plot & ONE_ABORTS && rank == 1)
        return byway_group_abort(group);
    size_t count = play.plot & CALLS_DIFFER && rank == 2 ? 4 : 8;
    BW_TRY(
        byway_all_reduce(group, values[0], values[2], count, BYWAY_FLOAT32, BYWAY_SUM, NULL, &sum));
    return byway_wait(sum);
}

static void *run_rank(void *argument)
{
    byway_group_options options = BYWAY_GROUP_OPTIONS_INIT;
    byway_group *group = NULL;
    float values[3][8] = {{0}};
    double patience = play.count ? 0.3 : 10;
    options.id = &play.id;
    options.rank = *(int *)argument;
    options.ranks = RANKS;
    options.timeouts.connect = options.timeouts.stall = options.timeouts.peer =
        options.timeouts.operation = patience;
    options.timeouts.probe = 0.01;
    byway_status status = byway_group_create(&options, &group);
    if (status == BYWAY_OK)
        status = work(group, options.rank, values);
    REQUIRE(status == BYWAY_OK || play.count || play.plot & (CALLS_DIFFER | ONE_ABORTS));
    REQUIRE(status == BYWAY_OK || strlen(byway_last_error()) < BW_ERROR_MAX);
    REQUIRE(byway_group_lost_rank(group) >= -1 && byway_group_lost_rank(group) < RANKS);
    byway_group_destroy(group);
    return NULL;
}

static void require_isolation(void)
{
    struct if_nameindex *interfaces = if_nameindex();
    REQUIRE(interfaces && interfaces[0].if_index == 1 && !interfaces[1].if_index);
    if_freenameindex(interfaces);
}

static nlink_t count_threads(void)
{
    struct stat tasks;
    REQUIRE(!stat("/proc/self/task", &tasks));
    return tasks.st_nlink;
}

void fuzz_group(struct input input)
{
    nlink_t before = count_threads();
    require_isolation();
    memset(&play, 0, sizeof play);
    fuzz_take(&input, &play.plot, 1);
    while (input.left && play.count < EDITS)
        fuzz_take(&input, &play.edits[play.count++], sizeof *play.edits);
    setenv("BYWAY_PATHS", play.plot & OVER_TCP ? "tcp" : "staged,tcp", 1);
    REQUIRE(byway_id_create(&play.id) == BYWAY_OK);
    pthread_t threads[RANKS];
    int ranks[RANKS];
    for (int rank = 0; rank < RANKS; rank++) {
        ranks[rank] = rank;
        REQUIRE(!pthread_create(&threads[rank], NULL, run_rank, &ranks[rank]));
    }
    for (int rank = 0; rank < RANKS; rank++)
        pthread_join(threads[rank], NULL);
    /* The id's thread ends by itself, and the check for leaks must not run beside it. */
    for (bw_time end = bw_after(BW_SECOND); count_threads() > before && bw_now() < end;)
        usleep(100);
}
