#include "transport/link/frames.h"

#include <inttypes.h>

#include "base/status.h"
#include "base/util.h"

#define HEADER sizeof(struct bw_frame_header)

struct pieces {
    unsigned count;
    uint64_t bytes;
    struct bw_piece *list;
};

static void add(struct pieces *pieces, struct bw_piece whole, uint64_t skipped)
{
    if (skipped >= whole.bytes || pieces->count == BW_ENDPOINT_PIECES)
        return;
    pieces->list[pieces->count++] =
        (struct bw_piece){(char *)whole.address + skipped, whole.bytes - skipped, whole.region};
    pieces->bytes += whole.bytes - skipped;
}

/* These two add what is left of a frame of which `moved` bytes have crossed. */
static void add_header(struct pieces *pieces, struct bw_frame *frame, uint64_t moved)
{
    add(pieces, (struct bw_piece){&frame->header, HEADER}, moved);
}

static void add_body(struct pieces *pieces, const struct bw_frame *frame, uint64_t moved)
{
    add(pieces, (struct bw_piece){frame->body.address, frame->header.bytes, frame->body.region},
        bw_max(moved, HEADER) - HEADER);
}

byway_status bw_frame_check_room(const struct bw_frame *frame)
{
    if (frame->header.bytes <= frame->body.bytes)
        return BYWAY_OK;
    return bw_fail(BYWAY_ERR_MISMATCH, "the peer sent %" PRIu64 " bytes for a slot of %zu",
                   frame->header.bytes, frame->body.bytes);
}

byway_status bw_frames_count(struct bw_frame_queue *queue, uint64_t *number, uint64_t *moved)
{
    for (; *moved >= HEADER; ++*number) {
        const struct bw_frame *frame = bw_frame_at(queue, *number);
        BW_TRY(bw_frame_check_room(frame));
        if (*moved < HEADER + frame->header.bytes)
            break;
        *moved -= HEADER + frame->header.bytes;
    }
    return BYWAY_OK;
}

static byway_status count_moved(struct bw_frame_queue *queue, size_t moved)
{
    queue->moved += moved;
    return bw_frames_count(queue, &queue->done, &queue->moved);
}

unsigned bw_frames_list(struct bw_frame_queue *queue, uint64_t number, uint64_t moved,
                        struct bw_piece list[BW_ENDPOINT_PIECES])
{
    struct pieces pieces = {.list = list};
    for (; number < queue->posted && pieces.count < BW_ENDPOINT_PIECES; number++, moved = 0) {
        add_header(&pieces, bw_frame_at(queue, number), moved);
        add_body(&pieces, bw_frame_at(queue, number), moved);
    }
    return pieces.count;
}

byway_status bw_send_frames_as_bytes(struct bw_endpoint *endpoint, struct bw_frame_queue *queue)
{
    struct bw_piece list[BW_ENDPOINT_PIECES];
    size_t moved;
    unsigned count = bw_frames_list(queue, queue->done, queue->moved, list);
    BW_TRY(endpoint->ops->send(endpoint, list, count, &moved));
    return count_moved(queue, moved);
}

/* A body's size is known only from its header, which is read together with the body before. */
byway_status bw_receive_frames_as_bytes(struct bw_endpoint *endpoint, struct bw_frame_queue *queue)
{
    uint64_t done = queue->done;
    for (bool more = true; more && queue->done == done && done < queue->posted;) {
        struct bw_piece list[2];
        struct pieces pieces = {.list = list};
        size_t moved;
        bool has_header = queue->moved >= HEADER;
        if (has_header)
            add_body(&pieces, bw_frame_at(queue, done), queue->moved);
        if (done + has_header < queue->posted)
            add_header(&pieces, bw_frame_at(queue, done + has_header),
                       has_header ? 0 : queue->moved);
        BW_TRY(endpoint->ops->receive(endpoint, pieces.list, pieces.count, &moved));
        BW_TRY(count_moved(queue, moved));
        more = moved == pieces.bytes;
    }
    return BYWAY_OK;
}
