/*
 * The slots through which two agents talk: in shared memory on a node, and otherwise the frames of
 * their group's endpoint for collectives. Only the side's thread uses them.
 */
#ifndef BW_TRANSPORT_AGENT_SLOTS_H
#define BW_TRANSPORT_AGENT_SLOTS_H

#include "transport/agent/wire.h"
#include "transport/path/own_memory.h"

struct bw_slot {
    char *memory;
    uint64_t on_gpu;
};

struct bw_slots {
    struct bw_peer *peer;
    size_t data_bytes; /* the most that a put or a get has in one slot */
    struct bw_own_memory *memory;
    struct bw_mapped_state *mapped;
    uint64_t ended_on_gpu;           /* the address of mapped->ended */
    int initiator;                   /* in a target on its node, a pidfd of that process; or -1 */
    struct bw_frame_queue queues[2]; /* by this side's role; `done` counts on a node too */
    uint64_t released;
    bool is_broken;
};

/* Both sides call it, with their GPU entered. Close them whatever the outcome. */
byway_status bw_slots_open(struct bw_slots *slots, struct bw_peer *peer, bool initiates);
void bw_slots_close(struct bw_slots *slots);

/* Moves messages each way. True if anything moved. */
bool bw_slots_progress(struct bw_slots *slots);

/* The link has let go of the slot for outgoing message `number`. The peer must have too. */
static inline bool bw_slots_can_fill(const struct bw_slots *slots, uint64_t number)
{
    return number < slots->queues[BW_SENDER].done + BW_AGENT_SLOTS;
}

static inline uint64_t bw_slots_received(const struct bw_slots *slots)
{
    return slots->queues[BW_RECEIVER].done;
}

struct bw_slot bw_slot_of(const struct bw_slots *slots, enum bw_role role, uint64_t number);

/* A received message's. Its `bytes` fit in a slot. */
const struct bw_frame_header *bw_slots_header(struct bw_slots *slots, uint64_t number);

/* Sends the next outgoing slot. */
void bw_slots_send(struct bw_slots *slots, const struct bw_frame_header *header);

/* Gives up the oldest received one. */
static inline void bw_slots_release(struct bw_slots *slots)
{
    slots->released++;
}

/* All that was sent will arrive, or never can. */
bool bw_slots_are_flushed(struct bw_slots *slots);

#endif
