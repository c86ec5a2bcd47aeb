#include "transport/exec/kernel/collectives.h"

#include <string.h>

#include "transport/exec/kernel/work.h"
#include "transport/group/device_layout.h"
#include "transport/path/mapped/registry.h"

/* Below this, the hellos and asking the driver about a registration cost more than they save. */
#define IN_PLACE (256 * BW_KIB)

_Static_assert(BW_SEGMENT_WORDS / BW_WORDS(struct bw_move) <= UINT8_MAX,
               "a segment counts its moves in a byte");

/* A segment while it is being filled. */
struct draft {
    const struct bw_coll_call *coll_call;
    const struct bw_stage *stage;
    struct bw_segment_parts parts;
    unsigned bindings[BW_SEGMENT_CONNECTORS];
    struct bw_connector connectors[BW_SEGMENT_CONNECTORS];
    struct bw_move moves[BW_SEGMENT_WORDS / BW_WORDS(struct bw_move)];
    struct bw_work_edge edges[BW_SEGMENT_WORDS];
};

static bool may_go_in_place(const struct bw_stage *stage, const struct bw_fifo_binding *binding)
{
    return !stage->ll && !binding->fifo->flags && stage->span >= IN_PLACE && stage->widening == 1;
}

static bool announces(const struct bw_stage *stage, const struct bw_fifo_binding *binding)
{
    return may_go_in_place(stage, binding) &&
           binding->flags & (binding->conn->role == BW_SENDER ? BW_MOVE_OFFER : BW_MOVE_PUSHED);
}

/* Not in a graph, which can outlive a registration; nor where a fence in a running kernel does not
 * make the buffers coherent. */
static uint64_t lend(const struct bw_coll_call *coll_call, const struct bw_conn *conn)
{
    const struct bw_coll_plan *plan = coll_call->plan;
    byway_group *group = plan->group;
    if (!coll_call->ticket || group->device->id.coarse_grained)
        return 0;

    pthread_mutex_lock(&group->registry.lock);
    uint64_t address = conn->role == BW_SENDER
                           ? bw_registry_lend_to_call(conn->peer, plan->input, plan->input_bytes,
                                                      coll_call->ticket)
                           : bw_registry_lend_to_call(conn->peer, plan->output, plan->output_bytes,
                                                      coll_call->ticket);
    if (address)
        bw_store(&group->coll->has_lent, 1);
    pthread_mutex_unlock(&group->registry.lock);
    return address;
}

/* See BW_SEGMENT_MERGES. With fewer chunks than this there is nothing to gain. */
static bool lends_all(const struct bw_stage *stage)
{
    bool all = stage->is_mesh && stage->span > 2 * BW_SLOTS * stage->chunk;
    for (const struct bw_fifo_binding *binding = stage->bindings;
         all && binding < stage->bindings + stage->binding_count; binding++)
        all = may_go_in_place(stage, binding) && (binding->lent || !announces(stage, binding));
    for (const struct bw_move *move = stage->moves; all && move < stage->moves + stage->move_count;
         move++)
        all = (!move->to_count || move->flags & (BW_MOVE_OFFER | BW_MOVE_PUSH)) &&
              (!move->from_count || move->flags & (BW_MOVE_PULL | BW_MOVE_PUSHED));
    return all;
}

static struct bw_connector describe_binding(const struct draft *draft,
                                            const struct bw_fifo_binding *binding)
{
    const struct bw_conn *conn = binding->conn;
    struct bw_connector connector = bw_connector_for(conn, binding->fifo);
    bool sends = conn->role == BW_SENDER;
    connector.position = binding->position;
    connector.stride = binding->stride;
    if (draft->stage->ll)
        connector.lent =
            (sends ? connector.near : connector.far) + offsetof(struct bw_fifo_flags, ll_head);
    if (may_go_in_place(draft->stage, binding))
        connector.flags |= BW_CONNECTOR_ZERO_COPY;
    if (announces(draft->stage, binding)) {
        connector.flags |= BW_CONNECTOR_ANNOUNCES;
        connector.lent = binding->lent;
    }
    if (conn->peer->remote)
        connector.flags |= BW_CONNECTOR_EMPTY;
    return connector;
}

/* The connector's index, or the next one if the segment does not have it yet. */
static unsigned find_connector(const struct draft *draft, unsigned binding)
{
    unsigned index = 0;
    while (index < draft->parts.head.connector_count && draft->bindings[index] != binding)
        index++;
    return index;
}

static bool has_room_for(const struct draft *draft, const struct bw_stage_edge *edges,
                         unsigned count)
{
    const struct bw_segment *head = &draft->parts.head;
    unsigned connectors = head->connector_count;
    for (unsigned i = 0; i < count; i++)
        connectors += find_connector(draft, edges[i].binding) == head->connector_count;
    return bw_segment_words(connectors, head->move_count + 1, draft->parts.edge_count + count) <=
           BW_SEGMENT_WORDS;
}

static void add_edge(struct draft *draft, const struct bw_stage_edge *edge,
                     struct bw_weights weights)
{
    const struct bw_fifo_binding *binding = &draft->stage->bindings[edge->binding];
    unsigned index = find_connector(draft, edge->binding);
    struct bw_connector *connector = &draft->connectors[index];
    if (index == draft->parts.head.connector_count) {
        draft->parts.head.connector_count++;
        draft->bindings[index] = edge->binding;
        *connector = describe_binding(draft, binding);
    }
    draft->edges[draft->parts.edge_count++] =
        (struct bw_work_edge){edge->order, index, {weights.theirs, weights.own}};
    if (edge->order + 1 < binding->stride)
        return;

    connector->advance = binding->advance;
    if (binding->conn->peer->remote) {
        connector->flags |= BW_CONNECTOR_ANNOUNCES;
        connector->lent = binding->window;
    }
    /* A hello must have been read before the next. */
    if (binding->conn->role == BW_SENDER && connector->flags & BW_CONNECTOR_ANNOUNCES)
        connector->flags |= BW_CONNECTOR_DRAINS;
}

static void add_move(struct draft *draft, const struct bw_move *move,
                     const struct bw_stage_edge *edges)
{
    struct bw_move *copy = &draft->moves[draft->parts.head.move_count++];
    *copy = *move;
    copy->from = draft->parts.edge_count;
    copy->to = copy->from + move->from_count;
    for (unsigned i = 0; i < move->from_count; i++)
        add_edge(draft, &edges[i], draft->stage->weights[move->from + i]);
    for (unsigned i = 0; i < move->to_count; i++)
        add_edge(draft, &edges[move->from_count + i], (struct bw_weights){0});
}

static unsigned blocks_for(const byway_group *group, const struct bw_stage *stage)
{
    /* The rest of the rank's share of its GPU is left for its sends and receives. */
    uint64_t most = bw_min(bw_max(group->kernel.resident_blocks * 3 / 4, 1), BW_BLOCKS);
    return bw_min(bw_min(bw_chunk_count(stage->longest, stage->chunk), stage->lanes),
                  bw_blocks_allowed(group, most));
}

static void add_stage(struct bw_work *work, const struct bw_coll_call *coll_call, unsigned index)
{
    const struct bw_coll_plan *plan = coll_call->plan;
    const struct bw_stage *stage = &plan->stages[index];
    struct draft draft;
    draft.coll_call = coll_call;
    draft.stage = stage;
    draft.parts = (struct bw_segment_parts){
        {.seal = plan->seal,
         .span = stage->span,
         .chunks = bw_chunk_count(stage->longest, stage->chunk),
         .input = plan->input,
         .output = plan->output,
         .chunk = stage->chunk,
         .lanes = stage->lanes,
         .blocks = blocks_for(work->group, stage),
         .index = index,
         .flags = (stage->ll ? BW_SEGMENT_LL : 0) |
                  (stage->networked ? BW_SEGMENT_NETWORKED | BW_SEGMENT_ANNOUNCES : 0),
         .widening = stage->widening},
        draft.connectors,
        draft.moves,
        draft.edges};
    for (struct bw_fifo_binding *binding = stage->bindings;
         binding < stage->bindings + stage->binding_count; binding++) {
        if (!announces(stage, binding))
            continue;
        binding->lent = lend(coll_call, binding->conn);
        draft.parts.head.flags |= BW_SEGMENT_ANNOUNCES;
    }

    if (lends_all(stage))
        draft.parts.head.flags |= BW_SEGMENT_MERGES;

    const struct bw_stage_edge *edges = stage->edges;
    for (const struct bw_move *move = stage->moves; move < stage->moves + stage->move_count;
         move++) {
        if (!has_room_for(&draft, edges, move->from_count + move->to_count)) {
            bw_work_add_segment(work, &draft.parts);
            draft.parts.head.connector_count = draft.parts.head.move_count = 0;
            draft.parts.edge_count = 0;
        }
        add_move(&draft, move, edges);
        edges += move->from_count + move->to_count;
    }
    draft.parts.head.flags |= BW_SEGMENT_LAST;
    bw_work_add_segment(work, &draft.parts);
}

byway_status bw_kernel_collective(struct bw_coll *coll, const struct bw_coll_call *coll_call,
                                  void *stream)
{
    const struct bw_coll_plan *plan = coll_call->plan;
    byway_group *group = plan->group;
    struct bw_run run = {.counters = bw_coll_counters_on_gpu(group, 0),
                         .sync = bw_sync_on_gpu(group, NULL),
                         .number = coll_call->number,
                         .number_at = group->device_memory.positions_on_gpu,
                         .seal = plan->seal,
                         .index = bw_first_stage(plan),
                         .completes = coll_call->ticket,
                         .arithmetic = plan->arithmetic,
                         .flags = coll_call->number ? 0 : BW_RUN_LATE};
    memcpy(run.summary, &plan->summary, sizeof run.summary);
    BW_EACH_STAGE (index, plan) {
        run.stage_count++;
        run.blocks = bw_max(run.blocks, blocks_for(group, &plan->stages[index]));
    }

    struct bw_work work;
    bw_work_begin(&work, group, 1);
    work.args.checks_hold = coll->checks_hold;
    bw_work_add_run(&work, &run);
    BW_EACH_STAGE (index, plan)
        add_stage(&work, coll_call, index);
    return bw_work_launch(&work, stream, plan->capture,
                          &(struct bw_run_end){&coll->counters->completed, coll_call->ticket});
}
