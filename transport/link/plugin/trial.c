#include "transport/link/plugin/trial.h"

#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "base/text.h"
#include "transport/bootstrap/control_socket.h"
#include "transport/link/pattern.h"
#include "transport/link/plugin/endpoint.h"

/* Plug-ins send a small message at once, and a large one only to a posted receive. */
static const size_t trial_bytes[] = {[BW_HEADERS] = 256, [BW_BODIES] = 64 * BW_KIB};
#define TRIAL_ROOM (64 * BW_KIB)

static bool is_at_rest(void *conn)
{
    return !bw_plugin_conn_is_busy(conn);
}

static byway_status await_conn(struct bw_plugin_conn *conn, bw_time timeout, const char *done_what)
{
    bw_plugin_conn_ring(conn);
    BW_TRY(bw_worker_await(conn->worker, is_at_rest, conn, timeout, done_what));
    return bw_plugin_conn_check(conn);
}

static struct bw_piece room_in(struct bw_region *block, unsigned index, size_t bytes)
{
    return (struct bw_piece){block->address + index * TRIAL_ROOM, bytes, block};
}

static byway_status check_pattern(const struct bw_worker *worker, struct bw_piece piece,
                                  uint64_t seed)
{
    if (bw_pattern_holds(piece.address, piece.bytes, seed))
        return BYWAY_OK;
    return bw_fail(BYWAY_ERR_NO_PATH, "the plug-in %s delivered wrong bytes", worker->name);
}

static byway_status copy_by_plugin(struct bw_worker *worker, struct bw_piece to,
                                   struct bw_piece from, bw_time timeout)
{
    bw_plugin_conn_copy(worker->self, to, from);
    return await_conn(worker->self, timeout, "delivered a test message");
}

static byway_status cross_self(struct bw_worker *worker, struct bw_region *block, bw_time timeout)
{
    struct bw_piece from = room_in(block, 0, TRIAL_ROOM), to = room_in(block, 1, TRIAL_ROOM);
    uint64_t seed = bw_pattern_seed();
    bw_pattern_fill(from.address, from.bytes, seed);
    BW_TRY(bw_plugin_conn_create(worker, &worker->self));
    BW_TRY(copy_by_plugin(worker, to, from, timeout));
    return check_pattern(worker, to, seed);
}

static void close_self(struct bw_worker *worker)
{
    bw_plugin_conn_close(worker->self);
    worker->self = NULL;
}

byway_status bw_plugin_try_self(struct bw_worker *worker, bw_time timeout)
{
    struct bw_region *block = NULL;
    byway_status status = bw_plugin_block_create(worker, 2 * TRIAL_ROOM, &block);
    if (status == BYWAY_OK)
        status = cross_self(worker, block, timeout);
    if (status != BYWAY_OK) {
        bw_text_copy(worker->failure, sizeof worker->failure, byway_last_error());
        close_self(worker);
    }
    bw_plugin_region_destroy(block);
    return status;
}

struct gpu_trial {
    struct bw_worker *worker;
    void *stream;
    struct bw_region *device;
    struct bw_region *block;
    uint64_t words[BW_GPU_TRIAL_BYTES / sizeof(uint64_t)];
};

static byway_status copy_by_gpu(struct gpu_trial *trial, void *to, const void *from)
{
    struct bw_device *gpu = trial->worker->terms.gpu;
    BW_TRY(gpu->ops->copy(gpu, trial->stream, (uintptr_t)to, (uintptr_t)from, BW_GPU_TRIAL_BYTES));
    return bw_stream_wait(gpu, trial->stream, bw_after(trial->worker->timeouts.probe));
}

/* The GPU checks what the plug-in wrote, since a plug-in would read its own mistake back. */
static byway_status cross_gpu(struct gpu_trial *trial)
{
    struct bw_worker *worker = trial->worker;
    uint64_t seed = bw_pattern_seed();
    BW_TRY(bw_plugin_block_create(worker, BW_GPU_TRIAL_BYTES, &trial->block));
    struct bw_piece host = room_in(trial->block, 0, BW_GPU_TRIAL_BYTES);
    struct bw_piece device = room_in(trial->device, 0, BW_GPU_TRIAL_BYTES);
    bw_pattern_fill(host.address, host.bytes, seed);
    BW_TRY(copy_by_plugin(worker, device, host, worker->timeouts.probe));
    BW_TRY(copy_by_gpu(trial, trial->words, device.address));
    if (!bw_pattern_holds(trial->words, sizeof trial->words, seed))
        return bw_fail(BYWAY_ERR_NO_PATH, "the GPU did not receive what the plug-in %s wrote",
                       worker->name);
    bw_pattern_fill(trial->words, sizeof trial->words, ~seed);
    BW_TRY(copy_by_gpu(trial, device.address, trial->words));
    BW_TRY(copy_by_plugin(worker, host, device, worker->timeouts.probe));
    return check_pattern(worker, host, ~seed);
}

/* Leaves in `failure` why a way that took the memory did not work. After that, only closing the
 * connection makes the plug-in let go of the memory. */
static void try_way(struct bw_worker *worker, void *stream, uint64_t address,
                    char failure[BW_WHY_MAX])
{
    struct gpu_trial trial = {worker, stream};
    byway_status status = bw_plugin_region_create(worker, BW_MEMORY_DEVICE, (void *)address,
                                                  BW_GPU_TRIAL_BYTES, &trial.device);
    if (status == BYWAY_OK)
        status = cross_gpu(&trial);
    worker->gpudirect = status == BYWAY_OK;
    bw_log(BW_LOG_INFO, "rank %d: GPUDirect on %s by %s: %s", worker->terms.label,
           bw_worker_device(worker)->name, worker->by_dmabuf ? "dma-buf" : "address",
           worker->gpudirect ? "proved" : byway_last_error());
    if (!worker->gpudirect && (trial.device || status == BYWAY_ERR_TIMEOUT)) {
        bw_text_copy(failure, BW_WHY_MAX, byway_last_error());
        close_self(worker);
    }
    bw_plugin_region_destroy(trial.device);
    bw_plugin_region_destroy(trial.block);
    if (!worker->self)
        bw_plugin_try_self(worker, worker->timeouts.probe);
}

bool bw_plugin_try_gpu(struct bw_nics *nics, void *stream, uint64_t address)
{
    struct bw_worker *worker = (struct bw_worker *)nics;
    bool takes_dmabuf = bw_worker_device(worker)->memory_kinds & BW_NCCL_DMABUF &&
                        worker->session.library->net->register_dmabuf;
    char failure[BW_WHY_MAX] = "";
    for (int way = takes_dmabuf; way >= 0 && worker->self && !worker->gpudirect; way--) {
        worker->by_dmabuf = way;
        try_way(worker, stream, address, failure);
    }
    if (*failure && worker->self && !worker->gpudirect)
        bw_log(BW_LOG_WARN, "rank %d: using pinned slots, not GPUDirect: %s", worker->terms.label,
               failure);
    return worker->gpudirect;
}

/* Why a step of a trial has not passed at one end. */
enum delay {
    NOT_DELAYED, /* it has passed, or failed for good */
    FOR_PEER,
    IN_CALL, /* and the pair has no other path, so the call may take as long as any other */
};

/* What one end knows of a pair's trial so far. Whatever goes wrong, both ends swap it at each step.
 */
struct report {
    struct bw_trial trial;
    uint64_t delay;
    uint64_t seed;
    struct bw_nccl_handle handles[2];
};

struct pair_trial {
    struct bw_worker *worker;
    struct bw_plugin_conn *conn;
    struct bw_region *block;
    struct bw_control_socket sock;
    bw_time timeout; /* for a swap */
    bool may_use_tcp;
    int side; /* 1 for the higher rank */
    struct report reports[2];
};

static byway_status listen_for_peer(struct pair_trial *pair)
{
    struct report *own = &pair->reports[pair->side];
    if (!pair->conn) {
        BW_TRY(bw_plugin_block_create(pair->worker, 4 * TRIAL_ROOM, &pair->block));
        BW_TRY(bw_plugin_conn_create(pair->worker, &pair->conn));
        for (int use = BW_HEADERS; use <= BW_BODIES; use++)
            atomic_store(&pair->conn->duplexes[use].state, BW_WANTED);
        own->seed = bw_pattern_seed();
    }
    BW_TRY(await_conn(pair->conn, pair->worker->timeouts.probe, "begun to listen"));
    for (int use = BW_HEADERS; use <= BW_BODIES; use++)
        own->handles[use] = pair->conn->duplexes[use].own;
    return BYWAY_OK;
}

static void send_patterns(struct pair_trial *pair)
{
    const struct report *own = &pair->reports[pair->side], *peer = &pair->reports[!pair->side];
    for (int use = BW_HEADERS; use <= BW_BODIES; use++) {
        struct bw_duplex *duplex = &pair->conn->duplexes[use];
        struct bw_piece pattern = room_in(pair->block, 2 + use, trial_bytes[use]);
        bw_pattern_fill(pattern.address, pattern.bytes, own->seed + use);
        bw_comm_post(&duplex->comms[BW_OUTWARD], pattern);
        bw_comm_post(&duplex->comms[BW_INWARD], room_in(pair->block, use, trial_bytes[use]));
        duplex->peer = peer->handles[use];
        atomic_store(&duplex->state, BW_ADDRESSED);
    }
}

static byway_status await_patterns(struct pair_trial *pair)
{
    BW_TRY(await_conn(pair->conn, pair->worker->timeouts.probe,
                      "connected and delivered a test message"));
    for (int use = BW_HEADERS; use <= BW_BODIES; use++)
        BW_TRY(check_pattern(pair->worker, room_in(pair->block, use, trial_bytes[use]),
                             pair->reports[!pair->side].seed + use));
    return BYWAY_OK;
}

/* A timeout may only follow from the other end's fault, which is then the better reason. */
static void fill_report(struct pair_trial *pair, byway_status outcome)
{
    struct bw_worker *worker = pair->worker;
    const struct bw_attendant *attendant = worker->terms.attendant;
    struct report *own = &pair->reports[pair->side];
    bool is_late = outcome == BYWAY_ERR_TIMEOUT;
    bool waited = is_late && bw_worker_check(worker, worker->timeouts.probe / 2) == BYWAY_OK;
    own->trial = (struct bw_trial){BW_TRIAL_PASSED};
    own->delay = NOT_DELAYED;
    if (outcome != BYWAY_OK)
        bw_trial_set(&own->trial, waited ? BW_TRIAL_NOT_RUN : BW_TRIAL_FAILED,
                     "plugin-trial-failed", "on rank %d, %s", worker->terms.label,
                     byway_last_error());
    if (!is_late || !attendant || !attendant->wants_connections(worker->terms.group))
        return;
    if (waited)
        own->delay = FOR_PEER;
    else if (!pair->may_use_tcp && bw_worker_watch(worker) == BYWAY_OK)
        own->delay = IN_CALL;
}

/* Both ends decide alike. An end that has passed while the other waited may have been paused, and
 * one that has come out of a call has had little time, so either earns one more round. */
static bool tries_again(const struct report reports[2], bool is_first, bool *in_call)
{
    bool was_in_call = *in_call;
    int passed = 0;
    for (const struct report *report = reports; report < reports + 2; report++) {
        if (report->trial.result == BW_TRIAL_PASSED)
            passed++;
        else if (report->delay == NOT_DELAYED)
            return false;
    }
    *in_call = reports[0].delay == IN_CALL || reports[1].delay == IN_CALL;
    return passed < 2 && (*in_call || was_in_call || (is_first && passed));
}

static byway_status agree(struct pair_trial *pair, enum bw_step step,
                          byway_status (*attempt)(struct pair_trial *), struct bw_trial *trial)
{
    struct report *own = &pair->reports[pair->side];
    struct bw_control_message outgoing = {.step = step, .body = own, .bytes = sizeof *own};
    for (bool again = true, is_first = true, in_call = false; again; is_first = false) {
        fill_report(pair, attempt(pair));
        BW_TRY(bw_control_socket_send(&pair->sock, &outgoing, bw_after(pair->timeout)));
        BW_TRY(bw_control_socket_expect(&pair->sock, step, &pair->reports[!pair->side], sizeof *own,
                                        bw_after(pair->timeout)));
        again = tries_again(pair->reports, is_first, &in_call);
    }
    bw_trial_merge(&pair->reports[0].trial, &pair->reports[1].trial, trial);
    if (trial->result == BW_TRIAL_PASSED)
        snprintf(trial->why, sizeof trial->why, "test data arrived intact through the plug-in %s",
                 pair->worker->name);
    else
        trial->result = BW_TRIAL_FAILED;
    return BYWAY_OK;
}

byway_status bw_plugin_connect(struct bw_nics *nics, const struct bw_rdma_terms *terms, int *socket,
                               bw_time deadline, struct bw_trial *trial,
                               struct bw_endpoint **endpoint)
{
    struct bw_worker *worker = (struct bw_worker *)nics;
    struct pair_trial pair = {.worker = worker,
                              .sock = BW_CONTROL_SOCKET(*socket),
                              .timeout = deadline - bw_now() + worker->timeouts.probe,
                              .may_use_tcp = terms->may_use_tcp,
                              .side = worker->terms.rank > terms->peer};
    byway_status status = agree(&pair, BW_STEP_TRIAL, listen_for_peer, trial);
    if (status == BYWAY_OK && trial->result == BW_TRIAL_PASSED) {
        send_patterns(&pair);
        status = agree(&pair, BW_STEP_VERDICT, await_patterns, trial);
    }
    bool passed = status == BYWAY_OK && trial->result == BW_TRIAL_PASSED;
    if (passed)
        status = bw_plugin_endpoint_create(pair.conn, *socket, endpoint);
    if (passed && status == BYWAY_OK) {
        *socket = -1;
    } else if (pair.conn) {
        bw_plugin_conn_shelve(pair.conn, pair.block);
        pair.block = NULL;
    }
    bw_plugin_region_destroy(pair.block);
    pair.sock.fd = -1;
    bw_control_socket_close(&pair.sock);
    return status;
}
