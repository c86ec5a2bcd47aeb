/* A side's copies. Those of a GPU go on one stream, and each batch has the next *ticket*. */
#ifndef BW_TRANSPORT_AGENT_COPIER_H
#define BW_TRANSPORT_AGENT_COPIER_H

#include "transport/agent/slots.h"

/* In a count of bytes: the local memory is on the GPU. */
#define BW_ON_DEVICE (UINT64_C(1) << 63)

/* The least that is worth a team of a kernel's threads. */
#define BW_SMALLEST_TILE (4 * BW_KIB)

/* The local ends of the pieces in a slot, in their order there. */
struct bw_parts {
    unsigned count;
    uint64_t bytes; /* that they take up, with their alignment */
    struct {
        uint64_t address;
        uint64_t bytes; /* perhaps with BW_ON_DEVICE */
    } list[BW_SLOT_PIECES];
};

static inline void bw_parts_add(struct bw_parts *parts, uint64_t address, uint64_t bytes)
{
    parts->list[parts->count].address = address;
    parts->list[parts->count++].bytes = bytes;
    parts->bytes += bw_round_up(bytes & ~BW_ON_DEVICE, BW_PIECE_ALIGNMENT);
}

struct bw_copier {
    byway_group *group;
    struct bw_own_memory *memory; /* the stream's counter, and a list for each slot; or NULL */
    uint64_t ticket;              /* the latest */
    bw_time checked;
};

/* These need the GPU entered. After a failure, only bw_copier_has_drained() tells of the GPU. */
byway_status bw_copier_open(struct bw_copier *copier, byway_group *group);

/* Copies begin between these. While another thread is freeing, they would block in the driver with
 * their memory lent, so the first gives false. Until they end, no thread begins to free. */
bool bw_copier_enter(const struct bw_copier *copier);
void bw_copier_leave(const struct bw_copier *copier);

/* Gathers into an outgoing slot, or scatters from a received one. That is over when *ticket has
 * passed. A side makes at most one such copy for each number. */
byway_status bw_copier_move(struct bw_copier *copier, const struct bw_slots *slots,
                            enum bw_role role, uint64_t number, const struct bw_parts *parts,
                            uint64_t *ticket);

/* One kernel, which takes the next ticket. The stream also stores that at `flag`, unless it is 0.
 */
byway_status bw_copier_launch(struct bw_copier *copier, const struct bw_spans_args *args,
                              uint64_t flag);

bool bw_copier_has_passed(const struct bw_copier *copier, uint64_t ticket);

/* It stays so until a bw_copier_check() finds that every ticket has passed. */
static inline bool bw_copier_is_busy(const struct bw_copier *copier)
{
    return atomic_load(&copier->group->copies);
}

/* Fails if the GPU has. It asks the driver only now and then. */
byway_status bw_copier_check(struct bw_copier *copier);

/* The stream is empty, or its context runs nothing any more. */
bool bw_copier_has_drained(const struct bw_copier *copier);

#endif
