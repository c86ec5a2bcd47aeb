#include "transport/path/control_links.h"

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
    if (hello.purpose != BW_FOR_CONTROL) {
        bw_connector_on_hello(peer, &hello, sock);
        return;
    }
    /* The link is installed before the ANSWER, after which the peer counts on it. */
    struct bw_mux_channel *channel = bw_mux_accept(&hello.offer, sock, &group->monitor.news);
    if (channel && install(peer, channel, !atomic_load(&group->control.has_met)))
        bw_mux_answer(channel, sock);
}

static byway_status dial_listener(const struct bw_peer *peer, unsigned ways,
                                  const struct bw_limit *limit, struct bw_control_socket *sock)
{
    *sock = BW_CONTROL_SOCKET(-1);
    return bw_dial(&peer->group->control.access, &peer->info->addresses, ways, limit, &sock->fd);
}

static byway_status say_hello(const struct bw_peer *peer, struct bw_hello hello,
                              const struct bw_limit *limit, struct bw_control_socket *sock,
                              void *answer, size_t bytes)
{
    struct bw_message *message;
    hello.rank = peer->group->rank;
    BW_TRY(bw_control_socket_send(sock, &BW_CONTROL_MESSAGE(HELLO, &hello), limit->deadline));
    BW_TRY(bw_receive_within(sock, limit, &message));
    byway_status status = bw_message_open(message, BW_STEP_ANSWER, answer, bytes);
    bw_message_free(message);
    return status;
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

static byway_status link_down(struct bw_peer *peer, const struct bw_limit *limit)
{
    const byway_group *group = peer->group;
    bool needed = bw_is_adjacent(peer) || bw_rules_differ(peer);
    if (!needed && !may_share_node(peer))
        return BYWAY_OK;
    byway_status status =
        bw_links_dial(peer, needed ? BW_WAY_ANY : BW_WAY_ABSTRACT | BW_WAY_FOLDER, limit);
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
