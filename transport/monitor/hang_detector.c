/*
 * A rank that has rested at a call for a tick, finished or not, floods what that call and those
 * before it were, unless another has flooded the very same. Every rank holds that against its own
 * log. So calls that differ are found whatever their algorithms did, at no cost while the group is
 * getting on.
 *
 * Before it warns or fails, a rank that waits calls the roll, and those that have not begun the
 * call answer.
 */
#include "transport/monitor/hang_detector.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/text.h"
#include "transport/group/call_log.h"
#include "transport/group/failure.h"
#include "transport/monitor/flood.h"
#include "transport/monitor/monitor.h"
#include "transport/probe/rounds.h"

#define REMEMBERED 16
#define NAMED 4

/* A rank that only sends can finish a call that differs, and be stopped by a later one. */
#define EARLIER (BW_LOG - BW_CALLS - 1)
#define ROLL_CALL (300 * BW_MS) /* how long answers are waited for */

struct announcement {
    uint64_t number;
    struct bw_summary summary;
    uint64_t earlier_count;
    struct bw_summary earlier[EARLIER]; /* the latest first */
    uint64_t calls_roll;
};

struct absence {
    uint64_t number; /* that was asked about */
    uint64_t begun;  /* the latest call that the rank has begun, */
    struct bw_summary summary;
    uint64_t posted; /* and whether it has posted the one asked about */
};

struct bw_lookout {
    struct heard {
        int origin;
        struct announcement call;
    } heard[REMEMBERED];
    unsigned heard_count;

    uint64_t number; /* of the call that the rank was at, at the last tick */
    uint64_t mark;
    bw_time waited;
    bw_time stalled;
    bw_time due;    /* when the roll call that this rank needs is over, by `waited`; or 0 */
    bw_time warned; /* `waited`, at the latest warning */

    uint64_t roll_number;
    bw_time roll_age;
    unsigned absent_count;
    struct absentee {
        int rank;
        struct absence absence;
    } absent[NAMED];
    unsigned char is_absent[]; /* by rank */
};

struct bw_lookout *bw_lookout_create(int ranks)
{
    return calloc(1, sizeof(struct bw_lookout) + ranks);
}

static bool find_call(const struct bw_ledger *ledger, struct announcement *call)
{
    while (call->earlier_count < EARLIER &&
           bw_log_find(ledger, call->number - 1 - call->earlier_count,
                       &call->earlier[call->earlier_count]))
        call->earlier_count++;
    return bw_log_find(ledger, call->number, &call->summary);
}

static void compare(byway_group *group, const struct heard *heard)
{
    const struct announcement *call = &heard->call;
    for (uint64_t back = bw_min(call->earlier_count, EARLIER) + 1; back-- && !bw_failed(group);) {
        const struct bw_summary *theirs = back ? &call->earlier[back - 1] : &call->summary;
        struct bw_summary mine;
        if (bw_log_find(&group->home->ledger, call->number - back, &mine) &&
            !bw_summaries_agree(&mine, theirs))
            bw_group_fail(
                group, bw_explain_calls(group, call->number - back, &mine, heard->origin, theirs));
    }
}

/* Only the ranks that were linked to one that has left know of it, so they answer for the rest. */
static void mind_departures(byway_group *group, const struct heard *heard)
{
    char call[BW_CALL_TEXT];
    BW_EACH_PEER (peer, group) {
        if (!atomic_load(&peer->left) || peer->collectives >= heard->call.number)
            continue;
        bw_error_set("rank %d left the group while rank %d's collective #%" PRIu64
                     ", %s, was waiting for it",
                     peer->rank, heard->origin, heard->call.number,
                     bw_summary_text(&heard->call.summary, call));
        bw_group_fail_left(group);
    }
}

static bool was_heard(const struct bw_lookout *lookout, const struct announcement *call)
{
    for (const struct heard *heard = lookout->heard; heard < lookout->heard + REMEMBERED; heard++)
        if (!memcmp(&heard->call, call, offsetof(struct announcement, calls_roll)))
            return true;
    return false;
}

static bool roll_is_fresh(const struct bw_lookout *lookout, uint64_t number)
{
    return lookout->roll_number == number && lookout->roll_age < ROLL_CALL;
}

static void open_roll(const byway_group *group, uint64_t number)
{
    struct bw_lookout *lookout = group->relay->lookout;
    lookout->roll_number = number;
    lookout->roll_age = 0;
    lookout->absent_count = 0;
    memset(lookout->is_absent, 0, group->ranks);
}

static void answer_roll(byway_group *group, uint64_t number)
{
    const struct bw_ledger *ledger = &group->home->ledger;
    struct absence absence = {number, BW_CALL_NUMBER(bw_load(&ledger->entered))};
    if (absence.begun >= number)
        return;
    absence.posted = bw_load(&ledger->completed) < bw_relay_posted(group);
    if (!bw_log_find(ledger, absence.begun, &absence.summary))
        absence.begun = 0;
    bw_control_flood(group, &BW_CONTROL_MESSAGE(ABSENT, &absence));
}

static void remember(byway_group *group, int origin, const struct announcement *call)
{
    struct bw_lookout *lookout = group->relay->lookout;
    struct heard heard = {origin, *call};
    if (!was_heard(lookout, call))
        lookout->heard[lookout->heard_count++ % REMEMBERED] = heard;
    compare(group, &heard);
    if (!call->calls_roll || roll_is_fresh(lookout, call->number))
        return;
    /* A rank that is itself waiting keeps to the roll of its own call. */
    if (!lookout->due || origin == group->rank)
        open_roll(group, call->number);
    answer_roll(group, call->number);
}

static void note_absence(const byway_group *group, int rank, const struct absence *absence)
{
    struct bw_lookout *lookout = group->relay->lookout;
    if (absence->number != lookout->roll_number || lookout->is_absent[rank])
        return;
    lookout->is_absent[rank] = true;
    if (lookout->absent_count < NAMED)
        lookout->absent[lookout->absent_count] = (struct absentee){rank, *absence};
    lookout->absent_count++;
}

void bw_lookout_hear(byway_group *group, int origin, const struct bw_message *message)
{
    struct announcement call;
    struct absence absence;
    if (bw_message_open(message, BW_STEP_CALL, &call, sizeof call) == BYWAY_OK)
        remember(group, origin, &call);
    else if (bw_message_open(message, BW_STEP_ABSENT, &absence, sizeof absence) == BYWAY_OK)
        note_absence(group, origin, &absence);
}

static void describe_absentee(const struct absentee *absentee, char *text, size_t size)
{
    const struct absence *absence = &absentee->absence;
    char call[BW_CALL_TEXT];
    bw_text_append(text, size, " Rank %d is alive, but %s", absentee->rank,
                   absence->posted ? "its stream has not reached it" : "has not called it");
    if (absence->begun)
        bw_text_append(text, size, ": its last collective was #%" PRIu64 ", %s.", absence->begun,
                       bw_summary_text(&absence->summary, call));
    else
        bw_text_append(text, size, ": it has begun no collective.");
}

static void describe_roll(const struct bw_lookout *lookout, char *text, size_t size)
{
    for (unsigned i = 0; i < bw_min(lookout->absent_count, NAMED); i++)
        describe_absentee(&lookout->absent[i], text, size);
    if (lookout->absent_count > NAMED)
        bw_text_append(text, size, " So it is with %u more.", lookout->absent_count - NAMED);
    if (!lookout->absent_count)
        bw_text_append(text, size, " Every rank that answers has begun it.");
}

static void report_late(byway_group *group, const struct announcement *call, bool fatal)
{
    struct bw_lookout *lookout = group->relay->lookout;
    char text[BW_ERROR_MAX] = "";
    char own[BW_CALL_TEXT];
    bw_text_append(text, sizeof text, "rank %d's collective #%" PRIu64 ", %s, has waited %.1f s%s.",
                   group->rank, call->number, bw_summary_text(&call->summary, own),
                   bw_seconds(lookout->waited), fatal ? ", the `operation` deadline" : "");
    describe_roll(lookout, text, sizeof text);
    if (fatal)
        bw_group_fail(group, bw_fail(BYWAY_ERR_TIMEOUT, "%s", text));
    else
        bw_log(BW_LOG_WARN, "%s", text);
    lookout->warned = lookout->waited;
    lookout->due = 0;
}

static void announce(byway_group *group, const struct announcement *call)
{
    remember(group, group->rank, call);
    bw_control_flood(group, &BW_CONTROL_MESSAGE(CALL, call));
}

static void mind_deadlines(byway_group *group, struct announcement *call)
{
    struct bw_lookout *lookout = group->relay->lookout;
    bw_time operation = group->config->timeouts.operation;
    bw_time next = bw_earlier(bw_next_warning(group, lookout->warned), operation);
    if (lookout->due && lookout->waited >= lookout->due) {
        report_late(group, call, lookout->waited >= operation);
    } else if (!lookout->due && lookout->waited + ROLL_CALL >= next) {
        call->calls_roll = true;
        if (!roll_is_fresh(lookout, call->number))
            announce(group, call);
        lookout->due = (bw_time)bw_max(next, lookout->waited + ROLL_CALL);
    }
}

/* False if the rank is in no collective. */
static bool find_open_call(const byway_group *group, struct announcement *call)
{
    const struct bw_ledger *ledger = &group->home->ledger;
    call->number = BW_CALL_NUMBER(bw_load(&ledger->entered));
    return !bw_ledger_rests(ledger) && find_call(ledger, call);
}

bool bw_relay_call_roll(byway_group *group)
{
    struct announcement call = {.calls_roll = true};
    if (!find_open_call(group, &call))
        return false;
    if (!roll_is_fresh(group->relay->lookout, call.number))
        announce(group, &call);
    return true;
}

static bool is_in_roll_s_call(const byway_group *group, struct announcement *call)
{
    return find_open_call(group, call) && call->number == group->relay->lookout->roll_number;
}

/* Answers come close together, so the first shortens the wait. */
bool bw_relay_roll_is_over(const byway_group *group, bw_time waited)
{
    return bw_failed(group) || !is_in_roll_s_call(group, &(struct announcement){0}) ||
           waited >= (group->relay->lookout->absent_count ? ROLL_CALL / 10 : ROLL_CALL);
}

void bw_relay_describe_wait(const byway_group *group, char *text, size_t size)
{
    struct announcement call;
    char own[BW_CALL_TEXT];
    if (!is_in_roll_s_call(group, &call))
        return;
    bw_text_append(text, size, " its collective #%" PRIu64 ", %s, was waiting.", call.number,
                   bw_summary_text(&call.summary, own));
    describe_roll(group->relay->lookout, text, size);
}

/* The rank is past the stage, or all the blocks of its kernel for it are running. */
static bool has_reached(const struct bw_ledger *ledger, uint64_t id)
{
    return bw_load(&ledger->started) >= id || bw_load(&ledger->finished) >= id ||
           bw_load(&ledger->entered) > id;
}

/* Does the stage wait for nothing now but links between GPUs? Either a task's kernel is running and
 * does not end, or a call's kernel waits and every rank of its island is awake and has come as far.
 */
static bool is_on_a_link(const byway_group *group, uint64_t id)
{
    const struct bw_relay *relay = group->relay;
    bool crosses = false;
    bool all_there = true;
    BW_EACH_PEER (peer, group) {
        if (peer->island != group->peers[group->rank].island)
            continue;
        const struct bw_home *home = peer->remote ? NULL : atomic_load(&peer->home);
        crosses |= peer->chosen == BYWAY_PATH_P2P;
        all_there &= home && bw_is_awake(peer) && has_reached(&home->ledger, id);
    }
    if (bw_own_executor(group, BW_COLLECTIVES) == BW_EXECUTOR_KERNEL &&
        id != bw_load(&relay->cpu_stage))
        return crosses && all_there && id > bw_load(&relay->ledger->finished);
    return crosses && bw_load(&relay->ledger->copying);
}

/* Only a trial condemns a link, so the next group is made to try them all again. */
static void report_stall(byway_group *group, const struct announcement *call)
{
    char own[BW_CALL_TEXT];
    BW_EACH_ATTACHED (peer, group)
        if (peer->chosen == BYWAY_PATH_P2P)
            bw_probe_forget(peer);
    bw_error_set("rank %d's collective #%" PRIu64 ", %s, over p2p has stalled: its peers are "
                 "there, and nothing has crossed to or from %s for %.1f s, the `stall` deadline. A "
                 "new group will probe that GPU's links again",
                 group->rank, call->number, bw_summary_text(&call->summary, own),
                 group->device->id.bus_id, bw_seconds(group->relay->lookout->stalled));
    bw_group_fail(group, BYWAY_ERR_TIMEOUT);
}

/* A peer's progress counts too: this rank may be waiting for its turn. */
static uint64_t island_mark(const byway_group *group)
{
    uint64_t mark = bw_load(&group->relay->office->pieces) + bw_load(&group->relay->proxied);
    BW_EACH_ATTACHED (peer, group)
        if (!peer->remote)
            mark += bw_ledger_mark(&atomic_load(&peer->home)->ledger);
    return mark;
}

void bw_relay_watch(byway_group *group, bw_time elapsed)
{
    const struct bw_relay *relay = group->relay;
    if (!relay || !atomic_load(&group->open))
        return;
    struct bw_lookout *lookout = relay->lookout;
    uint64_t id = bw_load(&relay->ledger->entered);
    uint64_t mark = island_mark(group);
    struct announcement call = {.number = BW_CALL_NUMBER(id)};
    bw_relay_note_success(group);
    lookout->roll_age += elapsed;
    for (unsigned i = 0; i < bw_min(lookout->heard_count, REMEMBERED); i++) {
        compare(group, &lookout->heard[i]);
        mind_departures(group, &lookout->heard[i]);
    }
    bool same_call = call.number == lookout->number;
    lookout->number = call.number;
    if (!same_call || mark != lookout->mark) {
        lookout->mark = mark;
        lookout->waited = lookout->stalled = lookout->due = lookout->warned = 0;
    }
    if (!same_call || !find_call(relay->ledger, &call))
        return;
    if (!was_heard(lookout, &call))
        announce(group, &call);
    if (bw_ledger_rests(relay->ledger) || bw_failed(group))
        return;
    lookout->waited += elapsed;
    lookout->stalled = is_on_a_link(group, id) ? lookout->stalled + elapsed : 0;
    if (lookout->stalled >= group->config->timeouts.stall)
        report_stall(group, &call);
    else
        mind_deadlines(group, &call);
}
