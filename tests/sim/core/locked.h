/* What streams, events, captures and graphs need of each other, with bw_sim_engine_lock held. */
#ifndef BW_TESTS_SIM_CORE_LOCKED_H
#define BW_TESTS_SIM_CORE_LOCKED_H

#include "tests/sim/core/engine.h"

static inline int bw_sim_unlock(int result)
{
    pthread_mutex_unlock(&bw_sim_engine_lock);
    return result;
}

/* streams.c. The first two take the lock, and hold it only if they succeed. An own stream is one of
 * the context, and can be given work now. */
int bw_sim_lock_stream(struct bw_sim_context *context, const void *handle,
                       struct bw_sim_stream **stream);
int bw_sim_lock_own_stream(struct bw_sim_context *context, const void *handle,
                           struct bw_sim_stream **stream);
struct bw_sim_stream *bw_sim_stream_make(struct bw_sim_context *context, bool blocking);
void bw_sim_stream_end(struct bw_sim_stream *stream);
bool bw_sim_is_legacy(const struct bw_sim_stream *stream);
int bw_sim_enqueue(struct bw_sim_stream *stream, const struct bw_sim_work *work, const void *data,
                   size_t bytes);
int bw_sim_query(struct bw_sim_point point);

/* A graph is a list of nodes in the order of capture. Each stream that took part is a lane. */
#define BW_SIM_LANES 64

struct bw_sim_node {
    struct bw_sim_node *next;
    unsigned lane;
    const struct bw_sim_node *after; /* for a mark: the node that it waits for, if any */
    void *awaits;                 /* or the event that it waits for, as that stands at a launch */
    void *records;                /* the event that each launch records at this node */
    struct bw_sim_point launched; /* where the latest launch put it */
    struct bw_sim_work work;
    size_t bytes;
    max_align_t data[];
};

struct bw_sim_graph {
    struct bw_sim_graph *next;
    unsigned holders; /* the application, its instances, and their launches */
    enum {
        BW_SIM_GRAPH_GROWING,
        BW_SIM_GRAPH_WHOLE,
        BW_SIM_GRAPH_DESTROYED,
    } state;
    bool branches; /* some of its work need not wait for all that was captured before it */
    unsigned lane_count;
    struct bw_sim_context *lanes[BW_SIM_LANES];
    struct bw_sim_node *first;
    struct bw_sim_node *last;
    struct bw_sim_reference *references;
};

/* events.c. An event that has been destroyed is BW_SIM_INVALID_HANDLE. */
int bw_sim_event_point(const void *handle, struct bw_sim_point *point);
int bw_sim_event_set(const void *handle, struct bw_sim_point point);

/* graphs.c */
struct bw_sim_graph *bw_sim_graph_make(void);
void bw_sim_graph_drop(struct bw_sim_graph *graph);

/* How much of each lane's work comes before some place in a capture. */
struct bw_sim_progress {
    unsigned nodes[BW_SIM_LANES];
};

/* What an event holds when it was recorded during a capture. */
struct bw_sim_place {
    uint64_t capture; /* its id, or 0 */
    const struct bw_sim_node *node;
    struct bw_sim_progress seen;
};

/* capture.c. All but the last two need a stream that is capturing. */
int bw_sim_capture_work(struct bw_sim_stream *stream, const struct bw_sim_work *work,
                        const void *data, size_t bytes);
int bw_sim_capture_place(struct bw_sim_stream *stream, struct bw_sim_place *place);
int bw_sim_capture_spoil(struct bw_sim_stream *stream, int result); /* returns `result` */

/* Later work on the stream follows a place, which draws the stream into that capture. */
int bw_sim_capture_follow(struct bw_sim_stream *stream, const struct bw_sim_place *place);
int bw_sim_check_unsafe(void); /* as bw_sim_unsafe_call() */

#endif
