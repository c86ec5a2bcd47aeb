/* Prometheus's text format, in which a metric's samples stay together and have no timestamps. */
#include <inttypes.h>
#include <stdio.h>

#include "tools/status/view.h"

static const char *metric;

static void begin(const char *name, const char *help)
{
    metric = name;
    printf("# HELP %s %s\n# TYPE %s gauge\n", name, help, name);
}

static void open_group(const struct bw_view_group *group)
{
    printf("%s{uid=\"%" PRIu64 "\",group=\"%s\"", metric, group->key.uid, group->id);
}

/* The host's name is printable, so it has no line break to escape. */
static void open_rank(const struct bw_view_rank *rank)
{
    open_group(rank->group);
    printf(",rank=\"%d\",label=\"%d\",host=\"", rank->rank, rank->label);
    for (const char *at = rank->host; *at; at++)
        printf(*at == '\\' || *at == '"' ? "\\%c" : "%c", *at);
    putchar('"');
}

static void finish(double value)
{
    printf("} %.9g\n", value);
}

static const struct {
    const char *name;
    const char *help;
} rank_metrics[] = {
    {"byway_rank_state", "1, for the state that the rank is in."},
    {"byway_rank_state_seconds", "How long it has waited, or been waited for."},
    {"byway_rank_waited_for", "1 if the group is waiting for it."},
    {"byway_rank_made_others_wait_seconds", "How much less it has waited than others."},
    {"byway_rank_straggling_ratio", "The share of recent time for which it has made others wait."},
};

static void print_rank(const struct bw_view_rank *rank, size_t which)
{
    const double values[BW_COUNT(rank_metrics)] = {1, rank->call.seconds, rank->is_cause,
                                                   rank->made_wait, rank->share};
    open_rank(rank);
    if (!which)
        printf(",state=\"%s\"", bw_state_words[rank->state]);
    finish(values[which]);
}

static void print_pairs(const struct bw_view *view, bool counts_rails)
{
    BW_EACH_GROUP (group, view) {
        for (size_t i = 0; i < group->pair_count; i++) {
            const struct bw_view_pair *pair = &group->pairs[i];
            open_group(group);
            printf(",a=\"%d\",b=\"%d\",path=\"%s\",cause=\"%s\"", pair->ends[0]->rank,
                   pair->ends[1]->rank, byway_path_name(pair->record->path), pair->cause);
            finish(counts_rails ? (double)pair->record->rails - pair->record->rails_up : 1);
        }
    }
}

void bw_view_print_prometheus(const struct bw_view *view)
{
    int unanswered = 0;
    for (const struct bw_view_process *process = view->processes; process; process = process->next)
        unanswered += bw_view_is_unanswered(process);
    begin("byway_silent_processes", "Processes of this host whose jobs could not be reached.");
    printf("%s %d\n", metric, unanswered);
    begin("byway_group_failed", "1 if the group has failed, or else 0.");
    BW_EACH_GROUP (group, view) {
        open_group(group);
        finish(*group->error != 0);
    }
    for (size_t which = 0; which < BW_COUNT(rank_metrics); which++) {
        begin(rank_metrics[which].name, rank_metrics[which].help);
        BW_EACH_GROUP (group, view)
            BW_EACH_RANK (rank, group)
                print_rank(rank, which);
    }
    begin("byway_pair_degraded", "1, for each pair that is degraded.");
    print_pairs(view, false);
    begin("byway_pair_rails_down", "Rails that a degraded pair has lost.");
    print_pairs(view, true);
}
