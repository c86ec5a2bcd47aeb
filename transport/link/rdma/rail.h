/* One RC queue pair. One thread at a time uses it. */
#ifndef BW_TRANSPORT_LINK_RDMA_RAIL_H
#define BW_TRANSPORT_LINK_RDMA_RAIL_H

#include "transport/link/rdma/completions.h"

/* How many writes with an immediate may be on their way, or wait unpolled. Users keep within it, so
 * a receiver that is late never refuses one. */
#define BW_RAIL_CREDITS 88

#define BW_WRITES 3 /* the most in one post */

/* The write that proves a rail: the largest MTU, which a switch on the way may not pass. */
#define BW_PROOF_BYTES 4096

/* A rail that has work, and completes none of it for this long, is lost. Half of it is enough while
 * another of the pair's rails answers, which shows that neither host is merely slow. */
#define BW_SILENCE BW_SECOND

/* Why a rail can carry no more: one of these, or an enum ibv_wc_status. It crosses the wire. */
enum bw_fault {
    BW_FAULT_NONE,
    BW_FAULT_SILENT = 128,
    BW_FAULT_PORT_DOWN,
    BW_FAULT_REFUSED,
    BW_FAULT_COMPLETIONS,
    BW_FAULT_TRIAL,
};

const char *bw_fault_text(unsigned fault);

struct bw_rail_address {
    uint32_t queue;
    uint32_t sequence; /* of its first packet */
    uint32_t lid;
};

/* The GIDs are positions in each port's facts. */
struct bw_route {
    struct bw_port_facts peer;
    unsigned gid;
    unsigned peer_gid;
};

struct bw_rail {
    const struct bw_port *port;
    struct bw_inbox *inbox;
    struct ibv_qp *queue;
    bool live; /* it is open, and has not been reset */
    struct bw_rail_address address;
    uint32_t inline_max;
    unsigned used_receives;
    uint64_t posted; /* these three count work requests from the first */
    uint64_t signalled;
    uint64_t completed;
    uint64_t polled; /* completions of any kind */
    uint8_t fault;
};

struct bw_write {
    enum ibv_wr_opcode opcode;
    uint32_t immediate;
    const void *local;
    uint32_t bytes;
    uint32_t local_key;
    uint64_t remote;
    uint32_t remote_key;
    bool in_place; /* the CPU is not to read it */
    bool signal;   /* else its completion is seen with a later one's */
};

/* See bw_inbox_open() for `alone`. */
byway_status bw_rail_open(const struct bw_port *port, bool alone, struct bw_rail *rail);

/* Closes the rail, and opens it with a new queue pair and inbox, if its port is active. */
byway_status bw_rail_reopen(struct bw_rail *rail, bool alone);

/* On RoCE, finding that a neighbour does not answer takes the kernel a second. */
byway_status bw_rail_connect(struct bw_rail *rail, const struct bw_route *route,
                             const struct bw_rail_address *address);

/* For one post of any length. */
bool bw_rail_has_room(const struct bw_rail *rail);

/* The first fault is the one that is kept. */
void bw_rail_blame(struct bw_rail *rail, unsigned fault);

/* What goes wrong in these two sets `fault`. A post needs room. A poll that gives fewer than
 * BW_ARRIVALS has emptied the queue. */
void bw_rail_post(struct bw_rail *rail, const struct bw_write *writes, unsigned count);
unsigned bw_rail_poll(struct bw_rail *rail, struct bw_arrival arrivals[BW_ARRIVALS]);

/* Gives a descriptor that is readable after its next completion, or another rail's. */
int bw_rail_arm(struct bw_rail *rail);

/* Ends the rail's traffic; earlier completions can still be polled. */
void bw_rail_halt(struct bw_rail *rail);

/* Resets the queue pair, after which the NIC touches no memory for the rail. */
void bw_rail_reset(struct bw_rail *rail);

/* The same, and frees it, which with Soft-RoCE waits for up to 3 s for packets that are stuck on a
 * dead link. It may be zeroed, or closed already. */
void bw_rail_close(struct bw_rail *rail);

#endif
