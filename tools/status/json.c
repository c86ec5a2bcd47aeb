#include <jansson.h>
#include <math.h>

#include "base/text.h"
#include "tools/status/view.h"

static double rounded(double value)
{
    return round(value * 1000) / 1000;
}

static json_t *rank_json(const struct bw_view_rank *rank)
{
    const struct bw_status_call *own = rank->report ? &rank->report->collective : NULL;
    uint64_t latest = own && own->number ? own->number - (own->phase == BW_NOT_POSTED) : 0;
    return json_pack("{si si ss si ss sI ss* sf sf}", "rank", rank->rank, "label", rank->label,
                     "host", rank->host, "pid", rank->pid, "state", bw_state_words[rank->state],
                     "collective",
                     (json_int_t)(rank->call.collective ? rank->call.collective : latest), "call",
                     *rank->call.text ? rank->call.text : NULL, "seconds",
                     rounded(rank->call.seconds), "made_others_wait_s", rounded(rank->made_wait));
}

static json_t *pair_json(const struct bw_view_pair *pair)
{
    const struct bw_status_peer *record = pair->record;
    return json_pack("{si si ss si si ss}", "a", pair->ends[0]->rank, "b", pair->ends[1]->rank,
                     "path", byway_path_name(record->path), "rails_up", (int)record->rails_up,
                     "rails", (int)record->rails, "degraded", pair->cause);
}

static json_t *group_json(const struct bw_view_group *group)
{
    json_t *causes = json_array();
    json_t *ranks = json_array();
    json_t *pairs = json_array();
    BW_EACH_RANK (rank, group) {
        json_array_append_new(ranks, rank_json(rank));
        if (rank->is_cause)
            json_array_append_new(causes, json_integer(rank->rank));
    }
    for (size_t i = 0; i < group->pair_count; i++)
        json_array_append_new(pairs, pair_json(&group->pairs[i]));
    return json_pack("{ss sI si ss ss* so so so}", "id", group->id, "uid",
                     (json_int_t)group->key.uid, "size", group->size, "status",
                     *group->error ? "failed" : "ok", "error", *group->error ? group->error : NULL,
                     "waiting_for", causes, "ranks", ranks, "pairs", pairs);
}

static void *allocate(size_t bytes)
{
    return bw_view_allocate(1, bytes);
}

void bw_view_print_json(const struct bw_view *view)
{
    char diagnosis[sizeof view->diagnosis];
    json_set_alloc_funcs(allocate, free);
    json_t *groups = json_array();
    json_t *stragglers = json_array();
    json_t *unanswered = json_array();
    BW_EACH_GROUP (group, view)
        json_array_append_new(groups, group_json(group));
    for (size_t i = 0; i < BW_COUNT(view->stragglers) && view->stragglers[i]; i++) {
        const struct bw_view_rank *rank = view->stragglers[i];
        json_array_append_new(
            stragglers, json_pack("{ss si sf sb}", "group", rank->group->id, "rank", rank->rank,
                                  "share", rounded(rank->share), "significant", rank->is_proved));
    }
    for (const struct bw_view_process *process = view->processes; process; process = process->next)
        if (bw_view_is_unanswered(process))
            json_array_append_new(unanswered, json_integer(process->local_pid));
    /* It may have been cut short within a character. */
    bw_text_copy_printable(diagnosis, sizeof diagnosis, view->diagnosis);
    json_t *all = json_pack("{si ss so so so}", "format", 1, "diagnosis", diagnosis, "groups",
                            groups, "stragglers", stragglers, "silent_pids", unanswered);
    json_dumpf(all, stdout, JSON_REAL_PRECISION(12));
    putchar('\n');
    json_decref(all);
}
