#include "transport/path/control_links.h"

#include <sodium.h>

#include "transport/group/monitor_wake.h"
#include "transport/path/net/connector.h"

/* False if the pair has a link already. The listener thread can race with a dialling thread. */
static bool install(struct bw_peer *peer, struct bw_mux_channel *channel, bool answered)
{
    byway_group *group = peer->group;
    pthread_mutex_lock(&group->control.inbox_lock);
    bool is_first = !atomic_load(&peer->control.linked);
    if (is_first) {
        peer->control.channel = channel;
        peer->control.heard = answered;
        peer->control.heartbeat_due = answered; /* so that the peer has heard too */
        peer->control.next_linked = atomic_load(&group->control.linked);
        atomic_store(&peer->control.linked, true);
        atomic_store(&group->control.linked, peer);
    }
    pthread_mutex_unlock(&group->control.inbox_lock);
    if (!is_first)
        bw_mux_close(channel);
    bw_monitor_wake(group);
    return is_first;
}

/* A connect request is simply made again. False as from bw_reconnect_enable(). */
static bool make_resumable(const struct bw_peer *peer, const struct bw_hello *hello, int fd)
{
    const byway_group *group = peer->group;
    bool dialled = hello->rank == group->rank;
    struct bw_reconnect_terms terms = {
        .access = &group->control.access,
        .peer = dialled ? &peer->info->addresses : &hello->addresses,
        .nonce = hello->nonce,
        .dialled = dialled,
        .received = dialled ? 0 : sizeof(struct bw_message_header) + sizeof *hello,
        .patience = hello->purpose < BW_FOR_CONTROL ? group->config->timeouts.peer : BW_FOR_EVER,
        .label = group->label,
        .peer_label = peer->label,
    };
    return hello->purpose == BW_FOR_CONNECT_REQUEST || bw_reconnect_enable(fd, &terms);
}

static void accept_control(struct bw_peer *peer, const struct bw_hello *hello,
                           struct bw_control_socket *sock)
{
    byway_group *group = peer->group;
    if (atomic_load(&peer->control.linked) &&
        bw_mux_came_from(peer->control.channel, &hello->offer)) {
        bw_mux_answer(peer->control.channel, sock);
        return;
    }
    /* The link is installed before the ANSWER, after which the peer counts on it. */
    struct bw_mux_channel *channel = bw_mux_accept(&hello->offer, sock, &group->monitor.news);
    if (channel && install(peer, channel, !atomic_load(&group->control.has_met)))
        bw_mux_answer(channel, sock);
}

static void accept_liveness(const struct bw_peer *peer, struct bw_control_socket *sock)
{
    if (atomic_load(&peer->control.linked) &&
        bw_control_socket_send(sock, BW_SIGNAL(ANSWER), 0) == BYWAY_OK)
        bw_mux_add_liveness(peer->control.channel, &sock->fd);
}

void bw_links_on_hello(void *owner, const struct bw_message *message,
                       struct bw_control_socket *sock)
{
    byway_group *group = owner;
    struct bw_hello hello;
    if (bw_message_open(message, BW_STEP_HELLO, &hello, sizeof hello) != BYWAY_OK ||
        hello.rank < 0 || hello.rank >= group->ranks || hello.rank == group->rank ||
        hello.purpose > BW_FOR_CONNECT_REQUEST)
        return;
    struct bw_peer *peer = &group->peers[hello.rank];
    bw_address_list_sanitize(&hello.addresses);
    if (!make_resumable(peer, &hello, sock->fd)) /* this HELLO is late, and is being repeated */
        return;
    if (hello.purpose == BW_FOR_CONTROL)
        accept_control(peer, &hello, sock);
    else if (hello.purpose == BW_FOR_LIVENESS)
        accept_liveness(peer, sock);
    else
        bw_connector_on_hello(peer, &hello, sock);
}

static byway_status dial_listener(const struct bw_peer *peer, unsigned ways,
                                  const struct bw_limit *limit, struct bw_control_socket *sock)
{
    *sock = BW_CONTROL_SOCKET(-1);
    return bw_dial(&peer->group->control.access, &peer->info->addresses, ways, limit, &sock->fd);
}

static byway_status say_hello_once(const struct bw_peer *peer, struct bw_hello hello,
                                   const struct bw_limit *limit, struct bw_control_socket *sock,
                                   void *answer, size_t bytes)
{
    struct bw_message *message;
    hello.rank = peer->group->rank;
    hello.addresses = peer->group->infos[hello.rank].addresses;
    randombytes_buf(hello.nonce, sizeof hello.nonce);
    make_resumable(peer, &hello, sock->fd);
    BW_TRY(bw_control_socket_send(sock, &BW_CONTROL_MESSAGE(HELLO, &hello), limit->deadline));
    BW_TRY(bw_receive_within(sock, limit, &message));
    byway_status status = bw_message_open(message, BW_STEP_ANSWER, answer, bytes);
    bw_message_free(message);
    return status;
}

/* A socket cannot be resumed if the HELLO was lost, or the peer has answered and closed it. An
 * extra socket is not asked for twice, since the two ends number those as they come. */
static bool may_repeat(const struct bw_hello *hello, int fd)
{
    if (hello->purpose == BW_FOR_CONNECT_REQUEST)
        return !bw_socket_is_local(fd);
    return !hello->wanted && bw_reconnect_has_broken(fd);
}

/* The peer may have acted on the HELLO, so the caller must not begin afresh after an outage. */
static byway_status dial_again(const struct bw_peer *peer, const struct bw_limit *limit,
                               struct bw_control_socket *sock)
{
    struct bw_retries *retries = limit->retries;
    for (;;) {
        byway_status status = dial_listener(peer, BW_WAY_TCP, limit, sock);
        if (status == BYWAY_OK || !retries || !(retries->unreached || retries->refused) ||
            bw_limit_is_reached(limit))
            return status;
        retries->unreached = retries->refused = false;
        BW_TRY(bw_wait_within(limit, (struct pollfd[1]){{0}}, 0, bw_after(BW_DIAL_AGAIN)));
    }
}

static byway_status say_hello(const struct bw_peer *peer, struct bw_hello hello,
                              const struct bw_limit *limit, struct bw_control_socket *sock,
                              void *answer, size_t bytes)
{
    for (;;) {
        byway_status status = say_hello_once(peer, hello, limit, sock, answer, bytes);
        if (status == BYWAY_ERR_TIMEOUT && bw_reconnect_is_refused(sock->fd))
            return bw_fail(BYWAY_ERR_PEER, "it reset the connection, and refuses a new one");
        if (status != BYWAY_ERR_PEER || !may_repeat(&hello, sock->fd) || bw_limit_is_reached(limit))
            return status;
        bw_control_socket_close(sock);
        BW_TRY(dial_again(peer, limit, sock));
    }
}

byway_status bw_links_call(struct bw_peer *peer, struct bw_hello hello, unsigned ways,
                           const struct bw_limit *limit, struct bw_control_socket *sock)
{
    BW_TRY(dial_listener(peer, ways, limit, sock));
    byway_status status = say_hello(peer, hello, limit, sock, NULL, 0);
    if (status != BYWAY_OK)
        bw_control_socket_close(sock);
    return status;
}

byway_status bw_links_dial(struct bw_peer *peer, unsigned ways, const struct bw_limit *limit)
{
    byway_group *group = peer->group;
    struct bw_control_socket sock;
    struct bw_hello hello = {.purpose = BW_FOR_CONTROL};
    uint64_t connection = 0;
    BW_TRY(dial_listener(peer, ways, limit, &sock));
    uint64_t route =
        bw_mux_route(&group->infos[group->rank].addresses, &peer->info->addresses, sock.fd);
    struct bw_mux_channel *channel = bw_mux_offer(route, &group->monitor.news, &hello.offer);
    byway_status status = say_hello(peer, hello, limit, &sock, &connection, sizeof connection);
    if (status != BYWAY_OK || !channel || connection != hello.offer.connection) {
        bw_mux_close(channel);
        if (status == BYWAY_OK)
            status = bw_mux_adopt(route, connection, &sock, &group->monitor.news, &channel);
    }
    if (status == BYWAY_OK)
        install(peer, channel, true);
    bw_control_socket_close(&sock);
    return status;
}

/* Only a handshake over a local socket shows that the two share a host. */
static bool may_share_node(const struct bw_peer *peer)
{
    const struct bw_peer_info *own = &peer->group->infos[peer->group->rank];
    return !own->solitary && !peer->info->solitary && bw_may_share_kernel(own, peer->info);
}

static byway_status dial_liveness(struct bw_peer *peer, const struct bw_limit *limit)
{
    struct bw_hello hello = {.purpose = BW_FOR_LIVENESS};
    struct bw_control_socket sock;
    if (!bw_is_adjacent(peer) || !bw_mux_claim_liveness(peer->control.channel))
        return BYWAY_OK;
    BW_TRY(dial_listener(peer, BW_WAY_TCP, limit, &sock));
    byway_status status = say_hello(peer, hello, limit, &sock, NULL, 0);
    if (status == BYWAY_OK)
        bw_mux_add_liveness(peer->control.channel, &sock.fd);
    if (sock.fd >= 0) /* the peer may have kept its end */
        bw_socket_move(sock.fd, true, &(struct iovec){&(char){0}, 1}, 1, &(size_t){0});
    bw_control_socket_close(&sock);
    return status;
}

static byway_status link_down(struct bw_peer *peer, const struct bw_limit *limit)
{
    const byway_group *group = peer->group;
    bool needed = bw_is_adjacent(peer) || bw_rules_differ(peer);
    if (!needed && !may_share_node(peer))
        return BYWAY_OK;
    byway_status status =
        bw_links_dial(peer, needed ? BW_WAY_ANY : BW_WAY_ABSTRACT | BW_WAY_FOLDER, limit);
    if (status == BYWAY_OK)
        status = dial_liveness(peer, limit);
    if (status == BYWAY_OK)
        return BYWAY_OK;
    BW_TRY(limit->attend(limit->argument));
    /* If it has died, rank 0 will say so. */
    if (!needed && (status == BYWAY_ERR_NO_PATH || status == BYWAY_ERR_PEER))
        return BYWAY_OK;
    return bw_fail(status, "rank %d on %s cannot reach rank %d on %s: %s", group->label,
                   group->infos[group->rank].host, peer->label, peer->info->host,
                   byway_last_error());
}

byway_status bw_links_start(void *argument, const struct bw_limit *limit)
{
    byway_group *group = argument;
    for (int rank = group->rank - 1; rank >= 0; rank--)
        BW_TRY(link_down(&group->peers[rank], limit));
    return BYWAY_OK;
}
