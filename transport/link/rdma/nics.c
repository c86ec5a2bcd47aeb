#include "transport/link/rdma/nics.h"

#include <glob.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "config/array.h"
#include "topology/wiring.h"
#include "transport/link/pattern.h"
#include "transport/link/rdma/gpudirect.h"
#include "transport/link/rdma/region.h"

#define CLASS "/sys/class/infiniband/"
#define LEAST_PINNED (8 * BW_RING_MIN) /* the rings of two endpoints over two rails */
#define EVENT_PERIOD (10 * BW_MS)

struct bw_loss {
    int peer;
    unsigned port;
    char why[BW_WHY_MAX / 2];
};

/* Of several ports' obstacles the first is told. */
static void obstruct(struct bw_rdma_facts *facts, const char *code)
{
    if (facts->code[0])
        return;
    bw_text_copy(facts->code, sizeof facts->code, code);
    bw_text_copy(facts->why, sizeof facts->why, byway_last_error());
}

static void open_port(struct bw_nics *nics, struct ibv_device **devices, const char *name,
                      int number, struct bw_rdma_facts *facts)
{
    while (devices && *devices && strcmp((*devices)->name, name) != 0)
        devices++;
    if (!devices || !*devices) {
        bw_error_set("cannot open %s; give the user or the container access to /dev/infiniband, "
                     "and install its provider (ibverbs-providers)",
                     name);
        obstruct(facts, "cannot-open");
        return;
    }
    byway_status status = bw_port_open(nics->config, *devices, number, &nics->ports[nics->count]);
    if (status != BYWAY_OK) {
        bw_log(BW_LOG_INFO, "rank %d: %s", nics->rank, byway_last_error());
        obstruct(facts, status == BYWAY_ERR_NO_DEVICE ? "no-active-port" : "cannot-open");
        return;
    }
    nics->ports[nics->count].index = nics->count;
    nics->count++;
}

/* sysfs lists the ports even where libibverbs has no way to them, as in many containers. */
static void open_ports(struct bw_nics *nics, const glob_t *listed, struct bw_rdma_facts *facts)
{
    /* Else, on kernels before 5.12, a fork would part pinned pages from this process. */
    if (ibv_is_fork_initialized() == IBV_FORK_DISABLED)
        ibv_fork_init();
    struct ibv_device **devices = ibv_get_device_list(NULL);
    for (size_t i = 0; i < listed->gl_pathc && nics->count < BW_PORTS_MAX; i++) {
        char *name = listed->gl_pathv[i] + strlen(CLASS);
        int number = (int)strtol(strrchr(name, '/') + 1, NULL, 10);
        *strchr(name, '/') = 0;
        if (bw_nic_list_allows(&nics->config->nics, name, number))
            open_port(nics, devices, name, number, facts);
    }
    if (devices)
        ibv_free_device_list(devices);
    if (!nics->count && !facts->code[0]) {
        bw_error_set("%s leaves none of the RDMA devices that `rdma link` lists",
                     nics->config->nics.variable);
        obstruct(facts, "no-device-listed");
    }
}

static byway_status try_pinning(const struct bw_port *port, size_t bytes)
{
    struct bw_region *block;
    BW_TRY(bw_block_create(bytes, &block));
    byway_status status = bw_region_add_port(block, port);
    bw_region_destroy(block);
    return status;
}

/* The limit does not bind a process with CAP_IPC_LOCK, which only a trial shows. */
static byway_status find_pin_limit(struct bw_nics *nics)
{
    nics->pin_limit = bw_memlock_limit();
    if (nics->pin_limit > 16 * BW_MIB)
        return BYWAY_OK;
    byway_status status = try_pinning(nics->ports, bw_max(2 * nics->pin_limit, 2 * LEAST_PINNED));
    if (status == BYWAY_OK)
        nics->pin_limit = UINT64_MAX;
    return nics->pin_limit > LEAST_PINNED ? BYWAY_OK : status;
}

static void measure_distances(struct bw_nics *nics)
{
    /* Not knowing is better than knowing that it is on another NUMA node. */
    static const uint8_t distances[] = {
        [BW_PCIE_PIX] = 0,  [BW_PCIE_PXB] = 1,     [BW_PCIE_PHB] = 2,
        [BW_PCIE_NODE] = 3, [BW_PCIE_UNKNOWN] = 4, [BW_PCIE_SYS] = 5};
    for (struct bw_port *port = nics->ports; port < nics->ports + nics->count; port++) {
        if (nics->gpu && port->bus_id[0])
            port->pcie = bw_wiring_to_nic(nics->config, &nics->gpu->id, port->bus_id);
        port->facts.distance = distances[port->pcie];
    }
}

static bool prepare(struct bw_nics *nics, const glob_t *listed, struct bw_rdma_facts *facts)
{
    open_ports(nics, listed, facts);
    if (!nics->count)
        return false;
    *facts = (struct bw_rdma_facts){.present = true};
    byway_status status = find_pin_limit(nics);
    if (status != BYWAY_OK) {
        obstruct(facts, status == BYWAY_ERR_NO_MEMORY ? "memlock-limit" : "cannot-register");
        return false;
    }
    measure_distances(nics);
    return true;
}

void bw_nics_open(const struct bw_config *config, struct bw_device *gpu, int rank, int ranks,
                  struct bw_rdma_facts *facts, struct bw_nics **opened)
{
    glob_t listed = {0};
    glob(CLASS "*/ports/[1-9]*", 0, NULL, &listed);
    *facts = (struct bw_rdma_facts){.present = listed.gl_pathc > 0};
    struct bw_nics *nics = facts->present ? malloc(sizeof *nics) : NULL;
    if (nics) {
        *nics = (struct bw_nics){.config = config,
                                 .gpu = gpu,
                                 .rank = rank,
                                 .ranks = ranks,
                                 .lock = PTHREAD_MUTEX_INITIALIZER};
        facts->usable = prepare(nics, &listed, facts);
    } else {
        bw_error_set(facts->present ? "out of host memory" : "its host has no RDMA device");
        obstruct(facts, facts->present ? "cannot-open" : "no-device");
    }
    globfree(&listed);
    *opened = facts->usable ? nics : NULL;
    if (!facts->usable)
        bw_nics_close(nics);
}

void bw_nics_close(struct bw_nics *nics)
{
    if (!nics)
        return;
    for (struct bw_port *port = nics->ports; port < nics->ports + nics->count; port++) {
        bw_loop_close(port->loop);
        bw_port_close(port);
    }
    free(nics->dead_ends);
    free(nics->losses);
    free(nics);
}

/* Most ranks talk to a few peers, which get full rings; the many of an all-to-all get less. A ring
 * is pinned for each direction, and counts against the limit once for each rail. */
size_t bw_nics_next_ring(struct bw_nics *nics)
{
    pthread_mutex_lock(&nics->lock);
    unsigned earlier = nics->endpoints++;
    pthread_mutex_unlock(&nics->lock);
    size_t ring = earlier < 16 ? BW_RING_MAX : earlier < 64 ? BW_RING_MAX / 4 : BW_RING_MIN;
    uint64_t endpoints = 2 * bw_min(nics->ranks - 1, 16);
    uint64_t copies = 2 * bw_min(nics->count, BW_RAILS_MAX);
    while (ring > BW_RING_MIN && ring * copies * endpoints > nics->pin_limit / 2)
        ring /= 2;
    return ring;
}

void bw_nics_read_events(struct bw_nics *nics, bw_time now)
{
    pthread_mutex_lock(&nics->lock);
    if (now - nics->events_read >= EVENT_PERIOD) {
        nics->events_read = now;
        for (unsigned i = 0; i < nics->count; i++)
            bw_port_read_events(&nics->ports[i]);
    }
    pthread_mutex_unlock(&nics->lock);
}

bool bw_nics_is_dead_end(struct bw_nics *nics, const struct bw_rdma_way *way)
{
    bool found = false;
    pthread_mutex_lock(&nics->lock);
    for (size_t i = 0; i < nics->dead_end_count && !found; i++)
        found = !memcmp(&nics->dead_ends[i], way, sizeof *way);
    pthread_mutex_unlock(&nics->lock);
    return found;
}

/* What cannot be stored is only tried, or told, once more. */
void bw_nics_note_dead_end(struct bw_nics *nics, const struct bw_rdma_way *way)
{
    pthread_mutex_lock(&nics->lock);
    struct bw_rdma_way *noted = BW_PUSH(nics->dead_ends, nics->dead_end_count);
    if (noted)
        *noted = *way;
    pthread_mutex_unlock(&nics->lock);
}

static const struct bw_loss *find_loss(const struct bw_nics *nics, int peer, unsigned port)
{
    for (size_t i = 0; i < nics->loss_count; i++)
        if (nics->losses[i].peer == peer && nics->losses[i].port == port)
            return &nics->losses[i];
    return NULL;
}

bool bw_nics_note_loss(struct bw_nics *nics, int peer, unsigned port, const char *why)
{
    pthread_mutex_lock(&nics->lock);
    bool news = !find_loss(nics, peer, port);
    struct bw_loss *loss = news ? BW_PUSH(nics->losses, nics->loss_count) : NULL;
    if (loss) {
        *loss = (struct bw_loss){.peer = peer, .port = port};
        bw_text_copy(loss->why, sizeof loss->why, why);
    }
    pthread_mutex_unlock(&nics->lock);
    return news;
}

bool bw_nics_has_lost(struct bw_nics *nics, int peer, unsigned port)
{
    pthread_mutex_lock(&nics->lock);
    bool lost = find_loss(nics, peer, port);
    pthread_mutex_unlock(&nics->lock);
    return lost;
}

bool bw_rdma_lost(struct bw_nics *nics, int peer, struct bw_trial *trial)
{
    pthread_mutex_lock(&nics->lock);
    const struct bw_loss *loss = find_loss(nics, peer, BW_EVERY_PORT);
    if (loss)
        bw_trial_set(trial, BW_TRIAL_FAILED, "rails-lost", "%s", loss->why);
    pthread_mutex_unlock(&nics->lock);
    return loss;
}
