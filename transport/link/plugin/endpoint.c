/* A frame is two messages: its header, and its body, even if that is empty. */
#include "transport/link/plugin/endpoint.h"

#include <stdlib.h>
#include <string.h>

#include "transport/bootstrap/socket.h"
#include "transport/link/frames.h"

#define HEADER sizeof(struct bw_frame_header)
#define LARGEST_BODY BW_GIB
#define SMALLEST_BOUNCE (16 * BW_KIB)

byway_status bw_flow_header(struct bw_worker *worker, struct bw_plugin_flow *flow, uint64_t number,
                            size_t bytes, unsigned count, struct bw_piece *slot)
{
    if (!flow->header_block)
        BW_TRY(bw_plugin_block_create(worker, bytes * count, &flow->header_block));
    *slot = (struct bw_piece){flow->header_block->address + number % count * bytes, bytes,
                              flow->header_block};
    return BYWAY_OK;
}

byway_status bw_flow_bounce(struct bw_worker *worker, struct bw_plugin_flow *flow, size_t bytes,
                            struct bw_piece *bounce)
{
    struct bw_region **block = &flow->bounces[flow->bounces_used % BW_BOUNCES];
    if (!*block || (*block)->bytes < bytes) {
        size_t room = SMALLEST_BOUNCE;
        while (room < bytes)
            room *= 2;
        bw_plugin_region_destroy(*block);
        *block = NULL;
        BW_TRY(bw_plugin_block_create(worker, room, block));
    }
    flow->bounces_used++;
    *bounce = (struct bw_piece){(*block)->address, bytes, *block};
    return BYWAY_OK;
}

static size_t body_bytes(const struct bw_frame *frame, bool sends)
{
    return sends ? frame->header.bytes : bw_min(frame->body.bytes, LARGEST_BODY);
}

static bool is_bounced(const struct bw_frame *frame, bool sends)
{
    return !frame->body.region && body_bytes(frame, sends);
}

static byway_status post_frame(struct bw_worker *worker, struct bw_plugin_flow *flow,
                               const struct bw_frame *frame, bool sends)
{
    struct bw_piece header;
    struct bw_piece body = {frame->body.address, body_bytes(frame, sends), frame->body.region};
    if (body.bytes > LARGEST_BODY)
        return bw_fail(BYWAY_ERR_UNSUPPORTED, "a plug-in takes at most 1 GiB in one message");
    BW_TRY(bw_flow_header(worker, flow, bw_comm_posted(flow->headers), HEADER, BW_FRAMES, &header));
    if (is_bounced(frame, sends))
        BW_TRY(bw_flow_bounce(worker, flow, body.bytes, &body));
    else if (!body.bytes) /* some NICs check the address even then */
        body = (struct bw_piece){header.address, 0, header.region};
    if (sends)
        memcpy(header.address, &frame->header, HEADER);
    if (sends && is_bounced(frame, sends))
        memcpy(body.address, frame->body.address, body.bytes);
    bw_comm_post(flow->headers, header);
    bw_comm_post(flow->bodies, body);
    return BYWAY_OK;
}

static byway_status read_header(struct bw_plugin_flow *flow, struct bw_frame_queue *queue)
{
    struct bw_frame *frame = bw_frame_at(queue, queue->done);
    memcpy(&frame->header, flow->header_block->address + queue->done % BW_FRAMES * HEADER, HEADER);
    return bw_frame_check_room(frame);
}

static byway_status take_body(struct bw_plugin_flow *flow, struct bw_frame_queue *queue)
{
    const struct bw_frame *frame = bw_frame_at(queue, queue->done);
    if (bw_comm_received(flow->headers, queue->done) != HEADER ||
        bw_comm_received(flow->bodies, queue->done) != frame->header.bytes)
        return bw_fail(BYWAY_ERR_MISMATCH, "the plug-in delivered a message of the wrong size");
    if (is_bounced(frame, false))
        memcpy(frame->body.address, flow->bounces[flow->bounces_freed % BW_BOUNCES]->address,
               frame->header.bytes);
    return BYWAY_OK;
}

static byway_status move_frames(struct bw_plugin_endpoint *endpoint, struct bw_frame_queue *queue,
                                bool sends)
{
    struct bw_plugin_flow *flow = &endpoint->flows[sends ? BW_OUTWARD : BW_INWARD];
    for (; queue->done < bw_comm_done(flow->headers); queue->done++) {
        if (!sends)
            BW_TRY(read_header(flow, queue));
        if (queue->done == bw_comm_done(flow->bodies))
            break;
        if (!sends)
            BW_TRY(take_body(flow, queue));
        flow->bounces_freed += is_bounced(bw_frame_at(queue, queue->done), sends);
    }
    for (uint64_t number; (number = bw_comm_posted(flow->bodies)) < queue->posted;) {
        const struct bw_frame *frame = bw_frame_at(queue, number);
        if (is_bounced(frame, sends) && !bw_flow_has_bounce(flow))
            break;
        BW_TRY(post_frame(endpoint->conn->worker, flow, frame, sends));
    }
    return BYWAY_OK;
}

static uint64_t count_posts(const struct bw_plugin_conn *conn)
{
    uint64_t count = 0;
    for (int use = 0; use < BW_DUPLEXES; use++)
        for (int direction = 0; direction < 2; direction++)
            count += bw_comm_posted(&conn->duplexes[use].comms[direction]);
    return count;
}

/* Ends each verb that moves something. What has crossed before a failure still counts. */
static byway_status conclude(struct bw_endpoint *head, byway_status status, bool spares_failure)
{
    struct bw_plugin_endpoint *endpoint = (struct bw_plugin_endpoint *)head;
    uint64_t posts = count_posts(endpoint->conn);
    if (posts != endpoint->posts_rung)
        bw_plugin_conn_ring(endpoint->conn);
    endpoint->posts_rung = posts;
    return status != BYWAY_OK || spares_failure ? status : bw_plugin_conn_check(endpoint->conn);
}

static byway_status send_bytes(struct bw_endpoint *endpoint, const struct bw_piece *pieces,
                               unsigned count, size_t *moved)
{
    byway_status status =
        bw_plugin_send((struct bw_plugin_endpoint *)endpoint, pieces, count, moved);
    return conclude(endpoint, status, false);
}

static byway_status receive_bytes(struct bw_endpoint *endpoint, const struct bw_piece *pieces,
                                  unsigned count, size_t *moved)
{
    byway_status status =
        bw_plugin_receive((struct bw_plugin_endpoint *)endpoint, pieces, count, moved);
    return conclude(endpoint, status, *moved);
}

static byway_status send_frames(struct bw_endpoint *endpoint, struct bw_frame_queue *queue)
{
    return conclude(endpoint, move_frames((struct bw_plugin_endpoint *)endpoint, queue, true),
                    false);
}

static byway_status receive_frames(struct bw_endpoint *endpoint, struct bw_frame_queue *queue)
{
    uint64_t done = queue->done;
    byway_status status = move_frames((struct bw_plugin_endpoint *)endpoint, queue, false);
    return conclude(endpoint, status, queue->done != done);
}

static byway_status poll_endpoint(struct bw_endpoint *head, bw_time now, bool *flushed)
{
    (void)now;
    struct bw_plugin_endpoint *endpoint = (struct bw_plugin_endpoint *)head;
    struct bw_plugin_conn *conn = endpoint->conn;
    const struct bw_plugin_flow *flow = &endpoint->flows[BW_OUTWARD];
    *flushed = bw_comm_is_idle(flow->headers) && bw_comm_is_idle(flow->bodies);
    BW_TRY(conclude(head, bw_plugin_deliver(endpoint, *flushed), *flushed));
    return bw_plugin_conn_is_busy(conn) ? bw_worker_watch(conn->worker) : BYWAY_OK;
}

static unsigned arm(struct bw_endpoint *endpoint, bool sending, bool receiving,
                    struct pollfd fds[BW_ENDPOINT_FDS])
{
    (void)endpoint, (void)sending, (void)receiving, (void)fds;
    return 0;
}

static void close_endpoint(struct bw_endpoint *head)
{
    struct bw_plugin_endpoint *endpoint = (struct bw_plugin_endpoint *)head;
    bw_plugin_conn_close(endpoint->conn);
    bw_socket_close(&endpoint->socket);
    for (struct bw_plugin_flow *flow = endpoint->flows; flow < endpoint->flows + 2; flow++) {
        bw_plugin_region_destroy(flow->header_block);
        bw_plugin_region_destroy(flow->backlog);
        for (int i = 0; i < BW_BOUNCES; i++)
            bw_plugin_region_destroy(flow->bounces[i]);
    }
    free(endpoint);
}

byway_status bw_plugin_endpoint_create(struct bw_plugin_conn *conn, int socket,
                                       struct bw_endpoint **made)
{
    static const struct bw_endpoint_ops ops = {.send = send_bytes,
                                               .receive = receive_bytes,
                                               .send_frames = send_frames,
                                               .receive_frames = receive_frames,
                                               .poll = poll_endpoint,
                                               .arm = arm,
                                               .close = close_endpoint};
    struct bw_plugin_endpoint *endpoint = calloc(1, sizeof *endpoint);
    if (!endpoint)
        return bw_fail_memory();
    endpoint->endpoint = (struct bw_endpoint){.ops = &ops,
                                              .path = BYWAY_PATH_RDMA,
                                              .gpudirect = conn->worker->gpudirect,
                                              .gpudirect_from = BW_EAGER_BELOW};
    endpoint->conn = conn;
    endpoint->socket = socket;
    endpoint->posts_rung = count_posts(conn);
    for (int direction = 0; direction < 2; direction++) {
        endpoint->flows[direction].headers = &conn->duplexes[BW_HEADERS].comms[direction];
        endpoint->flows[direction].bodies = &conn->duplexes[BW_BODIES].comms[direction];
    }
    *made = &endpoint->endpoint;
    return BYWAY_OK;
}
