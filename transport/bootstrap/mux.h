/*
 * Control connections, shared by groups. A control channel is one pair of ranks' ordered stream of
 * messages. It is carried, under its number, by a connection between their two processes.
 *
 * Opening a channel always takes a new socket and a handshake with the group's key. On that socket
 * the dialling end offers a connection that it made earlier. If the accepting end still has that
 * connection, the channel goes there and the socket is closed; else the socket becomes a new
 * connection. A connection closes with its last channel.
 *
 * A connection over TCP is resumable, for as long as it takes: the groups time its silence.
 *
 * Nothing here blocks, and any thread may call it. What a socket does not take is queued.
 */
#ifndef BW_TRANSPORT_BOOTSTRAP_MUX_H
#define BW_TRANSPORT_BOOTSTRAP_MUX_H

#include "transport/bootstrap/address_list.h"
#include "transport/bootstrap/control_socket.h"

struct bw_mux_channel;

/* Plain data: it crosses the wire. */
struct bw_mux_offer {
    uint64_t connection; /* a random name; 0 for none */
    uint64_t channel;
};

/* For the monitor, which outlives every channel. It calls bw_mux_progress() whenever *fd has
 * input, to read the connections and write what is queued. */
byway_status bw_mux_start(int *fd);
void bw_mux_progress(void);
void bw_mux_stop(void);

/* Equal for two dials only if they would lead from the same sockets to the same sockets, the same
 * way. `fd` is the dialled socket. */
uint64_t bw_mux_route(const struct bw_address_list *from, const struct bw_address_list *to, int fd);

/*
 * Opening, at the dialling end. bw_mux_offer() gives a channel on a connection with this route, or
 * NULL. The ANSWER then names a connection. If that is not the one offered, close the channel and
 * call bw_mux_adopt(), which takes the control socket unless it fails.
 *
 * *news is set whenever bw_mux_receive() has something new to give.
 */
struct bw_mux_channel *bw_mux_offer(uint64_t route, atomic_bool *news, struct bw_mux_offer *offer);
byway_status bw_mux_adopt(uint64_t route, uint64_t connection, struct bw_control_socket *sock,
                          atomic_bool *news, struct bw_mux_channel **channel);

/* Opening, at the accepting end. The first takes the control socket if the offer is of no use, and
 * gives NULL on failure. The channel can be used at once, but the peer uses it only after the
 * second. */
struct bw_mux_channel *bw_mux_accept(const struct bw_mux_offer *offer,
                                     struct bw_control_socket *sock, atomic_bool *news);
void bw_mux_answer(struct bw_mux_channel *channel, struct bw_control_socket *sock);

/* An offer is repeated if its answer is lost. */
bool bw_mux_came_from(const struct bw_mux_channel *channel, const struct bw_mux_offer *offer);

/* See bw_reconnect_add_liveness(). The first is true once for a connection over TCP. */
bool bw_mux_claim_liveness(const struct bw_mux_channel *channel);
void bw_mux_add_liveness(const struct bw_mux_channel *channel, int *fd);

/* BYWAY_ERR_PEER if the other end has gone, or after bw_mux_shut(). */
byway_status bw_mux_send(struct bw_mux_channel *channel, const struct bw_control_message *outgoing);

/* BYWAY_ERR_TIMEOUT if no message has come. After the last one, BYWAY_ERR_PEER if the other end has
 * shut the channel or died, or why the channel or its connection failed. */
byway_status bw_mux_receive(struct bw_mux_channel *channel, struct bw_message **message);

/* The other end has shut the channel or died. A local connection shows that even if it can no
 * longer be read. */
bool bw_mux_has_ended(const struct bw_mux_channel *channel);

/* The connection is broken, and the other host or a firewall refuses a new one. */
bool bw_mux_is_refused(const struct bw_mux_channel *channel);

/* Changes whenever anything has come from the other process, on any channel of the connection. */
uint64_t bw_mux_activity(const struct bw_mux_channel *channel);

/* The connection is a local socket, and so can pass descriptors. */
bool bw_mux_is_local(const struct bw_mux_channel *channel);

/* The other process is keeping up: nothing is queued, and the socket has plenty of room. */
bool bw_mux_has_room(const struct bw_mux_channel *channel);

/* The memory that the connection's unsent messages take. */
size_t bw_mux_backlog(const struct bw_mux_channel *channel);

/* The kernel has all that was sent on the channel, or never will. */
bool bw_mux_is_written(const struct bw_mux_channel *channel);

/* So has the other host. */
bool bw_mux_is_flushed(const struct bw_mux_channel *channel);

/* Ends the sending half. NULL is ignored. */
void bw_mux_shut(struct bw_mux_channel *channel);

/* Shuts and frees it. NULL is ignored. */
void bw_mux_close(struct bw_mux_channel *channel);

#endif
