/* The bytes that a measurement sends. Each depends on its sender, the message size and its place.
 */
#ifndef BW_TOOLS_MEASURE_PAYLOAD_H
#define BW_TOOLS_MEASURE_PAYLOAD_H

#include "tools/measure/rig.h"

struct bw_payload {
    int sender;
    size_t message; /* the size of one message */
    size_t bytes;   /* of all the messages, which lie end to end */
    /* For a block of a collective. */
    size_t at; /* in the buffer */
    int receiver;
    unsigned weight; /* if not 0, it is small whole numbers times this, which add up exactly */
};

/* Those numbers are floats if the message holds a whole number of them, and else bytes. */
static inline bool bw_payload_has_floats(size_t message)
{
    return message % sizeof(float) == 0;
}

/* Writes the payload to rig->out. */
byway_status bw_payload_fill(const struct bw_rig *rig, struct bw_payload payload);

/* The same, but the nth message in the buffer is the payload's message places[n]. */
byway_status bw_payload_fill_shuffled(const struct bw_rig *rig, struct bw_payload payload,
                                      const uint32_t *places);

/* Makes every byte of rig->in differ from the payload. */
byway_status bw_payload_poison(const struct bw_rig *rig, struct bw_payload payload);

/* Adds to *wrong the bytes of rig->in that differ from the payload. */
byway_status bw_payload_check(const struct bw_rig *rig, struct bw_payload payload, uint64_t *wrong);

#endif
