#include "transport/path/net/striping.h"

#include "base/log.h"
#include "transport/path/net/state.h"

/* Clouds cap a flow at 5 to 25 Gb/s, and a core copies about as much. */
#define DEFAULT_SOCKETS 8
#define DEFAULT_THREADS_MAX 8

#define THREADS_MAX 16 /* as in NCCL */

/* Half of the process's share of its CPUs. One worker would copy no faster than the proxy. */
static unsigned default_threads(const byway_group *group)
{
    const struct bw_peer_info *own = &group->infos[group->rank];
    unsigned in_process = 0;
    unsigned sharing = 0;
    BW_EACH_PEER (peer, group) {
        cpu_set_t common;
        if (!bw_may_share_kernel(own, peer->info))
            continue;
        CPU_AND(&common, &own->cpus, &peer->info->cpus);
        if (!CPU_COUNT(&common))
            continue;
        sharing++;
        in_process += peer->same_process;
    }
    unsigned threads = CPU_COUNT(&own->cpus) * in_process / bw_max(sharing, 1) / 2;
    return threads < 2 ? 0 : bw_min(threads, DEFAULT_THREADS_MAX);
}

static void ask_to_dial(void *owner, const struct bw_endpoint *endpoint, unsigned sockets)
{
    struct bw_net_line *lines = bw_remote_of(owner)->lines;
    atomic_store(&lines[atomic_load(&lines[1].endpoint) == endpoint].extra_sockets, sockets);
    bw_connector_wake(((const struct bw_peer *)owner)->group);
}

static void wake(void *owner)
{
    bw_ring_doorbell(((const struct bw_peer *)owner)->group->shared_block);
}

struct bw_tcp_terms bw_striping_terms(byway_group *group, int peer)
{
    struct bw_count threads = group->config->socket_threads;
    struct bw_count each = group->config->sockets_per_thread;
    struct bw_tcp_terms terms = {.threads = threads.is_set ? bw_min(threads.value, THREADS_MAX)
                                                           : default_threads(group),
                                 .cpus = &group->infos[group->rank].cpus,
                                 .dial = ask_to_dial,
                                 .wake = wake,
                                 .owner = &group->peers[peer]};
    unsigned servers = bw_max(terms.threads, 1);
    if (threads.is_set && !terms.threads)
        return terms;
    /* Within a machine no flow is capped, so without workers more sockets only crowd the cache. */
    if (each.is_set)
        terms.sockets = servers * bw_min(each.value, BW_TCP_SOCKETS_MAX / servers);
    else if (terms.threads || !bw_may_share_kernel(&group->infos[group->rank], &group->infos[peer]))
        terms.sockets = bw_round_up(DEFAULT_SOCKETS, servers);
    return terms;
}

void bw_striping_allow(struct bw_peer *peer, struct bw_endpoint *endpoint)
{
    struct bw_tcp_terms terms = bw_striping_terms(peer->group, peer->rank);
    bw_tcp_allow_stripes(endpoint, &terms);
}

/* The net's lock keeps the endpoint from closing. */
static bool hand_over(struct bw_peer *peer, int which, bool sending, struct bw_control_socket *sock)
{
    struct bw_net *net = peer->group->net;
    pthread_mutex_lock(&net->lock);
    bool taken = bw_tcp_add_socket(bw_remote_of(peer)->lines[which].endpoint, sending, sock->fd);
    if (taken && sending)
        bw_control_socket_send(sock, BW_SIGNAL(ANSWER), 0);
    pthread_mutex_unlock(&net->lock);
    if (taken)
        sock->fd = -1;
    return taken;
}

static bool dial_one(struct bw_peer *peer, int which, const struct bw_limit *limit)
{
    struct bw_hello hello = {.purpose = which, .wanted = 1U << which};
    struct bw_control_socket sock;
    if (bw_links_call(peer, hello, BW_WAY_TCP, limit, &sock) != BYWAY_OK) {
        bw_log(BW_LOG_INFO, "rank %d could not add a socket to rank %d: %s", peer->group->label,
               peer->label, byway_last_error());
        return false;
    }
    bool taken = hand_over(peer, which, false, &sock);
    bw_control_socket_close(&sock);
    return taken;
}

void bw_striping_dial(struct bw_peer *peer, const struct bw_limit *limit)
{
    struct bw_net *net = peer->group->net;
    for (int which = 0; which < 2; which++) {
        struct bw_net_line *line = &bw_remote_of(peer)->lines[which];
        unsigned wanted = atomic_exchange(&line->extra_sockets, 0);
        unsigned dialled = 0;
        while (dialled < wanted && dial_one(peer, which, limit))
            dialled++;
        if (!dialled)
            continue;
        pthread_mutex_lock(&net->lock);
        bw_tcp_end_dialling(line->endpoint);
        pthread_mutex_unlock(&net->lock);
        bw_log(BW_LOG_INFO, "rank %d receives %s from rank %d over %u more sockets",
               peer->group->label, which ? "collectives" : "messages", peer->label, dialled);
    }
}

void bw_striping_accept(struct bw_peer *peer, int which, struct bw_control_socket *sock)
{
    hand_over(peer, which, true, sock);
}
