#include "tools/measure/payload.h"

#include <string.h>

#include "base/status.h"

#define WORD sizeof(uint64_t)
#define COPY_TIME (60 * BW_SECOND)

static uint64_t scramble(uint64_t value)
{
    value *= UINT64_C(0x9e3779b97f4a7c15);
    return value ^ value >> 32;
}

/* The word at `offset` is made from this, and each later word from the next number. */
static uint64_t counter_at(struct bw_payload payload, size_t offset)
{
    uint64_t pair = (uint64_t)payload.receiver << 32 | ((uint64_t)payload.sender + 1);
    return scramble(scramble(pair) + payload.message) + offset / WORD;
}

static inline uint64_t word_of(const struct bw_payload *payload, uint64_t counter)
{
    union {
        uint64_t word;
        float floats[2];
        unsigned char bytes[WORD];
    } made = {scramble(counter)};
    if (payload->weight && bw_payload_has_floats(payload->message)) {
        unsigned second = made.bytes[1];
        made.floats[0] = (float)((1 + made.bytes[0] % 63) * payload->weight);
        made.floats[1] = (float)((1 + second % 63) * payload->weight);
    } else if (payload->weight) {
        for (size_t i = 0; i < WORD; i++)
            made.bytes[i] *= payload->weight;
    }
    return made.word;
}

static byway_status copy(const struct bw_rig *rig, uint64_t to, uint64_t from, size_t bytes)
{
    BW_TRY(rig->device->ops->copy(rig->device, rig->stream, to, from, bytes));
    return bw_stream_wait(rig->device, rig->stream, bw_after(COPY_TIME));
}

static byway_status write_payload(const struct bw_rig *rig, struct bw_payload payload, uint64_t to,
                                  uint64_t flip)
{
    uint64_t *words = rig->bounce;
    for (size_t offset = 0; offset < payload.bytes; offset += BW_RIG_BOUNCE) {
        size_t bytes = bw_min(payload.bytes - offset, BW_RIG_BOUNCE);
        uint64_t counter = counter_at(payload, offset);
        for (size_t i = 0; i * WORD < bytes; i++)
            words[i] = word_of(&payload, counter + i) ^ flip;
        BW_TRY(copy(rig, to + payload.at + offset, rig->bounce_address, bytes));
    }
    return BYWAY_OK;
}

byway_status bw_payload_fill(const struct bw_rig *rig, struct bw_payload payload)
{
    return write_payload(rig, payload, rig->out, 0);
}

/* Any range of the payload: it need not start or end with a word. */
static void make_bytes(struct bw_payload payload, size_t offset, size_t bytes, unsigned char *to)
{
    uint64_t counter = counter_at(payload, offset);
    for (size_t skip = offset % WORD; bytes > 0; skip = 0) {
        uint64_t word = word_of(&payload, counter++);
        size_t count = bw_min(WORD - skip, bytes);
        if (count == WORD) /* a constant size makes it one store */
            memcpy(to, &word, WORD);
        else
            memcpy(to, (unsigned char *)&word + skip, count);
        to += count;
        bytes -= count;
    }
}

byway_status bw_payload_fill_shuffled(const struct bw_rig *rig, struct bw_payload payload,
                                      const uint32_t *places)
{
    for (size_t offset = 0; offset < payload.bytes; offset += BW_RIG_BOUNCE) {
        size_t bytes = bw_min(payload.bytes - offset, BW_RIG_BOUNCE);
        for (size_t done = 0, count; done < bytes; done += count) {
            size_t within = (offset + done) % payload.message;
            size_t from = places[(offset + done) / payload.message] * payload.message + within;
            count = bw_min(payload.message - within, bytes - done);
            make_bytes(payload, from, count, (unsigned char *)rig->bounce + done);
        }
        BW_TRY(copy(rig, rig->out + offset, rig->bounce_address, bytes));
    }
    return BYWAY_OK;
}

byway_status bw_payload_poison(const struct bw_rig *rig, struct bw_payload payload)
{
    return write_payload(rig, payload, rig->in, UINT64_MAX);
}

/* Looks at the first `count` bytes of the two words. */
static unsigned differing_bytes(uint64_t got, uint64_t wanted, size_t count)
{
    unsigned char difference[WORD];
    uint64_t bits = got ^ wanted;
    memcpy(difference, &bits, WORD);
    unsigned differing = 0;
    for (size_t i = 0; i < count; i++)
        differing += difference[i] != 0;
    return differing;
}

byway_status bw_payload_check(const struct bw_rig *rig, struct bw_payload payload, uint64_t *wrong)
{
    const uint64_t *words = rig->bounce;
    uint64_t differing = 0;
    for (size_t offset = 0; offset < payload.bytes; offset += BW_RIG_BOUNCE) {
        size_t bytes = bw_min(payload.bytes - offset, BW_RIG_BOUNCE);
        uint64_t counter = counter_at(payload, offset);
        BW_TRY(copy(rig, rig->bounce_address, rig->in + payload.at + offset, bytes));
        for (size_t i = 0; i * WORD < bytes; i++) {
            uint64_t wanted = word_of(&payload, counter + i);
            if (words[i] != wanted)
                differing += differing_bytes(words[i], wanted, bw_min(bytes - i * WORD, WORD));
        }
    }
    *wrong += differing;
    return BYWAY_OK;
}
