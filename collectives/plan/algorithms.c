#include "collectives/plan/algorithms.h"

#include <limits.h>

#include "collectives/plan/exchange.h"
#include "collectives/plan/striped.h"
#include "collectives/plan/tree.h"

#define BOTH_BLOCKS (BW_REDUCE_BLOCKS | BW_SPREAD_BLOCKS)

/* A list of these ends with one that has no name. Some entry of each list applies to every job. */
struct algorithm {
    const char *name;
    bool (*write)(const struct bw_job *job); /* false, with nothing written, if it does not apply */
};

static const struct algorithm *cheapest(const struct algorithm *list, struct bw_job job)
{
    const struct algorithm *best = list;
    uint64_t least = UINT64_MAX;
    unsigned widening = job.writer->widening;
    for (; list->name; list++) {
        struct bw_writer pricer = {.widening = widening};
        job.writer = &pricer;
        if (list->write(&job) && pricer.stage_count <= BW_STAGES && pricer.time < least) {
            best = list;
            least = pricer.time;
        }
    }
    return best;
}

static const struct bw_team *near_of(const struct bw_job *job)
{
    return job->writer->plan ? &job->layout->near : &job->layout->slowest;
}

/* The second half of a flow that rests in `to` between its halves. */
static struct bw_flow way_out(struct bw_flow flow)
{
    return (struct bw_flow){flow.to, flow.to, flow.bytes, .pushes = flow.pushes};
}

/* No pattern needs to cross host memory where the team's line is mapped. */
static bool has_whole_mesh(const struct bw_team *team)
{
    return team->mapped[BW_MESH] == team->mapped[BW_LINE];
}

static bool is_one_team(const struct bw_layout *layout)
{
    return layout->nodes == 1 || layout->all.even;
}

static bool can_stripe(const struct bw_job *job)
{
    const struct bw_layout *layout = job->layout;
    return !is_one_team(layout) && job->flow.bytes && bw_striped_room(layout) <= USHRT_MAX;
}

/* All-reduce in a team. */

static bool in_one_shot(const struct bw_job *job)
{
    if (job->team->size > BW_FAN || !has_whole_mesh(job->team))
        return false;
    bw_write_one_shot(job->writer, job->team, &job->flow);
    return true;
}

static bool up_and_down(const struct bw_job *job)
{
    if (bw_goes_direct(job->team))
        return false;
    bw_write_team_tree(job->writer, job->team, &job->flow, job->team->size / 2, BW_WIDEST,
                       BW_REDUCE_UP | BW_SPREAD_DOWN);
    return true;
}

/* A binary tree over a network; or there and back along a line, and never over its bad link. */
static bool up_then_down(const struct bw_job *job)
{
    const struct bw_team *team = job->team;
    struct bw_flow back = way_out(job->flow);
    if (!team->open && (bw_goes_direct(team) || !team->geometries[BW_MESH].networked))
        return false;
    bw_write_team_tree(job->writer, team, &job->flow, 0, team->open ? 1 : 2, BW_REDUCE_UP);
    bw_write_team_tree(job->writer, team, &back, 0, team->open ? 1 : 2, BW_SPREAD_DOWN);
    return true;
}

static bool in_blocks(const struct bw_job *job)
{
    if (job->team->open || !job->block || 2 * job->team->size > USHRT_MAX)
        return false;
    bw_write_blocks(job->writer, job->team, &job->flow,
                    bw_cut_evenly(job->flow.bytes, job->team->size), BOTH_BLOCKS);
    return true;
}

static const struct algorithm team_all_reduces[] = {{"one shot", in_one_shot},
                                                    {"wide tree", up_and_down},
                                                    {"pipelined tree", up_then_down},
                                                    {"reduce-scatter and all-gather", in_blocks},
                                                    {NULL}};

/* All-reduce across nodes. */

/* The middle stages, in which the nodes' partial results meet. All columns choose by the size of
 * the first one's part, so that their plans have as many stages. */
static void meet_across(const struct bw_job *job, struct bw_team across, uint64_t at,
                        uint64_t bytes, uint64_t largest, bool takes_part)
{
    struct bw_job part = *job;
    part.team = &across;
    part.flow = (struct bw_flow){job->flow.to + at, job->flow.to + at, largest};
    const struct algorithm *algorithm = cheapest(team_all_reduces, part);
    if (job->writer->plan) {
        job->writer->plan->across = algorithm->name;
        part.flow.bytes = bytes;
        across.self = takes_part ? across.self : -1;
    }
    algorithm->write(&part);
}

static bool by_leaders(const struct bw_job *job)
{
    struct bw_flow out = way_out(job->flow);
    bw_write_team_tree(job->writer, near_of(job), &job->flow, 0, BW_WIDEST, BW_REDUCE_UP);
    meet_across(job, job->layout->across, 0, job->flow.bytes, job->flow.bytes,
                job->layout->near.self == 0);
    bw_write_team_tree(job->writer, near_of(job), &out, 0, BW_WIDEST, BW_SPREAD_DOWN);
    return true;
}

static bool by_columns(const struct bw_job *job)
{
    const struct bw_flow *flow = &job->flow;
    struct bw_cut cut = bw_cut_evenly(flow->bytes, job->layout->columns);
    uint64_t at = bw_block_at(&job->layout->near, cut, job->layout->near.self);
    uint64_t bytes = bw_block_bytes(flow, cut, at);
    struct bw_flow in = *flow;
    struct bw_flow out = way_out(*flow);
    if (!flow->bytes)
        return false;

    in.to = out.from = flow->to + at;
    bw_write_blocks(job->writer, near_of(job), &in, cut, BW_REDUCE_BLOCKS);
    meet_across(job, job->layout->across, at, bytes, bw_min(cut.block, flow->bytes), bytes);
    bw_write_blocks(job->writer, near_of(job), &out, cut, BW_SPREAD_BLOCKS);
    return true;
}

static unsigned halves_of(const struct bw_job *job)
{
    return job->call->operation == BYWAY_ALL_GATHER ? BW_SPREAD_BLOCKS : BW_REDUCE_BLOCKS;
}

static bool all_reduce_by_stripes(const struct bw_job *job)
{
    const struct bw_layout *layout = job->layout;
    if (!can_stripe(job))
        return false;
    bw_write_striped_ring(job->writer, layout, &job->flow,
                          bw_cut_evenly(job->flow.bytes, layout->nodes * layout->columns),
                          BOTH_BLOCKS);
    return true;
}

/* The layout of a group that had only the nodes of this rank's section. */
static struct bw_layout own_section(const struct bw_layout *layout)
{
    struct bw_layout section = *layout;
    int first = layout->node - layout->node % layout->section_size;
    section.nodes = section.across.size = layout->section_size;
    section.node -= first;
    section.across.self -= section.across.self < 0 ? 0 : first;
    section.across.ranks += first;
    section.across.starts = section.starts += first;
    return section;
}

/* The ranks that have this one's place in each section. */
static struct bw_team counterparts(const struct bw_layout *layout)
{
    struct bw_team team = layout->across;
    team.size = layout->nodes / layout->section_size;
    team.ranks = layout->counterparts + layout->node % layout->section_size * team.size;
    team.self = layout->node / layout->section_size;
    team.starts = layout->section_starts;
    return team;
}

/* As by_columns(), with a section in place of a node. Most of the data then goes round short rings,
 * in large blocks, and overlaps the work within the nodes. */
static bool by_sections(const struct bw_job *job)
{
    const struct bw_layout *layout = job->layout;
    const struct bw_flow *flow = &job->flow;
    if (layout->section_size == 1 || !can_stripe(job))
        return false;

    struct bw_layout section = own_section(layout);
    struct bw_flow out = way_out(*flow);
    struct bw_cut cut = bw_cut_evenly(flow->bytes, section.nodes * layout->columns);
    uint64_t at = cut.block * (section.node * layout->columns + layout->near.self);
    uint64_t bytes = layout->across.self < 0 ? 0 : bw_block_bytes(flow, cut, at);
    bw_write_striped_ring(job->writer, &section, flow, cut, BW_REDUCE_BLOCKS);
    meet_across(job, counterparts(layout), at, bytes, bw_min(cut.block, flow->bytes), bytes);
    bw_write_striped_ring(job->writer, &section, &out, cut, BW_SPREAD_BLOCKS);
    return true;
}

static const struct algorithm node_all_reduces[] = {{"leaders", by_leaders},
                                                    {"columns", by_columns},
                                                    {"striped ring", all_reduce_by_stripes},
                                                    {"striped sections", by_sections},
                                                    {NULL}};

static const struct algorithm *all_reduces(const struct bw_layout *layout)
{
    return is_one_team(layout) ? team_all_reduces : node_all_reduces;
}

/* All-gather and reduce-scatter. */

/* Across nodes it sends every block through one NIC of each, so it is for where nothing else does.
 */
static bool blocks_by_rank(const struct bw_job *job)
{
    if (can_stripe(job) && job->writer->widening == 1)
        return false;
    bw_write_blocks(job->writer, &job->layout->all, &job->flow, (struct bw_cut){job->block, true},
                    halves_of(job));
    return true;
}

static bool blocks_by_stripes(const struct bw_job *job)
{
    if (!can_stripe(job))
        return false;
    bw_write_striped_ring(job->writer, job->layout, &job->flow, (struct bw_cut){job->block, true},
                          halves_of(job));
    return true;
}

static bool by_doubling(const struct bw_job *job)
{
    const struct bw_team *all = &job->layout->all;
    if (bw_goes_direct(all) || !has_whole_mesh(all) ||
        job->block > all->geometries[BW_MESH].shape.slot_bytes)
        return false;
    bw_write_doubling(job->writer, job->layout, &job->flow, job->block);
    return true;
}

static bool through_scratch(const struct bw_job *job)
{
    const struct bw_layout *layout = job->layout;
    if (bw_goes_direct(&layout->all) || job->flow.bytes > BW_SCRATCH || layout->lacks_scratch)
        return false;

    struct bw_job whole = *job;
    whole.flow = (struct bw_flow){job->flow.from, job->scratch, job->flow.bytes, job->flow.scale};
    cheapest(all_reduces(layout), whole)->write(&whole);
    if (bw_write_stage(job->writer, &layout->slowest.geometries[BW_MESH],
                       &(struct bw_demand){job->block, 1, .moves = 1, .touched = 2}))
        bw_write_copy(job->writer, job->scratch + layout->rank * job->block, job->flow.to,
                      job->block);
    return true;
}

static const struct algorithm all_gathers[] = {{"blocks", blocks_by_rank},
                                               {"striped ring", blocks_by_stripes},
                                               {"doubling", by_doubling},
                                               {NULL}};

static const struct algorithm reduce_scatters[] = {{"blocks", blocks_by_rank},
                                                   {"striped ring", blocks_by_stripes},
                                                   {"all-reduce", through_scratch},
                                                   {NULL}};

/* Reduce and broadcast. An all-reduce of integer averages is one of each, from the first rank. */

static bool along_tree(const struct bw_job *job, int fan)
{
    const byway_call *call = job->call;
    bool reduces = job->flow.scale || call->operation == BYWAY_REDUCE;
    bw_write_group_tree(job->writer, job->layout, &job->flow,
                        call->root < 0 ? job->layout->all.ranks[0] : call->root, fan,
                        reduces ? BW_REDUCE_UP : BW_SPREAD_DOWN);
    return true;
}

static bool along_wide_tree(const struct bw_job *job)
{
    return along_tree(job, BW_WIDEST);
}

static bool along_binary_tree(const struct bw_job *job)
{
    return job->layout->nodes > 1 && along_tree(job, 2);
}

static bool along_chain(const struct bw_job *job)
{
    return along_tree(job, 1);
}

static bool written_once(const struct bw_job *job)
{
    const struct bw_team *all = &job->layout->all;
    if (!bw_goes_direct(all) || !bw_team_multicasts(all))
        return false;
    bw_write_broadcast(job->writer, all, &job->flow, job->call->root);
    return true;
}

static bool along_striped_chain(const struct bw_job *job)
{
    if (!can_stripe(job))
        return false;
    if (job->call->operation == BYWAY_REDUCE)
        bw_write_striped_reduce(job->writer, job->layout, &job->flow, job->call->root);
    else
        bw_write_striped_broadcast(job->writer, job->layout, &job->flow, job->call->root, 1);
    return true;
}

static bool along_striped_tree(const struct bw_job *job)
{
    if (!can_stripe(job))
        return false;
    bw_write_striped_broadcast(job->writer, job->layout, &job->flow, job->call->root, 2);
    return true;
}

/* Each of these lists is the end of the one before. */
static const struct algorithm broadcasts[] = {{"multicast", written_once},
                                              {"striped tree", along_striped_tree},
                                              {"striped chain", along_striped_chain},
                                              {"wide tree", along_wide_tree},
                                              {"binary tree", along_binary_tree},
                                              {"chain", along_chain},
                                              {NULL}};
static const struct algorithm *const reduces = broadcasts + 2;
static const struct algorithm *const trees = broadcasts + 3;

/* Exact sums are wider than any buffer's elements, so one stage reduces and they stay on links. */
static void average_integers(struct bw_job job)
{
    struct bw_writer *writer = job.writer;
    byway_operation operation = job.call->operation;
    job.flow.scale = BW_MOVE_SCALE;
    job.flow.divide = BW_MOVE_DIVIDE;
    job.flow.lends = false;
    writer->widening = BW_WIDENING(job.call->type);
    const struct algorithm *algorithm =
        operation == BYWAY_REDUCE_SCATTER ? reduce_scatters : cheapest(trees, job);
    writer->plan->algorithm = algorithm->name;
    algorithm->write(&job);

    writer->widening = 1;
    job.flow = way_out(job.flow);
    if (operation == BYWAY_ALL_REDUCE)
        cheapest(trees, job)->write(&job);
}

/* All-to-all, gather and scatter. Whether unequal rails meet is known only once they have tried, so
 * an all-to-all does not ask them to. */

static bool forwards(const struct bw_job *job)
{
    const struct bw_layout *layout = job->layout;
    return job->call->operation == BYWAY_ALL_TO_ALL && layout->has_rails &&
           layout->columns <= BW_FAN && layout->nodes * layout->columns == layout->all.size;
}

static bool straight_to_owners(const struct bw_job *job)
{
    if (forwards(job))
        return false;
    bw_write_exchange(job->writer, job->layout, job->call, job->block);
    return true;
}

static bool over_rails(const struct bw_job *job)
{
    if (!forwards(job))
        return false;
    bw_write_forwarded_exchange(job->writer, job->layout, job->call, job->block);
    return true;
}

static const struct algorithm exchanges[] = {
    {"direct", straight_to_owners}, {"forwarded", over_rails}, {NULL}};

static const struct algorithm *algorithms_for(const struct bw_layout *layout,
                                              byway_operation operation)
{
    switch (operation) {
    case BYWAY_ALL_REDUCE:
    case BYWAY_BARRIER:
        return all_reduces(layout);
    case BYWAY_REDUCE:
        return reduces;
    case BYWAY_BROADCAST:
        return broadcasts;
    case BYWAY_ALL_GATHER:
        return all_gathers;
    case BYWAY_REDUCE_SCATTER:
        return reduce_scatters;
    default:
        return exchanges;
    }
}

void bw_write_cheapest(const struct bw_job *job)
{
    struct bw_coll_plan *plan = job->writer->plan;
    byway_operation operation = job->call->operation;
    /* With no data the ranks still meet, and so their calls are compared. */
    if (!job->block && operation != BYWAY_ALL_TO_ALL_UNEVEN)
        operation = BYWAY_BARRIER;
    if (job->block && plan->arithmetic.combine == BW_AVERAGE &&
        !BW_IS_FLOAT(plan->arithmetic.type)) {
        average_integers(*job);
        return;
    }

    /* Programs repeat their calls, and pricing would be much of a small one's time. */
    const struct algorithm *list = algorithms_for(job->layout, operation);
    _Atomic uint64_t *last = &job->layout->choices[operation];
    uint64_t choice = atomic_load_explicit(last, memory_order_relaxed);
    if (!choice || choice >> 8 != job->block) {
        choice = job->block << 8 | (cheapest(list, *job) - list + 1);
        atomic_store_explicit(last, choice, memory_order_relaxed);
    }
    plan->algorithm = list[(choice & 0xFF) - 1].name;
    list[(choice & 0xFF) - 1].write(job);
}
