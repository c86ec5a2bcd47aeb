/* The output for people. It names ranks by their labels, and leaves long lists to --json. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"
#include "tools/status/view.h"

#define ROWS 12 /* of ranks, and of pairs, in one group */
#define LIST 24

static int compare_ints(int a, int b)
{
    return (a > b) - (a < b);
}

/* Ranks that compare equal share a row. */
static int compare_rows(const struct bw_view_rank *a, const struct bw_view_rank *b)
{
    if (a->is_cause != b->is_cause)
        return b->is_cause - a->is_cause;
    return a->state != b->state ? compare_ints(a->state, b->state)
                                : strcmp(a->call.text, b->call.text);
}

static int compare_ranks(const void *a, const void *b)
{
    const struct bw_view_rank *first = *(struct bw_view_rank *const *)a;
    const struct bw_view_rank *second = *(struct bw_view_rank *const *)b;
    int order = compare_rows(first, second);
    return order ? order : compare_ints(first->label, second->label);
}

/* "0-3,7" */
static void list_labels(struct bw_view_rank *const *ranks, int count, char text[2 * LIST + 8])
{
    *text = 0;
    for (int first = 0, last; first < count; first = last + 1) {
        if (strlen(text) >= LIST) {
            bw_text_append(text, 2 * LIST + 8, ",...");
            return;
        }
        for (last = first; last + 1 < count && ranks[last + 1]->label == ranks[last]->label + 1L;)
            last++;
        bw_text_append(text, 2 * LIST + 8, "%s%d", first ? "," : "", ranks[first]->label);
        if (last > first)
            bw_text_append(text, 2 * LIST + 8, "-%d", ranks[last]->label);
    }
}

static void print_row(struct bw_view_rank *const *ranks, int count)
{
    const struct bw_view_rank *first = ranks[0];
    char labels[2 * LIST + 8];
    double seconds = 0;
    bool one_host = true;
    for (int i = 0; i < count; i++) {
        seconds = fmax(seconds, ranks[i]->call.seconds);
        one_host &= !strcmp(ranks[i]->host, first->host);
    }
    list_labels(ranks, count, labels);
    printf("  %c %-11s  rank%s %s", first->is_cause ? '*' : ' ', bw_state_words[first->state],
           count > 1 ? "s" : "", labels);
    if (count == 1)
        printf(", pid %d", first->pid);
    if (one_host)
        printf(" on %s", first->host);
    if (*first->call.text)
        printf(": %s", first->call.text);
    if (seconds > 0)
        printf(", for %.1f s", seconds);
    putchar('\n');
}

static void print_ranks(const struct bw_view_group *group)
{
    struct bw_view_rank **ranks = bw_view_allocate(group->size, sizeof(struct bw_view_rank *));
    int at = 0;
    BW_EACH_RANK (rank, group)
        ranks[rank->rank] = rank;
    qsort((void *)ranks, group->size, sizeof(struct bw_view_rank *), compare_ranks);
    for (int rows = 0, count; at < group->size && rows < ROWS; rows++, at += count) {
        for (count = 1; at + count < group->size && !compare_rows(ranks[at], ranks[at + count]);)
            count++;
        print_row(ranks + at, count);
    }
    if (at < group->size)
        printf("    and %d more, which --json lists\n", group->size - at);
    free((void *)ranks);
}

static void print_group(const struct bw_view_group *group)
{
    char text[BW_PAIR_TEXT];
    printf("\nGroup %.8s, %d rank%s", group->id, group->size, group->size > 1 ? "s" : "");
    if (*group->error)
        printf(", has failed: %s", group->error);
    puts(group->cause_count ? ", is waiting for those marked *" : "");
    print_ranks(group);
    for (size_t i = 0; i < bw_min(group->pair_count, ROWS); i++)
        printf("    %-11s  %s\n", "degraded", bw_view_pair_text(&group->pairs[i], text));
    if (group->pair_count > ROWS)
        printf("    and %zu more, which --json lists\n", group->pair_count - ROWS);
}

void bw_view_print_text(const struct bw_view *view)
{
    puts(view->diagnosis);
    for (size_t i = 0; i < BW_COUNT(view->stragglers) && view->stragglers[i]; i++) {
        const struct bw_view_rank *rank = view->stragglers[i];
        printf(
            "%s  rank %d of group %.8s, pid %d on %s: %.0f%% of the time lately, %.1f s in all%s\n",
            i ? "" : "\nMade the others wait most\n", rank->label, rank->group->id, rank->pid,
            rank->host, 100 * rank->share, rank->made_wait,
            rank->is_proved ? "" : " (may be chance)");
    }
    for (int troubled = 1; troubled >= 0; troubled--)
        BW_EACH_GROUP (group, view)
            if ((group->cause_count || *group->error) == troubled)
                print_group(group);
}
