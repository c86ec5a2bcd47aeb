#include "transport/path/mapped/device_buffers.h"

#include <string.h>

#include "transport/group/control.h"
#include "transport/group/device_layout.h"
#include "transport/group/quiesce.h"
#include "transport/link/pattern.h"
#include "transport/path/mapped/arena.h"
#include "transport/probe/rounds.h"

#define CHECK_BYTES (64 * BW_KIB)

/* Smaller allocations share their pages with others, which a peer would then map too. */
#define ARENA_UNIT (2 * BW_MIB)

struct device_buffer_offer {
    struct bw_trial made;   /* whether there is anything to map */
    uint64_t device_buffer; /* in its owner */
    uint64_t serial;        /* of the arena */
    struct bw_export arena;
};

static bool wants_device_buffer(const struct bw_peer *peer)
{
    return !peer->remote && peer->pair->plan.count &&
           (peer->pair->plan.order[0] == BYWAY_PATH_P2P ||
            peer->pair->plan.order[0] == BYWAY_PATH_IPC);
}

static uint64_t device_buffer_bytes(const struct bw_peer *peer)
{
    return bw_device_buffer_slot_bytes(peer) + bw_device_buffer_flag_bytes(peer);
}

/* The slots for messages are idle and pinned during set-up, so they serve as the bounce buffers. */
static void *bounce(const struct bw_end *end)
{
    return end->conn->fifos[BW_FIFO_HOST].slots;
}

/* The rank's FIFO to itself has not been used yet, and so holds zeros. */
static byway_status clear(const byway_group *group, uint64_t address, uint64_t bytes)
{
    const struct bw_end *zeros = &group->peers[group->rank].ends[BW_RECEIVER];
    uint64_t most = bw_shape_bytes(&zeros->conn->fifos[BW_FIFO_HOST].shape);
    for (uint64_t at = 0; at < bytes; at += most)
        BW_TRY(group->device->ops->copy(group->device, group->stream, address + at,
                                        bw_on_gpu(zeros, bounce(zeros)), bw_min(bytes - at, most)));
    return BYWAY_OK;
}

static byway_status clear_device_buffer(const struct bw_peer *peer)
{
    return clear(peer->group, peer->device_buffer + bw_device_buffer_slot_bytes(peer),
                 bw_device_buffer_flag_bytes(peer));
}

byway_status bw_device_buffers_create(byway_group *group)
{
    struct bw_device *device = group->device;
    struct bw_peer *self = &group->peers[group->rank];
    uint64_t bytes = 0;
    BW_EACH_PEER (peer, group)
        bytes += wants_device_buffer(peer) ? device_buffer_bytes(peer) : 0;
    bytes = bw_round_up(bytes + BW_ARENA_TAIL, ARENA_UNIT);
    BW_TRY(bw_arena_acquire(group, bytes));
    group->footprint.device = group->device_memory.arena->bytes;
    unsigned sharers = 1;
    BW_EACH_PEER (peer, group)
        sharers += peer != self && peer->same_process && bw_gpu_same(&peer->info->gpu, &device->id);
    group->kernel.resident_blocks = device->resident_blocks / sharers;
    if (sharers > 1 && device->ops->check_sharing && !group->title) /* no agent's stream waits */
        device->ops->check_sharing(device);
    uint64_t next = group->device_memory.arena->address;
    BW_EACH_PEER (peer, group) {
        if (!wants_device_buffer(peer))
            continue;
        peer->device_buffer = next;
        next += device_buffer_bytes(peer);
        BW_TRY(clear_device_buffer(peer));
    }
    BW_TRY(clear(group, group->device_memory.lease_on_gpu, BW_ARENA_LINE));
    self->peer_device_buffer = self->device_buffer;
    /* A driver may load what it needs for a first copy within the GPU, which must not come later.
     */
    if (self->device_buffer)
        BW_TRY(device->ops->copy(device, group->stream, self->device_buffer,
                                 self->device_buffer + CHECK_BYTES, CHECK_BYTES));
    return bw_stream_wait(device, group->stream, bw_after(group->config->timeouts.connect));
}

static byway_status map_offer(struct bw_peer *peer, struct device_buffer_offer *offer,
                              struct bw_message *message)
{
    struct bw_device *device = peer->group->device;
    if (peer->same_process) {
        BW_TRY(device->ops->reach(device, peer->info->gpu.ordinal, offer->device_buffer,
                                  device_buffer_bytes(peer)));
        peer->peer_device_buffer = offer->device_buffer;
        return BYWAY_OK;
    }
    uint64_t offset = offer->device_buffer - offer->arena.base;
    if (offset > offer->arena.bytes || offer->arena.bytes - offset < device_buffer_bytes(peer))
        return bw_fail(BYWAY_ERR_MISMATCH, "its lane lies outside what it shared");
    BW_TRY(bw_message_take_fds(message, &offer->arena));
    byway_status status = bw_arena_map(peer, offer->serial, &offer->arena);
    bw_export_close(&offer->arena);
    if (status == BYWAY_OK)
        peer->peer_device_buffer = peer->arena->base + offset;
    return status;
}

static byway_status swap_device_buffers(struct bw_peer *peer, struct bw_trial *trial)
{
    byway_group *group = peer->group;
    struct bw_device *device = group->device;
    struct device_buffer_offer mine = {.made.result = BW_TRIAL_PASSED,
                                       .device_buffer = peer->device_buffer,
                                       .serial = group->device_memory.arena->serial};
    struct device_buffer_offer theirs;
    struct bw_message *message;
    if (!peer->same_process &&
        device->ops->share(device, peer->device_buffer, device_buffer_bytes(peer), &mine.arena) !=
            BYWAY_OK)
        bw_trial_set(&mine.made, BW_TRIAL_FAILED, "cannot-share",
                     "%s could not share its memory: %s", device->id.bus_id, byway_last_error());
    struct bw_control_message outgoing = {BW_STEP_LANE, &mine, sizeof mine, mine.arena.fds,
                                          mine.arena.fd_count};
    byway_status status = bw_control_swap(peer, &outgoing, &theirs, &message);
    bw_export_close(&mine.arena);
    BW_TRY(status);
    bw_trial_merge(&mine.made, &theirs.made, trial); /* what is not mapped here must not pass */
    if (theirs.made.result == BW_TRIAL_PASSED)
        status = map_offer(peer, &theirs, message);
    if (status != BYWAY_OK)
        bw_trial_cannot_map(trial, status, &device->id, &peer->info->gpu);
    bw_message_free(message);
    return bw_control_agree(peer, BW_STEP_VERDICT, trial);
}

static bool pattern_has_begun(void *argument)
{
    const struct bw_peer *peer = argument;
    struct bw_device *device = peer->group->device;
    bool idle = false;
    return bw_load(&peer->ends[BW_SENDER].mine->copying) ||
           device->ops->stream_idle(device, peer->group->stream, &idle) != BYWAY_OK || idle;
}

/* A kernel stores the first half and the copy engine the second, as real traffic would. The trial
 * begins when the kernel does: until then the GPU is merely busy. */
static byway_status write_pattern(struct bw_peer *peer, uint64_t seed, bool *hung)
{
    byway_group *group = peer->group;
    struct bw_device *device = group->device;
    const struct bw_end *end = &peer->ends[BW_SENDER];
    const struct bw_timeouts *timeouts = &group->config->timeouts;
    struct bw_copy_args args = {.to = peer->peer_device_buffer,
                                .from = bw_on_gpu(end, bounce(end)),
                                .bytes = CHECK_BYTES / 2,
                                .copying = bw_on_gpu(end, &end->mine->copying)};
    bw_pattern_fill(bounce(end), CHECK_BYTES, seed);
    BW_TRY(device->ops->launch(device, group->stream, BW_KERNEL_COPY, 1, &args));
    if (!bw_wait_until(pattern_has_begun, peer, bw_after(timeouts->connect)))
        return bw_fail(BYWAY_ERR_TIMEOUT,
                       "GPU %s was busy with other work until the `connect` deadline",
                       device->id.bus_id);
    BW_TRY(device->ops->copy(device, group->stream, args.to + args.bytes, args.from + args.bytes,
                             args.bytes));
    byway_status status = bw_stream_wait(device, group->stream, bw_after(timeouts->probe));
    *hung = status == BYWAY_ERR_TIMEOUT;
    return status;
}

/* Only if the helper's trial was skipped, or the link has broken since. Going on over another path
 * would leave the application to hang at its next device-wide synchronisation. */
static byway_status fail_hung(struct bw_peer *peer)
{
    byway_group *group = peer->group;
    struct bw_trial trial;
    bw_trial_set(&trial, BW_TRIAL_FAILED, "hang",
                 "a copy from %s to %s hung: it had not finished by the `probe` deadline",
                 group->device->id.bus_id, peer->info->gpu.bus_id);
    bw_probe_remember(peer, &trial);
    bw_process_set_wedged();
    return bw_fail(BYWAY_ERR_TIMEOUT,
                   "rank %d: %s. That was in this process's own GPU context, which is now stuck. "
                   "Start the job again: the verdict is cached, so it will take another path",
                   group->label, trial.why);
}

static byway_status check_pattern(struct bw_peer *peer, uint64_t seed, struct bw_trial *trial)
{
    byway_group *group = peer->group;
    struct bw_device *device = group->device;
    const struct bw_end *end = &peer->ends[BW_SENDER];
    memset(bounce(end), 0, CHECK_BYTES);
    BW_TRY(device->ops->copy(device, group->stream, bw_on_gpu(end, bounce(end)),
                             peer->device_buffer, CHECK_BYTES));
    BW_TRY(bw_stream_wait(device, group->stream, bw_after(group->config->timeouts.connect)));
    if (!bw_pattern_holds(bounce(end), CHECK_BYTES, seed))
        bw_trial_set(trial, BW_TRIAL_FAILED, "wrong-writes", "%s did not receive what %s wrote",
                     device->id.bus_id, peer->info->gpu.bus_id);
    return BYWAY_OK;
}

static byway_status try_device_buffers(struct bw_peer *peer, struct bw_trial *trial)
{
    uint64_t mine = bw_pattern_seed();
    uint64_t theirs;
    BW_TRY(swap_device_buffers(peer, trial));
    if (trial->result != BW_TRIAL_PASSED)
        return BYWAY_OK;
    bool hung = false;
    byway_status status = write_pattern(peer, mine, &hung);
    BW_TRY(hung ? fail_hung(peer) : status);
    BW_TRY(bw_control_swap(peer, &BW_CONTROL_MESSAGE(WROTE, &mine), &theirs, NULL));
    BW_TRY(check_pattern(peer, theirs, trial));
    return bw_control_agree(peer, BW_STEP_VERDICT, trial);
}

byway_status bw_device_buffers_connect(struct bw_peer *peer, struct bw_trial *trial)
{
    if (!peer->device_buffer) { /* both ranks find this alike, since they had the same plan */
        bw_trial_set(trial, BW_TRIAL_NOT_RUN, "not-mapped", "no memory was set aside for it");
        return BYWAY_OK;
    }
    BW_TRY(try_device_buffers(peer, trial));
    if (trial->result != BW_TRIAL_PASSED)
        peer->peer_device_buffer = 0;
    return BYWAY_OK;
}

void bw_device_buffers_unmap(byway_group *group)
{
    BW_EACH_PEER (peer, group)
        bw_arena_unmap(peer);
}
