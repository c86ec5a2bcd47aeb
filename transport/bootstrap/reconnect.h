/*
 * Gives resumable sockets new connections. Either end dials the other's listening sockets as soon
 * as its connection breaks or stalls. The handshake is the usual one, with a key that only the
 * socket's two ends can derive. The monitor's thread dials and the listener's answers.
 *
 * A socket ends when the peer closes it, or its process says that it has. A refused dial alone ends
 * nothing, since a firewall's reject looks the same: see bw_reconnect_add_liveness().
 */
#ifndef BW_TRANSPORT_BOOTSTRAP_RECONNECT_H
#define BW_TRANSPORT_BOOTSTRAP_RECONNECT_H

#include "transport/bootstrap/handshake.h"

#define BW_NONCE_BYTES 16
#define BW_FOR_EVER INT64_MAX

struct bw_reconnect_terms {
    const struct bw_access *access;
    const struct bw_address_list *peer;
    const unsigned char *nonce; /* random, and the same at both ends */
    bool dialled;               /* this end made the first connection */
    uint64_t received;          /* bytes that this end has read since the other began */
    bw_time patience;           /* without a connection, after which the socket ends */
    int label;                  /* these two are for the log */
    int peer_label;
};

/* For the monitor, which outlives every resumable socket. It calls bw_reconnect_progress() whenever
 * *fd has input, and by the time that the last call gave. */
byway_status bw_reconnect_start(int *fd);
bw_time bw_reconnect_progress(bool has_input);
void bw_reconnect_stop(void);

/* Makes a TCP socket resumable until it is closed. Without memory it stays as it is. False if the
 * other end has tried to resume it already, and so was told that it is closed: it must be. */
bool bw_reconnect_enable(int fd, const struct bw_reconnect_terms *terms);

/*
 * A process that exits with unread input resets its connection, as a firewall would. A liveness
 * socket leads to the same process and never has input, so an exit closes it with a FIN. After
 * that, `fd` is not resumed. An end that closes it for another reason must first send a byte.
 *
 * This takes *liveness, unless `fd` is not resumable or has one.
 */
void bw_reconnect_add_liveness(int fd, int *liveness);

/* Whether the socket has ever lost its connection, and whether a new one is now being refused. */
bool bw_reconnect_has_broken(int fd);
bool bw_reconnect_is_refused(int fd);

/* For bw_socket_close(). */
void bw_reconnect_forget(int fd);

/* For the listener's thread. A client names a socket in its challenge, proves that socket's key,
 * and sends the number of its attempt. The second takes *fd if the socket goes on over it. */
bool bw_reconnect_find_key(uint64_t name, struct bw_key *key);
void bw_reconnect_accept(uint64_t name, uint64_t attempt, int *fd);

#endif
