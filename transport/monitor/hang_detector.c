/*
 * A rank that has stayed at one call for a tick, finished or not, floods the summaries of that call
 * and those before it, unless another rank has flooded the same ones. Every rank compares them with
 * its own log. So mismatched calls are found whatever their algorithms did, at no cost while the
 * group makes progress.
 *
 * Before a waiting rank warns or fails, it floods a roll call, which the ranks that have not begun
 * the collective answer.
 *
 * Many ranks can flood the same thing at once. So a rank passes on only the first of equal calls,
 * and only the first few answers to a roll call.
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
#define ANSWERS 16              /* that are passed on */

/* Roll calls this close together are one. No rank thinks a roll stale so soon. */
#define SAME_ROLL (ROLL_CALL / 3)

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

struct bw_hang_detector {
    struct heard {
        int origin;
        struct announcement call;
    } heard[REMEMBERED];
    unsigned heard_count;
    struct passed_roll {
        uint64_t number;
        bw_time at;
        unsigned answers;
    } passed[REMEMBERED]; /* by number */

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

struct bw_hang_detector *bw_hang_detector_create(int ranks)
{
    return calloc(1, sizeof(struct bw_hang_detector) + ranks);
}

static bool find_call(const struct bw_coll_counters *counters, struct announcement *call)
{
    while (call->earlier_count < EARLIER &&
           bw_log_find(counters, call->number - 1 - call->earlier_count,
                       &call->earlier[call->earlier_count]))
        call->earlier_count++;
    return bw_log_find(counters, call->number, &call->summary);
}

static void compare(byway_group *group, const struct heard *heard)
{
    const struct announcement *call = &heard->call;
    for (uint64_t back = bw_min(call->earlier_count, EARLIER) + 1; back-- && !bw_failed(group);) {
        const struct bw_summary *theirs = back ? &call->earlier[back - 1] : &call->summary;
        struct bw_summary mine;
        if (bw_log_find(&group->shared_block->counters, call->number - back, &mine) &&
            !bw_summaries_agree(&mine, theirs))
            bw_group_fail(
                group, bw_explain_calls(group, call->number - back, &mine, heard->origin, theirs));
    }
}

/* Only the ranks that were linked to one that has left know of it, so they answer for the rest. */
static void mind_departures(byway_group *group, const struct heard *heard)
{
    char call[BW_CALL_TEXT];
    BW_EACH_LINKED (peer, group) {
        if (!atomic_load(&peer->left) || peer->collectives >= heard->call.number)
            continue;
        bw_error_set("rank %d left the group while rank %d's collective #%" PRIu64
                     ", %s, was waiting for it",
                     peer->label, bw_label(peer->group, heard->origin), heard->call.number,
                     bw_summary_text(&heard->call.summary, call));
        bw_group_fail_left(group);
    }
}

static bool was_heard(const struct bw_hang_detector *hang_detector, const struct announcement *call)
{
    for (const struct heard *heard = hang_detector->heard;
         heard < hang_detector->heard + REMEMBERED; heard++)
        if (!memcmp(&heard->call, call, offsetof(struct announcement, calls_roll)))
            return true;
    return false;
}

static bool passes_roll(struct bw_hang_detector *hang_detector, uint64_t number)
{
    struct passed_roll *passed = &hang_detector->passed[number % REMEMBERED];
    if (passed->number == number && bw_now() - passed->at < SAME_ROLL)
        return false;
    *passed = (struct passed_roll){number, bw_now()};
    return true;
}

static bool passes_answer(struct bw_hang_detector *hang_detector, uint64_t number)
{
    struct passed_roll *passed = &hang_detector->passed[number % REMEMBERED];
    return passed->number != number || passed->answers++ < ANSWERS;
}

bool bw_hang_detector_passes_on(byway_group *group, const struct bw_message *message)
{
    struct bw_hang_detector *hang_detector = group->coll->hang_detector;
    struct announcement call;
    struct absence absence;
    if (bw_message_open(message, BW_STEP_CALL, &call, sizeof call) == BYWAY_OK)
        return (call.calls_roll && passes_roll(hang_detector, call.number)) ||
               !was_heard(hang_detector, &call);
    return bw_message_open(message, BW_STEP_ABSENT, &absence, sizeof absence) == BYWAY_OK &&
           passes_answer(hang_detector, absence.number);
}

static bool roll_is_fresh(const struct bw_hang_detector *hang_detector, uint64_t number)
{
    return hang_detector->roll_number == number && hang_detector->roll_age < ROLL_CALL;
}

static void open_roll(const byway_group *group, uint64_t number)
{
    struct bw_hang_detector *hang_detector = group->coll->hang_detector;
    hang_detector->roll_number = number;
    hang_detector->roll_age = 0;
    hang_detector->absent_count = 0;
    memset(hang_detector->is_absent, 0, group->ranks);
}

static void answer_roll(byway_group *group, uint64_t number)
{
    const struct bw_coll_counters *counters = &group->shared_block->counters;
    struct absence absence = {number, BW_CALL_NUMBER(bw_load(&counters->entered))};
    if (absence.begun >= number)
        return;
    absence.posted = bw_load(&counters->completed) < bw_coll_posted(group);
    if (!bw_log_find(counters, absence.begun, &absence.summary))
        absence.begun = 0;
    if (passes_answer(group->coll->hang_detector, number))
        bw_control_flood(group, &BW_CONTROL_MESSAGE(ABSENT, &absence));
}

static void remember(byway_group *group, int origin, const struct announcement *call)
{
    struct bw_hang_detector *hang_detector = group->coll->hang_detector;
    struct heard heard = {origin, *call};
    if (!was_heard(hang_detector, call))
        hang_detector->heard[hang_detector->heard_count++ % REMEMBERED] = heard;
    compare(group, &heard);
    if (!call->calls_roll || roll_is_fresh(hang_detector, call->number))
        return;
    /* A rank that is itself waiting keeps to the roll of its own call. */
    if (!hang_detector->due || origin == group->rank)
        open_roll(group, call->number);
    answer_roll(group, call->number);
}

static void note_absence(const byway_group *group, int rank, const struct absence *absence)
{
    struct bw_hang_detector *hang_detector = group->coll->hang_detector;
    if (absence->number != hang_detector->roll_number || hang_detector->is_absent[rank])
        return;
    hang_detector->is_absent[rank] = true;
    if (hang_detector->absent_count < NAMED)
        hang_detector->absent[hang_detector->absent_count] = (struct absentee){rank, *absence};
    hang_detector->absent_count++;
}

void bw_hang_detector_hear(byway_group *group, int origin, const struct bw_message *message)
{
    struct announcement call;
    struct absence absence;
    if (bw_message_open(message, BW_STEP_CALL, &call, sizeof call) == BYWAY_OK)
        remember(group, origin, &call);
    else if (bw_message_open(message, BW_STEP_ABSENT, &absence, sizeof absence) == BYWAY_OK)
        note_absence(group, origin, &absence);
}

static void describe_absentee(const byway_group *group, const struct absentee *absentee, char *text,
                              size_t size)
{
    const struct absence *absence = &absentee->absence;
    char call[BW_CALL_TEXT];
    bw_text_append(text, size, " Rank %d is alive, but %s", bw_label(group, absentee->rank),
                   absence->posted ? "its stream has not reached it" : "has not called it");
    if (absence->begun)
        bw_text_append(text, size, ": its last collective was #%" PRIu64 ", %s.", absence->begun,
                       bw_summary_text(&absence->summary, call));
    else
        bw_text_append(text, size, ": it has begun no collective.");
}

static void describe_roll(const byway_group *group, char *text, size_t size)
{
    const struct bw_hang_detector *hang_detector = group->coll->hang_detector;
    for (unsigned i = 0; i < bw_min(hang_detector->absent_count, NAMED); i++)
        describe_absentee(group, &hang_detector->absent[i], text, size);
    if (hang_detector->absent_count > NAMED)
        bw_text_append(text, size, " So it is with %s%u more.",
                       hang_detector->absent_count < ANSWERS ? "" : "at least ",
                       hang_detector->absent_count - NAMED);
    if (!hang_detector->absent_count)
        bw_text_append(text, size, " Every rank that answers has begun it.");
}

static void report_late(byway_group *group, const struct announcement *call, bool fatal)
{
    struct bw_hang_detector *hang_detector = group->coll->hang_detector;
    char text[BW_ERROR_MAX] = "";
    char own[BW_CALL_TEXT];
    bw_text_append(text, sizeof text, "rank %d's collective #%" PRIu64 ", %s, has waited %.1f s%s.",
                   group->label, call->number, bw_summary_text(&call->summary, own),
                   bw_seconds(hang_detector->waited), fatal ? ", the `operation` deadline" : "");
    describe_roll(group, text, sizeof text);
    if (fatal)
        bw_group_fail(group, bw_fail(BYWAY_ERR_TIMEOUT, "%s", text));
    else
        bw_log(BW_LOG_WARN, "%s", text);
    hang_detector->warned = hang_detector->waited;
    hang_detector->due = 0;
}

static void announce(byway_group *group, const struct announcement *call)
{
    if (call->calls_roll)
        passes_roll(group->coll->hang_detector, call->number);
    remember(group, group->rank, call);
    bw_control_flood(group, &BW_CONTROL_MESSAGE(CALL, call));
}

static void mind_deadlines(byway_group *group, struct announcement *call)
{
    struct bw_hang_detector *hang_detector = group->coll->hang_detector;
    bw_time operation = group->config->timeouts.operation;
    bw_time next = bw_earlier(bw_next_warning(group, hang_detector->warned), operation);
    if (hang_detector->due && hang_detector->waited >= hang_detector->due) {
        report_late(group, call, hang_detector->waited >= operation);
    } else if (!hang_detector->due && hang_detector->waited + ROLL_CALL >= next) {
        call->calls_roll = true;
        if (!roll_is_fresh(hang_detector, call->number))
            announce(group, call);
        hang_detector->due = (bw_time)bw_max(next, hang_detector->waited + ROLL_CALL);
    }
}

bw_time bw_coll_waited(const byway_group *group)
{
    return bw_coll_is_between_calls(group->coll->counters) ? 0 : group->coll->hang_detector->waited;
}

/* False if the rank is in no collective. */
static bool find_open_call(const byway_group *group, struct announcement *call)
{
    const struct bw_coll_counters *counters = &group->shared_block->counters;
    call->number = BW_CALL_NUMBER(bw_load(&counters->entered));
    return !bw_coll_is_between_calls(counters) && find_call(counters, call);
}

bool bw_coll_start_roll_call(byway_group *group)
{
    struct announcement call = {.calls_roll = true};
    if (!find_open_call(group, &call))
        return false;
    if (!roll_is_fresh(group->coll->hang_detector, call.number))
        announce(group, &call);
    return true;
}

static bool is_in_roll_s_call(const byway_group *group, struct announcement *call)
{
    return find_open_call(group, call) && call->number == group->coll->hang_detector->roll_number;
}

/* Answers come close together, so the first shortens the wait. */
bool bw_coll_roll_is_over(const byway_group *group, bw_time waited)
{
    return bw_failed(group) || !is_in_roll_s_call(group, &(struct announcement){0}) ||
           waited >= (group->coll->hang_detector->absent_count ? ROLL_CALL / 10 : ROLL_CALL);
}

void bw_coll_describe_wait(const byway_group *group, char *text, size_t size)
{
    struct announcement call;
    char own[BW_CALL_TEXT];
    if (!is_in_roll_s_call(group, &call))
        return;
    bw_text_append(text, size, " its collective #%" PRIu64 ", %s, was waiting.", call.number,
                   bw_summary_text(&call.summary, own));
    describe_roll(group, text, size);
}

/* The rank is past the stage, or all the blocks of its kernel for it are running. */
static bool has_reached(const struct bw_coll_counters *counters, uint64_t id)
{
    return bw_load(&counters->started) >= id || bw_load(&counters->finished) >= id ||
           bw_load(&counters->entered) > id;
}

/* Does the stage wait for nothing now but links between GPUs? Either a task's kernel is running and
 * does not end, or a call's kernel waits and every rank of its node is awake and has come as far.
 */
static bool is_on_a_link(const byway_group *group, uint64_t id)
{
    const struct bw_coll *coll = group->coll;
    bool crosses = false;
    bool all_there = true;
    BW_EACH_PEER (peer, group) {
        if (peer->node != group->peers[group->rank].node)
            continue;
        const struct bw_shared_block *shared_block =
            peer->remote ? NULL : atomic_load(&peer->shared_block);
        crosses |= peer->chosen == BYWAY_PATH_P2P;
        all_there &= shared_block && bw_is_awake(peer) && has_reached(&shared_block->counters, id);
    }
    if (bw_own_executor(group, BW_COLLECTIVES) == BW_EXECUTOR_KERNEL &&
        id != bw_load(&coll->cpu_stage))
        return crosses && all_there && id > bw_load(&coll->counters->finished);
    return crosses && bw_load(&coll->counters->copying);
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
                 group->label, call->number, bw_summary_text(&call->summary, own),
                 group->device->id.bus_id, bw_seconds(group->coll->hang_detector->stalled));
    bw_group_fail(group, BYWAY_ERR_TIMEOUT);
}

/* A peer's progress counts too: this rank may be waiting for its turn. */
static uint64_t node_mark(const byway_group *group)
{
    uint64_t mark = bw_load(&group->coll->control_block->chunks) + bw_load(&group->coll->proxied);
    BW_EACH_ATTACHED (peer, group)
        if (!peer->remote)
            mark += bw_counters_mark(&atomic_load(&peer->shared_block)->counters);
    return mark;
}

void bw_coll_watch(byway_group *group, bw_time elapsed)
{
    const struct bw_coll *coll = group->coll;
    if (!coll || !atomic_load(&group->open))
        return;
    struct bw_hang_detector *hang_detector = coll->hang_detector;
    uint64_t id = bw_load(&coll->counters->entered);
    uint64_t mark = node_mark(group);
    struct announcement call = {.number = BW_CALL_NUMBER(id)};
    bw_coll_note_success(group);
    hang_detector->roll_age += elapsed;
    for (unsigned i = 0; i < bw_min(hang_detector->heard_count, REMEMBERED); i++) {
        compare(group, &hang_detector->heard[i]);
        mind_departures(group, &hang_detector->heard[i]);
    }
    bool same_call = call.number == hang_detector->number;
    hang_detector->number = call.number;
    if (!same_call || mark != hang_detector->mark) {
        hang_detector->mark = mark;
        hang_detector->waited = hang_detector->stalled = hang_detector->due =
            hang_detector->warned = 0;
    }
    if (!same_call || !find_call(coll->counters, &call))
        return;
    if (!was_heard(hang_detector, &call))
        announce(group, &call);
    if (bw_coll_is_between_calls(coll->counters) || bw_failed(group))
        return;
    hang_detector->waited += elapsed;
    hang_detector->stalled = is_on_a_link(group, id) ? hang_detector->stalled + elapsed : 0;
    if (hang_detector->stalled >= group->config->timeouts.stall)
        report_stall(group, &call);
    else
        mind_deadlines(group, &call);
}
