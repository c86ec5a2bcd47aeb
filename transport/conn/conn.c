#include "transport/conn/conn.h"

static uint64_t bytes_of(const struct bw_conn *conn, enum bw_fifo_kind kind)
{
    return bw_shape_bytes(&conn->fifos[kind].shape);
}

/* Only where both ends are kernels, which is where there is LL. A stream waits in host memory. */
static bool has_device_flags(const struct bw_conn *conn)
{
    return conn->fifos[BW_FIFO_DEVICE_LL].shape.slot_count;
}

uint64_t bw_conn_host_bytes(const struct bw_conn *conn)
{
    return 2 * BW_FIFO_FLAGS_BYTES + bytes_of(conn, BW_FIFO_HOST_LL) + bytes_of(conn, BW_FIFO_HOST);
}

uint64_t bw_conn_device_slot_bytes(const struct bw_conn *conn)
{
    return bytes_of(conn, BW_FIFO_DEVICE);
}

uint64_t bw_conn_device_flag_bytes(const struct bw_conn *conn)
{
    return has_device_flags(conn) ? 2 * BW_FIFO_FLAGS_BYTES + bytes_of(conn, BW_FIFO_DEVICE_LL) : 0;
}

/* A stream cannot choose its flags by the peer's kind of memory. So without device flags, the two
 * FIFOs of messages are one, with two places for each slot. */
void bw_conn_init(struct bw_conn *conn, const struct bw_conn_facts *facts)
{
    struct bw_fifo_shape shapes[BW_FIFO_KINDS];
    bw_conn_shapes(facts, shapes);
    for (int kind = 0; kind < BW_FIFO_KINDS; kind++)
        conn->fifos[kind] = (struct bw_fifo){.shape = shapes[kind], .counter = BW_COUNT_LL};
    conn->fifos[BW_FIFO_HOST].counter = BW_COUNT_HOST;
    conn->fifos[BW_FIFO_HOST].inlines = true;
    conn->fifos[BW_FIFO_DEVICE].counter =
        facts->traffic == BW_MESSAGES && !has_device_flags(conn) ? BW_COUNT_HOST : BW_COUNT_DEVICE;
}

void bw_conn_use_host(struct bw_conn *conn, void *memory, uint64_t on_gpu)
{
    uint64_t offset = 2 * BW_FIFO_FLAGS_BYTES;
    for (int kind = 0; kind < BW_FIFO_KINDS; kind++) {
        struct bw_fifo *fifo = &conn->fifos[kind];
        uint64_t flags = fifo->counter == BW_COUNT_DEVICE ? BW_FIFO_FLAGS_BYTES : 0;
        fifo->flags = (struct bw_fifo_flags *)((char *)memory + flags);
        fifo->near = fifo->far = on_gpu + flags;
        if (kind != BW_FIFO_HOST && kind != BW_FIFO_HOST_LL)
            continue;

        fifo->slots = (unsigned char *)memory + offset;
        fifo->slots_on_gpu = on_gpu && fifo->shape.slot_count ? on_gpu + offset : 0;
        offset += bytes_of(conn, kind);
    }
}

void bw_conn_use_device(struct bw_conn *conn, uint64_t slots, uint64_t own_flags,
                        uint64_t peer_flags)
{
    conn->fifos[BW_FIFO_DEVICE].slots_on_gpu = slots;
    if (!has_device_flags(conn))
        return;

    conn->fifos[BW_FIFO_DEVICE_LL].slots_on_gpu =
        (conn->role == BW_SENDER ? peer_flags : own_flags) + 2 * BW_FIFO_FLAGS_BYTES;
    for (int kind = BW_FIFO_DEVICE; kind < BW_FIFO_KINDS; kind += 2) {
        conn->fifos[kind].flags = NULL;
        conn->fifos[kind].near = own_flags + conn->role * BW_FIFO_FLAGS_BYTES;
        conn->fifos[kind].far = peer_flags + !conn->role * BW_FIFO_FLAGS_BYTES;
    }
}

#define EACH_HOST_SLOT(fifo, slot, conn)                                                         \
    for (const struct bw_fifo *(fifo) = (conn)->fifos; (fifo) <= (conn)->fifos + BW_FIFO_DEVICE; \
         (fifo)++)                                                                               \
        for (uint32_t(slot) = 0; (fifo)->flags && (slot) < (fifo)->shape.slot_count; (slot)++)

void bw_conn_release(const struct bw_conn *conn)
{
    EACH_HOST_SLOT (fifo, slot, conn) {
        struct bw_slot_header *header = &fifo->flags->headers[slot];
        if (conn->role == BW_SENDER) {
            bw_store(&fifo->flags->heads[slot], BW_RELEASED);
            continue;
        }
        bw_store(&header->tail, BW_RELEASED);
        bw_store(&header->check, BW_RELEASED);
        bw_store(&header->inverse, BW_RELEASED);
    }
}

uint64_t bw_conn_mark(const struct bw_conn *conn)
{
    uint64_t mark = 0;
    EACH_HOST_SLOT (fifo, slot, conn)
        mark += bw_load(&fifo->flags->heads[slot]);
    return mark;
}
