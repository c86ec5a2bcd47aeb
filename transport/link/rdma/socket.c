/* The last resort: once no rail is left, the pair's socket carries the connection's bytes. */
#include "transport/link/rdma/conn.h"

bool bw_rdma_conn_replay(struct bw_rdma_conn *conn)
{
    struct bw_outflow *out = &conn->out;
    while (out->arrived < out->made) {
        const struct bw_rdma_segment *segment = &out->segments[out->arrived % BW_SEGMENTS];
        struct bw_piece rest = {(char *)segment->from.address + out->replayed,
                                segment->from.bytes - out->replayed};
        size_t moved = 0;
        bw_rdma_conn_fail(conn, conn->tcp->ops->send(conn->tcp, &rest, 1, &moved));
        out->replayed += moved;
        if (moved < rest.bytes)
            return false;
        out->replayed = 0;
        out->arrived++;
    }
    return true;
}

static unsigned count_on_host(const struct bw_piece *pieces, unsigned count)
{
    unsigned on_host = 0;
    while (on_host < count && !bw_is_on_device(&pieces[on_host]))
        on_host++;
    return on_host;
}

/* Device memory stops in a ring, and a NIC whose rail is lost can often still copy it there. */
static struct bw_piece stage_in(const struct bw_rdma_conn *conn, char *ring, uint64_t position,
                                size_t bytes)
{
    size_t offset = position & (conn->ring_bytes - 1);
    return (struct bw_piece){ring + offset, bw_min(bytes, conn->ring_bytes - offset),
                             &conn->block->head};
}

byway_status bw_rdma_socket_send(struct bw_rdma_conn *conn, const struct bw_piece *pieces,
                                 unsigned count, size_t *moved)
{
    struct bw_outflow *out = &conn->out;
    *moved = bw_outflow_take(out, pieces, count);
    if (*moved || !bw_rdma_conn_replay(conn))
        return BYWAY_OK;
    if (!count || !bw_is_on_device(pieces))
        return conn->tcp->ops->send(conn->tcp, pieces, count_on_host(pieces, count), moved);

    struct bw_piece stage =
        stage_in(conn, conn->out_ring, out->unstaged, out->staged ? out->staged : pieces->bytes);
    struct bw_piece from = {pieces->address, stage.bytes, pieces->region};
    if (!out->staged && !bw_rdma_copy_by_nic(conn, 0, &stage, &from))
        return BYWAY_OK;
    BW_TRY(conn->tcp->ops->send(conn->tcp, &stage, 1, moved));
    out->staged = stage.bytes - *moved;
    out->unstaged += *moved;
    return BYWAY_OK;
}

byway_status bw_rdma_socket_receive(struct bw_rdma_conn *conn, const struct bw_piece *pieces,
                                    unsigned count, size_t *moved)
{
    bw_rdma_conn_replay(conn);
    if (!count || !bw_is_on_device(pieces))
        return conn->tcp->ops->receive(conn->tcp, pieces, count_on_host(pieces, count), moved);

    struct bw_piece stage = stage_in(conn, conn->in_ring, conn->in.unstaged, pieces->bytes);
    size_t received;
    BW_TRY(conn->tcp->ops->receive(conn->tcp, &stage, 1, &received));
    stage.bytes = received;
    struct bw_piece to = {pieces->address, stage.bytes, pieces->region};
    if (to.bytes && bw_rdma_copy_by_nic(conn, 0, &to, &stage))
        *moved = to.bytes;
    conn->in.unstaged += *moved;
    return BYWAY_OK;
}
