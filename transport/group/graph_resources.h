/*
 * Graph resources: the plans and operations that graphs have captured, kept until the graphs are
 * destroyed. A replay that needs the CPU asks for it by writing a token to the replay work FIFO.
 */
#ifndef BW_TRANSPORT_GROUP_GRAPH_RESOURCES_H
#define BW_TRANSPORT_GROUP_GRAPH_RESOURCES_H

#include "transport/group/coll_state.h"

struct bw_captured_ops;

/* Keeps the group's GPU resources while the graph that `stream` is capturing exists. The device is
 * entered. */
byway_status bw_graphs_add(struct bw_coll *coll, uint64_t capture, void *stream);

/* For a graph that has been added. On success it owns the call's plan, or the captured operations.
 */
byway_status bw_graphs_add_call(struct bw_coll *coll, uint64_t capture,
                                const struct bw_coll_call *coll_call, uint64_t *token);
byway_status bw_graphs_add_captured_ops(struct bw_coll *coll, uint64_t capture,
                                        struct bw_captured_ops *captured_ops, uint64_t *token);

/* For a graph that has been added: has the proxy poll while it exists. */
void bw_graphs_serve(struct bw_coll *coll, uint64_t capture);

/* Gives a word, which lasts as long as the group, that becomes 1 once the graph has gone. */
byway_status bw_graphs_watch(struct bw_coll *coll, uint64_t capture, const bw_u64 **gone);

/* While a graph exists that could replay the group's work, its GPU resources have to stay. */
bool bw_coll_has_graphs(byway_group *group);

/* The rest need the group's `lock`. */
bool bw_graphs_exist(struct bw_coll *coll);

/* The call whose replay is waiting at the replay work FIFO, or NULL. The work FIFO is reset for
 * that call. */
struct bw_coll_call *bw_graphs_due_call(struct bw_coll *coll);

/* Likewise the sends and receives that a replay is at, until they are ended or the group fails.
 * *begins is set the first time that a replay's are given. */
struct bw_captured_ops *bw_graphs_due_captured_ops(struct bw_coll *coll, bool *begins);
void bw_graphs_end_captured_ops(struct bw_coll *coll);

void bw_graphs_free(struct bw_coll *coll);

#endif
