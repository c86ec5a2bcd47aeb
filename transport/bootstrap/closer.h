/*
 * Any user of the host can queue descriptors on a local socket. The thread that reads past them or
 * closes the socket drops them, and that can block for as long as their sender likes, as with
 * SO_LINGER. So such a socket is not read, and is closed by a thread that nobody waits for.
 */
#ifndef BW_TRANSPORT_BOOTSTRAP_CLOSER_H
#define BW_TRANSPORT_BOOTSTRAP_CLOSER_H

#include <stdbool.h>

/* Takes the descriptor. If no thread can be started, it stays open. */
void bw_closer_start(int fd);

/* So many of those threads are blocked that no local connection should be accepted. */
bool bw_closer_is_full(void);

#endif
