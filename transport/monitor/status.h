/* The monitor's side of byway-status: its local socket, and the relaying of status_format.h. */
#ifndef BW_TRANSPORT_MONITOR_STATUS_H
#define BW_TRANSPORT_MONITOR_STATUS_H

#include "transport/group/group.h"

/* The listening socket, and the connections to it. One more ends the oldest. */
#define BW_STATUS_FDS 9

/* Before the thread starts, and after it has ended. A job runs on without the socket. */
void bw_status_start(const struct bw_peer_info *own);
void bw_status_stop(void);

/* The rest needs the monitor's lock. The first fills in what the thread is to wait for, and gives
 * how many; the second takes those once they have been polled. */
unsigned bw_status_fds(struct pollfd fds[BW_STATUS_FDS], bw_time *deadline);
void bw_status_serve(const struct pollfd *fds, unsigned count);
void bw_status_relay(struct bw_message *message);

#endif
