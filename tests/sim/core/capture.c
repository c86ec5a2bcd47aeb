/* Stream capture, and the calls that spoil it. bw_sim_engine_lock guards all of it. */
#include <stdlib.h>
#include <string.h>

#include "tests/sim/core/graphs.h"
#include "tests/sim/core/locked.h"

struct bw_sim_capture {
    struct bw_sim_capture *next;
    uint64_t id;
    enum bw_sim_capture_mode mode;
    pthread_t thread;
    bool spoilt;
    struct bw_sim_graph *graph;
    struct bw_sim_stream *streams[BW_SIM_LANES]; /* the first began it */
    struct bw_sim_progress seen[BW_SIM_LANES];
};

static struct bw_sim_capture *captures;
static uint64_t last_id;
static _Thread_local int thread_mode;

static bool is_mode(int mode)
{
    return mode >= BW_SIM_CAPTURE_GLOBAL && mode <= BW_SIM_CAPTURE_RELAXED;
}

static bool is_ours(const struct bw_sim_capture *capture)
{
    return pthread_equal(capture->thread, pthread_self());
}

static int add_lane(struct bw_sim_capture *capture, struct bw_sim_stream *stream)
{
    struct bw_sim_graph *graph = capture->graph;
    if (graph->lane_count == BW_SIM_LANES)
        return BW_SIM_OUT_OF_MEMORY;
    stream->capture = capture;
    stream->lane = graph->lane_count++;
    capture->streams[stream->lane] = stream;
    graph->lanes[stream->lane] = stream->context;
    return BW_SIM_OK;
}

static int begin(struct bw_sim_stream *stream, int mode)
{
    if (bw_sim_is_legacy(stream))
        return BW_SIM_CAPTURE_UNSUPPORTED;
    if (stream->capture)
        return BW_SIM_ILLEGAL_STATE;
    struct bw_sim_capture *capture = malloc(sizeof *capture);
    struct bw_sim_graph *graph = capture ? bw_sim_graph_make() : NULL;
    if (!graph) {
        free(capture);
        return BW_SIM_OUT_OF_MEMORY;
    }
    *capture = (struct bw_sim_capture){
        .next = captures, .id = ++last_id, .mode = mode, .thread = pthread_self(), .graph = graph};
    captures = capture;
    return add_lane(capture, stream);
}

int bw_sim_capture_begin(struct bw_sim_context *context, void *handle, int mode)
{
    struct bw_sim_stream *stream = NULL;
    if (!is_mode(mode))
        return BW_SIM_INVALID_VALUE;
    BW_SIM_TRY(bw_sim_lock_own_stream(context, handle, &stream));
    return bw_sim_unlock(begin(stream, mode));
}

static int verdict_on(const struct bw_sim_capture *capture)
{
    if (capture->spoilt)
        return BW_SIM_CAPTURE_INVALIDATED;
    for (unsigned lane = 0; lane < capture->graph->lane_count; lane++)
        if (capture->seen[0].nodes[lane] != capture->seen[lane].nodes[lane])
            return BW_SIM_CAPTURE_UNJOINED;
    return BW_SIM_OK;
}

static int end(struct bw_sim_stream *stream, void **graph)
{
    struct bw_sim_capture *capture = stream->capture;
    if (!capture)
        return BW_SIM_ILLEGAL_STATE;
    if (stream->lane != 0)
        return bw_sim_capture_spoil(stream, BW_SIM_CAPTURE_UNMATCHED);
    if (capture->mode != BW_SIM_CAPTURE_RELAXED && !is_ours(capture))
        return bw_sim_capture_spoil(stream, BW_SIM_CAPTURE_WRONG_THREAD);
    int result = verdict_on(capture);
    for (unsigned lane = 0; lane < capture->graph->lane_count; lane++)
        capture->streams[lane]->capture = NULL;
    capture->graph->state = BW_SIM_GRAPH_WHOLE;
    if (result == BW_SIM_OK)
        *graph = capture->graph;
    else
        bw_sim_graph_drop(capture->graph);
    struct bw_sim_capture **link = &captures;
    while (*link != capture)
        link = &(*link)->next;
    *link = capture->next;
    free(capture);
    return result;
}

int bw_sim_capture_end(struct bw_sim_context *context, void *handle, void **graph)
{
    struct bw_sim_stream *stream = NULL;
    *graph = NULL;
    BW_SIM_TRY(bw_sim_lock_stream(context, handle, &stream));
    return bw_sim_unlock(end(stream, graph));
}

static bool blocking_stream_captures(const struct bw_sim_context *context)
{
    for (const struct bw_sim_capture *capture = captures; capture; capture = capture->next)
        for (unsigned lane = 0; lane < capture->graph->lane_count; lane++)
            if (capture->streams[lane]->context == context && capture->streams[lane]->blocking)
                return true;
    return false;
}

int bw_sim_capture_info(struct bw_sim_context *context, void *handle, int *status,
                        unsigned long long *id, void **graph)
{
    struct bw_sim_stream *stream = NULL;
    BW_SIM_TRY(bw_sim_lock_stream(context, handle, &stream));
    const struct bw_sim_capture *capture = stream->capture;
    if (bw_sim_is_legacy(stream) && blocking_stream_captures(context))
        return bw_sim_unlock(BW_SIM_CAPTURE_IMPLICIT);
    *status = !capture          ? BW_SIM_NOT_CAPTURING
              : capture->spoilt ? BW_SIM_CAPTURE_SPOILT
                                : BW_SIM_CAPTURING;
    if (*status == BW_SIM_CAPTURING && id)
        *id = capture->id;
    if (*status == BW_SIM_CAPTURING && graph)
        *graph = capture->graph;
    return bw_sim_unlock(BW_SIM_OK);
}

int bw_sim_capture_exchange_mode(int *mode)
{
    int before = thread_mode;
    if (!is_mode(*mode))
        return BW_SIM_INVALID_VALUE;
    thread_mode = *mode;
    *mode = before;
    return BW_SIM_OK;
}

int bw_sim_capture_spoil(struct bw_sim_stream *stream, int result)
{
    stream->capture->spoilt = true;
    return result;
}

static bool forbids_unsafe_calls(const struct bw_sim_capture *capture)
{
    if (thread_mode == BW_SIM_CAPTURE_RELAXED || capture->mode == BW_SIM_CAPTURE_RELAXED)
        return false;
    return is_ours(capture) ||
           (thread_mode == BW_SIM_CAPTURE_GLOBAL && capture->mode == BW_SIM_CAPTURE_GLOBAL);
}

int bw_sim_check_unsafe(void)
{
    int result = BW_SIM_OK;
    for (struct bw_sim_capture *capture = captures; capture; capture = capture->next)
        if (forbids_unsafe_calls(capture))
            result = bw_sim_capture_spoil(capture->streams[0], BW_SIM_CAPTURE_UNSUPPORTED);
    return result;
}

int bw_sim_unsafe_call(void)
{
    pthread_mutex_lock(&bw_sim_engine_lock);
    return bw_sim_unlock(bw_sim_check_unsafe());
}

int bw_sim_refuse_capturing(struct bw_sim_context *context, void *handle)
{
    struct bw_sim_stream *stream = NULL;
    BW_SIM_TRY(bw_sim_lock_stream(context, handle, &stream));
    return bw_sim_unlock(stream->capture ? bw_sim_capture_spoil(stream, BW_SIM_CAPTURE_UNSUPPORTED)
                                         : BW_SIM_OK);
}

int bw_sim_refuse_branch(struct bw_sim_context *context, void *handle)
{
    struct bw_sim_stream *stream = NULL;
    BW_SIM_TRY(bw_sim_lock_stream(context, handle, &stream));
    return bw_sim_unlock(stream->capture && stream->lane
                             ? bw_sim_capture_spoil(stream, BW_SIM_CAPTURE_UNSUPPORTED)
                             : BW_SIM_OK);
}

static bool follows_all(const struct bw_sim_stream *stream)
{
    const struct bw_sim_capture *capture = stream->capture;
    bool follows = stream->context == capture->graph->lanes[0];
    for (unsigned lane = 0; lane < capture->graph->lane_count; lane++)
        follows &= capture->seen[stream->lane].nodes[lane] == capture->seen[lane].nodes[lane];
    return follows;
}

int bw_sim_capture_work(struct bw_sim_stream *stream, const struct bw_sim_work *work,
                        const void *data, size_t bytes)
{
    struct bw_sim_graph *graph = stream->capture->graph;
    if (stream->capture->spoilt)
        return BW_SIM_CAPTURE_INVALIDATED;
    if (work->kind == BW_SIM_CALL)
        return bw_sim_capture_spoil(stream, BW_SIM_CAPTURE_UNSUPPORTED);
    struct bw_sim_node *node = malloc(sizeof *node + bytes);
    if (!node)
        return bw_sim_capture_spoil(stream, BW_SIM_OUT_OF_MEMORY);
    *node = (struct bw_sim_node){.lane = stream->lane, .work = *work, .bytes = bytes};
    if (bytes)
        memcpy(node->data, data, bytes);
    *(graph->last ? &graph->last->next : &graph->first) = node;
    graph->last = node;
    graph->branches |= work->kind != BW_SIM_MARK && !follows_all(stream);
    stream->capture->seen[stream->lane].nodes[stream->lane] += work->kind != BW_SIM_MARK;
    return BW_SIM_OK;
}

static const struct bw_sim_work mark = {.kind = BW_SIM_MARK};

int bw_sim_capture_place(struct bw_sim_stream *stream, struct bw_sim_place *place)
{
    const struct bw_sim_capture *capture = stream->capture;
    BW_SIM_TRY(bw_sim_capture_work(stream, &mark, NULL, 0));
    *place = (struct bw_sim_place){capture->id, capture->graph->last, capture->seen[stream->lane]};
    return BW_SIM_OK;
}

int bw_sim_capture_follow(struct bw_sim_stream *stream, const struct bw_sim_place *place)
{
    struct bw_sim_capture *capture = captures;
    while (capture && capture->id != place->capture)
        capture = capture->next;
    if (!capture)
        return BW_SIM_INVALID_VALUE;
    if (bw_sim_is_legacy(stream))
        return bw_sim_capture_spoil(capture->streams[0], BW_SIM_CAPTURE_IMPLICIT);
    if (!stream->capture)
        BW_SIM_TRY(add_lane(capture, stream));
    if (stream->capture != capture) {
        capture->spoilt = true;
        return bw_sim_capture_spoil(stream, BW_SIM_CAPTURE_MERGE);
    }
    BW_SIM_TRY(bw_sim_capture_work(stream, &mark, NULL, 0));
    capture->graph->last->after = place->node;
    unsigned *seen = capture->seen[stream->lane].nodes;
    for (unsigned lane = 0; lane < BW_SIM_LANES; lane++)
        seen[lane] = (unsigned)bw_max(seen[lane], place->seen.nodes[lane]);
    return BW_SIM_OK;
}

static int join(struct bw_sim_stream *stream, const void *tip)
{
    const struct bw_sim_capture *capture = stream->capture;
    struct bw_sim_place place;
    if (!capture)
        return BW_SIM_ILLEGAL_STATE;
    for (unsigned lane = 0; lane < capture->graph->lane_count; lane++) {
        if (capture->streams[lane] != tip)
            continue;
        BW_SIM_TRY(bw_sim_capture_place(capture->streams[lane], &place));
        return bw_sim_capture_follow(stream, &place);
    }
    return BW_SIM_INVALID_VALUE;
}

int bw_sim_capture_join(struct bw_sim_context *context, void *handle, const void *tip)
{
    struct bw_sim_stream *stream = NULL;
    BW_SIM_TRY(bw_sim_lock_stream(context, handle, &stream));
    return bw_sim_unlock(join(stream, tip));
}

/* Puts a mark on the stream that `tip` stands for. Holds the lock only if it succeeds. */
static int lock_and_mark(const void *graph, const void *tip, struct bw_sim_node **node)
{
    pthread_mutex_lock(&bw_sim_engine_lock);
    const struct bw_sim_capture *capture = captures;
    while (capture && capture->graph != graph)
        capture = capture->next;
    for (unsigned lane = 0; capture && lane < capture->graph->lane_count; lane++) {
        if (capture->streams[lane] != tip)
            continue;
        int result = bw_sim_capture_work(capture->streams[lane], &mark, NULL, 0);
        *node = capture->graph->last;
        return result == BW_SIM_OK ? result : bw_sim_unlock(result);
    }
    return bw_sim_unlock(BW_SIM_INVALID_VALUE);
}

int bw_sim_graph_add_wait(void *graph, const void *tip, void *event)
{
    struct bw_sim_node *node = NULL;
    BW_SIM_TRY(lock_and_mark(graph, tip, &node));
    node->awaits = event;
    return bw_sim_unlock(BW_SIM_OK);
}

int bw_sim_graph_add_record(void *graph, const void *tip, void *event, void **handle)
{
    struct bw_sim_node *node = NULL;
    BW_SIM_TRY(lock_and_mark(graph, tip, &node));
    node->records = event;
    *handle = node;
    return bw_sim_unlock(BW_SIM_OK);
}

/* Of a launch's records of one event, the last stands. */
int bw_sim_graph_add_edge(void *graph, const void *tip, void *handle)
{
    struct bw_sim_node *node = NULL;
    BW_SIM_TRY(lock_and_mark(graph, tip, &node));
    const struct bw_sim_node *first = ((struct bw_sim_graph *)graph)->first;
    while (first && first != handle)
        first = first->next;
    if (!first || !first->records || first->lane != node->lane)
        return bw_sim_unlock(BW_SIM_INVALID_VALUE);
    node->records = first->records;
    return bw_sim_unlock(BW_SIM_OK);
}

const void *bw_sim_capture_tip(struct bw_sim_context *context, void *handle)
{
    struct bw_sim_stream *stream = NULL;
    if (bw_sim_lock_stream(context, handle, &stream) != BW_SIM_OK)
        return NULL;
    const void *tip = stream->capture ? stream : NULL;
    bw_sim_unlock(BW_SIM_OK);
    return tip;
}
