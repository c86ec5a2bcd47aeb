#include "collectives/plan/layout.h"

#include <float.h>
#include <stdlib.h>

#include "base/util.h"
#include "collectives/plan/ring.h"
#include "device/kernels/work.h"
#include "transport/path/link_table.h"
#include "transport/plan/plan.h"

/* For a team that has no links. */
static const struct bw_geometry unlimited = {
    {64 * BW_MIB, 0, BW_BLOCKS, 16 * BW_KIB}, UINT8_MAX, .multicasts = true};

/* A step's latency is a cache line's transfer, or else a driver call's or a network's. */
#define QUICK_STEP (8 * BW_KIB)
#define SLOW_STEP (128 * BW_KIB)

/* Between GPUs a step costs as much as many bytes do, unless one shot would cross a slow link. */
#define GPU_SHOT (512 * BW_KIB)

/* Between two ranks one shot sends no more than two do, and only reads more of the GPU's memory. */
#define PAIR_SHOT (2 * BW_MIB)

/* Host memory is shared by all the pairs that cross it, whatever one of them measures alone. */
#define MAPPED_WORTH 4

struct survey {
    const byway_group *group;
    bool on_device;
};

static bool is_mapped(const struct survey *survey, const struct bw_link_cost *link)
{
    return survey->on_device && link->mapped;
}

static double weight_of(const struct survey *survey, const struct bw_link_cost *link)
{
    double speed = link->gb_per_s[survey->on_device];
    speed = speed > 1e-3 ? (speed < 1e6 ? speed : 1e6) : 1e-3;
    return is_mapped(survey, link) ? speed * MAPPED_WORTH : speed;
}

static bool order_node(const struct survey *survey, int *ranks, int size)
{
    if (size < 3 || size > BW_RING_RANKS_MAX)
        return true;
    double *weights = calloc((size_t)size * size, sizeof *weights);
    if (!weights)
        return false;
    for (int a = 0; a < size; a++) {
        for (int b = 0; b < a; b++) {
            struct bw_link_cost link = bw_map_link(survey->group, ranks[a], ranks[b]);
            weights[a * size + b] = weights[b * size + a] = weight_of(survey, &link);
        }
    }
    int order[BW_RING_RANKS_MAX];
    bw_ring_find(weights, size, order);
    free(weights);
    for (int position = 0; position < size; position++)
        order[position] = ranks[order[position]];
    for (int position = 0; position < size; position++)
        ranks[position] = order[position];
    return true;
}

static uint64_t shot_for(const struct survey *survey, const struct bw_team *team)
{
    const struct bw_geometry *mesh = &team->geometries[BW_MESH];
    if (!survey->on_device || mesh->networked || !team->even)
        return 2 * team->step;
    if (team->size > 2)
        return GPU_SHOT;
    return mesh->ll_chunks ? PAIR_SHOT : UINT64_MAX; /* streams pay far more for a second step */
}

static struct bw_team survey_node(const struct survey *survey, const int *ranks, int size)
{
    bool may_map = survey->on_device && size > 1;
    struct bw_team team = {
        ranks, size, -1, {unlimited, unlimited, unlimited}, .mapped = {may_map, may_map, may_map}};
    double worst[] = {DBL_MAX, DBL_MAX, DBL_MAX};
    for (int a = 0; a < size; a++) {
        for (int b = 0; b < a; b++) {
            struct bw_link_cost link = bw_map_link(survey->group, ranks[a], ranks[b]);
            double weight = weight_of(survey, &link);
            enum bw_reach first = a - b == 1 ? BW_LINE : a - b == size - 1 ? BW_RING : BW_MESH;
            for (enum bw_reach reach = first; reach <= BW_MESH; reach++) {
                worst[reach] = weight < worst[reach] ? weight : worst[reach];
                team.mapped[reach] &= is_mapped(survey, &link);
                team.geometries[reach] =
                    bw_geometry_meet(team.geometries[reach], link.geometries[survey->on_device]);
            }
        }
    }

    const bool *mapped = team.mapped;
    const struct bw_geometry *line = &team.geometries[BW_LINE];
    team.even = worst[BW_MESH] >= worst[BW_LINE] * BW_ALIKE && mapped[BW_MESH] == mapped[BW_LINE];
    team.open = worst[BW_RING] < worst[BW_LINE] / 2 || mapped[BW_RING] != mapped[BW_LINE];
    bool quick = survey->on_device ? line->ll_chunks : !team.geometries[BW_MESH].networked;
    team.step = quick ? QUICK_STEP : SLOW_STEP;
    team.shot = shot_for(survey, &team);
    return team;
}

/* Lists the ranks node by node. Meanwhile `positions` counts for each node's lowest rank. */
static void sort_ranks(const byway_group *group, struct bw_layout *layout, int *order, int ranks)
{
    int *next = layout->positions;
    for (int rank = 0; rank < ranks; rank++)
        next[bw_map_member(group, rank).node]++;
    int start = 0;
    for (int rank = 0; rank < ranks; rank++) {
        int size = next[rank];
        if (size)
            layout->starts[layout->nodes++] = next[rank] = start;
        start += size;
    }
    layout->starts[layout->nodes] = ranks;
    for (int rank = 0; rank < ranks; rank++)
        order[next[bw_map_member(group, rank).node]++] = rank;
}

static bool survey_nodes(const struct survey *survey, struct bw_layout *layout, int *order)
{
    struct bw_geometry *all = &layout->all.geometries[BW_MESH];
    for (int node = 0; node < layout->nodes; node++) {
        int start = layout->starts[node];
        int size = layout->starts[node + 1] - start;
        if (!order_node(survey, order + start, size))
            return false;
        struct bw_team team = survey_node(survey, order + start, size);
        *all = bw_geometry_meet(*all, team.geometries[BW_MESH]);
        layout->columns = size < layout->columns ? size : layout->columns;
        for (int position = 0; position < size; position++) {
            layout->positions[team.ranks[position]] = start + position;
            if (team.ranks[position] == layout->rank) {
                layout->near = team;
                layout->near.self = position;
                layout->node = node;
            }
        }
    }

    return true;
}

static void join_nodes(const struct survey *survey, struct bw_layout *layout, int *across)
{
    const int *order = layout->all.ranks;
    struct bw_link_cost link = bw_map_link(survey->group, order[0], order[layout->starts[1]]);
    struct bw_geometry far = link.geometries[survey->on_device];
    bool in_column = layout->near.self < layout->columns;
    for (int node = 0; in_column && node < layout->nodes; node++)
        across[node] = order[layout->starts[node] + layout->near.self];
    layout->across = (struct bw_team){.ranks = across,
                                      .size = layout->nodes,
                                      .self = in_column ? layout->node : -1,
                                      .geometries = {far, far, far},
                                      .step = SLOW_STEP,
                                      .shot = 2 * SLOW_STEP,
                                      .even = true,
                                      .starts = layout->starts};
    layout->all.self = layout->positions[layout->rank];
    for (enum bw_reach reach = BW_LINE; reach <= BW_MESH; reach++)
        layout->all.geometries[reach] = bw_geometry_meet(layout->all.geometries[BW_MESH], far);
    layout->all.step = SLOW_STEP;
    layout->all.shot = 2 * SLOW_STEP;
    layout->all.even = layout->nodes == layout->all.size;
}

struct bw_layout *bw_layout_make(const byway_group *group, int rank, int ranks, bool on_device)
{
    struct bw_layout *layout = calloc(1, sizeof *layout + (4 * (size_t)ranks + 1) * sizeof(int));
    if (!layout)
        return NULL;
    int *order = (int *)(layout + 1);
    int *across = order + ranks;
    layout->positions = across + ranks;
    layout->starts = layout->positions + ranks;

    layout->rank = rank;
    layout->columns = ranks;
    layout->all = (struct bw_team){.ranks = order, .size = ranks, .geometries[BW_MESH] = unlimited};

    /* A rank without a GPU cannot know what the others use, so then all plan for host memory. */
    struct survey survey = {group, on_device};
    for (int other = 0; other < ranks; other++) {
        struct bw_member member = bw_map_member(group, other);
        survey.on_device &= member.vendor != BYWAY_VENDOR_NONE;
        layout->lacks_scratch |= member.lacks_scratch;
    }
    sort_ranks(group, layout, order, ranks);
    if (!survey_nodes(&survey, layout, order)) {
        free(layout);
        return NULL;
    }
    if (layout->nodes > 1)
        join_nodes(&survey, layout, across);
    else
        layout->all = layout->near;

    return layout;
}
