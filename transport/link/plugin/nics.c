/* Opens a rank's plug-in, and chooses its device. */
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/text.h"
#include "policy/policy.h"
#include "topology/wiring.h"
#include "transport/link/plugin/conn.h"
#include "transport/link/plugin/trial.h"

/* A plug-in looks at all of a host's NICs as it starts, which takes much longer than a trial. */
#define PROBES_TO_START 6

/* Loadings that were given up and have not ended. Another would only wait behind them. */
static atomic_uint overdue;

/* The job that loads the plug-in. It has its own copies, since it may outlive the group. */
struct loading {
    struct bw_job job;
    struct bw_session *session;
    struct bw_device *gpu; /* entered before any call of the plug-in */
    char *list;
    char *wanted;
    bool is_overdue;
    atomic_bool over; /* releases the rest */
    byway_status status;
    char error[BW_WHY_MAX / 2];
};

static bool load(struct bw_job *job)
{
    struct loading *loading = (struct loading *)job;
    struct bw_device *gpu = loading->gpu;
    /* Plug-ins expect the GPU to be current, as it is on NCCL's threads. */
    loading->status = gpu ? gpu->ops->enter(gpu) : BYWAY_OK;
    if (loading->status == BYWAY_OK)
        loading->status = bw_session_open(loading->session, loading->list, loading->wanted);
    bw_text_copy(loading->error, sizeof loading->error, byway_last_error());
    atomic_store(&loading->over, true);
    return true;
}

static void free_loading(struct bw_job *job)
{
    struct loading *loading = (struct loading *)job;
    atomic_fetch_sub(&overdue, loading->is_overdue);
    free(loading->list);
    free(loading->wanted);
    free(loading);
}

static bool is_over(void *loading)
{
    return atomic_load(&((struct loading *)loading)->over);
}

static byway_status run_loading(struct bw_worker *worker, struct loading *loading)
{
    const struct bw_config *config = worker->terms.config;
    if ((config->net_plugins && !(loading->list = strdup(config->net_plugins))) ||
        (config->net_name && !(loading->wanted = strdup(config->net_name))))
        return bw_fail_memory();
    bw_worker_post(worker, &loading->job);
    BW_TRY(bw_worker_await(worker, is_over, loading, PROBES_TO_START * worker->timeouts.probe,
                           "started"));
    return loading->status == BYWAY_OK ? BYWAY_OK : bw_fail(loading->status, "%s", loading->error);
}

static byway_status load_plugin(struct bw_worker *worker)
{
    if (atomic_load(&overdue))
        return bw_fail(BYWAY_ERR_TIMEOUT, "the plug-in is still starting for an earlier group");
    struct loading *loading = malloc(sizeof *loading);
    if (!loading)
        return bw_fail_memory();
    *loading = (struct loading){{load, NULL, free_loading}, &worker->session, worker->terms.gpu};
    byway_status status = run_loading(worker, loading);
    loading->is_overdue = status == BYWAY_ERR_TIMEOUT;
    atomic_fetch_add(&overdue, loading->is_overdue);
    bw_worker_end(worker, &loading->job);
    return status;
}

static enum bw_pcie wiring_to(const struct bw_plugin_terms *terms,
                              const struct bw_plugin_device *device)
{
    return terms->gpu && *device->bus_id
               ? bw_wiring_to_nic(terms->config, &terms->gpu->id, device->bus_id)
               : BW_PCIE_UNKNOWN;
}

/* Not knowing is better than knowing that the device is on another NUMA node. */
static int distance_to(const struct bw_plugin_terms *terms, const struct bw_plugin_device *device)
{
    enum bw_pcie pcie = wiring_to(terms, device);
    return pcie == BW_PCIE_UNKNOWN ? 2 * BW_PCIE_SYS - 1 : 2 * (int)pcie;
}

/* Neighbouring GPUs take the nearest devices in turn. A group with one rank on each host must tell
 * them apart by their ordinals, and processes that each see only their own GPU by their ranks. */
static int choose_device(const struct bw_plugin_terms *terms, const struct bw_library *library)
{
    int nearest = distance_to(terms, library->devices), ties = 1;
    for (int i = 1; i < library->device_count; i++) {
        int distance = distance_to(terms, &library->devices[i]);
        ties = distance < nearest ? 1 : ties + (distance == nearest);
        nearest = distance < nearest ? distance : nearest;
    }
    int turn = terms->gpu && terms->gpu->id.ordinal ? terms->gpu->id.ordinal : terms->local_rank;
    int device = 0;
    for (int skipped = 0;; device++)
        if (distance_to(terms, &library->devices[device]) == nearest && skipped++ == turn % ties)
            return device;
}

static bool are_near_gpu(const struct bw_nics *nics)
{
    const struct bw_worker *worker = (const struct bw_worker *)nics;
    const struct bw_plugin_terms *terms = &worker->terms;
    const struct bw_plugin_device *device = bw_worker_device(worker);
    const char *obstacle = NULL;
    if (!(device->memory_kinds & BW_NCCL_DEVICE))
        obstacle = "the plug-in takes only host memory";
    else if (terms->gpu->id.needs_hdp_flush)
        obstacle = "a NIC could read stale data from this GPU's host data path";
    else if (bw_policy_level(&(struct bw_wiring){.pcie = wiring_to(terms, device)}) >
             terms->config->gpudirect_level)
        obstacle = "its NIC is not known to be near enough to the GPU; see NCCL_NET_GDR_LEVEL";
    if (obstacle)
        bw_log(BW_LOG_INFO, "rank %d: no GPUDirect: %s", terms->label, obstacle);
    return !obstacle;
}

/* A plug-in flushes with memory of its own. */
static void leave_gpu(struct bw_nics *nics)
{
    (void)nics;
}

static byway_status create_region(struct bw_nics *nics, enum bw_memory_kind kind, void *address,
                                  size_t bytes, struct bw_region **region)
{
    struct bw_worker *worker = (struct bw_worker *)nics;
    if (kind == BW_MEMORY_DEVICE && !worker->gpudirect)
        return bw_fail(BYWAY_ERR_UNSUPPORTED, "the plug-in is not proved to reach the GPU");
    return bw_plugin_region_create(worker, kind, address, bytes, region);
}

static bool hold_memory(const struct bw_nics *nics)
{
    return atomic_load(&((const struct bw_worker *)nics)->borrowed);
}

static void close_nics(struct bw_nics *nics)
{
    struct bw_worker *worker = (struct bw_worker *)nics;
    bw_plugin_conn_close(worker->self);
    bw_plugin_close_shelved(worker);
    bw_worker_close(worker);
}

static byway_status prepare(struct bw_worker *worker)
{
    static const struct bw_nics_ops ops = {.connect = bw_plugin_connect,
                                           .are_near_gpu = are_near_gpu,
                                           .try_gpu = bw_plugin_try_gpu,
                                           .leave_gpu = leave_gpu,
                                           .region_create = create_region,
                                           .region_destroy = bw_plugin_region_destroy,
                                           .hold_memory = hold_memory,
                                           .close = close_nics};
    worker->nics.ops = &ops;
    BW_TRY(load_plugin(worker));
    const struct bw_library *library = worker->session.library;
    bw_text_copy(worker->name, sizeof worker->name, library->name);
    worker->session.device = choose_device(&worker->terms, library);
    BW_TRY(bw_plugin_try_self(worker, PROBES_TO_START * worker->timeouts.probe));
    bw_log(BW_LOG_INFO, "rank %d: the plug-in %s, version %d, works on %s", worker->terms.label,
           library->name, library->version, bw_worker_device(worker)->name);
    return BYWAY_OK;
}

static void obstruct(struct bw_rdma_facts *facts, const char *why)
{
    *facts = (struct bw_rdma_facts){.present = true, .code = "plugin-unusable"};
    bw_text_copy(facts->why, sizeof facts->why, why);
}

void bw_plugin_review(struct bw_nics *nics, struct bw_rdma_facts *facts)
{
    const struct bw_worker *worker = (const struct bw_worker *)nics;
    if (!worker->self)
        obstruct(facts, worker->failure);
}

void bw_plugin_open(const struct bw_plugin_terms *terms, struct bw_rdma_facts *facts,
                    char name[BW_PLUGIN_NAME_MAX], struct bw_nics **nics)
{
    struct bw_worker *worker = NULL;
    byway_status status = bw_worker_start(terms, &worker);
    if (status == BYWAY_OK)
        status = prepare(worker);
    *nics = status == BYWAY_OK ? &worker->nics : NULL;
    if (*nics) {
        *facts = (struct bw_rdma_facts){.present = true,
                                        .usable = true,
                                        .port = worker->session.device,
                                        .mb_per_s = bw_worker_device(worker)->mb_per_s};
        memcpy(name, worker->name, BW_PLUGIN_NAME_MAX);
        return;
    }
    obstruct(facts, byway_last_error());
    facts->present = status != BYWAY_ERR_NO_DEVICE;
    if (worker)
        close_nics(&worker->nics);
}
