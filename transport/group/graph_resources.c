#include "transport/group/graph_resources.h"

#include <stdlib.h>

#include "transport/group/failure.h"
#include "transport/group/progress_wake.h"

/* The driver's hold on it can end on any thread, even after the group's. */
struct graph {
    atomic_uint holders; /* the last to let go acquires the other's writes, and frees it */
    struct graph *next;
    uint64_t capture;
    bool served; /* the CPU has to be there for its replays */
    struct tombstone *tombstone;
};

struct tombstone {
    struct tombstone *next;
    bw_u64 gone;
};

/* Entries do not move, since the runner points into them. */
struct entry {
    struct graph *graph;
    struct bw_job job;
    struct bw_errands *errands;
};

struct bw_shelf {
    struct graph *graphs;
    struct entry **entries; /* by token, less one; NULL where vacant */
    size_t room;
    size_t vacancy; /* none lies before this */
    struct bw_errands *running;
    struct tombstone *tombstones;
    unsigned releases; /* as they stood at the last sweep */
};

/* Of all graphs in the process. A change is only a hint to sweep. */
static atomic_uint releases;

static void let_go(struct graph *graph)
{
    if (atomic_fetch_sub(&graph->holders, 1) == 1)
        free(graph);
}

static void release(void *graph)
{
    let_go(graph);
    atomic_fetch_add(&releases, 1);
}

static void drop_graph(struct bw_relay *relay, struct graph *graph)
{
    struct bw_shelf *shelf = relay->shelf;
    byway_group *group = relay->source.group;
    for (size_t i = 0; i < shelf->room; i++) {
        struct entry *entry = shelf->entries[i];
        if (!entry || entry->graph != graph)
            continue;
        free(entry->job.program);
        free(entry->errands);
        free(entry);
        shelf->entries[i] = NULL;
        shelf->vacancy = bw_min(shelf->vacancy, i);
    }
    if (graph->tombstone)
        bw_store(&graph->tombstone->gone, 1);
    group->progress.cpu_pending -= graph->served;
    group->progress.streams_served -= graph->served;
    let_go(graph);
}

static void sweep(struct bw_relay *relay)
{
    struct bw_shelf *shelf = relay->shelf;
    unsigned now = atomic_load(&releases);
    if (now == shelf->releases || shelf->running ||
        (relay->runner.job && !relay->runner.job->ticket))
        return;
    shelf->releases = now;
    for (struct graph **link = &shelf->graphs, *graph; (graph = *link);) {
        if (atomic_load(&graph->holders) > 1) {
            link = &graph->next;
        } else {
            *link = graph->next;
            drop_graph(relay, graph);
        }
    }
}

bool bw_graphs_exist(struct bw_relay *relay)
{
    if (relay->shelf)
        sweep(relay);
    return relay->shelf && relay->shelf->graphs;
}

bool bw_relay_has_graphs(byway_group *group)
{
    if (!group->relay)
        return false;
    bw_lock(&group->lock);
    bool exist = bw_graphs_exist(group->relay);
    bw_unlock(&group->lock);
    return exist;
}

/* A graph that is being captured cannot go, so the answer outlasts the lock. */
static struct graph *find_graph(struct bw_relay *relay, uint64_t capture)
{
    bw_lock(&relay->source.group->lock);
    if (!relay->shelf)
        relay->shelf = calloc(1, sizeof *relay->shelf);
    struct graph *graph = relay->shelf ? relay->shelf->graphs : NULL;
    while (graph && graph->capture != capture)
        graph = graph->next;
    bw_unlock(&relay->source.group->lock);
    return graph;
}

byway_status bw_graphs_add(struct bw_relay *relay, uint64_t capture, void *stream)
{
    byway_group *group = relay->source.group;
    if (find_graph(relay, capture))
        return BYWAY_OK;
    struct graph *made = relay->shelf ? malloc(sizeof *made) : NULL;
    if (!made)
        return bw_fail_memory();
    *made = (struct graph){.holders = 2, .capture = capture};
    byway_status status = group->device->ops->capture_tie(group->device, stream, release, made);
    if (status != BYWAY_OK) {
        free(made);
        return status;
    }
    bw_lock(&group->lock);
    made->next = relay->shelf->graphs;
    relay->shelf->graphs = made;
    relay->capturer = pthread_self();
    bw_unlock(&group->lock);
    return BYWAY_OK;
}

/* Under the group's `lock`. */
static void serve(byway_group *group, struct graph *graph)
{
    group->progress.cpu_pending += !graph->served;
    group->progress.streams_served += !graph->served;
    graph->served = true;
    bw_progress_rouse(group);
}

void bw_graphs_serve(struct bw_relay *relay, uint64_t capture)
{
    struct graph *graph = find_graph(relay, capture);
    bw_lock(&relay->source.group->lock);
    if (graph)
        serve(relay->source.group, graph);
    bw_unlock(&relay->source.group->lock);
}

byway_status bw_graphs_watch(struct bw_relay *relay, uint64_t capture, const bw_u64 **gone)
{
    struct graph *graph = find_graph(relay, capture);
    if (!graph)
        return bw_fail(BYWAY_ERR_ARGUMENT, "the stream's capture has ended");

    bw_lock(&relay->source.group->lock);
    if (!graph->tombstone && (graph->tombstone = calloc(1, sizeof *graph->tombstone))) {
        graph->tombstone->next = relay->shelf->tombstones;
        relay->shelf->tombstones = graph->tombstone;
    }
    bw_unlock(&relay->source.group->lock);
    if (!graph->tombstone)
        return bw_fail_memory();
    *gone = &graph->tombstone->gone;
    return BYWAY_OK;
}

static bool find_vacancy(struct bw_shelf *shelf)
{
    while (shelf->vacancy < shelf->room && shelf->entries[shelf->vacancy])
        shelf->vacancy++;
    if (shelf->vacancy < shelf->room)
        return true;
    size_t room = 2 * shelf->room + 16;
    struct entry **entries = realloc((void *)shelf->entries, room * sizeof(void *));
    if (!entries)
        return false;
    for (shelf->entries = entries; shelf->room < room; shelf->room++)
        entries[shelf->room] = NULL;
    return true;
}

static byway_status shelve(struct bw_relay *relay, struct entry entry, uint64_t *token)
{
    byway_group *group = relay->source.group;
    struct bw_shelf *shelf = relay->shelf;
    if (!entry.graph)
        return bw_fail(BYWAY_ERR_ARGUMENT, "the stream's capture has ended");
    struct entry *kept = malloc(sizeof *kept);
    bw_lock(&group->lock);
    bool has_place = kept && find_vacancy(shelf);
    if (has_place) {
        *kept = entry;
        shelf->entries[shelf->vacancy] = kept;
        *token = (uint64_t)(shelf->vacancy + 1) << BW_TOKEN_SHIFT;
        serve(group, entry.graph);
    }
    bw_unlock(&group->lock);
    if (has_place)
        return BYWAY_OK;
    free(kept);
    return bw_fail_memory();
}

byway_status bw_graphs_add_job(struct bw_relay *relay, uint64_t capture, const struct bw_job *job,
                               uint64_t *token)
{
    return shelve(relay, (struct entry){find_graph(relay, capture), *job, NULL}, token);
}

byway_status bw_graphs_add_errands(struct bw_relay *relay, uint64_t capture,
                                   struct bw_errands *errands, uint64_t *token)
{
    return shelve(relay, (struct entry){.graph = find_graph(relay, capture), .errands = errands},
                  token);
}

/* The entry whose replay has just come to the desk. See bw_feed_reset() for the order. */
static struct entry *due_entry(const struct bw_relay *relay, uint64_t *token)
{
    const struct bw_counter *counter = relay->replay.counter;
    if (bw_load(&counter->granted))
        return NULL;
    uint64_t index = bw_load(&counter->reached) >> BW_TOKEN_SHIFT;
    *token = index << BW_TOKEN_SHIFT;
    return index && index <= relay->shelf->room ? relay->shelf->entries[index - 1] : NULL;
}

static void set_desk(struct bw_desk *desk, uint64_t token)
{
    desk->token = token;
    desk->granted = desk->settled = 0;
}

struct bw_job *bw_graphs_due_job(struct bw_relay *relay)
{
    uint64_t token;
    struct entry *entry = due_entry(relay, &token);
    if (!entry || entry->errands || relay->shelf->running)
        return NULL;
    set_desk(&relay->replay, token);
    return &entry->job;
}

static bool desk_is_in_use(const struct bw_relay *relay)
{
    return relay->shelf->running || (relay->runner.job && !relay->runner.job->ticket);
}

struct bw_errands *bw_graphs_due_errands(struct bw_relay *relay, bool *begins)
{
    struct bw_shelf *shelf = relay->shelf;
    byway_group *group = relay->source.group;
    if (bw_failed(group))
        shelf->running = NULL;
    sweep(relay);
    uint64_t token;
    struct entry *entry = desk_is_in_use(relay) ? NULL : due_entry(relay, &token);
    *begins = entry && entry->errands && !bw_failed(group);
    if (*begins) {
        set_desk(&relay->replay, token);
        shelf->running = entry->errands;
    }
    return shelf->running;
}

void bw_graphs_end_errands(struct bw_relay *relay)
{
    relay->shelf->running = NULL;
}

void bw_graphs_free(struct bw_relay *relay)
{
    struct bw_shelf *shelf = relay->shelf;
    if (!shelf)
        return;
    for (struct graph *graph = shelf->graphs, *next; graph; graph = next) {
        next = graph->next;
        drop_graph(relay, graph);
    }
    for (struct tombstone *each; (each = shelf->tombstones); free(each))
        shelf->tombstones = each->next;
    free((void *)shelf->entries);
    free(shelf);
}
