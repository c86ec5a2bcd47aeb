#include "transport/link/rdma/gpudirect.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "base/text.h"
#include "transport/link/pattern.h"
#include "transport/link/rdma/rail.h"

#define MEND_PERIOD (500 * BW_MS)

struct bw_loop {
    struct bw_task mending;
    bw_time mend_due;
    const struct bw_port *port;
    atomic_bool works;    /* the rail is live; it orders nothing */
    pthread_mutex_t lock; /* over the rail */
    struct bw_rail rail;
    struct bw_verbs_region *scratch;
    struct bw_verbs_region fence; /* device memory that only flushes use, in strict PCIe order */
};

static bool is_over(void *argument)
{
    struct bw_rail *rail = argument;
    struct bw_arrival none[BW_ARRIVALS];
    for (int turn = 0; turn < 256 && !rail->fault && rail->completed < rail->posted; turn++)
        bw_rail_poll(rail, none);
    return rail->fault || rail->completed == rail->posted;
}

static void post(struct bw_rail *rail, enum ibv_wr_opcode opcode, const struct bw_piece *local,
                 const struct bw_piece *remote, bool signal)
{
    const struct bw_port *port = rail->port;
    bw_rail_post(rail,
                 &(struct bw_write){
                     .opcode = opcode,
                     .local = local->address,
                     .bytes = local->bytes,
                     .local_key = bw_key_of(local->region, port)->lkey,
                     .remote = (uintptr_t)remote->address,
                     .remote_key = bw_key_of(remote->region, port)->rkey,
                     .in_place = true,
                     .signal = signal,
                 },
                 1);
}

/* Posts one more request, a read, and waits for all. */
static byway_status read_and_wait(struct bw_rail *rail, const struct bw_piece *local,
                                  const struct bw_piece *remote)
{
    if (rail->live) {
        post(rail, IBV_WR_RDMA_READ, local, remote, true);
        if (!bw_wait_until(is_over, rail, bw_after(BW_SILENCE)))
            bw_rail_blame(rail, BW_FAULT_SILENT);
        if (rail->fault)
            bw_rail_reset(rail);
    }
    if (rail->fault)
        return bw_fail(BYWAY_ERR_NO_PATH, "%s cannot reach the GPU's memory: %s",
                       rail->port->facts.name, bw_fault_text(rail->fault));
    return BYWAY_OK;
}

static void unlock(struct bw_loop *loop)
{
    atomic_store_explicit(&loop->works, loop->rail.live, memory_order_relaxed);
    pthread_mutex_unlock(&loop->lock);
}

bool bw_loop_works(const struct bw_port *port)
{
    return port->loop && atomic_load_explicit(&port->loop->works, memory_order_relaxed);
}

static struct bw_piece first_byte(struct bw_verbs_region *region)
{
    return (struct bw_piece){region->head.address, 1, &region->head};
}

/* A write completes when it is acknowledged, but a read only when its bytes are in place. */
byway_status bw_loop_write(const struct bw_port *port, const struct bw_piece *to,
                           const struct bw_piece *from)
{
    struct bw_loop *loop = port->loop;
    struct bw_piece scratch = first_byte(loop->scratch);
    struct bw_piece written = {to->address, 1, to->region};
    bool to_device = to->region->on_device;
    pthread_mutex_lock(&loop->lock);
    if (to_device && loop->rail.live)
        post(&loop->rail, IBV_WR_RDMA_WRITE, from, to, false);
    byway_status status =
        read_and_wait(&loop->rail, to_device ? &scratch : to, to_device ? &written : from);
    unlock(loop);
    return status;
}

/* NVIDIA's library reads the data back. AMD's found that this can pass writes with relaxed
 * ordering, and writes and reads strictly ordered memory instead. Each GPU gets both, in one wait.
 */
byway_status bw_loop_flush(const struct bw_port *port, const struct bw_piece *written)
{
    if (!bw_verbs_region(written->region)->needs_flush)
        return BYWAY_OK;
    struct bw_loop *loop = port->loop;
    struct bw_piece scratch = first_byte(loop->scratch);
    struct bw_piece fence = first_byte(&loop->fence);
    struct bw_piece data = {written->address, 1, written->region};
    pthread_mutex_lock(&loop->lock);
    if (loop->rail.live) {
        post(&loop->rail, IBV_WR_RDMA_WRITE, &scratch, &fence, false);
        post(&loop->rail, IBV_WR_RDMA_READ, &scratch, &fence, false);
    }
    byway_status status = read_and_wait(&loop->rail, &scratch, &data);
    unlock(loop);
    return status;
}

static byway_status connect_to_itself(struct bw_rail *rail)
{
    return bw_rail_connect(rail, &(struct bw_route){rail->port->facts}, &rail->address);
}

/* The new queue pair is made and proved outside the lock, for which the proxy may be waiting. */
void bw_loop_mend(struct bw_loop *loop)
{
    if (!loop || bw_loop_works(loop->port))
        return;
    struct bw_rail rail = {.port = loop->port};
    struct bw_piece scratch = first_byte(loop->scratch);
    struct bw_piece fence = first_byte(&loop->fence);
    if (bw_rail_reopen(&rail, true) == BYWAY_OK && connect_to_itself(&rail) == BYWAY_OK &&
        read_and_wait(&rail, &scratch, &fence) == BYWAY_OK) {
        pthread_mutex_lock(&loop->lock);
        struct bw_rail old = loop->rail;
        loop->rail = rail;
        rail = old;
        unlock(loop);
    }
    bw_rail_close(&rail);
}

static void mend(struct bw_task *task)
{
    bw_loop_mend((struct bw_loop *)task);
}

void bw_loop_watch(struct bw_loop *loop, struct bw_tasks *tasks, bw_time now)
{
    if (!loop || bw_loop_works(loop->port) || now < loop->mend_due ||
        !bw_task_is_idle(&loop->mending))
        return;
    loop->mend_due = now + MEND_PERIOD;
    bw_task_post(tasks, &loop->mending);
}

void bw_loop_close(struct bw_loop *loop)
{
    if (!loop)
        return;
    bw_rail_close(&loop->rail);
    bw_verbs_region_free(loop->scratch);
    for (unsigned port = 0; port < BW_PORTS_MAX; port++)
        bw_region_drop_port(&loop->fence, port);
    free(loop);
}

static byway_status open_loop(struct bw_port *port)
{
    struct bw_loop *loop = port->loop = malloc(sizeof *loop);
    if (!loop)
        return bw_fail_memory();
    *loop = (struct bw_loop){{mend}, .port = port, .lock = PTHREAD_MUTEX_INITIALIZER};
    BW_TRY(bw_block_create(BW_GPU_TRIAL_BYTES, &loop->scratch));
    BW_TRY(bw_region_add_port(loop->scratch, port));
    BW_TRY(bw_rail_open(port, true, &loop->rail));
    return connect_to_itself(&loop->rail);
}

/* The registration holds the buffer, so the descriptor can be closed at once. */
static byway_status add_by_dmabuf(struct bw_device *gpu, const struct bw_port *port,
                                  struct bw_verbs_region *region)
{
    struct bw_dmabuf dmabuf;
    uint64_t address = (uintptr_t)region->head.address;
    bw_fd_reserve_standard();
    BW_TRY(gpu->ops->export_dmabuf(gpu, address, region->head.bytes, &dmabuf));
    region->needs_flush = dmabuf.needs_flush;
    region->keys[port->index] =
        ibv_reg_dmabuf_mr(port->domain, dmabuf.offset, region->head.bytes, address, dmabuf.fd,
                          (int)bw_region_access(region, port));
    byway_status status = region->keys[port->index]
                              ? BYWAY_OK
                              : bw_fail_errno("%s takes no dma-buf", port->facts.name);
    close(dmabuf.fd);
    return status;
}

/* A peer-memory module lets the ordinary call take a device address. */
static byway_status add_port(const struct bw_verbs *verbs, const struct bw_port *port,
                             struct bw_verbs_region *region)
{
    return port->by_dmabuf ? add_by_dmabuf(verbs->gpu, port, region)
                           : bw_region_add_port(region, port);
}

byway_status bw_gpudirect_register(const struct bw_verbs *verbs, struct bw_verbs_region *region)
{
    bool any = false;
    region->needs_flush = true; /* unless an export says otherwise */
    for (const struct bw_port *port = verbs->ports; port < verbs->ports + verbs->count; port++) {
        if (port->loop && add_port(verbs, port, region) != BYWAY_OK)
            return BYWAY_ERR_UNSUPPORTED;
        any |= port->loop != NULL;
    }
    return any ? BYWAY_OK : bw_fail(BYWAY_ERR_UNSUPPORTED, "no NIC is proved to reach the GPU");
}

struct gpu_trial {
    struct bw_verbs *verbs;
    void *stream;
    void *address;
    bw_time timeout; /* for each copy; none once one has failed, since the rest queue behind it */
    uint64_t words[BW_GPU_TRIAL_BYTES / sizeof(uint64_t)];
};

static byway_status copy_by_gpu(struct gpu_trial *trial, void *to, const void *from)
{
    struct bw_device *gpu = trial->verbs->gpu;
    BW_TRY(gpu->ops->copy(gpu, trial->stream, (uintptr_t)to, (uintptr_t)from, BW_GPU_TRIAL_BYTES));
    byway_status status = bw_stream_wait(gpu, trial->stream, bw_after(trial->timeout));
    if (status != BYWAY_OK)
        trial->timeout = 0;
    return status;
}

/* The GPU checks what the NIC wrote: a NIC that writes to the wrong place reads it back happily. */
static byway_status cross(struct gpu_trial *trial, const struct bw_port *port,
                          struct bw_verbs_region *region)
{
    struct bw_verbs_region *scratch = port->loop->scratch;
    struct bw_piece host = {scratch->head.address, BW_GPU_TRIAL_BYTES, &scratch->head};
    struct bw_piece device = {region->head.address, BW_GPU_TRIAL_BYTES, &region->head};
    uint64_t seed = bw_pattern_seed();
    bw_pattern_fill(host.address, host.bytes, seed);
    BW_TRY(bw_loop_write(port, &device, &host));
    BW_TRY(bw_loop_flush(port, &device));
    BW_TRY(copy_by_gpu(trial, trial->words, device.address));
    if (!bw_pattern_holds(trial->words, sizeof trial->words, seed))
        return bw_fail(BYWAY_ERR_NO_PATH, "the GPU did not receive what %s wrote",
                       port->facts.name);
    bw_pattern_fill(trial->words, sizeof trial->words, ~seed);
    BW_TRY(copy_by_gpu(trial, device.address, trial->words));
    BW_TRY(bw_loop_write(port, &host, &device));
    if (!bw_pattern_holds(host.address, host.bytes, ~seed))
        return bw_fail(BYWAY_ERR_NO_PATH, "%s did not read what the GPU wrote", port->facts.name);
    return BYWAY_OK;
}

static byway_status add_fence(const struct gpu_trial *trial, const struct bw_port *port)
{
    port->loop->fence = (struct bw_verbs_region){
        .head = {NULL, (char *)trial->address + BW_GPU_TRIAL_BYTES, BW_GPU_TRIAL_BYTES, true},
        .strict_ordering = true};
    return add_port(trial->verbs, port, &port->loop->fence);
}

/* A way that cannot even register the memory is absent, and has not failed. */
static enum bw_trial_result try_way(struct gpu_trial *trial, struct bw_port *port, bool by_dmabuf)
{
    struct bw_verbs_region region = {.head = {NULL, trial->address, BW_GPU_TRIAL_BYTES, true},
                                     .needs_flush = true};
    port->by_dmabuf = by_dmabuf;
    if (add_port(trial->verbs, port, &region) != BYWAY_OK)
        return BW_TRIAL_NONE;
    bool passed = open_loop(port) == BYWAY_OK && add_fence(trial, port) == BYWAY_OK &&
                  cross(trial, port, &region) == BYWAY_OK;
    if (!passed) {
        bw_loop_close(port->loop);
        port->loop = NULL;
    }
    bw_region_drop_port(&region, port->index);
    return passed ? BW_TRIAL_PASSED : BW_TRIAL_FAILED;
}

/* Leaves in `failure` the first reason for which an advertised way did not work. */
static void try_port(struct gpu_trial *trial, struct bw_port *port, char failure[BW_WHY_MAX])
{
    static const char *const ways[] = {"the peer-memory module", "dma-buf"};
    char why[BW_WHY_MAX] = "";
    for (int by_dmabuf = 1; by_dmabuf >= 0 && !port->loop; by_dmabuf--) {
        enum bw_trial_result result = try_way(trial, port, by_dmabuf);
        bw_log(BW_LOG_INFO, "rank %d: GPUDirect on %s by %s: %s", trial->verbs->label,
               port->facts.name, ways[by_dmabuf], port->loop ? "proved" : byway_last_error());
        if (result == BW_TRIAL_FAILED && !*why)
            bw_text_append(why, sizeof why, "by %s, %s", ways[by_dmabuf], byway_last_error());
    }
    if (!port->loop && !*failure)
        bw_text_copy(failure, BW_WHY_MAX, why);
}

/* If some port is near, the others are tried too, since they are its spares. */
bool bw_verbs_are_near_gpu(const struct bw_nics *nics)
{
    const struct bw_verbs *verbs = (const struct bw_verbs *)nics;
    for (unsigned i = 0; i < verbs->count; i++)
        if (verbs->ports[i].is_near)
            return true;
    bw_log(BW_LOG_INFO,
           "rank %d: no GPUDirect: no NIC is known to be near enough to the GPU; see "
           "NCCL_NET_GDR_LEVEL",
           verbs->label);
    return false;
}

bool bw_verbs_try_gpu(struct bw_nics *nics, void *stream, uint64_t address)
{
    struct bw_verbs *verbs = (struct bw_verbs *)nics;
    struct gpu_trial trial = {verbs, stream, (void *)address, verbs->config->timeouts.probe};
    char failure[BW_WHY_MAX] = "";
    bool any = false;
    if (verbs->gpu->id.needs_hdp_flush) {
        bw_log(BW_LOG_INFO,
               "rank %d: no GPUDirect: a NIC could read stale data from this GPU's host data path",
               verbs->label);
        return false;
    }
    for (struct bw_port *port = verbs->ports; port < verbs->ports + verbs->count; port++) {
        try_port(&trial, port, failure);
        any |= port->loop != NULL;
    }
    if (*failure)
        bw_log(BW_LOG_WARN,
               "rank %d: using pinned slots, not GPUDirect: %s. `topo-show --check` shows ACS "
               "and IOMMU settings that can break it.",
               verbs->label, failure);
    return any;
}

void bw_verbs_leave_gpu(struct bw_nics *nics)
{
    struct bw_verbs *verbs = (struct bw_verbs *)nics;
    bw_tasks_finish(&verbs->tasks);
    for (struct bw_port *port = verbs->ports; port < verbs->ports + verbs->count; port++) {
        bw_loop_close(port->loop);
        port->loop = NULL;
    }
}
