#include "transport/group/graph_resources.h"

#include <stdlib.h>

#include "transport/group/failure.h"
#include "transport/group/progress_wake.h"

/* The driver can drop its reference on any thread, even after the group has dropped its own. */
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
    struct bw_coll_call coll_call;
    struct bw_captured_ops *captured_ops;
};

struct bw_graph_resources {
    struct graph *graphs;
    struct entry **entries; /* by token, less one; NULL where vacant */
    size_t room;
    size_t vacancy; /* none lies before this */
    struct bw_captured_ops *running;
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

static void drop_graph(struct bw_coll *coll, struct graph *graph)
{
    struct bw_graph_resources *graph_resources = coll->graph_resources;
    byway_group *group = coll->source.group;
    for (size_t i = 0; i < graph_resources->room; i++) {
        struct entry *entry = graph_resources->entries[i];
        if (!entry || entry->graph != graph)
            continue;
        free(entry->coll_call.plan);
        free(entry->captured_ops);
        free(entry);
        graph_resources->entries[i] = NULL;
        graph_resources->vacancy = bw_min(graph_resources->vacancy, i);
    }
    if (graph->tombstone)
        bw_store(&graph->tombstone->gone, 1);
    group->progress.cpu_pending -= graph->served;
    group->progress.streams_served -= graph->served;
    let_go(graph);
}

static void sweep(struct bw_coll *coll)
{
    struct bw_graph_resources *graph_resources = coll->graph_resources;
    unsigned now = atomic_load(&releases);
    if (now == graph_resources->releases || graph_resources->running ||
        (coll->runner.coll_call && !coll->runner.coll_call->ticket))
        return;
    graph_resources->releases = now;
    for (struct graph **link = &graph_resources->graphs, *graph; (graph = *link);) {
        if (atomic_load(&graph->holders) > 1) {
            link = &graph->next;
        } else {
            *link = graph->next;
            drop_graph(coll, graph);
        }
    }
}

bool bw_graphs_exist(struct bw_coll *coll)
{
    if (coll->graph_resources)
        sweep(coll);
    return coll->graph_resources && coll->graph_resources->graphs;
}

bool bw_coll_has_graphs(byway_group *group)
{
    if (!group->coll)
        return false;
    bw_lock(&group->lock);
    bool exist = bw_graphs_exist(group->coll);
    bw_unlock(&group->lock);
    return exist;
}

/* A graph that is being captured cannot go, so the answer outlasts the lock. */
static struct graph *find_graph(struct bw_coll *coll, uint64_t capture)
{
    bw_lock(&coll->source.group->lock);
    if (!coll->graph_resources)
        coll->graph_resources = calloc(1, sizeof *coll->graph_resources);
    struct graph *graph = coll->graph_resources ? coll->graph_resources->graphs : NULL;
    while (graph && graph->capture != capture)
        graph = graph->next;
    bw_unlock(&coll->source.group->lock);
    return graph;
}

byway_status bw_graphs_add(struct bw_coll *coll, uint64_t capture, void *stream)
{
    byway_group *group = coll->source.group;
    if (find_graph(coll, capture))
        return BYWAY_OK;
    struct graph *made = coll->graph_resources ? malloc(sizeof *made) : NULL;
    if (!made)
        return bw_fail_memory();
    *made = (struct graph){.holders = 2, .capture = capture};
    byway_status status = group->device->ops->capture_tie(group->device, stream, release, made);
    if (status != BYWAY_OK) {
        free(made);
        return status;
    }
    bw_lock(&group->lock);
    made->next = coll->graph_resources->graphs;
    coll->graph_resources->graphs = made;
    coll->capturer = pthread_self();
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

void bw_graphs_serve(struct bw_coll *coll, uint64_t capture)
{
    struct graph *graph = find_graph(coll, capture);
    bw_lock(&coll->source.group->lock);
    if (graph)
        serve(coll->source.group, graph);
    bw_unlock(&coll->source.group->lock);
}

byway_status bw_graphs_watch(struct bw_coll *coll, uint64_t capture, const bw_u64 **gone)
{
    struct graph *graph = find_graph(coll, capture);
    if (!graph)
        return bw_fail(BYWAY_ERR_ARGUMENT, "the stream's capture has ended");

    bw_lock(&coll->source.group->lock);
    if (!graph->tombstone && (graph->tombstone = calloc(1, sizeof *graph->tombstone))) {
        graph->tombstone->next = coll->graph_resources->tombstones;
        coll->graph_resources->tombstones = graph->tombstone;
    }
    bw_unlock(&coll->source.group->lock);
    if (!graph->tombstone)
        return bw_fail_memory();
    *gone = &graph->tombstone->gone;
    return BYWAY_OK;
}

static bool find_vacancy(struct bw_graph_resources *graph_resources)
{
    while (graph_resources->vacancy < graph_resources->room &&
           graph_resources->entries[graph_resources->vacancy])
        graph_resources->vacancy++;
    if (graph_resources->vacancy < graph_resources->room)
        return true;
    size_t room = 2 * graph_resources->room + 16;
    struct entry **entries = realloc((void *)graph_resources->entries, room * sizeof(void *));
    if (!entries)
        return false;
    for (graph_resources->entries = entries; graph_resources->room < room; graph_resources->room++)
        entries[graph_resources->room] = NULL;
    return true;
}

static byway_status keep_entry(struct bw_coll *coll, struct entry entry, uint64_t *token)
{
    byway_group *group = coll->source.group;
    struct bw_graph_resources *graph_resources = coll->graph_resources;
    if (!entry.graph)
        return bw_fail(BYWAY_ERR_ARGUMENT, "the stream's capture has ended");
    struct entry *kept = malloc(sizeof *kept);
    bw_lock(&group->lock);
    bool has_place = kept && find_vacancy(graph_resources);
    if (has_place) {
        *kept = entry;
        graph_resources->entries[graph_resources->vacancy] = kept;
        *token = (uint64_t)(graph_resources->vacancy + 1) << BW_TOKEN_SHIFT;
        serve(group, entry.graph);
    }
    bw_unlock(&group->lock);
    if (has_place)
        return BYWAY_OK;
    free(kept);
    return bw_fail_memory();
}

byway_status bw_graphs_add_call(struct bw_coll *coll, uint64_t capture,
                                const struct bw_coll_call *coll_call, uint64_t *token)
{
    return keep_entry(coll, (struct entry){find_graph(coll, capture), *coll_call, NULL}, token);
}

byway_status bw_graphs_add_captured_ops(struct bw_coll *coll, uint64_t capture,
                                        struct bw_captured_ops *captured_ops, uint64_t *token)
{
    return keep_entry(
        coll, (struct entry){.graph = find_graph(coll, capture), .captured_ops = captured_ops},
        token);
}

/* The entry whose replay has reached the work FIFO. bw_stream_ops_reset() explains the order. */
static struct entry *due_entry(const struct bw_coll *coll, uint64_t *token)
{
    const struct bw_work_counters *counter = coll->replay.counter;
    if (bw_load(&counter->granted))
        return NULL;
    uint64_t index = bw_load(&counter->reached) >> BW_TOKEN_SHIFT;
    *token = index << BW_TOKEN_SHIFT;
    return index && index <= coll->graph_resources->room ? coll->graph_resources->entries[index - 1]
                                                         : NULL;
}

static void set_work_fifo(struct bw_work_fifo *work_fifo, uint64_t token)
{
    work_fifo->token = token;
    work_fifo->granted = work_fifo->settled = 0;
}

struct bw_coll_call *bw_graphs_due_call(struct bw_coll *coll)
{
    uint64_t token;
    struct entry *entry = due_entry(coll, &token);
    if (!entry || entry->captured_ops || coll->graph_resources->running)
        return NULL;
    set_work_fifo(&coll->replay, token);
    return &entry->coll_call;
}

static bool work_fifo_is_in_use(const struct bw_coll *coll)
{
    return coll->graph_resources->running ||
           (coll->runner.coll_call && !coll->runner.coll_call->ticket);
}

struct bw_captured_ops *bw_graphs_due_captured_ops(struct bw_coll *coll, bool *begins)
{
    struct bw_graph_resources *graph_resources = coll->graph_resources;
    byway_group *group = coll->source.group;
    if (bw_failed(group))
        graph_resources->running = NULL;
    sweep(coll);
    uint64_t token;
    struct entry *entry = work_fifo_is_in_use(coll) ? NULL : due_entry(coll, &token);
    *begins = entry && entry->captured_ops && !bw_failed(group);
    if (*begins) {
        set_work_fifo(&coll->replay, token);
        graph_resources->running = entry->captured_ops;
    }
    return graph_resources->running;
}

void bw_graphs_end_captured_ops(struct bw_coll *coll)
{
    coll->graph_resources->running = NULL;
}

void bw_graphs_free(struct bw_coll *coll)
{
    struct bw_graph_resources *graph_resources = coll->graph_resources;
    if (!graph_resources)
        return;
    for (struct graph *graph = graph_resources->graphs, *next; graph; graph = next) {
        next = graph->next;
        drop_graph(coll, graph);
    }
    for (struct tombstone *each; (each = graph_resources->tombstones); free(each))
        graph_resources->tombstones = each->next;
    free((void *)graph_resources->entries);
    free(graph_resources);
}
