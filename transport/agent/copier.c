#include "transport/agent/copier.h"

#include <string.h>

#include "base/copy.h"
#include "transport/group/quiesce.h"

#define CHECK_INTERVAL (20 * BW_MS)

/* More gain nothing, and would leave the application's kernels no room. */
#define BLOCKS_PER_PROCESSOR 2

#define SLOT_SPANS (BW_SLOT_PIECES + BW_SLOT_DATA / BW_SMALLEST_TILE)

/* No peer maps it, since a list says where the GPU writes. */
struct pinned {
    _Atomic uint64_t passed;
    _Alignas(128) struct bw_span lists[BW_AGENT_SLOTS][SLOT_SPANS];
};

static struct pinned *pinned_of(const struct bw_copier *copier)
{
    return (struct pinned *)copier->memory->memory;
}

byway_status bw_copier_open(struct bw_copier *copier, byway_group *group)
{
    size_t bytes = bw_round_up(sizeof(struct pinned), 64 * BW_KIB);
    copier->group = group;
    return group->device ? bw_own_memory_make(group, bytes, &copier->memory) : BYWAY_OK;
}

bool bw_copier_enter(const struct bw_copier *copier)
{
    return !copier->group->device || bw_process_post_try();
}

void bw_copier_leave(const struct bw_copier *copier)
{
    if (copier->group->device)
        bw_process_post_end();
}

static byway_status take_ticket(struct bw_copier *copier, uint64_t flag)
{
    struct bw_device *device = copier->group->device;
    uint64_t ticket = ++copier->ticket;
    struct bw_flag_step steps[] = {
        {false, flag, ticket},
        {false, copier->memory->on_gpu + offsetof(struct pinned, passed), ticket}};
    return device->ops->flags(device, copier->group->stream, steps + !flag, 2 - !flag);
}

byway_status bw_copier_launch(struct bw_copier *copier, const struct bw_spans_args *args,
                              uint64_t flag)
{
    struct bw_device *device = copier->group->device;
    uint64_t blocks = bw_min((args->count + BW_BLOCK_SPANS - 1) / BW_BLOCK_SPANS,
                             (uint64_t)device->resident_blocks * BLOCKS_PER_PROCESSOR);
    atomic_store(&copier->group->copies, true);
    BW_TRY(device->ops->launch(device, copier->group->stream, BW_KERNEL_SPANS, blocks, args));
    return take_ticket(copier, flag);
}

static byway_status run_spans(struct bw_copier *copier, const struct bw_span *spans, size_t count)
{
    struct bw_device *device = copier->group->device;
    size_t at = (const char *)spans - copier->memory->memory;
    if (!device->id.no_kernels)
        return bw_copier_launch(copier, &(struct bw_spans_args){copier->memory->on_gpu + at, count},
                                0);
    atomic_store(&copier->group->copies, true);
    for (const struct bw_span *span = spans; span < spans + count; span++)
        BW_TRY(device->ops->copy(device, copier->group->stream, span->to, span->from, span->bytes));
    return take_ticket(copier, 0);
}

byway_status bw_copier_move(struct bw_copier *copier, const struct bw_slots *slots,
                            enum bw_role role, uint64_t number, const struct bw_parts *parts,
                            uint64_t *ticket)
{
    const struct bw_device *device = copier->group->device;
    struct bw_slot slot = bw_slot_of(slots, role, number);
    struct bw_span *spans = device ? pinned_of(copier)->lists[number % BW_AGENT_SLOTS] : NULL;
    uint64_t tile = device && device->id.no_kernels ? slots->data_bytes : BW_SMALLEST_TILE;
    size_t count = 0;
    for (uint64_t i = 0, at = 0; i < parts->count; i++) {
        uint64_t address = parts->list[i].address;
        uint64_t bytes = parts->list[i].bytes & ~BW_ON_DEVICE;
        if (spans && parts->list[i].bytes & BW_ON_DEVICE) {
            for (uint64_t done = 0; done < bytes; done += tile) {
                uint64_t ends[2] = {address + done, slot.on_gpu + at + done};
                spans[count++] = (struct bw_span){ends[role == BW_SENDER], ends[role != BW_SENDER],
                                                  bw_min(bytes - done, tile)};
            }
        } else if (role == BW_SENDER) {
            if (slots->peer->remote)
                memcpy(slot.memory + at, (const void *)address, bytes);
            else
                bw_copy_to_peer(slot.memory + at, (const void *)address, bytes);
        } else {
            bw_copy_from_peer((void *)address, slot.memory + at, bytes);
        }
        at += bw_round_up(bytes, BW_PIECE_ALIGNMENT);
    }
    *ticket = count ? copier->ticket + 1 : 0;
    return count ? run_spans(copier, spans, count) : BYWAY_OK;
}

bool bw_copier_has_passed(const struct bw_copier *copier, uint64_t ticket)
{
    return !ticket || atomic_load(&pinned_of(copier)->passed) >= ticket;
}

byway_status bw_copier_check(struct bw_copier *copier)
{
    struct bw_device *device = copier->group->device;
    if (!bw_copier_has_passed(copier, copier->ticket) &&
        bw_now() - copier->checked >= CHECK_INTERVAL) {
        copier->checked = bw_now();
        return device->ops->stream_idle(device, copier->group->stream, &(bool){false});
    }
    if (bw_copier_is_busy(copier) && bw_copier_has_passed(copier, copier->ticket))
        atomic_store(&copier->group->copies, false);
    return BYWAY_OK;
}

bool bw_copier_has_drained(const struct bw_copier *copier)
{
    struct bw_device *device = copier->group ? copier->group->device : NULL;
    bool idle = false;
    if (device && device->ops->stream_idle(device, copier->group->stream, &idle) == BYWAY_OK &&
        !idle)
        return false;
    if (device)
        atomic_store(&copier->group->copies, false);
    return true;
}
