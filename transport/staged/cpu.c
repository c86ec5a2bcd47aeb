#include "transport/staged/cpu.h"

#include <string.h>

#include "base/copy.h"
#include "transport/failure.h"

/* The position is published this often, so that the two copies overlap. */
#define STEP (32 * BW_KIB)

/* The most that is moved in one go, so that the group's other ends get their turn. */
#define TURN (512 * BW_KIB)

/* A receive of this size would only push everything else out of the cache. */
#define UNCACHED (16 * BW_MIB)

static unsigned char *ring_at(const struct bw_end *end, uint64_t position)
{
    return (unsigned char *)bw_ring_of(end) + (position & (end->capacity - 1));
}

/* The peer's position is read only when what is known of it is not enough. */
static bool may_reach(struct bw_end *end, uint64_t position)
{
    if (end->allowed < position)
        end->allowed = bw_ring_limit(end, end->role);
    return end->allowed >= position;
}

/* Only when the peer has answered the last one, so a one-way stream leaves the line alone. */
static void send_express(struct bw_end *end, const void *buffer, uint64_t bytes)
{
    struct bw_express *own = end->express[0];
    uint64_t taken = end->peer->ends[BW_RECEIVER].retired;
    bool vacant = bw_load(&end->express[1]->taken) >= end->expressed;
    if (own->taken != taken)
        bw_store(&own->taken, taken);
    if (!vacant)
        return;
    bw_copy_short(own->data, buffer, bytes);
    bw_store(&own->tag, BW_EXPRESS_TAG(end->posted, bytes));
    end->expressed = end->posted + 1;
}

static bool has_express(const struct bw_end *end, const struct bw_op *op)
{
    return op->bytes <= BW_EXPRESS &&
           bw_load(&end->express[1]->tag) == BW_EXPRESS_TAG(end->retired, op->bytes);
}

static inline bool take_express(struct bw_end *end, const struct bw_op *op)
{
    if (!op->bytes || !has_express(end, op))
        return false;
    bw_copy_short(op->buffer, end->express[1]->data, op->bytes);
    end->cpu_at = op->position + BW_SPAN(op->bytes);
    return true;
}

/* A small message that went ahead of its signature. It does not wrap round the ring. */
static bool take_whole(struct bw_end *end, const struct bw_op *op, uint64_t signature)
{
    if ((signature & (BW_SIGN_WHOLE | BW_SIZE_MAX)) != (BW_SIGN_WHOLE | op->bytes))
        return false;
    if (op->bytes <= BW_INLINE)
        bw_copy_short(op->buffer, end->channel->cells[end->retired % BW_WINDOW].data, op->bytes);
    else
        memcpy(op->buffer, ring_at(end, op->position), op->bytes);
    end->cpu_at = op->position + BW_SPAN(op->bytes);
    return true;
}

bool bw_cpu_has_mail(const struct bw_end *end)
{
    return has_express(end, &end->ops[end->retired % BW_WINDOW]) ||
           bw_peer_signature(end, end->retired);
}

bool bw_cpu_listen(struct bw_end *end, unsigned turns)
{
    uint64_t number = end->retired;
    const struct bw_op *op = &end->ops[number % BW_WINDOW];
    const bw_u64 *signature = bw_signature_at(end->channel, BW_SENDER, number);
    const bw_u64 *tag = &end->express[1]->tag;
    uint64_t express = BW_EXPRESS_TAG(number, op->bytes);
    /* Without a pause instruction, which lasts a good part of a cache line's journey. */
    while (turns-- && bw_load(tag) != express && !BW_SIGNS(bw_load(signature), number))
        ;
    return !end->source.group->any_gpu &&
           (take_express(end, op) || take_whole(end, op, bw_peer_signature(end, number)));
}

bool bw_cpu_send_ahead(struct bw_end *end, const void *buffer, uint64_t bytes)
{
    uint64_t finish = end->position + BW_SPAN(bytes);
    if (end->retired != end->posted || end->peer->remote || !bytes || bytes > BW_SMALL ||
        !may_reach(end, finish) || (end->position ^ (finish - 1)) >= end->capacity /* it wraps */)
        return false;
    if (bytes <= BW_EXPRESS && !bw_is_self(end->peer))
        send_express(end, buffer, bytes);
    /* A GPU reads only the ring. */
    if (bytes > BW_INLINE || bw_has_gpu(end->peer->card))
        memcpy(ring_at(end, end->position), buffer, bytes);
    if (bytes <= BW_INLINE)
        bw_copy_short(end->channel->cells[end->posted % BW_WINDOW].data, buffer, bytes);
    end->cpu_at = finish;
    return true;
}

/* Looks at the sender's call before the first byte is taken. False if it must wait, or has failed.
 */
static bool accept_message(struct bw_end *end, const struct bw_op *op)
{
    if (take_express(end, op))
        return true;
    uint64_t signature = bw_peer_signature(end, end->retired);
    if (!signature)
        return false;
    if ((signature & BW_SIZE_MAX) != op->bytes) {
        bw_fail_sizes(end, end->retired, op->bytes, signature);
        return false;
    }
    take_whole(end, op, signature);
    return true;
}

static void copy_step(const struct bw_end *end, const struct bw_op *op, uint64_t next)
{
    uint64_t offset = end->cpu_at - op->position;
    size_t bytes = bw_min(next - end->cpu_at, op->bytes - offset);
    if (!bytes)
        return;
    unsigned char *own = (unsigned char *)op->buffer + offset;
    if (end->role == BW_SENDER)
        bw_copy_to_peer(ring_at(end, end->cpu_at), own, bytes);
    else if (op->bytes < UNCACHED)
        bw_copy_from_peer(own, ring_at(end, end->cpu_at), bytes);
    else
        bw_copy_uncached(own, ring_at(end, end->cpu_at), bytes);
}

static bool move_data(struct bw_end *end, const struct bw_op *op, uint64_t finish)
{
    uint64_t start = end->cpu_at;
    while (end->cpu_at < finish && end->cpu_at - start < TURN) {
        uint64_t next = bw_min((end->cpu_at | (STEP - 1)) + 1, finish);
        if (!may_reach(end, next))
            break;
        copy_step(end, op, next);
        end->cpu_at = next;
        if (next < finish)
            bw_store(&end->mine->position, next);
    }
    return end->cpu_at != start;
}

bool bw_cpu_advance(struct bw_end *end, const struct bw_op *op)
{
    struct bw_side *mine = end->mine;
    uint64_t count = end->retired + 1;
    uint64_t finish = op->position + BW_SPAN(op->bytes);
    uint64_t arrived = bw_load(&mine->arrived);
    /* A kernel's last position may land after its `done`, and must not land on top of this one's.
     */
    if (arrived >= BW_RELEASED || bw_load_counter(&mine->position) < op->position)
        return false;
    if (arrived < count) {
        if (op->gated)
            return false;
        bw_store(&mine->arrived, count);
    }
    if (end->cpu_at <= op->position) {
        end->cpu_at = op->position;
        if (end->role == BW_RECEIVER && !accept_message(end, op))
            return false;
    }
    bool moved = move_data(end, op, finish);
    if (end->cpu_at < finish)
        return moved;
    bw_store(&mine->position, finish);
    if (op->bridged && bw_load(&mine->bridged) < count)
        return moved;
    bw_store(&mine->done, count);
    return true;
}
