#include "bench/worker.h"

#include <pthread.h>
#include <sched.h>
#include <stdlib.h>

#include "base/text.h"
#include "bench/contenders/perftest.h"
#include "tools/measure/threads.h"

#define WATCH_PERIOD (250 * BW_MS)
/* Streams compare by signed difference, so this passes every wait. */
#define RELEASED (UINT64_C(1) << 62)

static const struct bw_cli cli = {.name = "byway-bench"};

struct worker {
    struct bw_seat seat; /* each rank starts from a copy */
    byway_group *groups[BW_ROW_THREADS];
    int count;
    _Atomic uint32_t finished; /* pairs with bw_wake_word(); guards no data */
};

/* Pairs with the waits of the raw floors, which then finish their queued work on garbage. */
static void release_floors(struct bw_board *board)
{
    for (size_t i = 0; i < BW_FLAG_COUNT; i++)
        atomic_store(&board->commons.flags[i].count, RELEASED);
}

/* A rank that is blocked in the driver, behind a parked stream, cannot help itself. */
static void *watch(void *argument)
{
    struct worker *worker = argument;
    struct bw_board *board = worker->seat.board;
    while (!atomic_load(&worker->finished) && byway_group_status(worker->groups[0]) == BYWAY_OK) {
        if (bw_now() >= board->deadline) {
            bw_error_set("gave up after %g s", bw_seconds(board->settings.limit));
            bw_board_fail(board);
            release_floors(board);
            byway_group_abort(worker->groups[0]);
            break;
        }
        /* Only a GPU can be left parked, and waking would count against an idle group. */
        bw_time wake = worker->seat.row->on_gpu ? bw_after(WATCH_PERIOD) : board->deadline;
        bw_wait_word(&worker->finished, 0, bw_earlier(wake, board->deadline));
    }
    /* Released streams write their own counts over the flags, so once is not enough. */
    while (!atomic_load(&worker->finished)) {
        release_floors(board);
        bw_wait_word(&worker->finished, 0, bw_after(BW_MS));
    }
    return NULL;
}

static enum bw_exit run_rank(byway_group *group, const void *argument)
{
    struct bw_seat seat = *(const struct bw_seat *)argument;
    seat.rig.group = group;
    bool failed = seat.row->measure(&seat) != BYWAY_OK;
    if (failed)
        bw_board_fail(seat.board);
    bw_seat_close(&seat, failed);
    return failed ? BW_EXIT_FAILED : BW_EXIT_OK;
}

/* Counts among those that are allowed, and starts from the first again after the last. */
static byway_status keep_to_cores(int first, int cores)
{
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        return bw_fail_errno("cannot read the processor affinity");
    first %= CPU_COUNT(&allowed);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &allowed) && (first-- > 0 || cores-- <= 0))
            CPU_CLR(cpu, &allowed);
    if (sched_setaffinity(0, sizeof allowed, &allowed) != 0)
        return bw_fail_errno("cannot set the processor affinity");
    return BYWAY_OK;
}

/* All sockets stay on loopback. */
static byway_status use_network(const struct bw_row *row)
{
    byway_path path = row->path;
    const char *told = getenv("BYWAY_RANK");
    int rank = told ? (int)strtol(told, NULL, 10) : 0;
    if (setenv("BYWAY_PATHS", byway_path_name(path), 1) || setenv("BYWAY_IFNAME", "lo", 1))
        return bw_fail_memory();
    if (path == BYWAY_PATH_RDMA)
        BW_TRY(bw_perftest_take_device(rank));
    return row->unbound ? BYWAY_OK : keep_to_cores(rank, 1);
}

static byway_status join(struct worker *worker, byway_group_options options)
{
    const struct bw_row *row = worker->seat.row;
    if (row->cores)
        BW_TRY(keep_to_cores(0, row->cores));
    if (bw_row_is_network(row))
        BW_TRY(use_network(row));
    if (row->path == BYWAY_PATH_STAGED && setenv("BYWAY_PATHS", "staged", 1) != 0)
        return bw_fail_memory();
    if (row->on_gpu)
        options.gpu = row->launch == BW_LAUNCH_SIMULATED ? BYWAY_GPU_AUTO : 0;
    worker->count = row->launch == BW_LAUNCH_THREADS ? row->ranks : 1;
    bw_time start = bw_now();
    BW_TRY(worker->count > 1 ? byway_group_create_all(&options, worker->count, NULL, worker->groups)
                             : byway_group_create(&options, worker->groups));
    worker->seat.joining = bw_now() - start;
    return BYWAY_OK;
}

static enum bw_exit run_watched(struct worker *worker)
{
    pthread_t watcher;
    if (pthread_create(&watcher, NULL, watch, worker) != 0) {
        bw_cli_say(&cli, "cannot start a thread");
        return BW_EXIT_FAILED;
    }
    enum bw_exit code =
        bw_threads_run(&cli, worker->groups, worker->count, run_rank, &worker->seat);
    bw_wake_word(&worker->finished);
    pthread_join(watcher, NULL);
    return code;
}

enum bw_exit bw_worker_run(const char *board_path, byway_group_options options,
                           const struct bw_carrier_ops *mpi)
{
    struct bw_board *board;
    if (bw_board_map(board_path, &board) != BYWAY_OK) {
        bw_cli_say(&cli, "%s", byway_last_error());
        return BW_EXIT_FAILED;
    }
    struct worker worker = {.seat = {.row = &bw_rows[board->row], .board = board, .mpi = mpi}};
    byway_status status = join(&worker, options);
    if (status == BYWAY_OK)
        return bw_threads_leave(&cli, worker.groups, worker.count, run_watched(&worker));
    if (status != BYWAY_ERR_NO_DEVICE || worker.seat.row->launch == BW_LAUNCH_SIMULATED) {
        bw_board_fail(board);
        return BW_EXIT_FAILED;
    }
    if (!atomic_flag_test_and_set(&board->has_error))
        bw_text_copy(board->outcome.skipped, sizeof board->outcome.skipped, byway_last_error());
    return BW_EXIT_OK;
}
