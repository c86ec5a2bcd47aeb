/*
 * One direction's extra sockets. The bytes that cross them form one stream, which is cut into
 * stripes of a fixed size: stripe n crosses socket n modulo their count. So the two ends need not
 * cut the stream into the same pieces, and the sockets carry no headers.
 */
#ifndef BW_TRANSPORT_LINK_TCP_STRIPES_H
#define BW_TRANSPORT_LINK_TCP_STRIPES_H

#include <sys/uio.h>

#include "transport/link/tcp/tcp.h"

struct bw_stripes;

/* Reserves up to *sockets descriptors, and says how many. NULL if the process can spare none. The
 * terms must outlive the stripes. */
struct bw_stripes *bw_stripes_create(const struct bw_tcp_terms *terms, bool sending,
                                     unsigned *sockets);

/* Afterwards no worker touches a piece. NULL is ignored. */
void bw_stripes_destroy(struct bw_stripes *stripes);

/* Any thread may call these two; see bw_tcp_add_socket(). The second is the receiver's. */
bool bw_stripes_add_socket(struct bw_stripes *stripes, int socket);
void bw_stripes_confirm(struct bw_stripes *stripes);

/* Has the receiver confirmed the sockets? False for NULL. The rest is only for those that are. */
bool bw_stripes_are_ready(struct bw_stripes *stripes);

/* Appends a piece, which lies at `place` in the endpoint's stream. False if too many are waiting.
 */
bool bw_stripes_post(struct bw_stripes *stripes, struct iovec piece, uint64_t place);

/* Lowers *place to that of the first byte that has yet to cross. Gives a socket's error, as
 * bw_socket_move() does. */
int bw_stripes_progress(struct bw_stripes *stripes, uint64_t *place);

/* If a piece has yet to cross, sets *fd to the socket to wait for, or to -1 if a worker does that.
 */
void bw_stripes_choose_wait(const struct bw_stripes *stripes, int *fd);

/* As bw_socket_is_flushed() and bw_socket_loss(). */
bool bw_stripes_are_flushed(const struct bw_stripes *stripes);
int bw_stripes_loss(const struct bw_stripes *stripes);

#endif
