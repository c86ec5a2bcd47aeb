#include "transport/bootstrap/byte_queue.h"

#include <stdlib.h>
#include <string.h>

#include "base/util.h"

#define ROOM_MIN BW_KIB

void bw_byte_queue_locate(const struct bw_byte_queue *queue, size_t offset, size_t bytes,
                          struct iovec parts[2])
{
    size_t start = (queue->first + offset) & (queue->room - 1);
    parts[0] = (struct iovec){queue->ring + start, bw_min(bytes, queue->room - start)};
    parts[1] = (struct iovec){queue->ring, bytes - parts[0].iov_len};
}

static void copy_oldest(const struct bw_byte_queue *queue, char *to, size_t bytes)
{
    struct iovec from[2];
    if (!bytes)
        return;
    bw_byte_queue_locate(queue, 0, bytes, from);
    memcpy(mempcpy(to, from[0].iov_base, from[0].iov_len), from[1].iov_base, from[1].iov_len);
}

bool bw_byte_queue_reserve(struct bw_byte_queue *queue, size_t bytes)
{
    size_t room = ROOM_MIN;
    if (queue->count + bytes <= queue->room)
        return true;
    while (room < queue->count + bytes)
        room *= 2;
    char *ring = malloc(room);
    if (!ring)
        return false;
    copy_oldest(queue, ring, queue->count);
    free(queue->ring);
    *queue = (struct bw_byte_queue){ring, room, 0, queue->count};
    return true;
}

bool bw_byte_queue_append(struct bw_byte_queue *queue, const struct iovec *parts, size_t skipped,
                          size_t bytes)
{
    if (!bw_byte_queue_reserve(queue, bytes))
        return false;
    while (bytes) {
        struct iovec to[2];
        while (skipped >= parts->iov_len)
            skipped -= parts++->iov_len;
        bw_byte_queue_locate(queue, queue->count, bw_min(parts->iov_len - skipped, bytes), to);
        memcpy(to->iov_base, (char *)parts->iov_base + skipped, to->iov_len);
        queue->count += to->iov_len;
        skipped += to->iov_len;
        bytes -= to->iov_len;
    }
    return true;
}

size_t bw_byte_queue_take(struct bw_byte_queue *queue, const struct iovec *parts, size_t count)
{
    size_t before = queue->count;
    for (const struct iovec *part = parts; part < parts + count; part++) {
        size_t bytes = bw_min(part->iov_len, queue->count);
        copy_oldest(queue, part->iov_base, bytes);
        bw_byte_queue_keep(queue, queue->count - bytes);
    }
    return before - queue->count;
}

/* An empty queue starts again at the ring's start, which is in the cache. */
void bw_byte_queue_keep(struct bw_byte_queue *queue, size_t bytes)
{
    if (bytes >= queue->count)
        return;
    queue->first = bytes ? (queue->first + queue->count - bytes) & (queue->room - 1) : 0;
    queue->count = bytes;
}

void bw_byte_queue_free(struct bw_byte_queue *queue)
{
    free(queue->ring);
    *queue = (struct bw_byte_queue){0};
}
