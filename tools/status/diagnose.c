/* The one sentence: of the findings below, the first that there is. */
#include <stdio.h>

#include "base/text.h"
#include "tools/status/view.h"

#define SAY(view, ...) bw_text_append((view)->diagnosis, sizeof(view)->diagnosis, __VA_ARGS__)

#define CIRCLE_SHOWN 4

static void name(struct bw_view *view, const struct bw_view_rank *rank)
{
    SAY(view, "%s %d (pid %d on %s)", *view->diagnosis ? "rank" : "Rank", rank->label, rank->pid,
        rank->host);
}

static const char *absence_of(const struct bw_view_rank *rank)
{
    static const char *const words[] = {[BW_STATE_DEAD] = "has exited or was killed",
                                        [BW_STATE_SILENT] =
                                            "is silent (stopped, frozen or cut off)",
                                        [BW_STATE_UNREACHED] = "cannot be reached from this host",
                                        [BW_STATE_LEFT] = "has left the group"};
    return words[rank->state];
}

/* A receive may be posted long before it is needed, so a collective is the better sign. */
static bool waits_worse(const struct bw_view_rank *rank, const struct bw_view_rank *other)
{
    if (!*rank->wait.text || !other)
        return *rank->wait.text;
    bool is_sure = rank->wait.collective && rank->wait.seconds >= BW_LONG_WAIT;
    if (is_sure != (other->wait.collective && other->wait.seconds >= BW_LONG_WAIT))
        return is_sure;
    return rank->wait.seconds > other->wait.seconds;
}

/* The wait that keeps a late rank, in its own group or another; or NULL. */
static struct bw_view_rank *wait_behind(struct bw_view_rank *late)
{
    struct bw_view_rank *found = NULL;
    if (late->blocker)
        return late;
    for (struct bw_view_rank *rank = late->process->ranks; rank; rank = rank->next)
        if (rank != late && rank->worker == late->worker && waits_worse(rank, found) &&
            (rank->blocker || rank->wait.seconds >= BW_LONG_WAIT))
            found = rank;
    return found;
}

static void say_circle(struct bw_view *view, struct bw_view_rank *start)
{
    struct bw_view_rank *rank = start;
    int count = 0;
    SAY(view, "Ranks wait for each other:");
    do {
        if (count++ < CIRCLE_SHOWN) {
            SAY(view, count > 1 ? "; " : " ");
            name(view, rank);
            SAY(view, " for rank %d, in %s of group %.8s, for %.1f s", rank->blocker->label,
                rank->wait.text, rank->group->id, rank->wait.seconds);
        }
    } while ((rank = wait_behind(rank->blocker)) != start);
    if (count > CIRCLE_SHOWN)
        SAY(view, "; and %d more", count - CIRCLE_SHOWN);
}

static void say_late(struct bw_view *view, const struct bw_view_rank *late)
{
    name(view, late);
    if (!late->report)
        SAY(view, " %s, and is needed for", absence_of(late));
    else if (late->has_posted)
        SAY(view, " is behind its own GPU work, and has yet to reach");
    else if (late->report->has_graphs)
        SAY(view, " has not posted, or its graph has yet to reach,");
    else
        SAY(view, " has not posted");
    SAY(view, " %s in group %.8s; rank %d has waited %.1f s for it", late->wanted.text,
        late->group->id, late->waiter->label, late->wanted.seconds);
    if (late->group->cause_count > 1)
        SAY(view, ", and it is one of %d late ranks", late->group->cause_count);
}

static void say_nobody_is_late(struct bw_view *view, const struct bw_view_rank *rank)
{
    const struct bw_view_rank *end = rank;
    BW_EACH_RANK (other, rank->group)
        end = end->slow_to ? end : other;
    if (end->slow_to) {
        SAY(view, "The %s link between ", byway_path_name(bw_view_record(end, end->slow_to)->path));
        name(view, end);
        SAY(view, " and ");
        name(view, end->slow_to);
        SAY(view, rank->group->cause_count > 2 ? ", among others, holds up" : " holds up");
    } else {
        SAY(view, "No rank is late for");
    }
    SAY(view, " %s in group %.8s, which has lasted %.1f s on rank %d and ", rank->wait.text,
        rank->group->id, rank->wait.seconds, rank->label);
    if (rank->state == BW_STATE_WAITING)
        SAY(view, "has moved nothing for %.1f s", rank->wait.stalled);
    else
        SAY(view, "is still moving");
}

/* Follows the worst wait to its cause. */
static bool say_wait(struct bw_view *view, double least)
{
    struct bw_view_rank *first = NULL;
    BW_EACH_GROUP (group, view)
        BW_EACH_RANK (rank, group)
            if (rank->wait.seconds >= least && waits_worse(rank, first))
                first = rank;
    if (!first)
        return false;
    struct bw_view_rank *rank = first;
    for (struct bw_view_rank *next;
         rank->blocker && !rank->visited && (next = wait_behind(rank->blocker));) {
        rank->visited = true;
        rank = next;
    }
    if (rank->visited)
        say_circle(view, rank);
    else if (rank->blocker)
        say_late(view, rank->blocker);
    else
        say_nobody_is_late(view, rank);
    if (rank->group != first->group && !rank->visited)
        SAY(view, ", which holds up group %.8s too", first->group->id);
    return true;
}

static bool say_failure(struct bw_view *view)
{
    BW_EACH_GROUP (group, view) {
        if (*group->error) {
            SAY(view, "Group %.8s has failed: %s", group->id, group->error);
            return true;
        }
    }
    return false;
}

static bool say_missing(struct bw_view *view)
{
    BW_EACH_GROUP (group, view) {
        BW_EACH_RANK (rank, group) {
            if (rank->state > BW_STATE_SILENT)
                continue;
            name(view, rank);
            SAY(view, " of group %.8s %s, but no rank that answers is waiting for it", group->id,
                absence_of(rank));
            return true;
        }
    }
    for (const struct bw_view_process *process = view->processes; process;
         process = process->next) {
        if (bw_view_is_unanswered(process)) {
            SAY(view,
                "Process %d is silent (stopped or frozen), and no other leads to its job; ask "
                "on another of its hosts",
                (int)process->local_pid);
            return true;
        }
    }
    return false;
}

static bool say_straggler(struct bw_view *view)
{
    const struct bw_view_rank *rank = view->stragglers[0];
    if (!rank || !rank->is_proved)
        return false;
    name(view, rank);
    SAY(view, " is a straggler: lately it has made group %.8s wait %.0f%% of the time",
        rank->group->id, 100 * rank->share);
    return true;
}

static bool say_busy_stream(struct bw_view *view)
{
    BW_EACH_GROUP (group, view) {
        BW_EACH_RANK (rank, group) {
            if (rank->state != BW_STATE_STREAM_BUSY || rank->call.seconds < BW_LONG_WAIT)
                continue;
            name(view, rank);
            SAY(view,
                " has been behind its own GPU work for %.1f s, before %s in group %.8s, but "
                "nobody is waiting for it",
                rank->call.seconds, rank->call.text, group->id);
            return true;
        }
    }
    return false;
}

const char *bw_view_pair_text(const struct bw_view_pair *pair, char text[BW_PAIR_TEXT])
{
    const struct bw_status_peer *record = pair->record;
    snprintf(text, BW_PAIR_TEXT, "ranks %d and %d use %s", pair->ends[0]->label,
             pair->ends[1]->label, byway_path_name(record->path));
    if (record->fell_back_from && record->fell_back_from - 1 != record->path)
        bw_text_append(text, BW_PAIR_TEXT, " in place of %s",
                       byway_path_name(record->fell_back_from - 1));
    if (record->rails_up < record->rails)
        bw_text_append(text, BW_PAIR_TEXT, ", with %u of %u rails up", record->rails_up,
                       record->rails);
    if (!strcmp(pair->cause, "cut"))
        bw_text_append(text, BW_PAIR_TEXT, ", and no heartbeat has crossed for %.1f s",
                       bw_seconds(record->silent));
    else if (pair->ends[0]->slow_to == pair->ends[1] || pair->ends[1]->slow_to == pair->ends[0])
        bw_text_append(text, BW_PAIR_TEXT, ", and their link holds a call up");
    return text;
}

static bool say_pair(struct bw_view *view)
{
    char text[BW_PAIR_TEXT];
    BW_EACH_GROUP (group, view) {
        if (group->pair_count) {
            SAY(view, "No call is stuck, but in group %.8s %s", group->id,
                bw_view_pair_text(group->pairs, text));
            return true;
        }
    }
    return false;
}

static void say_nothing_is_wrong(struct bw_view *view)
{
    const struct bw_view_process *process = view->processes;
    while (process && !(process->chosen && process->answer))
        process = process->next;
    if (view->groups)
        SAY(view, "No rank is waiting for another, and none stands out as late");
    else if (process)
        SAY(view, "Process %d is forming a group or ending one, and has no other",
            (int)process->local_pid);
    else
        SAY(view, "No Byway job of this user's was found on this host");
}

void bw_view_diagnose(struct bw_view *view)
{
    if (!say_wait(view, BW_LONG_WAIT) && !say_failure(view) && !say_missing(view) &&
        !say_straggler(view) && !say_busy_stream(view) && !say_wait(view, 0) && !say_pair(view))
        say_nothing_is_wrong(view);
    if (view->diagnosis[strlen(view->diagnosis) - 1] != '.')
        SAY(view, ".");
}
