/*
 * What byway-status and the monitors say to each other. The tool sends each question along a route
 * of control links that it has chosen, and the answer comes back the same way. So a process keeps
 * nothing for a question that it relays, and one question never becomes two.
 *
 *     question:  route, hops
 *     answer:    route, hops, and then, by the route's `members_of`,
 *                either  for each rank of the process: rank, its error, its peers
 *                or      a member for each rank of that group
 */
#ifndef BW_TRANSPORT_MONITOR_STATUS_FORMAT_H
#define BW_TRANSPORT_MONITOR_STATUS_FORMAT_H

#include <string.h>

#include "transport/bootstrap/control_socket.h"
#include "transport/bootstrap/peer_info.h"
#include "transport/group/monitor_state.h"
#include "transport/plan/plan.h"

/* A process's abstract socket is PREFIX FORMAT-PROCESS-RANDOM, in hexadecimal. The tool may be of
 * another release than the job, so any change to these structs takes a new format. */
#define BW_STATUS_PREFIX "byway-status-"
#define BW_STATUS_FORMAT 1

/* Far more than a route needs: control links reach every rank of a group in a few hops. */
#define BW_STATUS_HOPS_MAX 256

struct bw_status_route {
    uint64_t asker;      /* the connection, as the first process numbers it */
    uint64_t process;    /* at the far end */
    uint64_t members_of; /* a group's id; or 0 to ask for the process's ranks */
    uint32_t hop_count;
    uint32_t travelled; /* hops; an answer's go on to twice `hop_count` */
};

struct bw_status_hop {
    uint64_t group;
    uint32_t ranks[2]; /* nearer to the asker, and further */
};

struct bw_status_member {
    uint64_t process;
    int32_t label;
    int32_t pid;
    char host[72];
};

/* The oldest collective, send or receive that is not over. */
struct bw_status_call {
    uint64_t number; /* from 1 */
    uint64_t phase;  /* an enum bw_call_phase */
    bw_time lasted;  /* in that phase */
    bw_time stalled; /* since anything moved */
};

struct bw_status_rank {
    uint64_t group;
    uint32_t rank;
    uint32_t ranks;
    int32_t gpu;
    uint32_t has_graphs;
    uint32_t error_bytes; /* BW_ERROR_MAX if the group has failed, or else 0 */
    uint32_t peer_count;
    struct bw_status_call collective;
    struct bw_summary summary; /* of that, once it has begun */
    struct bw_tally sampled;
    struct bw_tally in_collectives;
};

/* The later, the more it tells. */
enum bw_status_link {
    BW_LINK_NONE,
    BW_LINK_UP,
    BW_LINK_UNHEARD, /* heartbeats are overdue */
    BW_LINK_CLOSED,  /* without a goodbye */
    BW_LINK_LEFT,
};

/* A peer with which the rank has a control link or a channel. They come in order of rank. */
struct bw_status_peer {
    uint32_t rank;
    uint8_t link; /* an enum bw_status_link */
    uint8_t path;
    uint8_t fell_back_from; /* a path plus one, or 0 */
    uint8_t holds_up;       /* a bit for each role in which a collective waits for the network */
    uint32_t rails_up;
    uint32_t rails;
    bw_time silent;
    struct bw_tally in_messages;
    struct bw_status_call messages[2]; /* by role */
    uint64_t bytes[2];
};

static inline uint64_t bw_status_process(const struct bw_peer_info *info)
{
    uint64_t name;
    memcpy(&name, info->process, sizeof name);
    return name;
}

/* The length of the route and its hops at the start of a message; 0 if they are not sound. */
static inline size_t bw_status_route_bytes(const struct bw_message *message)
{
    const struct bw_status_route *route = message->body;
    if (message->bytes < sizeof *route || route->hop_count > BW_STATUS_HOPS_MAX)
        return 0;
    size_t bytes = sizeof *route + route->hop_count * sizeof(struct bw_status_hop);
    return bytes <= message->bytes ? bytes : 0;
}

#endif
