#include "tests/chaos/witness.h"

#include <stdio.h>
#include <string.h>

#include "tests/chaos/library.h"
#include "tests/chaos/requests.h"

/* Time for a stream that is wrongly let go to reach its marker. Too little only hides that. */
#define LINGER (200 * BW_MS)

static atomic_int open_calls;
static atomic_bool released[2]; /* before the recovery, and during it */

void witness_call_begins(void)
{
    open_calls++;
}

void witness_call_ends(void)
{
    open_calls--;
}

void witness_release(void)
{
    released[stage->recovering] = true;
}

static bool is_released(const struct player *player)
{
    return released[player->step >= PLOT_STEPS && stage->recovering];
}

/* In this order, since a call notes a release before it ends. */
static bool may_be_released(const struct player *player)
{
    return open_calls || is_released(player);
}

static _Atomic uint64_t *marker_of(const struct player *player, const struct act *act)
{
    return (_Atomic uint64_t *)(player->pinned.data + plot.room) + (act - player->acts);
}

/* A stream cannot copy pageable memory in its turn, so the CPU looks at that itself. */
static char *seen_of(const struct player *player, const struct act *act)
{
    if (act->arena.memory == HOST)
        return act->arena.data;
    return player->pinned.data + (act->arena.data - player->buffers[1].data);
}

void witness_follow(struct player *player, void *stream, struct act *first, struct act *end)
{
    struct bw_device *device = player->rank->device;
    for (const struct act *act = first; act < end; act++) {
        struct bw_flag_step mark = {false, (uintptr_t)marker_of(player, act), 1};
        *marker_of(player, act) = 0;
        if (act->arena.memory != HOST)
            CHECK_OK(device->ops->copy(device, stream, (uintptr_t)seen_of(player, act),
                                       (uintptr_t)act->arena.data, act->scene.bytes));
        CHECK_OK(device->ops->flags(device, stream, &mark, 1));
    }
}

void witness_expect(struct player *player, struct act *first, struct act *end)
{
    for (const struct act *act = first; act < end; act++)
        player->expected[act - player->acts] = true;
}

bool witness_look(struct player *player)
{
    bool all_seen = true;
    for (int k = 0; k < (int)BW_COUNT(player->acts); k++) {
        const struct act *act = &player->acts[k];
        if (player->expected[k] && atomic_exchange(marker_of(player, act), 0)) {
            player->expected[k] = false;
            if (!is_released(player) && !scene_is_right(&act->scene, seen_of(player, act)) &&
                !may_be_released(player)) {
                fprintf(stderr, "chaos: rank %d, step %d: the work behind act %d saw wrong data\n",
                        player->rank->rank, player->step, k);
                CHECK(!"no work behind a failed operation runs");
            }
        }
        all_seen &= !player->expected[k];
    }
    return all_seen;
}

void witness_end(struct player *player)
{
    witness_look(player);
    memset(player->expected, 0, sizeof player->expected);
}

struct watch {
    struct player *player;
    struct role *role;
};

static bool has_seen_enough(void *player)
{
    return witness_look(player) || is_released(player);
}

void witness_linger(struct player *player)
{
    bw_wait_until(has_seen_enough, player, bw_after(LINGER));
}

static bool has_seen_enough_or_failed(void *argument)
{
    const struct watch *watch = argument;
    return has_seen_enough(watch->player) || library_status(watch->role) != BYWAY_OK;
}

static void *keep_watch(void *argument)
{
    const struct watch *watch = argument;
    requests_are_the_test_s = true;
    CHECK(bw_wait_until(has_seen_enough_or_failed, argument, bw_after(600 * BW_SECOND)));
    witness_linger(watch->player);
    return NULL;
}

/* A thread that has posted nothing may ask for the status without releasing anything. */
void witness_watch(struct player *player, struct role *role)
{
    struct watch watch = {player, role};
    pthread_t watcher;
    if (has_seen_enough(player))
        return;
    player->call = "the work behind its operations";
    CHECK(!pthread_create(&watcher, NULL, keep_watch, &watch));
    pthread_join(watcher, NULL);
}
