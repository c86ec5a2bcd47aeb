/* Either end of the connection between byway-status and a process. Neither waits for the other. */
#ifndef BW_TRANSPORT_MONITOR_STATUS_SOCKET_H
#define BW_TRANSPORT_MONITOR_STATUS_SOCKET_H

#include "transport/bootstrap/socket.h"
#include "transport/group/control_state.h"

/* A question or an answer is dropped if so much is queued ahead of it. The tool asks again. */
#define BW_STATUS_BACKLOG_MAX (16 * BW_MIB)

struct bw_status_socket {
    struct bw_control_socket sock; /* its `fd` is -1 once it is closed */
    struct bw_message_queue unsent;
    size_t backlog; /* the memory that those take */
    size_t written; /* of the first of them */
};

struct bw_address bw_status_address(const char *name);

/* These close the socket if it fails. What it does not take at once is queued. */
void bw_status_send(struct bw_status_socket *socket, const void *body, size_t bytes);
void bw_status_flush(struct bw_status_socket *socket);
struct bw_message *bw_status_receive(struct bw_status_socket *socket); /* or NULL */

void bw_status_close(struct bw_status_socket *socket);

#endif
