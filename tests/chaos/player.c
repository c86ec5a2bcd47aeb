#include "tests/chaos/player.h"

#include <execinfo.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/chaos/library.h"
#include "tests/chaos/recovery.h"
#include "tests/chaos/requests.h"
#include "tests/chaos/steps.h"
#include "tests/chaos/trouble.h"
#include "tests/chaos/witness.h"

struct plot plot;
struct stage *stage;

static struct player players[PLOT_RANKS];

static void report_hang(int number)
{
    (void)number;
    void *frames[32];
    for (struct player *player = players; player < players + PLOT_RANKS; player++)
        if (player->call) /* NOLINTNEXTLINE(bugprone-signal-handler): the process ends here */
            dprintf(STDERR_FILENO, "chaos: rank %d hangs in step %d, in or after %s\n",
                    player->rank->rank, player->step, player->call);
    /* NOLINTNEXTLINE(bugprone-signal-handler): likewise */
    backtrace_symbols_fd(frames, backtrace(frames, BW_COUNT(frames)), STDERR_FILENO);
    _exit(1);
}

void call_begin(struct player *player, const char *call)
{
    player->call = call;
    alarm(CALL_LIMIT);
    witness_call_begins();
    requests_are_the_test_s = false;
}

static bool is_explained(byway_status status)
{
    enum mischief mischief = plot.mischief;
    if (mischief < KILL || (stage->recovering && mischief < REFUSE_DEVICE))
        return false;
    bool starved = mischief == REFUSE_HOST || mischief == NO_DESCRIPTORS;
    switch (status) {
    case BYWAY_ERR_PEER:
    case BYWAY_ERR_TIMEOUT:
        return true;
    case BYWAY_ERR_ABORTED:
        return mischief == ABORT;
    case BYWAY_ERR_NO_MEMORY:
    case BYWAY_ERR_SYSTEM:
    case BYWAY_ERR_DEVICE:
    case BYWAY_ERR_NO_PATH:
        return starved || mischief == REFUSE_DEVICE;
    default:
        return false;
    }
}

bool call_end(struct player *player, byway_status status)
{
    requests_are_the_test_s = true;
    if (status != BYWAY_OK && !plot.nccl) /* there, an error alone releases nothing */
        witness_release();
    witness_call_ends();
    if (status == BYWAY_OK)
        return true;
    fprintf(stderr, "chaos: rank %d, step %d, %.30s: %s: %s\n", player->rank->rank, player->step,
            player->call, byway_status_string(status), byway_last_error());
    if (error_says("own GPU context, which is now stuck"))
        stage->ranks[player->rank->rank].wedged = true;
    CHECK(is_explained(status) && *byway_last_error());
    return false;
}

bool meet(struct player *player)
{
    if (!plot.job.threads || !plot.job.gpu)
        return true;
    uint32_t wanted = 0;
    for (int rank = 0; rank < plot.job.ranks; rank++)
        wanted += !stage->recovering || stage->ranks[rank].member;
    wanted *= ++player->meetings;
    bw_wake_word(&stage->arrivals);
    for (uint32_t seen; (seen = stage->arrivals) < wanted && !stage->ended;)
        bw_wait_word(&stage->arrivals, seen, bw_after(20 * BW_MS));
    return !stage->ended;
}

bool role_take(struct player *player, struct role *role, void *handle)
{
    *role = (struct role){*player->rank, handle, .abort_lock = PTHREAD_MUTEX_INITIALIZER};
    return !handle || WORKS(player, library_adopt(player, role));
}

/* Its status is that of the group, which a rank that has finished first can have failed. */
void role_drop(struct player *player, struct role *role)
{
    if (!role->handle)
        return;
    call_begin(player, "library_destroy");
    byway_status status = library_destroy(role);
    if (status != BYWAY_OK)
        witness_release();
    call_end(player, stage->recovering && (plot.mischief >= KILL ||
                                           (plot.ending == RECOVER && role == &player->first))
                         ? BYWAY_OK
                         : status);
    role->handle = NULL;
}

static struct buffer allocate(struct rank *rank, enum memory memory, size_t bytes)
{
    uint64_t address = 0;
    if (memory != HOST)
        CHECK_OK(
            application_of(rank)->allocate(rank->device, rank->stream, memory, bytes, &address));
    char *data = address ? (char *)(uintptr_t)address : aligned_alloc(256, bytes);
    CHECK(data);
    return (struct buffer){rank, memory, .data = data, .bytes = bytes};
}

static void release(const struct buffer *buffer)
{
    struct rank *rank = buffer->rank;
    if (buffer->memory == HOST)
        free(buffer->data);
    else
        CHECK_OK(application_of(rank)->release(rank->device, rank->stream, buffer->memory,
                                               (uintptr_t)buffer->data, buffer->bytes));
}

void player_prepare(struct rank *rank)
{
    struct player *player = &players[rank->rank];
    requests_are_the_test_s = true;
    signal(SIGALRM, report_hang);
    player->rank = rank;
    rank->options.timeouts = plot.options.timeouts;
    player->buffers[0] = allocate(rank, HOST, plot.room);
    player->buffers[1] = allocate(rank, best_memory(rank), plot.room);
    if (rank->device)
        player->pinned = allocate(rank, PINNED, plot.room + sizeof(uint64_t[PLAYER_ACTS]));
    player->streams[0] = player->streams[1] = rank->stream;
    if (has_graphs(rank))
        CHECK_OK(application_stream(rank->device, &player->streams[1]));
    rank_barrier(rank);
    if (!rank->threads || !rank->rank)
        player->before = holdings_now();
}

static void abort_role(struct player *player, struct role *role)
{
    witness_release();
    if (!role->handle || WORKS(player, library_abort(role)))
        return;
    /* A peer that is stopped may still be about to copy. */
    CHECK(plot.mischief == LATE_HANG || plot.mischief == STOP_THEN_KILL ||
          plot.mischief == STOP_THEN_CONTINUE);
    stage->ranks[player->rank->rank].wedged = true;
}

bool any_is_wedged(void)
{
    for (int rank = 0; rank < plot.job.ranks; rank++)
        if (stage->ranks[rank].wedged)
            return true;
    return false;
}

/* A rank whose error is its own must abort, or the others would wait for it. */
static bool may_stay_held(struct player *player)
{
    return plot.ending == SHRINK_AT_ONCE && !stage->recovering && player->first.handle &&
           !player->derived.handle && library_status(&player->first) != BYWAY_OK;
}

/* After an abort the buffers are the rank's again, so what it writes there now must stay. */
static void give_up(struct player *player)
{
    struct rank *rank = player->rank;
    stage->ranks[rank->rank].failed = true;
    stage->ended = true;
    player->is_held = may_stay_held(player);
    if (player->is_held)
        return;
    witness_linger(player);
    abort_role(player, &player->derived);
    abort_role(player, &player->first);
    byway_batch_destroy(rank->batch);
    CHECK_OK(byway_batch_create(&rank->batch));
    if (stage->ranks[rank->rank].wedged || plot.mischief == LATE_HANG || rank->threads)
        player->act_count = 0;
    for (struct act *act = player->acts; act < player->acts + player->act_count; act++) {
        act->arena.rank = rank;
        buffer_fill_part(&act->arena, 0, act->scene.bytes, plot.seed);
    }
}

void graphs_destroy(struct player *player)
{
    for (int k = 0; k < 2; k++) {
        if (player->graphs[k])
            graph_destroy(player->rank, player->graphs[k]);
        player->graphs[k] = NULL;
    }
}

static void check_silence(struct player *player)
{
    for (struct act *act = player->acts; act < player->acts + player->act_count; act++)
        buffer_check_part(&act->arena, 0, act->scene.bytes, plot.seed);
    player->act_count = 0;
    if (any_is_wedged())
        return;
    for (int k = 0; k < 2; k++)
        stream_drain(player->rank, player->streams[k]);
    graphs_destroy(player);
}

static bool join(struct player *player)
{
    void *handle = NULL;
    return WORKS(player, library_join(&player->rank->options, &handle)) &&
           role_take(player, &player->first, handle);
}

bool suffer(struct player *player)
{
    trouble_begin(player);
    if (plot.mischief != LEAVE)
        return true;
    stage->ended = true;
    role_drop(player, &player->derived);
    role_drop(player, &player->first);
    player->act_count = 0;
    return false;
}

static bool play_step(struct player *player)
{
    if (player->rank->rank == plot.victim && player->step == plot.step && !plot.in_flight &&
        !suffer(player))
        return false;
    return player->step ? step_take(player, &plot.steps[player->step]) : join(player);
}

void player_play(struct rank *rank)
{
    struct player *player = &players[rank->rank];
    while (player->step < plot.length && play_step(player))
        player->step++;
    if (player->step < plot.length)
        give_up(player);
    else
        player->act_count = 0;
    alarm(0);
    if (rank->rank == plot.victim)
        trouble_end(player);
    stage->ranks[rank->rank].member = player->first.handle;
}

/* A guest may first hear how a shrink with the same list has failed without it. */
static byway_status shrink(struct role *parent, void **made)
{
    int excluded[PLOT_RANKS];
    int count = 0;
    for (int other = 0; other < plot.job.ranks; other++)
        if (!stage->ranks[other].member)
            excluded[count++] = other;
    byway_status status = library_shrink(parent, excluded, count, made);
    if (status == BYWAY_OK || !stage->shrink_failed)
        return status;
    return library_shrink(parent, excluded, count, made);
}

static byway_status join_afresh(const struct rank *rank, void **made)
{
    byway_group_options options = {.id = &stage->id};
    for (int other = 0; other < plot.job.ranks; other++) {
        options.rank += stage->ranks[other].member && other < rank->rank;
        options.ranks += stage->ranks[other].member;
    }
    if (!options.rank) {
        BW_TRY(byway_id_create(&stage->id));
        bw_wake_word(&stage->has_id);
    }
    while (!stage->has_id)
        bw_wait_word(&stage->has_id, 0, bw_after(BW_SECOND));
    return library_join(&options, made);
}

static bool form_again(struct player *player)
{
    void *handle = NULL;
    if (plot.ending == RECOVER)
        handle = recovery_play(player);
    else if (!WORKS(player, plot.ending == ABORT_AND_JOIN ? join_afresh(player->rank, &handle)
                                                          : shrink(&player->first, &handle)))
        return false;
    if (player->is_held)
        check_silence(player);
    return role_take(player, &player->derived, handle);
}

void player_recover(struct rank *rank)
{
    struct player *player = &players[rank->rank];
    witness_end(player);
    if (player->is_held)
        player->act_count = 0;
    else
        check_silence(player);
    if (!stage->ranks[rank->rank].member || any_is_wedged())
        return;
    if (plot.mischief < REFUSE_DEVICE)
        library_set_deadlines(PATIENT_SECONDS);
    player->meetings = 0;
    player->step = PLOT_STEPS;
    role_drop(player, &player->derived);
    player->has_derived = true;
    bool well = form_again(player);
    for (; well && survives(rank->rank) && player->step < PLOT_STEPS + RECOVERY_STEPS;
         player->step += well)
        well = step_take(player, &plot.steps[player->step]);
    if (well)
        player->act_count = 0;
    else
        give_up(player);
    alarm(0);
}

void player_leave(struct rank *rank)
{
    struct player *player = &players[rank->rank];
    check_silence(player);
    role_drop(player, &player->first);
    role_drop(player, &player->derived);
    CHECK(!player->hooks_open);
    alarm(0);
}

void player_count(struct rank *rank)
{
    struct player *player = &players[rank->rank];
    if (any_is_wedged())
        return;
    alarm(CALL_LIMIT);
    /* What had to wait for the peers goes at the process's next create, even one that fails. */
    byway_group *group = NULL;
    if (rank->device && byway_group_create_all(&rank->options, 1, NULL, &group) == BYWAY_OK)
        CHECK_OK(byway_group_destroy(group));
    release(&player->buffers[0]);
    release(&player->buffers[1]);
    release(&player->pinned);
    if (rank->threads)
        rank_barrier(rank);
    CHECK((rank->threads && rank->rank) || holdings_are_within(player->before));
}
