/* Whole jobs of several ends in one kernel, for GPUs that can run at the same time. */
#include "transport/method.h"

/* Smaller slots stay in the GPU's cache; larger ones need fewer flags. */
#define LARGEST_SLOT (256 * BW_KIB)

/* What a block should have to move, at the least, to be worth starting. */
#define BYTES_PER_BLOCK (16 * BW_KIB)

/* The kernel reads all but the first call from a list in the rank's pinned home. */
static uint64_t list_works(const struct bw_end *end, uint64_t *largest)
{
    const byway_group *group = end->source.group;
    size_t offset =
        BW_HOME_BYTES + (2 * end->peer->slot + end->role) * BW_WINDOW * sizeof(struct bw_work);
    struct bw_work *works = (struct bw_work *)((char *)group->home + offset);
    for (const struct bw_call *call = end->track.job;; call = call->next) {
        *largest = bw_max(*largest, call->bytes);
        if (call != end->track.job)
            works[call->number % BW_WINDOW] =
                (struct bw_work){(uintptr_t)call->buffer, call->bytes};
        if (call == end->track.job_last)
            return group->home_on_gpu + offset;
    }
}

static void describe(const struct bw_end *end, uint64_t peer_signature, unsigned share,
                     struct bw_run *run)
{
    uint64_t largest = 0;
    uint64_t works = list_works(end, &largest);
    const struct bw_call *call = end->track.job;
    *run = (struct bw_run){
        .channel = end->on_gpu,
        .works = works,
        .number = call->number,
        .position = call->position,
        .peer_position = end->role == BW_SENDER ? bw_load_counter(&end->theirs->position) : 0,
        .first = {(uintptr_t)call->buffer, call->bytes},
        .capacity = end->capacity,
        .count = end->track.job_last->number - call->number + 1,
        .role = end->role,
        .blocks = 1,
        .lane = end->peer->lane,
        .peer_lane = end->peer->peer_lane,
        .slot_bytes = bw_min(end->capacity / BW_SLOTS, LARGEST_SLOT),
        .peer_is_device = (peer_signature & BW_SIGN_DEVICE) != 0,
        .managed = end->source.group->any_managed,
    };
    while (run->blocks * 2U <= share && run->blocks * 2 * BYTES_PER_BLOCK <= largest)
        run->blocks *= 2;
}

/* A kernel that waits keeps its blocks, and the one that it waits for needs some too. So a launch
 * takes at most half of what the rank's kernels on other streams have left. */
static unsigned blocks_to_spare(const struct bw_end *end)
{
    const byway_group *group = end->source.group;
    uint64_t taken = 0;
    BW_EACH_ATTACHED (peer, group)
        for (const struct bw_end *other = peer->ends; other < peer->ends + 2; other++)
            if (other != end && bw_load(&other->blocks) &&
                bw_load(&other->blocks_stream) != end->track.stream_id &&
                bw_load(&other->mine->done) < bw_load(&other->gpu_until))
                taken += bw_load(&other->blocks);
    return bw_min((group->resident_blocks - bw_min(taken, group->resident_blocks)) / 2, BW_BLOCKS);
}

/* Managed memory and tags that repeat need a fence for the system, and a CPU needs the ring. */
static bool may_be_prompt(const struct bw_run *run, uint64_t peer_signature)
{
    return run->count == 1 && run->first.bytes <= BW_SMALL && run->number < BW_UNIQUE_TAGS &&
           !run->managed && (run->peer_is_device || !peer_signature);
}

static byway_status fused_step(struct bw_end *end, bool *finished)
{
    struct bw_flags flags = {.end = end};
    bw_flags_follow(&flags);
    BW_TRY(bw_flags_send(&flags));
    const byway_group *group = end->source.group;
    struct bw_exchange_args args; /* the runs that are not used are not read */
    args.exchange.poison = bw_poison_on_gpu(group);
    args.exchange.patience_ns = bw_kernel_patience(group);
    args.exchange.letters = true;
    unsigned count = 0;
    unsigned blocks = 0;
    unsigned share = blocks_to_spare(end) / end->track.rank_tracks;
    for (struct bw_end *served = end; served; served = served->track.rider) {
        uint64_t signature = bw_peer_signature(served, served->track.job->number);
        describe(served, signature, share, &args.runs[count]);
        bw_store(&served->blocks, args.runs[count].blocks);
        bw_store(&served->blocks_stream, end->track.stream_id);
        args.exchange.letters &= may_be_prompt(&args.runs[count], signature);
        blocks += args.runs[count++].blocks;
    }
    args.exchange.count = count;
    enum bw_kernel kernel = count > 2 ? BW_KERNEL_EXCHANGE : BW_KERNEL_EXCHANGE_PAIR;
    *finished = true;
    return group->device->ops->launch(group->device, end->track.stream, kernel, blocks, &args);
}

const struct bw_method bw_fused_method = {.joins = bw_always_joins, .step = fused_step};
