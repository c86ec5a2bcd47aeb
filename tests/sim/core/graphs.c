/* Graphs, their instances and their user objects. bw_sim_engine_lock guards all of them. */
#include "tests/sim/core/graphs.h"

#include <stdlib.h>

#include "tests/sim/core/locked.h"

struct object {
    void (*destroy)(void *);
    void *argument;
    unsigned references;
};

struct bw_sim_reference {
    struct bw_sim_reference *next;
    struct object *object;
    unsigned count;
};

struct instance {
    struct instance *next;
    struct bw_sim_graph *graph;
    struct bw_sim_point latest; /* an instance's launches never overlap */
};

static struct bw_sim_graph *graphs;
static struct instance *instances;

int bw_sim_object_create(void (*destroy)(void *), void *argument, unsigned references,
                         void **object)
{
    if (!destroy || references == 0)
        return BW_SIM_INVALID_VALUE;
    struct object *made = malloc(sizeof *made);
    if (!made)
        return BW_SIM_OUT_OF_MEMORY;
    *made = (struct object){destroy, argument, references};
    *object = made;
    return BW_SIM_OK;
}

static void *destroy_object(void *argument)
{
    struct object object = *(struct object *)argument;
    free(argument);
    object.destroy(object.argument);
    return NULL;
}

static void release(struct object *object, unsigned references)
{
    pthread_t thread;
    object->references -= references;
    if (object->references == 0 && pthread_create(&thread, NULL, destroy_object, object) == 0)
        pthread_detach(thread);
}

struct bw_sim_graph *bw_sim_graph_make(void)
{
    struct bw_sim_graph *graph = malloc(sizeof *graph);
    if (graph) {
        *graph = (struct bw_sim_graph){.next = graphs, .holders = 1};
        graphs = graph;
    }
    return graph;
}

void bw_sim_graph_drop(struct bw_sim_graph *graph)
{
    if (--graph->holders)
        return;
    for (struct bw_sim_node *node; (node = graph->first); free(node))
        graph->first = node->next;
    for (struct bw_sim_reference *held; (held = graph->references); free(held)) {
        graph->references = held->next;
        release(held->object, held->count);
    }
    struct bw_sim_graph **link = &graphs;
    while (*link != graph)
        link = &(*link)->next;
    *link = graph->next;
    free(graph);
}

/* Holds the lock only if it succeeds. */
static int lock_graph(const void *handle, bool may_grow, struct bw_sim_graph **found)
{
    pthread_mutex_lock(&bw_sim_engine_lock);
    struct bw_sim_graph *graph = graphs;
    while (graph && graph != handle)
        graph = graph->next;
    if (!graph || graph->state == BW_SIM_GRAPH_DESTROYED)
        return bw_sim_unlock(BW_SIM_INVALID_VALUE);
    if (graph->state == BW_SIM_GRAPH_GROWING && !may_grow)
        return bw_sim_unlock(BW_SIM_ILLEGAL_STATE);
    *found = graph;
    return BW_SIM_OK;
}

int bw_sim_graph_retain(void *handle, void *object, unsigned references, bool move)
{
    struct bw_sim_graph *graph = NULL;
    if (!object || references == 0)
        return BW_SIM_INVALID_VALUE;
    BW_SIM_TRY(lock_graph(handle, true, &graph));
    struct bw_sim_reference *held = malloc(sizeof *held);
    if (!held)
        return bw_sim_unlock(BW_SIM_OUT_OF_MEMORY);
    *held = (struct bw_sim_reference){graph->references, object, references};
    held->object->references += move ? 0 : references;
    graph->references = held;
    return bw_sim_unlock(BW_SIM_OK);
}

int bw_sim_graph_destroy(void *handle)
{
    struct bw_sim_graph *graph = NULL;
    BW_SIM_TRY(lock_graph(handle, false, &graph));
    graph->state = BW_SIM_GRAPH_DESTROYED;
    bw_sim_graph_drop(graph);
    return bw_sim_unlock(BW_SIM_OK);
}

int bw_sim_graph_instantiate(void *handle, void **made)
{
    struct bw_sim_graph *graph = NULL;
    BW_SIM_TRY(lock_graph(handle, false, &graph));
    struct instance *instance = malloc(sizeof *instance);
    if (!instance)
        return bw_sim_unlock(BW_SIM_OUT_OF_MEMORY);
    *instance = (struct instance){.next = instances, .graph = graph};
    graph->holders++;
    *made = instances = instance;
    return bw_sim_unlock(BW_SIM_OK);
}

/* The link that leads to an instance; it holds NULL if there is no such instance. */
static struct instance **find_instance(const void *handle)
{
    struct instance **link = &instances;
    while (*link && *link != handle)
        link = &(*link)->next;
    return link;
}

int bw_sim_instance_destroy(void *handle)
{
    pthread_mutex_lock(&bw_sim_engine_lock);
    struct instance **link = find_instance(handle);
    struct instance *instance = *link;
    if (!instance)
        return bw_sim_unlock(BW_SIM_INVALID_VALUE);
    *link = instance->next;
    bw_sim_graph_drop(instance->graph);
    free(instance);
    return bw_sim_unlock(BW_SIM_OK);
}

static int follow(struct bw_sim_stream *stream, struct bw_sim_point point)
{
    return bw_sim_engine_add(stream, &(struct bw_sim_work){.kind = BW_SIM_MARK, .after = point},
                             NULL, 0);
}

static int add_nodes(const struct bw_sim_graph *graph, struct bw_sim_stream **lanes)
{
    for (struct bw_sim_node *node = graph->first; node; node = node->next) {
        struct bw_sim_stream *lane = lanes[graph->branches ? node->lane : 0];
        struct bw_sim_point point = node->after ? node->after->launched : (struct bw_sim_point){0};
        if (node->awaits)
            BW_SIM_TRY(bw_sim_event_point(node->awaits, &point));
        BW_SIM_TRY(point.stream ? follow(lane, point)
                                : bw_sim_engine_add(lane, &node->work, node->data, node->bytes));
        bw_sim_count(BW_SIM_EVENT_ENTRIES, node->awaits || node->records);
        node->launched = bw_sim_end_of(lane);
        if (node->records)
            BW_SIM_TRY(bw_sim_event_set(node->records, node->launched));
    }
    return BW_SIM_OK;
}

static bool end_launch(struct bw_sim_context *context, void *graph)
{
    (void)context;
    bw_sim_graph_drop(*(void **)graph);
    return true;
}

/* The first lane runs on the caller's stream, and each other on a stream of its own. Those share
 * the hardware queues, so branches may run one after the other, as a real graph's may. A graph
 * knows nothing of the streams that it came from, so one without branches is a single lane. */
static int launch(struct instance *instance, struct bw_sim_stream *stream)
{
    struct bw_sim_graph *graph = instance->graph;
    struct bw_sim_stream *lanes[BW_SIM_LANES] = {stream};
    unsigned wanted = graph->branches ? graph->lane_count : 1;
    unsigned made = 1;
    while (made < wanted && (lanes[made] = bw_sim_stream_make(graph->lanes[made], false)))
        made++;
    int result = made < wanted ? BW_SIM_OUT_OF_MEMORY : follow(stream, instance->latest);
    if (result == BW_SIM_OK)
        result = add_nodes(graph, lanes);
    while (--made)
        bw_sim_stream_end(lanes[made]);
    BW_SIM_TRY(result);
    struct bw_sim_work last = {.kind = BW_SIM_CALL, .call = end_launch};
    BW_SIM_TRY(bw_sim_engine_add(stream, &last, &graph, sizeof(void *)));
    graph->holders++;
    instance->latest = bw_sim_end_of(stream);
    return BW_SIM_OK;
}

int bw_sim_instance_launch(struct bw_sim_context *context, void *handle, void *stream_handle)
{
    struct bw_sim_stream *stream = NULL;
    BW_SIM_TRY(bw_sim_lock_own_stream(context, stream_handle, &stream));
    if (stream->capture)
        return bw_sim_unlock(bw_sim_capture_spoil(stream, BW_SIM_CAPTURE_UNSUPPORTED));
    /* Only this may block: a graph of any size goes on whole. */
    int result = bw_sim_enqueue(stream, &(struct bw_sim_work){.kind = BW_SIM_MARK}, NULL, 0);
    struct instance *instance = *find_instance(handle);
    if (result == BW_SIM_OK)
        result = instance && instance->graph->lanes[0] == context ? launch(instance, stream)
                                                                  : BW_SIM_INVALID_VALUE;
    return bw_sim_unlock(result);
}
