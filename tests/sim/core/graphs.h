/* Capturing a stream's work as a graph, and replaying it. */
#ifndef BW_TESTS_SIM_CORE_GRAPHS_H
#define BW_TESTS_SIM_CORE_GRAPHS_H

#include "tests/sim/core/context.h"

/* Both have the numbers that CUDA and HIP share. */
enum bw_sim_capture_mode {
    BW_SIM_CAPTURE_GLOBAL,
    BW_SIM_CAPTURE_THREAD_LOCAL,
    BW_SIM_CAPTURE_RELAXED,
};

enum bw_sim_capture_status {
    BW_SIM_NOT_CAPTURING,
    BW_SIM_CAPTURING,
    BW_SIM_CAPTURE_SPOILT,
};

int bw_sim_capture_begin(struct bw_sim_context *context, void *handle, int mode);
int bw_sim_capture_end(struct bw_sim_context *context, void *handle, void **graph);

/* `id` and `graph` may be NULL, and are set only during a capture. */
int bw_sim_capture_info(struct bw_sim_context *context, void *handle, int *status,
                        unsigned long long *id, void **graph);
int bw_sim_capture_exchange_mode(int *mode);

/* For a call that a graph would miss, such as allocating. If some capture's mode forbids that on
 * this thread, it fails, and spoils the capture. */
int bw_sim_unsafe_call(void);

/* For a call that a capturing stream never allows. */
int bw_sim_refuse_capturing(struct bw_sim_context *context, void *handle);

/* The same, but it allows the stream that began the capture. */
int bw_sim_refuse_branch(struct bw_sim_context *context, void *handle);

/* A tip stands for a capturing stream's last nodes, until it gets more; else it is NULL. After a
 * join, work on another stream of that capture follows them. */
const void *bw_sim_capture_tip(struct bw_sim_context *context, void *handle);
int bw_sim_capture_join(struct bw_sim_context *context, void *handle, const void *tip);

/* Nodes for events that are outside the capture. A wait goes on the stream that `tip` stands for.
 */
int bw_sim_graph_add_wait(void *graph, const void *tip, void *event);

/* A record follows `tip`, and nothing follows it. It can be made to follow a later tip of the same
 * stream as well. */
int bw_sim_graph_add_record(void *graph, const void *tip, void *event, void **node);
int bw_sim_graph_add_edge(void *graph, const void *tip, void *node);

int bw_sim_graph_destroy(void *graph);
int bw_sim_graph_instantiate(void *graph, void **instance);
int bw_sim_instance_launch(struct bw_sim_context *context, void *instance, void *handle);
int bw_sim_instance_destroy(void *instance);

/* User objects. `destroy` runs on a thread of its own after the last reference has gone. A graph's
 * references last until it, its instances and their launches have all ended. */
int bw_sim_object_create(void (*destroy)(void *), void *argument, unsigned references,
                         void **object);
int bw_sim_graph_retain(void *graph, void *object, unsigned references, bool move);

#endif
