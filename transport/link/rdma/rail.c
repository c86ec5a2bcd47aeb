#include "transport/link/rdma/rail.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "base/descriptor.h"
#include "transport/link/pattern.h"

#define SEND_DEPTH 128
#define REPOST_BATCH 16
#define RECEIVE_DEPTH (BW_RAIL_CREDITS + REPOST_BATCH)
#define SIGNAL_EVERY 32
#define INLINE_WANTED 220 /* fills a 256-byte work request of an mlx5 */

/* A retry count of 7, or a timeout of 0, would mean for ever. These give up after about 2 s. */
#define ACK_TIMEOUT 16
#define RETRIES 6
#define RNR_TIMER 12

const char *bw_fault_text(unsigned fault)
{
    switch (fault) {
    case BW_FAULT_SILENT:
        return "it was silent for a second";
    case BW_FAULT_PORT_DOWN:
        return "its port went down";
    case BW_FAULT_REFUSED:
        return "the NIC refused a request";
    case BW_FAULT_COMPLETIONS:
        return "its completion queue failed";
    default:
        return ibv_wc_status_str((enum ibv_wc_status)fault);
    }
}

void bw_rail_blame(struct bw_rail *rail, unsigned fault)
{
    if (!rail->fault)
        rail->fault = fault;
}

static void post_receives(struct bw_rail *rail)
{
    struct ibv_recv_wr requests[REPOST_BATCH];
    struct ibv_recv_wr *refused;
    unsigned count = bw_min(rail->used_receives, REPOST_BATCH);
    for (unsigned i = 0; i < count; i++)
        requests[i] = (struct ibv_recv_wr){.next = i + 1 < count ? &requests[i + 1] : NULL};
    rail->used_receives -= count;
    if (ibv_post_recv(rail->queue, requests, &refused))
        bw_rail_blame(rail, BW_FAULT_REFUSED);
}

/* No call tells how much a device can send inline. */
static byway_status create_queue(struct bw_rail *rail)
{
    static const uint32_t inline_sizes[] = {INLINE_WANTED, 96, 48, 0};
    for (size_t i = 0; i < BW_COUNT(inline_sizes) && !rail->queue; i++) {
        struct ibv_qp_init_attr wanted = {
            .send_cq = rail->completions,
            .recv_cq = rail->completions,
            .cap = {SEND_DEPTH, RECEIVE_DEPTH, 1, 1, inline_sizes[i]},
            .qp_type = IBV_QPT_RC,
        };
        rail->queue = ibv_create_qp(rail->port->domain, &wanted);
        rail->inline_max = bw_min(wanted.cap.max_inline_data, INLINE_WANTED);
    }
    return rail->queue ? BYWAY_OK : bw_fail_pinning(rail->port, "make an RC queue pair");
}

static byway_status set_up(struct bw_rail *rail)
{
    const struct bw_port *port = rail->port;
    bw_fd_reserve_standard();
    rail->channel = ibv_create_comp_channel(port->context);
    if (!rail->channel || fcntl(rail->channel->fd, F_SETFL, O_NONBLOCK))
        return bw_fail_errno("%s cannot make a completion channel", port->facts.name);
    rail->completions =
        ibv_create_cq(port->context, SEND_DEPTH + RECEIVE_DEPTH, NULL, rail->channel, 0);
    if (!rail->completions)
        return bw_fail_pinning(port, "make a completion queue");
    BW_TRY(create_queue(rail));
    struct ibv_qp_attr init = {.qp_state = IBV_QPS_INIT,
                               .port_num = port->number,
                               .qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ};
    if ((errno =
             ibv_modify_qp(rail->queue, &init,
                           IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS)))
        return bw_fail_errno("%s cannot start a queue pair", port->facts.name);
    for (rail->used_receives = RECEIVE_DEPTH; rail->used_receives;)
        post_receives(rail);
    rail->address = (struct bw_rail_address){rail->queue->qp_num, bw_pattern_seed() & 0xffffff};
    rail->live = true;
    return BYWAY_OK;
}

byway_status bw_rail_open(const struct bw_port *port, struct bw_rail *rail)
{
    *rail = (struct bw_rail){.port = port};
    byway_status status = set_up(rail);
    if (status != BYWAY_OK)
        bw_rail_close(rail);
    return status;
}

/* InfiniBand needs no global header within a subnet, which is the first half of a GID. */
static struct ibv_ah_attr route(const struct bw_port *port, const struct bw_gid *from,
                                const struct bw_port_facts *peer, const struct bw_gid *to)
{
    struct ibv_ah_attr way = {
        .dlid = peer->lid, .sl = port->service_level, .port_num = port->number};
    if (!port->facts.needs_grh && !peer->needs_grh && !memcmp(from->raw, to->raw, 8))
        return way;
    way.is_global = 1;
    way.grh.sgid_index = from->index;
    way.grh.traffic_class = port->traffic_class;
    way.grh.hop_limit = 255;
    memcpy(way.grh.dgid.raw, to->raw, sizeof to->raw);
    return way;
}

byway_status bw_rail_connect(struct bw_rail *rail, unsigned gid, const struct bw_port_facts *peer,
                             unsigned peer_gid, const struct bw_rail_address *address)
{
    const struct bw_port *port = rail->port;
    struct ibv_qp_attr receiving = {
        .qp_state = IBV_QPS_RTR,
        .path_mtu = bw_min(port->facts.mtu, peer->mtu),
        .dest_qp_num = address->queue,
        .rq_psn = address->sequence,
        .max_dest_rd_atomic = 1,
        .min_rnr_timer = RNR_TIMER,
        .ah_attr = route(port, &port->facts.gids[gid], peer, &peer->gids[peer_gid]),
    };
    struct ibv_qp_attr sending = {
        .qp_state = IBV_QPS_RTS,
        .sq_psn = rail->address.sequence,
        .timeout = ACK_TIMEOUT,
        .retry_cnt = RETRIES,
        .rnr_retry = RETRIES,
        .max_rd_atomic = 1,
    };
    errno = ibv_modify_qp(rail->queue, &receiving,
                          IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                              IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    if (!errno)
        errno = ibv_modify_qp(rail->queue, &sending,
                              IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                                  IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
    return errno ? bw_fail_errno("%s has no route to %s", port->facts.name, peer->name) : BYWAY_OK;
}

bool bw_rail_has_room(const struct bw_rail *rail)
{
    return rail->live && rail->posted - rail->completed < SEND_DEPTH;
}

void bw_rail_post(struct bw_rail *rail, const struct bw_write *write)
{
    struct ibv_sge part = {(uintptr_t)write->local, write->bytes, write->local_key};
    struct ibv_send_wr *refused;
    struct ibv_send_wr request; /* not zeroed: it is large, and only these fields are read */
    request.wr_id = ++rail->posted;
    request.next = NULL;
    request.sg_list = &part;
    request.num_sge = write->bytes > 0;
    request.opcode = write->opcode;
    request.send_flags = !write->in_place && write->bytes <= rail->inline_max ? IBV_SEND_INLINE : 0;
    request.imm_data = htobe32(write->immediate);
    request.wr.rdma.remote_addr = write->remote;
    request.wr.rdma.rkey = write->remote_key;
    if (write->signal || rail->posted - rail->signalled >= SIGNAL_EVERY) {
        request.send_flags |= IBV_SEND_SIGNALED;
        rail->signalled = rail->posted;
    }
    if (ibv_post_send(rail->queue, &request, &refused))
        bw_rail_blame(rail, BW_FAULT_REFUSED);
}

unsigned bw_rail_poll(struct bw_rail *rail, struct bw_arrival arrivals[BW_ARRIVALS])
{
    struct ibv_wc done[BW_ARRIVALS];
    unsigned count = 0;
    int asked;
    int found;
    do {
        asked = BW_ARRIVALS - (int)count;
        found = ibv_poll_cq(rail->completions, asked, done);
        for (const struct ibv_wc *one = done; one < done + found; one++) {
            if (one->status != IBV_WC_SUCCESS)
                bw_rail_blame(rail, one->status);
            else if (one->opcode & IBV_WC_RECV)
                arrivals[count++] = (struct bw_arrival){be32toh(one->imm_data), one->byte_len};
            else
                rail->completed = one->wr_id;
            rail->polled += one->status == IBV_WC_SUCCESS;
        }
    } while (found == asked && count < BW_ARRIVALS);
    if (found < 0)
        bw_rail_blame(rail, BW_FAULT_COMPLETIONS);
    rail->used_receives += count;
    if (rail->used_receives >= REPOST_BATCH && !rail->fault)
        post_receives(rail);
    return count;
}

/* An event that is not acknowledged would make closing wait for ever. */
int bw_rail_arm(struct bw_rail *rail)
{
    struct ibv_cq *queue;
    void *unused;
    while (ibv_get_cq_event(rail->channel, &queue, &unused) == 0)
        ibv_ack_cq_events(queue, 1);
    if (ibv_req_notify_cq(rail->completions, 0))
        bw_rail_blame(rail, BW_FAULT_COMPLETIONS);
    return rail->channel->fd;
}

void bw_rail_halt(struct bw_rail *rail)
{
    ibv_modify_qp(rail->queue, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE);
}

void bw_rail_reset(struct bw_rail *rail)
{
    if (ibv_modify_qp(rail->queue, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RESET}, IBV_QP_STATE))
        bw_rail_close(rail);
    rail->live = false;
}

void bw_rail_close(struct bw_rail *rail)
{
    if (rail->queue)
        ibv_destroy_qp(rail->queue);
    if (rail->completions)
        ibv_destroy_cq(rail->completions);
    if (rail->channel)
        ibv_destroy_comp_channel(rail->channel);
    rail->live = false;
    rail->queue = NULL;
    rail->completions = NULL;
    rail->channel = NULL;
}
