/*
 * The trial, as the helper process runs it. Nothing here has a deadline of its own that matters:
 * the parent holds that, and kills this process.
 */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "device/kernels/args.h"
#include "transport/bootstrap/handshake.h"
#include "transport/link/pattern.h"
#include "transport/probe/helper.h"

#define BUFFER_BYTES (8 * BW_MIB)
#define PATTERN_BYTES (256 * BW_KIB)
#define TIMEOUT (3600 * BW_SECOND)

struct bench {
    struct bw_device *device;
    void *stream;
    uint64_t exposed; /* the other helper maps this */
    uint64_t scratch;
    void *host;
    uint64_t pinned;
    double staged_gb_per_s;
    /* For the trial in hand. */
    struct bw_order order;
    struct bw_control_socket partner;
    struct bw_import remote;
    struct bw_trial trial;
};

/* The copy engine and the kernels reach a peer by different routes, and either can be broken. */
enum engine {
    BY_KERNEL,
    BY_COPY,
};

static byway_status move(struct bench *bench, enum engine engine, uint64_t to, uint64_t from)
{
    struct bw_device *device = bench->device;
    struct bw_copy_args args = {.to = to, .from = from, .bytes = PATTERN_BYTES};
    BW_TRY(engine == BY_KERNEL
               ? device->ops->launch(device, bench->stream, BW_KERNEL_COPY, 4, &args)
               : device->ops->copy(device, bench->stream, to, from, PATTERN_BYTES));
    return bw_stream_wait(device, bench->stream, bw_after(TIMEOUT));
}

static byway_status put_pattern(struct bench *bench, uint64_t to, uint64_t seed)
{
    bw_pattern_fill(bench->host, PATTERN_BYTES, seed);
    return move(bench, BY_COPY, to, bench->pinned);
}

/* Fails the trial unless the pattern lies at `at`, in this GPU's own memory. */
static byway_status expect_pattern(struct bench *bench, uint64_t at, uint64_t seed,
                                   const char *code, const char *complaint, const char *ending)
{
    memset(bench->host, 0, PATTERN_BYTES);
    BW_TRY(move(bench, BY_COPY, bench->pinned, at));
    if (bw_pattern_holds(bench->host, PATTERN_BYTES, seed))
        return BYWAY_OK;
    bw_trial_set(&bench->trial, BW_TRIAL_FAILED, code, "%s %s %s %s", bench->device->id.bus_id,
                 complaint, bench->order.peer.bus_id, ending);
    return BYWAY_ERR_DEVICE;
}

/* A barrier with the other helper, which also trades a word. */
static byway_status swap(struct bench *bench, uint64_t mine, uint64_t *theirs)
{
    bw_time deadline = bw_after(TIMEOUT);
    BW_TRY(bw_control_socket_send(&bench->partner, &BW_CONTROL_MESSAGE(WROTE, &mine), deadline));
    return bw_control_socket_expect(&bench->partner, BW_STEP_WROTE, theirs, sizeof *theirs,
                                    deadline);
}

static byway_status barrier(struct bench *bench)
{
    uint64_t unused;
    return swap(bench, 0, &unused);
}

/* The owner checks: on broken machines a writer reads its own writes back happily. */
static byway_status try_writes(struct bench *bench, enum engine engine)
{
    uint64_t mine = bw_pattern_seed();
    uint64_t theirs;
    BW_TRY(put_pattern(bench, bench->scratch, mine));
    BW_TRY(move(bench, engine, bench->remote.base, bench->scratch));
    BW_TRY(swap(bench, mine, &theirs));
    BW_TRY(expect_pattern(bench, bench->exposed, theirs, "wrong-writes", "did not receive what",
                          "wrote"));
    return barrier(bench);
}

static byway_status try_reads(struct bench *bench, enum engine engine)
{
    uint64_t mine = bw_pattern_seed();
    uint64_t theirs;
    BW_TRY(put_pattern(bench, bench->exposed, mine));
    BW_TRY(swap(bench, mine, &theirs));
    BW_TRY(move(bench, engine, bench->scratch, bench->remote.base));
    BW_TRY(expect_pattern(bench, bench->scratch, theirs, "wrong-reads", "could not read what",
                          "held"));
    return barrier(bench);
}

/* The best of a few timings. It goes on for longer while that stays below `hoped`, since other work
 * on the machine can only make a link look slower than it is. */
static byway_status measure(struct bench *bench, uint64_t to, uint64_t from, double hoped,
                            double *gb_per_s)
{
    struct bw_device *device = bench->device;
    bw_time give_up = bw_after(250 * BW_MS);
    unsigned copies = 1;
    *gb_per_s = 0;
    for (int timings = 0; timings < 2 || (*gb_per_s < hoped && timings < 16);) {
        bw_time start = bw_now();
        for (unsigned i = 0; i < copies; i++)
            BW_TRY(device->ops->copy(device, bench->stream, to, from, BUFFER_BYTES));
        BW_TRY(bw_stream_wait(device, bench->stream, bw_after(TIMEOUT)));
        bw_time taken = bw_now() - start;
        double rate = (double)(copies * BUFFER_BYTES) / (double)taken;
        *gb_per_s = rate > *gb_per_s ? rate : *gb_per_s;
        if (timings >= 2 && bw_now() > give_up) /* the first pays for touching the pages */
            break;
        if (taken < BW_MS / 2 && copies < 256)
            copies *= 4;
        else
            timings++;
    }
    return BYWAY_OK;
}

static byway_status map_partner(struct bench *bench)
{
    struct bw_device *device = bench->device;
    struct bw_export shared;
    struct bw_message *message;
    bw_time deadline = bw_after(TIMEOUT);
    BW_TRY(device->ops->share(device, bench->exposed, BUFFER_BYTES, &shared));
    struct bw_control_message outgoing = {BW_STEP_LANE, &shared, sizeof shared, shared.fds,
                                          shared.fd_count};
    byway_status status = bw_control_socket_send(&bench->partner, &outgoing, deadline);
    bw_export_close(&shared);
    BW_TRY(status);
    BW_TRY(bw_control_socket_receive(&bench->partner, deadline, &message));
    status = bw_message_open(message, BW_STEP_LANE, &shared, sizeof shared);
    if (status == BYWAY_OK)
        status = bw_message_take_fds(message, &shared);
    bw_message_free(message);
    BW_TRY(status);
    status = device->ops->map(device, &shared, &bench->remote);
    bw_export_close(&shared);
    if (status != BYWAY_OK)
        bw_trial_cannot_map(&bench->trial, status, &device->id, &bench->order.peer);
    /* A helper that fails is killed, and a partner that had yet to map would blame the link. */
    byway_status met = barrier(bench);
    return status == BYWAY_OK ? met : status;
}

static byway_status run_trial(struct bench *bench)
{
    BW_TRY(map_partner(bench));
    for (enum engine engine = BY_KERNEL; engine <= BY_COPY; engine++) {
        BW_TRY(try_writes(bench, engine));
        BW_TRY(try_reads(bench, engine));
    }
    double gb_per_s = 0;
    for (int turn = 0; turn < 2; turn++) {
        if (bench->order.leads == (turn == 0))
            BW_TRY(measure(bench, bench->remote.base, bench->scratch, bench->staged_gb_per_s,
                           &gb_per_s));
        BW_TRY(barrier(bench));
    }
    bench->device->ops->unmap(bench->device, &bench->remote);
    bench->trial = (struct bw_trial){BW_TRIAL_PASSED, gb_per_s, bench->staged_gb_per_s};
    return BYWAY_OK;
}

static void conclude(struct bench *bench, byway_status status)
{
    const char *own = bench->device->id.bus_id;
    const char *peer = bench->order.peer.bus_id;
    if (bench->trial.result != BW_TRIAL_NONE)
        return;
    if (status == BYWAY_ERR_PEER)
        bw_trial_set(&bench->trial, BW_TRIAL_NOT_RUN, BW_TRIAL_DESERTED,
                     "the probe on %s stopped during its trial with %s", peer, own);
    else if (status == BYWAY_ERR_DEVICE)
        bw_trial_set(&bench->trial, BW_TRIAL_FAILED, "device-error",
                     "a trial from %s to %s failed: %s", own, peer, byway_last_error());
    else
        bw_trial_set(&bench->trial, BW_TRIAL_NOT_RUN, "probe-not-run",
                     "the probe on %s could not try %s: %s", own, peer, byway_last_error());
}

/* By identity: the parent may have changed its mask since its own driver read it. */
static byway_status open_gpu(const struct bw_gpu_id *wanted, struct bw_device **device)
{
    int count;
    BW_TRY(bw_gpu_count(&count));
    for (int index = 0; index < count; index++) {
        struct bw_gpu_id id;
        if (bw_gpu_identify(index, &id) == BYWAY_OK && bw_gpu_same(&id, wanted))
            return bw_gpu_open(index, device);
    }
    return bw_fail(BYWAY_ERR_NO_DEVICE, "the environment's mask no longer shows that GPU");
}

static byway_status set_up(struct bench *bench, const struct bw_gpu_id *gpu)
{
    BW_TRY(bw_crypto_start());
    BW_TRY(open_gpu(gpu, &bench->device));
    struct bw_device *device = bench->device;
    if (device->id.sharing == BW_SHARING_MPS)
        return bw_fail(BYWAY_ERR_UNSUPPORTED,
                       "it is under MPS, where ending a trial that hangs could harm other clients");
    if (device->id.no_kernels || device->id.incoherent)
        return bw_fail(BYWAY_ERR_UNSUPPORTED, "GPU %s has no %s", device->id.bus_id,
                       device->id.no_kernels ? "kernels"
                                             : "memory that stays coherent for its peers");
    BW_TRY(device->ops->enter(device));
    BW_TRY(device->ops->stream_create(device, &bench->stream));
    BW_TRY(device->ops->allocate(device, BUFFER_BYTES, &bench->exposed));
    BW_TRY(device->ops->allocate(device, BUFFER_BYTES, &bench->scratch));
    bench->host = aligned_alloc(sysconf(_SC_PAGESIZE), BUFFER_BYTES);
    if (!bench->host)
        return bw_fail_memory();
    BW_TRY(device->ops->pin(device, bench->host, BUFFER_BYTES, &bench->pinned));
    /* `staged` is a pipeline of these two copies, so it runs at the pace of the slower. */
    double up;
    double down;
    BW_TRY(measure(bench, bench->scratch, bench->pinned, 0, &up));
    BW_TRY(measure(bench, bench->pinned, bench->scratch, 0, &down));
    bench->staged_gb_per_s = up < down ? up : down;
    return BYWAY_OK;
}

/* The main thread may be stuck in the driver, so another one ends the process with its parent. */
static void *follow_parent(void *unused)
{
    (void)unused;
    while (!bw_wait_fds(&(struct pollfd){.fd = BW_HELPER_FD, .events = POLLRDHUP}, 1,
                        bw_after(TIMEOUT)))
        ;
    _exit(0);
}

static byway_status serve_order(struct bench *bench, struct bw_control_socket *parent)
{
    struct bw_message *message;
    BW_TRY(bw_control_socket_receive(parent, bw_after(TIMEOUT), &message));
    BW_TRY(bw_message_open(message, BW_STEP_HELPER, &bench->order, sizeof bench->order));
    bench->partner = BW_CONTROL_SOCKET(message->fd_count ? message->fds[0] : -1);
    message->fd_count = 0;
    bw_message_free(message);
    bench->trial = (struct bw_trial){0};
    conclude(bench, run_trial(bench));
    bw_control_socket_close(&bench->partner);
    return bw_control_socket_send(parent, &BW_CONTROL_MESSAGE(TRIAL, &bench->trial),
                                  bw_after(TIMEOUT));
}

int bw_helper_serve(void)
{
    static struct bench bench;
    struct bw_control_socket parent = BW_CONTROL_SOCKET(BW_HELPER_FD);
    struct bw_gpu_id gpu;
    pthread_t follower;
    if (pthread_create(&follower, NULL, follow_parent, NULL) ||
        bw_control_socket_expect(&parent, BW_STEP_HELLO, &gpu, sizeof gpu, bw_after(TIMEOUT)) !=
            BYWAY_OK)
        return 1;
    struct bw_trial start = {.result = BW_TRIAL_PASSED};
    if (set_up(&bench, &gpu) != BYWAY_OK)
        bw_trial_set(&start, BW_TRIAL_NOT_RUN, "probe-not-run", "%s", byway_last_error());
    byway_status status =
        bw_control_socket_send(&parent, &BW_CONTROL_MESSAGE(READY, &start), bw_after(TIMEOUT));
    while (status == BYWAY_OK && start.result == BW_TRIAL_PASSED)
        status = serve_order(&bench, &parent);
    return 1;
}
