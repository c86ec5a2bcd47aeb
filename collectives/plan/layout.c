#include "collectives/plan/layout.h"

#include <float.h>
#include <limits.h>
#include <stdlib.h>

#include "base/util.h"
#include "collectives/plan/ring.h"
#include "device/kernels/work.h"

/* For a team that has no links. */
static const struct bw_geometry unlimited = {
    {64 * BW_MIB, 0, BW_BLOCKS, 16 * BW_KIB}, UINT8_MAX, .multicasts = true};

/* Few blocks fill a NIC, and the others are left to the application. */
#define NETWORK_LANES 16

/* With larger sections the blocks of middle sizes get too small to fill the lanes. */
#define LARGEST_SECTION 16

/* Doubling adds a few moves at each of its steps. */
#define SPARE_ROOM 80

#define OPERATIONS (BYWAY_BARRIER + 1)

/* Host memory is shared by all the pairs that cross it, whatever one of them measures alone. */
#define MAPPED_WORTH 4

struct survey {
    const struct bw_link_table *table;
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
            struct bw_link_cost link = bw_link_between(survey->table, ranks[a], ranks[b]);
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

static struct bw_team survey_node(const struct survey *survey, const int *ranks, int size)
{
    bool may_map = survey->on_device && size > 1;
    struct bw_team team = {
        ranks, size, -1, {unlimited, unlimited, unlimited}, .mapped = {may_map, may_map, may_map}};
    double worst[] = {DBL_MAX, DBL_MAX, DBL_MAX};
    for (int a = 0; a < size; a++) {
        for (int b = 0; b < a; b++) {
            struct bw_link_cost link = bw_link_between(survey->table, ranks[a], ranks[b]);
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
    team.even = worst[BW_MESH] >= worst[BW_LINE] * BW_ALIKE && mapped[BW_MESH] == mapped[BW_LINE];
    team.open = worst[BW_RING] < worst[BW_LINE] / 2 || mapped[BW_RING] != mapped[BW_LINE];
    return team;
}

/* Lists the ranks node by node. Meanwhile `positions` counts for each node's lowest rank. */
static void sort_ranks(const struct bw_link_table *table, struct bw_layout *layout, int *order)
{
    int ranks = table->ranks;
    int *next = layout->positions;
    for (int rank = 0; rank < ranks; rank++)
        next[table->members[rank].node]++;
    int start = 0;
    for (int rank = 0; rank < ranks; rank++) {
        int size = next[rank];
        if (size)
            layout->starts[layout->nodes++] = next[rank] = start;
        start += size;
    }
    layout->starts[layout->nodes] = ranks;
    for (int rank = 0; rank < ranks; rank++)
        order[next[table->members[rank].node]++] = rank;
}

static void meet_teams(struct bw_team *slowest, const struct bw_team *team)
{
    if (team->size > slowest->size) {
        slowest->ranks = team->ranks;
        slowest->size = team->size;
    }
    for (enum bw_reach reach = BW_LINE; reach <= BW_MESH; reach++) {
        slowest->geometries[reach] =
            bw_geometry_meet(slowest->geometries[reach], team->geometries[reach]);
        slowest->mapped[reach] &= team->mapped[reach];
    }
    slowest->even &= team->even;
    slowest->open |= team->open;
}

static bool survey_nodes(const struct survey *survey, struct bw_layout *layout, int *order)
{

    for (int node = 0; node < layout->nodes; node++) {
        int start = layout->starts[node];
        int size = layout->starts[node + 1] - start;
        if (!order_node(survey, order + start, size))
            return false;
        struct bw_team team = survey_node(survey, order + start, size);
        if (!node)
            layout->slowest = team;
        meet_teams(&layout->slowest, &team);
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

static void cut_sections(struct bw_layout *layout, const int *across)
{
    int size = LARGEST_SECTION;
    while (size > 1 && (layout->nodes % size || size * size > 2 * layout->nodes))
        size--;
    int count = layout->nodes / size;
    layout->section_size = count > 1 ? size : 1;
    for (int node = 0; node < layout->nodes; node++)
        layout->counterparts[node % size * count + node / size] = across[node];
    for (int section = 0; section <= count; section++)
        layout->section_starts[section] = layout->starts[section * size];
}

static void join_nodes(const struct survey *survey, struct bw_layout *layout, int *across)
{
    const int *order = layout->all.ranks;
    struct bw_link_cost link = bw_link_between(survey->table, order[0], order[layout->starts[1]]);
    struct bw_geometry far = link.geometries[survey->on_device];
    bool in_column = layout->near.self < layout->columns;
    for (int node = 0; in_column && node < layout->nodes; node++)
        across[node] = order[layout->starts[node] + layout->near.self];
    cut_sections(layout, across);

    struct bw_geometry alone = far;
    alone.shape.lanes = bw_min(far.shape.lanes, NETWORK_LANES);
    layout->across = (struct bw_team){.ranks = across,
                                      .size = layout->nodes,
                                      .self = in_column ? layout->node : -1,
                                      .geometries = {alone, alone, alone},
                                      .even = true,
                                      .starts = layout->starts};

    const struct bw_team *slowest = &layout->slowest;
    layout->all.self = layout->positions[layout->rank];
    layout->all.even = layout->nodes == layout->all.size;
    for (enum bw_reach reach = BW_LINE; reach <= BW_MESH; reach++)
        layout->all.geometries[reach] =
            bw_geometry_meet(slowest->geometries[BW_MESH], layout->all.even ? alone : far);
    layout->has_rails =
        survey->table->network.has_rails && slowest->even && slowest->mapped[BW_MESH];
    if (bw_striped_room(layout) <= USHRT_MAX)
        layout->room = bw_max(layout->room, bw_striped_room(layout));
}

struct bw_layout *bw_layout_make(const struct bw_link_table *table, int rank, bool on_device)
{
    int ranks = table->ranks;
    struct bw_layout *layout = calloc(1, sizeof *layout + OPERATIONS * sizeof *layout->choices +
                                             (6 * (size_t)ranks + 2) * sizeof(int));
    if (!layout)
        return NULL;
    layout->choices = (_Atomic uint64_t *)(layout + 1);
    int *order = (int *)(layout->choices + OPERATIONS);
    int *across = order + ranks;
    layout->positions = across + ranks;
    layout->counterparts = layout->positions + ranks;
    layout->starts = layout->counterparts + ranks;
    layout->section_starts = layout->starts + ranks + 1;

    layout->rank = rank;
    layout->columns = ranks;
    layout->all = (struct bw_team){.ranks = order, .size = ranks};
    layout->room = 3 * (size_t)ranks + SPARE_ROOM;

    /* A rank without a GPU cannot know what the others use, so then all plan for host memory. */
    struct survey survey = {table, on_device && table->all_gpus};
    for (int other = 0; other < ranks; other++)
        layout->lacks_scratch |= table->members[other].lacks_scratch;
    sort_ranks(table, layout, order);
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
