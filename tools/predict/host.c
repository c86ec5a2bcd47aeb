#include "tools/predict/host.h"

#include <math.h>
#include <stdlib.h>

#include "topology/tree.h"

#define GB_PER_S 1000.0 /* in bytes per microsecond */
#define GBIT_PER_S (GB_PER_S / 8)

/* What is assumed where the file is silent: the links of a server of H100s. */
#define NIC_GBIT 400
#define SLOWEST_NIC_GBIT 25
#define PCIE_GB 63
#define NVLINK_GB 25
#define NVLINKS 18
#define OTHER_LINK_GB 50
#define ON_PACKAGE_GB 200

/* Cloud providers' files leave out the links between GPUs. Servers that have this many, and a NIC
 * for every two, have a switch. */
#define SWITCHED_GPUS 8

/* By executor. The kernel's are fitted to all-reduces on an H200, and the CPU's on an EPYC. */
static const double executor_figures[][BW_FIGURE_KINDS] = {
    [BW_EXECUTOR_CPU] =
        {[BW_COPY_GB] = 25, [BW_LOCAL_US] = 0.15, [BW_CHUNK_US] = 0.05, [BW_LAUNCH_US] = 0.2},
    [BW_EXECUTOR_KERNEL] = {[BW_COPY_GB] = 70,
                            [BW_LOCAL_US] = 1.5,
                            [BW_CHUNK_US] = 1.5,
                            [BW_FETCH_US] = 3,
                            [BW_LAUNCH_US] = 4.5},
    [BW_EXECUTOR_STREAM] =
        {[BW_COPY_GB] = 1000, [BW_LOCAL_US] = 25, [BW_CHUNK_US] = 5, [BW_LAUNCH_US] = 5},
};

/* Away from a device, or towards it. */
enum direction {
    OUT,
    IN,
};

struct builder {
    struct bw_host *host;
    const struct bw_survey *survey;
    const struct bw_machine *machine;
    /* Each of these holds the number of a wire plus one, or 0 until a way crosses it. */
    unsigned *pcie_wires;   /* two for each node of the PCIe tree */
    unsigned *switch_wires; /* two for each GPU */
    unsigned *nic_wires;    /* likewise */
    unsigned *link_wires;   /* one for each ordered pair of GPUs */
};

static int node_of(const struct builder *builder, int gpu)
{
    return builder->machine->gpus[builder->survey->visible[gpu]].node;
}

static const struct bw_edge *edge_of(const struct builder *builder, int a, int b)
{
    const int *visible = builder->survey->visible;
    return bw_machine_pair(builder->machine, visible[a], visible[b]);
}

static double take(const struct builder *builder, enum bw_figure_kind kind, double in_file,
                   double assumed)
{
    in_file = in_file > 0 ? fmin(fmax(in_file, BW_SLOWEST), BW_FIGURE_MAX) : 0;
    return bw_figure_take(&builder->host->figures[kind], in_file, assumed);
}

static void cross(const struct builder *builder, struct bw_way *way, unsigned *wire, double speed)
{
    if (!*wire)
        *wire = ++builder->host->wire_count;
    struct bw_wire *crossed = &builder->host->wires[*wire - 1];
    crossed->speed = fmax(crossed->speed, speed);
    if (way->count < BW_WAY_LINKS)
        way->wires[way->count++] = *wire - 1;
}

/* The PCIe links between a GPU and the first node that is above `other` too, or the CPU for -1. */
static void cross_pcie(const struct builder *builder, struct bw_way *way, int gpu, int other,
                       enum direction direction)
{
    const struct bw_machine *machine = builder->machine;
    int own = node_of(builder, gpu);
    for (int at = own; at == own || (at >= 0 && !bw_tree_is_below(machine, other, at));
         at = machine->nodes[at].parent) {
        const struct bw_node *node = &machine->nodes[at];
        /* A port describes the same link as the node below it. */
        if (at == own || (node->kind >= BW_NODE_SWITCH && node->link.gb_per_s > 0))
            cross(builder, way, builder->pcie_wires + 2 * at + direction,
                  GB_PER_S * take(builder, BW_PCIE_GB, node->link.gb_per_s, PCIE_GB));
    }
}

static void cross_switch(const struct builder *builder, struct bw_way *way, int a, int b)
{
    const struct bw_edge *edge = edge_of(builder, a, b);
    double speed = GB_PER_S * take(builder, BW_SWITCH_GB, edge->gb_per_s,
                                   NVLINK_GB * (edge->width ? edge->width : NVLINKS));
    cross(builder, way, builder->switch_wires + 2 * a + OUT, speed);
    cross(builder, way, builder->switch_wires + 2 * b + IN, speed);
}

static bool are_neighbours(const struct bw_edge *edge)
{
    return edge->link > BW_LINK_PCIE && edge->hops <= 1;
}

static void cross_link(const struct builder *builder, struct bw_way *way, int a, int b)
{
    const struct bw_edge *edge = edge_of(builder, a, b);
    double assumed = edge->link == BW_LINK_ON_PACKAGE ? ON_PACKAGE_GB
                     : edge->link == BW_LINK_NVLINK   ? NVLINK_GB
                                                      : OTHER_LINK_GB;
    cross(builder, way, builder->link_wires + a * builder->host->gpu_count + b,
          GB_PER_S * take(builder, BW_LINK_GB, edge->gb_per_s, assumed * fmax(edge->width, 1)));
}

/* The neighbour of GPU a through which the fabric forwards to b, or -1. NVLink does not forward. */
static int next_hop(const struct builder *builder, int a, int b)
{
    const struct bw_edge *edge = edge_of(builder, a, b);
    if (are_neighbours(edge))
        return b;
    for (int via = 0; edge->link > BW_LINK_NVSWITCH && via < builder->host->gpu_count; via++)
        if (via != a && are_neighbours(edge_of(builder, a, via)) &&
            edge_of(builder, via, b)->link > BW_LINK_PCIE &&
            edge_of(builder, via, b)->hops < edge->hops)
            return via;
    return -1;
}

static void cross_mapped(const struct builder *builder, struct bw_way *way, int a, int b)
{
    struct bw_host *host = builder->host;
    const struct bw_figure *given = &host->figures[BW_SWITCH_GB];
    enum bw_link link = edge_of(builder, a, b)->link;
    bool denies_switch = given->source == BW_FROM_OPTION && !given->value;
    if (!denies_switch && (link == BW_LINK_NVSWITCH || (!link && host->assumes_switch))) {
        cross_switch(builder, way, a, b);
        return;
    }

    for (int via; link != BW_LINK_NVSWITCH && a != b && (via = next_hop(builder, a, b)) >= 0;
         a = via)
        cross_link(builder, way, a, via);
    if (a != b) {
        cross_pcie(builder, way, a, node_of(builder, b), OUT);
        cross_pcie(builder, way, b, node_of(builder, a), IN);
    }
}

static void join_pair(const struct builder *builder, int a, int b, const struct bw_plan *plan)
{
    struct bw_host *host = builder->host;
    struct bw_host_pair *pair = &host->pairs[a * host->gpu_count + b];
    if (plan->order[0] == BYWAY_PATH_STAGED) {
        cross_pcie(builder, &pair->ways[BW_SENDER], a, -1, OUT);
        cross_pcie(builder, &pair->ways[BW_RECEIVER], b, -1, IN);
        return;
    }

    struct bw_way *way = &pair->ways[BW_SENDER];
    cross_mapped(builder, way, a, b);
    double nominal = INFINITY;
    for (unsigned i = 0; i < way->count; i++)
        nominal = fmin(nominal, host->wires[way->wires[i]].speed / GB_PER_S);
    double measured = plan->reasons[plan->order[0]].gb_per_s;
    pair->link = (struct bw_local_link){
        .mapped = true, .gb_per_s = (int)fmin((measured ? measured : nominal) + 1, 250)};
}

static byway_status join_gpus(const struct builder *builder)
{
    const int *visible = builder->survey->visible;
    for (int a = 0; a < builder->host->gpu_count; a++) {
        for (int b = 0; b < a; b++) {
            struct bw_plan plan;
            bw_survey_plan(builder->survey, visible[b], visible[a], &plan);
            if (!plan.count || plan.order[0] > BYWAY_PATH_STAGED)
                return bw_fail(BYWAY_ERR_CONFIG,
                               "the policy leaves GPUs %d and %d neither p2p nor staged, and a "
                               "prediction needs one of those within a host",
                               visible[b], visible[a]);
            if (builder->host->on_device) {
                join_pair(builder, a, b, &plan);
                join_pair(builder, b, a, &plan);
            }
        }
    }
    return BYWAY_OK;
}

static bool is_usable(const struct bw_nic *nic, byway_path network)
{
    return nic->up != BW_NO && (network == BYWAY_PATH_TCP || bw_nic_has_rdma(nic) != BW_NO);
}

static int count_nics(const struct bw_machine *machine, byway_path network)
{
    int count = 0;
    for (size_t i = 0; i < machine->nic_count; i++)
        count += is_usable(&machine->nics[i], network);
    return count;
}

static byway_status choose_network(const struct builder *builder)
{
    const struct bw_survey *survey = builder->survey;
    struct bw_pair_facts facts;
    struct bw_ruling rulings[2];
    struct bw_plan plan;
    bw_survey_facts(survey, survey->visible[0], survey->visible[0], &facts);
    facts.same_host = facts.shares_memory = false;
    facts.lacks_rdma =
        !builder->host->assumes_nics && !count_nics(builder->machine, BYWAY_PATH_RDMA);
    facts.wiring = (struct bw_wiring){0};
    bw_policy_rule(survey->config, &facts, &rulings[0]);
    rulings[1] = rulings[0];
    bw_policy_decide(&facts, rulings, (struct bw_trial[BW_PATH_COUNT]){0}, &plan);
    if (!plan.count)
        return bw_fail(BYWAY_ERR_CONFIG, "no path joins the hosts: rdma: %s; tcp: %s",
                       plan.reasons[BYWAY_PATH_RDMA].why, plan.reasons[BYWAY_PATH_TCP].why);
    builder->host->network = plan.order[0];
    return BYWAY_OK;
}

/* Nobody fits a NIC that is faster than its slot. */
static double gbit_within(double pcie)
{
    double gbit = NIC_GBIT;
    while (gbit > SLOWEST_NIC_GBIT && gbit * GBIT_PER_S > pcie)
        gbit /= 2;
    return gbit;
}

/* Gives the first of the NICs that a GPU uses, or NULL if it is assumed, and what they carry. */
static const struct bw_nic *find_nics(const struct builder *builder, int index, double *speed)
{
    const struct bw_machine *machine = builder->machine;
    struct bw_host *host = builder->host;
    struct bw_host_gpu *gpu = &host->gpus[index];
    if (host->assumes_nics) {
        *speed = GBIT_PER_S * take(builder, BW_NIC_GBIT, 0, NIC_GBIT);
        *gpu = (struct bw_host_gpu){.nic_count = 1, .nic_mb_per_s = (unsigned)*speed};
        return NULL;
    }

    /* Over tcp all of a host's ranks use one interface. */
    bool one = host->network == BYWAY_PATH_TCP;
    int node = node_of(builder, one ? 0 : index);
    struct bw_nearest_nic nearest = bw_tree_nearest_nic(machine, node);
    const struct bw_nic *first = &machine->nics[nearest.nic];
    *speed = 0;
    for (const struct bw_nic *nic = first; nic < machine->nics + machine->nic_count; nic++) {
        if (nic != first && (one || !is_usable(nic, host->network) || nic->rdma != first->rdma ||
                             nic->gbit_per_s != first->gbit_per_s ||
                             bw_tree_distance(machine, node, nic->node) != nearest.distance))
            continue;
        double pcie =
            GB_PER_S * take(builder, BW_PCIE_GB, machine->nodes[nic->node].link.gb_per_s, PCIE_GB);
        double line = GBIT_PER_S * take(builder, BW_NIC_GBIT, nic->gbit_per_s, gbit_within(pcie));
        *speed += fmin(line, pcie);
        gpu->nic_mb_per_s = (unsigned)fmin(gpu->nic_mb_per_s + line, UINT32_MAX);
        gpu->nic_count++;
    }
    return first;
}

/* Whether the NIC reads and writes the GPU's memory, and not pinned memory. */
static bool has_gpudirect(const struct builder *builder, int gpu, const struct bw_nic *nic)
{
    struct bw_wiring wiring = {
        .pcie = bw_tree_distance(builder->machine, node_of(builder, gpu), nic->node)};
    return builder->host->network == BYWAY_PATH_RDMA &&
           bw_policy_level(&wiring) <= builder->survey->config->gpudirect_level;
}

static void attach_nics(const struct builder *builder)
{
    struct bw_host *host = builder->host;
    const struct bw_nic *firsts[BW_PREDICT_HOST_GPUS];
    bool sockets = host->network == BYWAY_PATH_TCP;
    take(builder, BW_NETWORK_US, 0, sockets ? 25 : 5);
    double least = take(builder, BW_MESSAGE_US, 0, sockets ? 3 : 0.2);
    for (int index = 0; index < host->gpu_count; index++) {
        double speed;
        struct bw_host_gpu *gpu = &host->gpus[index];
        const struct bw_nic *nic = firsts[index] = find_nics(builder, index, &speed);
        while (gpu->nic < index && (nic ? firsts[gpu->nic] != nic : !sockets))
            gpu->nic++;
        int top = !nic ? builder->machine->nodes[node_of(builder, index)].parent
                  : has_gpudirect(builder, index, nic) ? nic->node
                                                       : -1;
        for (enum direction direction = OUT; direction <= IN; direction++) {
            struct bw_way *way = &gpu->ways[direction == OUT ? BW_SENDER : BW_RECEIVER];
            cross(builder, way, builder->nic_wires + 2 * gpu->nic + direction, speed);
            host->wires[way->wires[0]].least = least;
            if (host->on_device)
                cross_pcie(builder, way, index, top, direction);
        }
    }
}

static void choose_executor(const struct builder *builder)
{
    struct bw_host *host = builder->host;
    host->vendor = builder->machine->gpus[builder->survey->visible[0]].id.vendor;
    host->executor = host->vendor == BYWAY_VENDOR_INTEL ? BW_EXECUTOR_STREAM : BW_EXECUTOR_KERNEL;
    const double *assumed = executor_figures[host->on_device ? host->executor : BW_EXECUTOR_CPU];
    for (enum bw_figure_kind kind = 0; kind < BW_FIGURE_KINDS; kind++)
        if (assumed[kind])
            take(builder, kind, 0, assumed[kind]);
}

static bool assumes_switch(const struct builder *builder)
{
    const struct bw_host *host = builder->host;
    const struct bw_figure *given = &host->figures[BW_SWITCH_GB];
    bool is_silent = false;
    for (int other = 1; other < host->gpu_count; other++)
        is_silent |= !edge_of(builder, 0, other)->link;
    if (given->source == BW_FROM_OPTION)
        return is_silent && given->value;
    return is_silent && host->gpu_count >= SWITCHED_GPUS &&
           2 * count_nics(builder->machine, BYWAY_PATH_RDMA) >= host->gpu_count;
}

static byway_status build(const struct builder *builder, bool networked)
{
    struct bw_host *host = builder->host;
    host->assumes_switch = host->on_device && assumes_switch(builder);
    host->assumes_nics = networked && !count_nics(builder->machine, BYWAY_PATH_TCP);
    choose_executor(builder);
    BW_TRY(join_gpus(builder));
    if (networked) {
        BW_TRY(choose_network(builder));
        attach_nics(builder);
    }
    return BYWAY_OK;
}

byway_status bw_host_build(struct bw_host *host, const struct bw_survey *survey, bool networked)
{
    size_t count = survey->visible_count;
    if (count < 1 || count > BW_PREDICT_HOST_GPUS)
        return bw_fail(BYWAY_ERR_CONFIG,
                       "a prediction takes hosts of 1 to %d GPUs, and the file's has %zu visible",
                       BW_PREDICT_HOST_GPUS, count);

    size_t tree = 2 * survey->machine.node_count;
    size_t most = tree + (4 + count) * count;
    unsigned *numbers = calloc(most, sizeof *numbers);
    host->gpu_count = (int)count;
    host->wires = calloc(most, sizeof *host->wires);
    host->pairs = calloc(count * count, sizeof *host->pairs);
    byway_status status =
        numbers && host->wires && host->pairs
            ? build(&(struct builder){host, survey, &survey->machine, numbers, numbers + tree,
                                      numbers + tree + 2 * count, numbers + tree + 4 * count},
                    networked)
            : bw_fail_memory();
    free(numbers);
    return status;
}

void bw_host_free(struct bw_host *host)
{
    free(host->wires);
    free(host->pairs);
}
