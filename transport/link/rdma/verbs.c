#include "transport/link/rdma/verbs.h"

#include <glob.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "config/array.h"
#include "policy/policy.h"
#include "topology/wiring.h"
#include "transport/link/rdma/completions.h"
#include "transport/link/rdma/gpudirect.h"
#include "transport/link/rdma/region.h"

#define CLASS "/sys/class/infiniband/"
#define LEAST_PINNED (8 * BW_RING_MIN) /* the rings of two endpoints over two rails */
#define COMPLETION_BYTES 64
#define EVENT_PERIOD (10 * BW_MS)
#define DEAD_END_TIME (60 * BW_SECOND) /* its link may only have been down */

struct bw_known_way {
    struct bw_rdma_way way;
    uint8_t verdict;
    bw_time noted;
};

/* Of several ports' obstacles the first is told. */
static void obstruct(struct bw_rdma_facts *facts, const char *code)
{
    if (facts->code[0])
        return;
    bw_text_copy(facts->code, sizeof facts->code, code);
    bw_text_copy(facts->why, sizeof facts->why, byway_last_error());
}

static bool open_port(const struct bw_verbs *verbs, struct ibv_device **devices, const char *name,
                      int number, struct bw_port *port, struct bw_rdma_facts *facts)
{
    while (devices && *devices && strcmp((*devices)->name, name) != 0)
        devices++;
    if (!devices || !*devices) {
        bw_error_set("cannot open %s; give the user or the container access to /dev/infiniband, "
                     "and install its provider (ibverbs-providers)",
                     name);
        obstruct(facts, "cannot-open");
        return false;
    }
    byway_status status = bw_port_open(verbs->config, *devices, number, port);
    if (status != BYWAY_OK) {
        bw_log(BW_LOG_INFO, "rank %d: %s", verbs->label, byway_last_error());
        obstruct(facts, status == BYWAY_ERR_NO_DEVICE ? "no-active-port" : "cannot-open");
    }
    return status == BYWAY_OK;
}

/* Through a CPU's root complex, GPUDirect is often slower than pinned slots. */
static void measure_distance(const struct bw_verbs *verbs, struct bw_port *port)
{
    /* Not knowing is better than knowing that it is on another NUMA node. */
    static const uint8_t distances[] = {
        [BW_PCIE_PIX] = 0,  [BW_PCIE_PXB] = 1,     [BW_PCIE_PHB] = 2,
        [BW_PCIE_NODE] = 3, [BW_PCIE_UNKNOWN] = 4, [BW_PCIE_SYS] = 5};
    struct bw_wiring wiring = {.pcie = BW_PCIE_UNKNOWN};
    if (verbs->gpu && port->bus_id[0])
        wiring.pcie = bw_wiring_to_nic(verbs->config, &verbs->gpu->id, port->bus_id);
    port->facts.distance = distances[wiring.pcie];

    /* Such a GPU has no PCIe switch to share, and its CPU's NICs reach it at full speed. */
    if (verbs->gpu && verbs->gpu->id.has_cpu_link && bw_policy_level(&wiring) == BW_LEVEL_PHB)
        wiring.pcie = BW_PCIE_PXB;
    port->is_near = bw_policy_level(&wiring) <= verbs->config->gpudirect_level;
}

/* If there is no room, it closes the worst of the ports and gives false. */
static bool keep_port(struct bw_verbs *verbs, struct bw_port *port)
{
    bool has_room = verbs->count < BW_PORTS_MAX;
    struct bw_port *place = has_room ? &verbs->ports[verbs->count++] : port;
    for (struct bw_port *kept = verbs->ports; !has_room && kept < verbs->ports + verbs->count;
         kept++)
        if (bw_port_cost(&kept->facts) > bw_port_cost(&place->facts))
            place = kept;
    if (!has_room)
        bw_port_close(place);
    if (place != port) {
        *place = *port;
        place->index = place - verbs->ports;
    }
    return has_room;
}

/* sysfs lists the ports even where libibverbs has no way to them, as in many containers. */
static void open_ports(struct bw_verbs *verbs, const glob_t *listed, struct bw_rdma_facts *facts)
{
    /* Else, on kernels before 5.12, a fork would part pinned pages from this process. */
    if (ibv_is_fork_initialized() == IBV_FORK_DISABLED)
        ibv_fork_init();
    struct ibv_device **devices = ibv_get_device_list(NULL);
    unsigned dropped = 0;
    for (size_t i = 0; i < listed->gl_pathc; i++) {
        struct bw_port port;
        char *name = listed->gl_pathv[i] + strlen(CLASS);
        int number = (int)strtol(strrchr(name, '/') + 1, NULL, 10);
        *strchr(name, '/') = 0;
        if (!bw_nic_list_allows(&verbs->config->nics, name, number) ||
            !open_port(verbs, devices, name, number, &port, facts))
            continue;
        port.listed = i;
        measure_distance(verbs, &port);
        dropped += !keep_port(verbs, &port);
    }
    if (dropped)
        bw_log(BW_LOG_WARN,
               "rank %d: using the nearest and fastest %d of %u RDMA ports. BYWAY_NICS can choose "
               "others.",
               verbs->label, BW_PORTS_MAX, BW_PORTS_MAX + dropped);
    if (devices)
        ibv_free_device_list(devices);
    if (!verbs->count && !facts->code[0]) {
        bw_error_set("%s leaves none of the RDMA devices that `rdma link` lists",
                     verbs->config->nics.variable);
        obstruct(facts, "no-device-listed");
    }
}

static byway_status try_pinning(const struct bw_port *port, size_t bytes)
{
    struct bw_verbs_region *block;
    BW_TRY(bw_block_create(bytes, &block));
    byway_status status = bw_region_add_port(block, port);
    bw_verbs_region_free(block);
    return status;
}

/* The limit does not bind a process with CAP_IPC_LOCK, which only a trial shows. */
static byway_status find_pin_limit(struct bw_verbs *verbs)
{
    verbs->pin_limit = bw_memlock_limit();
    if (verbs->pin_limit > 16 * BW_MIB)
        return BYWAY_OK;
    byway_status status = try_pinning(verbs->ports, bw_max(2 * verbs->pin_limit, 2 * LEAST_PINNED));
    if (status == BYWAY_OK)
        verbs->pin_limit = UINT64_MAX;
    return verbs->pin_limit > LEAST_PINNED ? BYWAY_OK : status;
}

/* A queue is made for two endpoints to every peer and a few trials, if the device allows that,
 * and it takes no more than 2 MiB or a sixteenth of the memlock limit. */
static byway_status prepare_completions(struct bw_verbs *verbs)
{
    uint64_t entries = bw_min(2 * BW_MIB, verbs->pin_limit / 16) / COMPLETION_BYTES - 1;
    for (struct bw_port *port = verbs->ports; port < verbs->ports + verbs->count; port++) {
        uint64_t rails =
            bw_min(entries, port->completions_max) / (BW_SEND_DEPTH + BW_RECEIVE_DEPTH);
        port->completions = bw_completions_create(
            bw_max(bw_min(rails, 2 * (uint64_t)verbs->ranks + BW_PORT_GIDS), 1));
        if (!port->completions)
            return bw_fail_memory();
    }
    return BYWAY_OK;
}

static void describe_nearest(const struct bw_verbs *verbs, struct bw_rdma_facts *facts)
{
    const struct bw_port *best = verbs->ports;
    for (const struct bw_port *port = verbs->ports; port < verbs->ports + verbs->count; port++)
        if (bw_port_cost(&port->facts) < bw_port_cost(&best->facts))
            best = port;
    for (const struct bw_port *port = verbs->ports; port < verbs->ports + verbs->count; port++)
        if (bw_port_cost(&port->facts) == bw_port_cost(&best->facts))
            facts->mb_per_s += port->facts.gbit_per_s * (1000 / 8);
    facts->port = best->listed;
}

static bool prepare(struct bw_verbs *verbs, const glob_t *listed, struct bw_rdma_facts *facts)
{
    if (bw_verbs_load() != BYWAY_OK) {
        obstruct(facts, "no-libibverbs");
        return false;
    }
    open_ports(verbs, listed, facts);
    if (!verbs->count)
        return false;
    *facts = (struct bw_rdma_facts){.present = true};
    byway_status status = find_pin_limit(verbs);
    if (status == BYWAY_OK)
        status = prepare_completions(verbs);
    if (status != BYWAY_OK) {
        obstruct(facts, status == BYWAY_ERR_NO_MEMORY ? "memlock-limit" : "cannot-register");
        return false;
    }
    describe_nearest(verbs, facts);

    /* A host's ranks may each be in another group, with the same number, but their GPUs differ. */
    int place = verbs->gpu ? bw_wiring_place(verbs->config, &verbs->gpu->id, verbs->count) : -1;
    verbs->first = place < 0 ? verbs->rank : place;
    return true;
}

static void close_nics(struct bw_nics *nics)
{
    struct bw_verbs *verbs = (struct bw_verbs *)nics;
    bw_tasks_finish(&verbs->tasks);
    for (struct bw_port *port = verbs->ports; port < verbs->ports + verbs->count; port++) {
        bw_loop_close(port->loop);
        bw_port_close(port);
    }
    free(verbs->ways);
    free(verbs->losses);
    free(verbs);
}

/* Most ranks talk to a few peers, which get full rings; the many of an all-to-all get less. A ring
 * is pinned for each direction, and counts against the limit once for each rail. */
size_t bw_verbs_next_ring(struct bw_verbs *verbs)
{
    pthread_mutex_lock(&verbs->lock);
    unsigned earlier = verbs->endpoints++;
    pthread_mutex_unlock(&verbs->lock);
    size_t ring = earlier < 16 ? BW_RING_MAX : earlier < 64 ? BW_RING_MAX / 4 : BW_RING_MIN;
    uint64_t endpoints = 2 * bw_min(verbs->ranks - 1, 16);
    uint64_t copies = 2 * bw_min(verbs->count, BW_RAILS_MAX);
    while (ring > BW_RING_MIN && ring * copies * endpoints > verbs->pin_limit / 2)
        ring /= 2;
    return ring;
}

void bw_verbs_watch_ports(struct bw_verbs *verbs, bw_time now)
{
    pthread_mutex_lock(&verbs->lock);
    if (now - verbs->events_read >= EVENT_PERIOD) {
        verbs->events_read = now;
        for (unsigned i = 0; i < verbs->count; i++) {
            bw_port_read_events(&verbs->ports[i]);
            bw_loop_watch(verbs->ports[i].loop, &verbs->tasks, now);
        }
    }
    pthread_mutex_unlock(&verbs->lock);
}

static struct bw_known_way *find_way(const struct bw_verbs *verbs, const struct bw_rdma_way *way)
{
    for (size_t i = 0; i < verbs->way_count; i++)
        if (!memcmp(&verbs->ways[i].way, way, sizeof *way))
            return &verbs->ways[i];
    return NULL;
}

enum bw_way_verdict bw_verbs_recall_way(struct bw_verbs *verbs, const struct bw_rdma_way *way)
{
    pthread_mutex_lock(&verbs->lock);
    const struct bw_known_way *known = find_way(verbs, way);
    enum bw_way_verdict verdict = known ? known->verdict : BW_WAY_UNTRIED;
    if (verdict == BW_WAY_DEAD_END && bw_now() - known->noted >= DEAD_END_TIME)
        verdict = BW_WAY_UNTRIED;
    pthread_mutex_unlock(&verbs->lock);
    return verdict;
}

/* What cannot be stored is only tried once more. */
void bw_verbs_note_way(struct bw_verbs *verbs, const struct bw_rdma_way *way,
                       enum bw_way_verdict verdict)
{
    pthread_mutex_lock(&verbs->lock);
    struct bw_known_way *known = find_way(verbs, way);
    if (known || (known = BW_PUSH(verbs->ways, verbs->way_count)))
        *known = (struct bw_known_way){*way, bw_max(known->verdict, verdict), bw_now()};
    pthread_mutex_unlock(&verbs->lock);
}

/* NCCL's defaults are 20 and 7, and it takes a timeout of 0, or from 32, to mean for ever. */
static bw_time link_timeout(const struct bw_config *config)
{
    int exponent = config->ib_timeout.is_set ? config->ib_timeout.value : 20;
    bw_time tries = 1 + (config->ib_retries.is_set ? (int)bw_min(config->ib_retries.value, 7) : 7);
    if (!config->ib_timeout.is_set && !config->ib_retries.is_set)
        return config->timeouts.peer;
    if (!exponent || exponent >= 32)
        return INT64_MAX;
    return (bw_time)bw_max(config->timeouts.peer, tries * (INT64_C(4096) << exponent));
}

static void destroy_region(struct bw_region *region)
{
    bw_verbs_region_free((struct bw_verbs_region *)region);
}

static const struct bw_nics_ops ops = {.connect = bw_verbs_connect,
                                       .are_near_gpu = bw_verbs_are_near_gpu,
                                       .try_gpu = bw_verbs_try_gpu,
                                       .leave_gpu = bw_verbs_leave_gpu,
                                       .region_create = bw_verbs_region_create,
                                       .region_destroy = destroy_region,
                                       .close = close_nics};

void bw_verbs_open(const struct bw_config *config, struct bw_device *gpu, int rank, int label,
                   int ranks, struct bw_rdma_facts *facts, struct bw_nics **nics)
{
    glob_t listed = {0};
    glob(CLASS "*/ports/[1-9]*", 0, NULL, &listed);
    *facts = (struct bw_rdma_facts){.present = listed.gl_pathc > 0};
    struct bw_verbs *verbs = facts->present ? malloc(sizeof *verbs) : NULL;
    if (verbs) {
        *verbs = (struct bw_verbs){.head = {&ops},
                                   .config = config,
                                   .gpu = gpu,
                                   .rank = rank,
                                   .label = label,
                                   .ranks = ranks,
                                   .link_timeout = link_timeout(config),
                                   .tasks = BW_TASKS_INIT,
                                   .lock = PTHREAD_MUTEX_INITIALIZER};
        facts->usable = prepare(verbs, &listed, facts);
    } else {
        bw_error_set(facts->present ? "out of host memory" : "its host has no RDMA device");
        obstruct(facts, facts->present ? "cannot-open" : "no-device");
    }
    globfree(&listed);
    *nics = facts->usable ? &verbs->head : NULL;
    if (verbs && !facts->usable)
        close_nics(&verbs->head);
}
