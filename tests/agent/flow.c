#include "tests/agent/flow.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/marker.h"

#define PATIENCE ((getenv("SOFTROCE_VM_RESET") ? 600 : 100) * BW_SECOND)
#define STANDING_BYTES 2003

enum ending {
    COMPLETES,
    CANCEL,
    DEADLINE,
    FREE,
    DISCONNECT,
    INITIATOR_WITHDRAWS,
    TARGET_WITHDRAWS,
};

struct lease {
    uint32_t number;
    uint64_t seed; /* of its patterns */
    struct trial *trial;
    enum verb verb;
    enum ending ending;
    bw_time delay; /* from the post to that */
    bool hasty;    /* memory that is taken back is poisoned at once, with no look at it first */
};

/* One end of a flow. */
static struct end {
    struct flow *flow;
    enum side side;
    struct rank rank;
    pthread_t thread;
    byway_peer *peer;
    struct trial trials[2]; /* one rests, poisoned, while the other is in use */
    struct trial standing;  /* for a get beside each transfer, which nothing may disturb */
} ends[2 * FLOWS];

static size_t end_count;
struct plot *plot;

static struct lease draw_lease(struct end *end, uint32_t number)
{
    static const enum ending endings[] = {
        COMPLETES, COMPLETES, COMPLETES,  COMPLETES,           CANCEL,           CANCEL,
        DEADLINE,  FREE,      DISCONNECT, INITIATOR_WITHDRAWS, TARGET_WITHDRAWS, TARGET_WITHDRAWS};
    uint64_t seed = 1 + (end->flow - plot->flows) * LEASES + number;
    uint64_t state = plot->seed << 20 | seed;
    struct lease lease = {number, seed, &end->trials[number % 2]};
    lease.verb = draw(&state, 2);
    lease.ending = endings[draw(&state, BW_COUNT(endings))];
    lease.delay = (bw_time)draw(&state, 50 * BW_US << draw(&state, 9));
    lease.hasty = lease.ending != COMPLETES && draw(&state, 2);
    size_t cell = plot->bytes >> draw(&state, 11);
    trial_scatter(lease.trial, state, cell, draw(&state, 2));
    size_t repeats = draw(&state, 3) ? draw(&state, lease.ending == COMPLETES ? 3 : 24) : 0;
    lease.trial->repeats = bw_min(repeats, 8000 / lease.trial->count);
    lease.trial->forms[LOCAL] = draw(&state, FORMS);
    lease.trial->forms[REMOTE] = draw(&state, FORMS);
    return lease;
}

static bool may_be_lost(const struct flow *flow)
{
    return plot->struck && (plot->trouble == KILL || plot->trouble == LONG_STOP) &&
           (plot->victim == flow->ranks[LOCAL] || plot->victim == flow->ranks[REMOTE]);
}

static bool is_over_for_good(const struct flow *flow)
{
    return may_be_lost(flow) && plot->trouble == KILL;
}

static void take_notifications(const struct rank *rank)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    for (byway_notification *taken;; byway_notification_free(taken)) {
        uint32_t said[2];
        char sender[32];
        CHECK_OK(byway_notification_take(agents[rank->rank], 0, &taken));
        if (!taken)
            break;
        CHECK(taken->bytes == sizeof said);
        memcpy(said, taken->data, sizeof said);
        CHECK(said[0] < plot->flow_count && said[1] < LEASES);
        struct flow *flow = &plot->flows[said[0]];
        snprintf(sender, sizeof sender, "agent %d", flow->ranks[LOCAL]);
        CHECK(flow->ranks[REMOTE] == rank->rank && !strcmp(taken->sender, sender));
        CHECK(!atomic_exchange(&flow->outcomes[said[1]].notified, true));
    }
    pthread_mutex_unlock(&lock);
}

/* Until the counter has passed the lease, or a notification has come that ends the wait. */
static void await(const struct end *end, _Atomic uint32_t *counter, uint32_t number,
                  bool or_notification)
{
    bw_time deadline = bw_after(PATIENCE);
    for (uint32_t seen; (seen = *counter) <= number && !is_over_for_good(end->flow);) {
        if (or_notification)
            take_notifications(&end->rank);
        if (or_notification && end->flow->outcomes[number].notified)
            return;
        CHECK(bw_now() < deadline || !"the other end goes on");
        bw_wait_word(counter, seen, bw_after(2 * BW_MS));
    }
}

static void register_side(const struct end *end, struct trial *trial, unsigned rights)
{
    for (size_t i = 0; i < trial->area_count[end->side]; i++)
        trial->areas[end->side][i].region = region_of(&trial->areas[end->side][i].buffer, rights);
}

/* A short wait may end before a kernel has, above all a stopped peer's. */
static void withdraw_side(const struct end *end, struct trial *trial)
{
    bw_time deadline = bw_after(PATIENCE);
    for (size_t i = 0; i < trial->area_count[end->side]; i++) {
        struct area *area = &trial->areas[end->side][i];
        while (area->region) {
            byway_status status = byway_region_withdraw(area->region, 0.01);
            CHECK(status == BYWAY_OK || (status == BYWAY_ERR_LENT && bw_now() < deadline));
            area->region = status == BYWAY_OK ? NULL : area->region;
        }
    }
}

/* Checks memory that has been taken back, and poisons it. Gives what it found, or POISONED. */
static enum contents take_back(const struct end *end, const struct lease *lease, bool succeeded)
{
    enum contents found = end->side != destination_of(lease->verb) ? UNTOUCHED
                          : succeeded                              ? ARRIVED
                                                                   : PARTLY;
    if (lease->hasty && !succeeded)
        found = POISONED;
    else
        found = trial_check(lease->trial, end->side, lease->seed, found);
    trial_poison(lease->trial, end->side);
    plot->midway += !succeeded && (found == PARTLY || found == ARRIVED);
    return found;
}

static void be_target(struct end *end, const struct lease *lease)
{
    struct flow *flow = end->flow;
    struct trial *trial = lease->trial;
    bool early = lease->ending == TARGET_WITHDRAWS;
    register_side(end, trial, lease->verb == PUT ? BYWAY_WRITE : BYWAY_READ);
    for (size_t i = 0; i < trial->area_count[REMOTE]; i++)
        flow->keys[i] = key_of(trial->areas[REMOTE][i].region);
    bw_wake_word(&flow->offered);
    await(end, early ? &flow->posted : &flow->ended, lease->number, !early);
    pass_time(early ? lease->delay : 0);
    bool notified = flow->outcomes[lease->number].notified;
    if (notified && lease->verb == PUT)
        trial_check(trial, REMOTE, lease->seed, ARRIVED);
    bw_wake_word(&flow->withdrawing);
    withdraw_side(end, trial);
    enum contents found = take_back(end, lease, notified);
    flow->outcomes[lease->number].incomplete =
        lease->verb == PUT && (found == UNTOUCHED || found == PARTLY);
    await(end, &flow->ended, lease->number, false);
}

/* A failure must have its cause in the plot. */
static byway_status judge(const struct end *end, const struct lease *lease, byway_status status)
{
    enum ending ending = lease ? lease->ending : COMPLETES;
    bool withdrawn = ending == TARGET_WITHDRAWS && end->flow->withdrawing > lease->number;
    bool stopped = ending == CANCEL || ending == FREE || ending == DISCONNECT;
    if (status == BYWAY_OK || (status == BYWAY_ERR_PEER && may_be_lost(end->flow)) ||
        (status == BYWAY_ERR_CANCELLED && stopped) ||
        (status == BYWAY_ERR_TIMEOUT && ending == DEADLINE) ||
        (status == BYWAY_ERR_KEY && withdrawn))
        return status;
    fprintf(stderr, "flow %td, lease %d, ending %d: %s\n", end->flow - plot->flows,
            lease ? (int)lease->number : -1, ending, byway_status_string(status));
    rank_fail(__FILE__, __LINE__, "a call fails only if something is wrong");
}

/* A connection that is being set up is not resumed after a reset. */
static byway_status connect_end(struct end *end)
{
    struct flow *flow = end->flow;
    byway_path path;
    byway_status status = byway_peer_connect(agents[end->rank.rank],
                                             &board->addresses[flow->ranks[REMOTE]], &end->peer);
    if (status != BYWAY_OK && (may_be_lost(flow) || (plot->struck && plot->trouble == RESETS)))
        return BYWAY_ERR_PEER;
    CHECK_OK(status);
    CHECK_OK(byway_peer_path(end->peer, &path));
    plot->paths |= 1U << path;
    return judge(end, NULL,
                 byway_region_import(end->peer, &flow->standing_key,
                                     &end->standing.areas[REMOTE][0].imported));
}

static void disconnect_end(struct end *end)
{
    CHECK_OK(byway_peer_disconnect(end->peer));
    end->peer = NULL;
}

static byway_status post(struct end *end, const struct lease *lease, byway_transfer **transfer)
{
    struct trial *trial = lease->trial;
    uint32_t said[2] = {(uint32_t)(end->flow - plot->flows), lease->number};
    bw_time timeout = lease->ending == DEADLINE ? lease->delay + 1 : PATIENCE;
    byway_transfer_options options = {sizeof options, bw_seconds(timeout), said, sizeof said};
    byway_status status = end->peer ? BYWAY_OK : connect_end(end);
    size_t imported = 0;
    trial->peer = end->standing.peer = end->peer;
    while (status == BYWAY_OK && imported < trial->area_count[REMOTE]) {
        status = judge(end, lease,
                       byway_region_import(end->peer, &end->flow->keys[imported],
                                           &trial->areas[REMOTE][imported].imported));
        imported += status == BYWAY_OK;
    }
    if (status == BYWAY_OK)
        status = judge(end, lease, trial_post(trial, lease->verb, &options, transfer));
    while (imported--)
        CHECK_OK(byway_region_release(trial->areas[REMOTE][imported].imported));
    return status;
}

static byway_status bring_to_an_end(struct end *end, const struct lease *lease,
                                    byway_transfer *transfer)
{
    if (lease->ending == COMPLETES || lease->ending == DEADLINE ||
        lease->ending == TARGET_WITHDRAWS)
        return finish(transfer);
    pass_time(lease->delay);
    if (lease->ending == FREE) {
        CHECK_OK(byway_transfer_free(transfer));
        return BYWAY_ERR_CANCELLED;
    }
    if (lease->ending == CANCEL)
        judge(end, lease, byway_transfer_cancel(transfer));
    else if (lease->ending == DISCONNECT)
        disconnect_end(end);
    else
        withdraw_side(end, lease->trial);
    return finish(transfer);
}

static void be_initiator(struct end *end, const struct lease *lease)
{
    struct flow *flow = end->flow;
    byway_transfer *transfer = NULL;
    byway_transfer *beside = NULL;
    register_side(end, lease->trial, 0);
    trial_fill(&end->standing, LOCAL, 0);
    await(end, &flow->offered, lease->number, false);
    byway_status status =
        flow->offered > lease->number ? post(end, lease, &transfer) : BYWAY_ERR_PEER;
    if (transfer && lease->ending != DISCONNECT)
        judge(end, NULL, trial_post(&end->standing, GET, NULL, &beside));
    plot->posts++;
    bw_wake_word(&flow->posted);
    if (transfer)
        status = judge(end, lease, bring_to_an_end(end, lease, transfer));
    take_back(end, lease, status == BYWAY_OK);
    plot->whole += status == BYWAY_OK;
    plot->lost += status == BYWAY_ERR_PEER;
    flow->outcomes[lease->number].status = status;
    bw_wake_word(&flow->ended);
    if (beside && judge(end, NULL, finish(beside)) == BYWAY_OK)
        trial_check(&end->standing, LOCAL, 0, ARRIVED);
    withdraw_side(end, lease->trial);
    if (end->peer && judge(end, NULL, byway_peer_status(end->peer)) != BYWAY_OK)
        disconnect_end(end);
}

static void *run_end(void *argument)
{
    struct end *end = argument;
    struct bw_device *device = end->rank.device;
    if (device)
        CHECK_OK(device->ops->enter(device));
    for (uint32_t number = 0; number < LEASES && !is_over_for_good(end->flow); number++) {
        struct lease lease = draw_lease(end, number);
        trial_check(lease.trial, end->side, 0, POISONED);
        trial_fill(lease.trial, end->side, lease.seed);
        (end->side == LOCAL ? be_initiator : be_target)(end, &lease);
    }
    if (device)
        device->ops->leave(device);
    return NULL;
}

/* Making a buffer is a barrier, so ranks that have no part in it make an empty one. */
static void make_side(struct rank *rank, struct end *end, struct trial *trial, const char *memory,
                      enum side side, size_t bytes)
{
    bool own = end && end->side == side;
    for (size_t i = 0; memory[i]; i++) {
        struct buffer buffer = buffer_make(rank, own && memory[i] == 'd' ? best_memory(rank) : HOST,
                                           own ? bytes : 0, i);
        if (!own)
            free(buffer.base);
        if (!end)
            continue;
        trial->rank = buffer.rank = &end->rank;
        trial->areas[side][i].buffer = own ? buffer : (struct buffer){.bytes = bytes};
        trial->area_count[side] = i + 1;
    }
}

static void prepare_flow(struct rank *rank, struct flow *flow)
{
    struct end *end = NULL;
    if (rank->rank == flow->ranks[LOCAL] || rank->rank == flow->ranks[REMOTE]) {
        end = &ends[end_count++];
        *end = (struct end){flow, rank->rank == flow->ranks[LOCAL] ? LOCAL : REMOTE,
                            rank->device ? on_another_stream(rank) : *rank};
    }
    for (enum side side = LOCAL; side <= REMOTE; side++) {
        for (int i = 0; i < 2; i++)
            make_side(rank, end, end ? &end->trials[i] : NULL, flow->memory[side], side,
                      plot->bytes);
        make_side(rank, end, end ? &end->standing : NULL, "d", side, STANDING_BYTES);
    }
    if (!end)
        return;
    for (int i = 0; i < 2; i++) {
        trial_fill(&end->trials[i], end->side, 0);
        trial_poison(&end->trials[i], end->side);
    }
    trial_spans(&end->standing, 1)->bytes = STANDING_BYTES;
    trial_fill(&end->standing, end->side, 0);
    register_side(end, &end->standing, BYWAY_READ);
    if (end->side == REMOTE)
        flow->standing_key = key_of(end->standing.areas[REMOTE][0].region);
}

void flows_prepare(struct rank *rank)
{
    for (size_t i = 0; i < plot->flow_count; i++)
        prepare_flow(rank, &plot->flows[i]);
}

void flows_play(struct rank *rank)
{
    (void)rank;
    for (struct end *end = ends; end < ends + end_count; end++)
        CHECK(!pthread_create(&end->thread, NULL, run_end, end));
    for (struct end *end = ends; end < ends + end_count; end++)
        pthread_join(end->thread, NULL);
}

void flows_check(struct rank *rank)
{
    take_notifications(rank);
    for (struct end *end = ends; end < ends + end_count; end++) {
        for (int i = 0; i < 2; i++)
            trial_check(&end->trials[i], end->side, 0, POISONED);
        for (uint32_t i = 0; end->side == REMOTE && i < end->flow->ended; i++) {
            byway_status status = end->flow->outcomes[i].status;
            bool notified = end->flow->outcomes[i].notified;
            bool refused = status == BYWAY_ERR_KEY && draw_lease(end, i).ending == TARGET_WITHDRAWS;
            CHECK(notified || status != BYWAY_OK);
            CHECK(!notified || !(refused || end->flow->outcomes[i].incomplete));
        }
    }
}
