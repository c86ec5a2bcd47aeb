/* Findings about links, bridges and NICs. */
#include <string.h>

#include "topology/tree.h"
#include "transport/link/rdma/rdma.h"
#include "transport/survey/assess.h"

/* Marks the GPUs below a node, and says whether there is any. */
static bool mark_gpus_below(const struct bw_machine *machine, int node, struct bw_tally *tally)
{
    bool any = false;
    for (size_t i = 0; i < machine->gpu_count; i++)
        if (bw_tree_is_below(machine, machine->gpus[i].node, node))
            any = tally->gpus[i] = true;
    return any;
}

/* A spare Ethernet port that runs narrow, or one that is down, harms no job. */
static bool serves_rdma(const struct bw_machine *machine, int node)
{
    for (size_t i = 0; i < machine->nic_count; i++) {
        const struct bw_nic *nic = &machine->nics[i];
        if (nic->rdma && nic->up != BW_NO && bw_tree_is_below(machine, nic->node, node))
            return true;
    }
    return false;
}

static void check_pcie_links(const struct bw_machine *machine, struct bw_findings *findings)
{
    struct bw_tally narrow = {0}, slow = {0}, doubtful = {0};
    for (int i = 0; i < (int)machine->node_count; i++) {
        const struct bw_node *node = &machine->nodes[i];
        const struct bw_pcie_link *link = &node->link;
        bool is_narrow = link->width > 0 && link->width < link->max_width;
        bool is_slow = link->speed > 0 && link->speed < link->max_speed;
        if (node->kind < BW_NODE_SWITCH)
            continue;
        struct bw_tally *tally = link->port_known ? &narrow : &doubtful;
        if (is_narrow && (mark_gpus_below(machine, i, tally) || serves_rdma(machine, i)))
            bw_tally_add(tally, "%s at x%d of x%d", node->bus_id, link->width, link->max_width);
        tally = link->port_known && link->awake ? &slow : &doubtful;
        if (is_slow && (mark_gpus_below(machine, i, tally) || serves_rdma(machine, i)))
            bw_tally_add(tally, "%s at %g of %g GT/s", node->bus_id, link->speed, link->max_speed);
    }
    bw_tally_report(
        &narrow, findings, BW_WARNING, "pcie-narrow",
        "A PCIe link is narrower than both its ends can be",
        "Reseat the card and its riser, and check the slot's bifurcation in the firmware.");
    bw_tally_report(
        &slow, findings, BW_WARNING, "pcie-slow",
        "A PCIe link is slower than both its ends can be, and is not idle",
        "Reseat the card and its riser, and check the slot's generation in the firmware.");
    bw_tally_report(
        &doubtful, findings, BW_NOTE, "pcie-below-maximum",
        "A PCIe link is below the device's maximum, but may be idle or in a lesser slot",
        "If it stays so under load, and the slot can do more, reseat the card.");
}

static void check_redirection(const struct bw_machine *machine, struct bw_findings *findings)
{
    struct bw_tally acs = {0}, iommu = {0};
    for (int i = 0; machine->gpu_count > 1 && i < (int)machine->node_count; i++) {
        const struct bw_node *node = &machine->nodes[i];
        /* Traffic through a root port goes to the CPU in any case. */
        bool on_switch = node->parent >= 0 && machine->nodes[node->parent].kind == BW_NODE_SWITCH;
        if (node->acs_redirect == BW_YES && on_switch && mark_gpus_below(machine, i, &acs))
            bw_tally_add(&acs, "%s", node->bus_id);
        if (node->iommu_translates == BW_YES && mark_gpus_below(machine, i, &iommu))
            bw_tally_add(&iommu, "%s", node->bus_id);
    }
    bw_tally_report(
        &acs, findings, BW_WARNING, "acs-redirect",
        "ACS redirect sends P2P over PCIe through the CPU, which can slow or hang it. It is on at",
        "On bare metal, turn ACS off in the firmware; a VM needs it. `topo-show --probe` "
        "shows whether it does harm.");
    bw_tally_report(
        &iommu, findings, BW_WARNING, "iommu-translates",
        "The IOMMU translates addresses, which can break P2P over PCIe, for",
        "On bare metal, boot with iommu=pt. `topo-show --probe` shows whether it does harm.");
}

struct nvlinks {
    int width;
    double gb_per_s;
    bool switched;
};

static void count_nvlinks(const struct bw_machine *machine, struct nvlinks *totals)
{
    memset(totals, 0, machine->gpu_count * sizeof *totals);
    for (size_t i = 0; i < machine->edge_count; i++) {
        const struct bw_edge *edge = &machine->edges[i];
        int ends[2] = {edge->a, edge->b};
        for (int end = 0; end < 2 && ends[end] >= 0; end++) {
            if (edge->link != BW_LINK_NVLINK && edge->link != BW_LINK_NVSWITCH)
                continue;
            totals[ends[end]].width += edge->width;
            totals[ends[end]].gb_per_s += edge->gb_per_s;
            totals[ends[end]].switched |= edge->link == BW_LINK_NVSWITCH;
        }
    }
}

static bool alike(const struct bw_gpu *a, const struct bw_gpu *b)
{
    return a->id.vendor == b->id.vendor && strcmp(a->id.name, b->id.name) == 0;
}

/* A card with no port up may just have no bridge. */
static int ports_expected(const struct bw_machine *machine, const struct bw_gpu *gpu)
{
    int most = gpu->ports.up;
    for (size_t i = 0; most > 0 && gpu->fabric_known && i < machine->gpu_count; i++)
        if (alike(gpu, &machine->gpus[i]) && machine->gpus[i].ports.up > most)
            most = machine->gpus[i].ports.up;
    return most;
}

static bool exceeds(const struct nvlinks *a, const struct nvlinks *b)
{
    return a->width > b->width || a->gb_per_s > 1.01 * b->gb_per_s;
}

/* Raises each GPU's `best` to the most that one like it has to a switch on `host`. */
static void find_best(const struct bw_machine *machine, const struct bw_machine *host,
                      struct nvlinks *best)
{
    struct nvlinks totals[BW_GPUS_MAX];
    count_nvlinks(host, totals);
    for (size_t i = 0; i < machine->gpu_count; i++) {
        const struct bw_gpu *gpu = &machine->gpus[i];
        for (size_t j = 0; gpu->fabric_known && !gpu->mig_name[0] && j < host->gpu_count; j++)
            if (totals[j].switched && alike(gpu, &host->gpus[j]) && exceeds(&totals[j], &best[i]))
                best[i] = totals[j];
    }
}

/* Models differ in how many of their links are wired, so a GPU is measured against its like, on any
 * host of its file: a whole tray can lose its links. Direct links to a GPU that is not here make no
 * edge, so off a switch the driver's count of ports is used. */
static void check_nvlinks(const struct bw_machine *machine, const struct bw_machines *hosts,
                          struct bw_findings *findings)
{
    struct nvlinks totals[BW_GPUS_MAX];
    struct nvlinks bests[BW_GPUS_MAX];
    struct bw_tally missing = {0};
    count_nvlinks(machine, totals);
    count_nvlinks(machine, bests);
    find_best(machine, machine, bests);
    for (size_t i = 0; i < hosts->count; i++)
        find_best(machine, &hosts->items[i], bests);
    for (size_t i = 0; i < machine->gpu_count; i++) {
        const struct bw_gpu *gpu = &machine->gpus[i];
        const struct nvlinks *best = &bests[i];
        int ports = gpu->id.vendor == BYWAY_VENDOR_NVIDIA ? ports_expected(machine, gpu) : 0;
        missing.gpus[i] = exceeds(best, &totals[i]) || ports > gpu->ports.up;
        if (best->width > totals[i].width)
            bw_tally_add(&missing, "GPU %zu has %d of %d", i, totals[i].width, best->width);
        else if (ports > gpu->ports.up)
            bw_tally_add(&missing, "GPU %zu has %d of %d", i, gpu->ports.up, ports);
        else if (missing.gpus[i])
            bw_tally_add(&missing, "GPU %zu has %g of %g GB/s", i, totals[i].gb_per_s,
                         best->gb_per_s);
    }
    bw_tally_report(
        &missing, findings, BW_WARNING, "nvlink-missing",
        "Fewer NVLinks are up than on the other GPUs",
        "See `nvidia-smi nvlink -s` and the fabric manager's log; a GPU reset retrains them.");
}

static void check_xelinks(const struct bw_machine *machine, struct bw_findings *findings)
{
    struct bw_tally unwell = {0};
    for (size_t i = 0; i < machine->gpu_count; i++) {
        const struct bw_fabric_ports *ports = &machine->gpus[i].ports;
        unwell.gpus[i] = ports->failed > 0 || ports->degraded > 0;
        if (unwell.gpus[i])
            bw_tally_add(&unwell, "GPU %zu has %d failed and %d degraded", i, ports->failed,
                         ports->degraded);
    }
    bw_tally_report(&unwell, findings, BW_WARNING, "xelink-degraded",
                    "Xe Link ports are not healthy",
                    "See the kernel log, and reset the GPUs; if it stays so, reseat the cards.");
}

static void check_nics(const struct bw_machine *machine, struct bw_findings *findings)
{
    struct bw_tally down = {0};
    for (size_t i = 0; i < machine->nic_count; i++)
        if (machine->nics[i].rdma && machine->nics[i].up == BW_NO)
            bw_tally_add(&down, "%s", machine->nics[i].name);
    bw_tally_report(&down, findings, BW_NOTE, "nic-down", "An RDMA device has no active port",
                    "If it should be in use, check its cable and the subnet manager.");
}

static void check_libibverbs(const struct bw_machine *machine, struct bw_findings *findings)
{
    bool any = false;
    for (size_t i = 0; i < machine->nic_count; i++)
        any |= machine->nics[i].rdma;
    if (any && bw_verbs_load() != BYWAY_OK)
        bw_findings_add(findings, BW_WARNING, "no-libibverbs",
                        "Until then, jobs reach other hosts over a network plug-in or `tcp`.",
                        "The RDMA devices cannot be used: %s", byway_last_error());
}

void bw_assess_hardware(struct bw_survey *survey)
{
    check_pcie_links(&survey->machine, &survey->findings);
    check_nvlinks(&survey->machine, &survey->hosts, &survey->findings);
    check_xelinks(&survey->machine, &survey->findings);
    check_redirection(&survey->machine, &survey->findings);
    check_nics(&survey->machine, &survey->findings);
    if (survey->live)
        check_libibverbs(&survey->machine, &survey->findings);
}
