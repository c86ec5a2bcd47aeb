#include "transport/link/rdma/rail.h"

#include <endian.h>
#include <errno.h>
#include <string.h>

#include "transport/link/pattern.h"

#define REPOST_BATCH 16
#define SIGNAL_EVERY 32
#define INLINE_WANTED 220 /* fills a 256-byte work request of an mlx5 */

_Static_assert(BW_RAIL_CREDITS + REPOST_BATCH <= BW_RECEIVE_DEPTH, "each credit needs a receive");

#define RNR_RETRIES 6 /* 7 would mean for ever */
#define RNR_TIMER 12

const char *bw_fault_text(unsigned fault)
{
    switch (fault) {
    case BW_FAULT_SILENT:
        return "it was silent";
    case BW_FAULT_PORT_DOWN:
        return "its port went down";
    case BW_FAULT_REFUSED:
        return "the NIC refused a request";
    case BW_FAULT_COMPLETIONS:
        return "its completion queue failed";
    case BW_FAULT_TRIAL:
        return "no test write got across it";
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
        requests[i] = (struct ibv_recv_wr){bw_inbox_id(rail->inbox, 0),
                                           i + 1 < count ? &requests[i + 1] : NULL};
    rail->used_receives -= count;
    if (ibv_post_recv(rail->queue, requests, &refused))
        bw_rail_blame(rail, BW_FAULT_REFUSED);
}

/* No call tells how much a device can send inline. */
static byway_status create_queue(struct bw_rail *rail, struct ibv_cq *completions)
{
    static const uint32_t inline_sizes[] = {INLINE_WANTED, 96, 48, 0};
    for (size_t i = 0; i < BW_COUNT(inline_sizes) && !rail->queue; i++) {
        struct ibv_qp_init_attr wanted = {
            .send_cq = completions,
            .recv_cq = completions,
            .cap = {BW_SEND_DEPTH, BW_RECEIVE_DEPTH, 1, 1, inline_sizes[i]},
            .qp_type = IBV_QPT_RC,
        };
        rail->queue = ibv_create_qp(rail->port->domain, &wanted);
        rail->inline_max = bw_min(wanted.cap.max_inline_data, INLINE_WANTED);
    }
    return rail->queue ? BYWAY_OK : bw_fail_pinning(rail->port, "make an RC queue pair");
}

static byway_status set_up(struct bw_rail *rail, bool alone)
{
    const struct bw_port *port = rail->port;
    struct ibv_cq *completions;
    BW_TRY(bw_inbox_open(port, alone, &rail->inbox, &completions));
    BW_TRY(create_queue(rail, completions));
    struct ibv_qp_attr init = {.qp_state = IBV_QPS_INIT,
                               .port_num = port->number,
                               .qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ};
    if ((errno =
             ibv_modify_qp(rail->queue, &init,
                           IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS)))
        return bw_fail_errno("%s cannot start a queue pair", port->facts.name);
    for (rail->used_receives = BW_RECEIVE_DEPTH; rail->used_receives;)
        post_receives(rail);
    rail->address =
        (struct bw_rail_address){rail->queue->qp_num, bw_pattern_seed() & 0xffffff, port->lid};
    rail->live = true;
    return BYWAY_OK;
}

byway_status bw_rail_open(const struct bw_port *port, bool alone, struct bw_rail *rail)
{
    *rail = (struct bw_rail){.port = port};
    byway_status status = set_up(rail, alone);
    if (status != BYWAY_OK)
        bw_rail_close(rail);
    return status;
}

byway_status bw_rail_reopen(struct bw_rail *rail, bool alone)
{
    uint32_t lid;
    bw_rail_close(rail);
    BW_TRY(bw_port_find_lid(rail->port, &lid));
    BW_TRY(bw_rail_open(rail->port, alone, rail));
    rail->address.lid = lid;
    return BYWAY_OK;
}

/* InfiniBand needs no global header within a subnet, which is the first half of a GID. */
static struct ibv_ah_attr describe_route(const struct bw_port *port, const struct bw_route *route,
                                         uint16_t lid)
{
    const struct bw_port_facts *peer = &route->peer;
    const struct bw_gid *from = &port->facts.gids[route->gid];
    const struct bw_gid *to = &peer->gids[route->peer_gid];
    struct ibv_ah_attr way = {.dlid = lid, .sl = port->service_level, .port_num = port->number};
    if (!port->facts.needs_grh && !peer->needs_grh && !memcmp(from->raw, to->raw, 8))
        return way;
    way.is_global = 1;
    way.grh.sgid_index = bw_port_find_gid(port, from);
    way.grh.traffic_class = port->traffic_class;
    way.grh.hop_limit = 255;
    memcpy(way.grh.dgid.raw, to->raw, sizeof to->raw);
    return way;
}

byway_status bw_rail_connect(struct bw_rail *rail, const struct bw_route *route,
                             const struct bw_rail_address *address)
{
    const struct bw_port *port = rail->port;
    const struct bw_port_facts *peer = &route->peer;
    struct ibv_qp_attr receiving = {
        .qp_state = IBV_QPS_RTR,
        .path_mtu = bw_min(port->facts.mtu, peer->mtu),
        .dest_qp_num = address->queue,
        .rq_psn = address->sequence,
        .max_dest_rd_atomic = 1,
        .min_rnr_timer = RNR_TIMER,
        .ah_attr = describe_route(port, route, address->lid),
    };
    struct ibv_qp_attr sending = {
        .qp_state = IBV_QPS_RTS,
        .sq_psn = rail->address.sequence,
        .timeout = port->ack_timeout,
        .retry_cnt = port->retries,
        .rnr_retry = RNR_RETRIES,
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
    return rail->live && rail->posted - rail->completed + BW_WRITES <= BW_SEND_DEPTH;
}

/* The request is not zeroed: it is large, and only these fields are read. */
static void describe(struct bw_rail *rail, const struct bw_write *write, struct ibv_sge *part,
                     struct ibv_send_wr *request)
{
    *part = (struct ibv_sge){(uintptr_t)write->local, write->bytes, write->local_key};
    request->wr_id = bw_inbox_id(rail->inbox, ++rail->posted);
    request->sg_list = part;
    request->num_sge = write->bytes > 0;
    request->opcode = write->opcode;
    request->send_flags =
        !write->in_place && write->bytes <= rail->inline_max ? IBV_SEND_INLINE : 0;
    request->imm_data = htobe32(write->immediate);
    request->wr.rdma.remote_addr = write->remote;
    request->wr.rdma.rkey = write->remote_key;
    if (write->signal || rail->posted - rail->signalled >= SIGNAL_EVERY) {
        request->send_flags |= IBV_SEND_SIGNALED;
        rail->signalled = rail->posted;
    }
}

void bw_rail_post(struct bw_rail *rail, const struct bw_write *writes, unsigned count)
{
    struct ibv_sge parts[BW_WRITES];
    struct ibv_send_wr requests[BW_WRITES];
    struct ibv_send_wr *refused;
    for (unsigned i = 0; i < count; i++) {
        describe(rail, &writes[i], &parts[i], &requests[i]);
        requests[i].next = i + 1 < count ? &requests[i + 1] : NULL;
    }
    if (ibv_post_send(rail->queue, requests, &refused))
        bw_rail_blame(rail, BW_FAULT_REFUSED);
}

unsigned bw_rail_poll(struct bw_rail *rail, struct bw_arrival arrivals[BW_ARRIVALS])
{
    struct bw_tally tally;
    unsigned count = bw_inbox_poll(rail->inbox, arrivals, &tally);
    rail->completed = tally.completed;
    rail->polled = tally.polled;
    bw_rail_blame(rail, tally.broken ? BW_FAULT_COMPLETIONS : tally.error);
    rail->used_receives += count;
    if (rail->used_receives >= REPOST_BATCH && !rail->fault)
        post_receives(rail);
    return count;
}

int bw_rail_arm(struct bw_rail *rail)
{
    return bw_inbox_arm(rail->inbox);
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

/* A queue pair that the driver will not destroy may still complete, so its inbox is then kept. */
void bw_rail_close(struct bw_rail *rail)
{
    if (rail->inbox && (!rail->queue || !ibv_destroy_qp(rail->queue)))
        bw_inbox_close(rail->inbox);
    rail->live = false;
    rail->queue = NULL;
    rail->inbox = NULL;
}
