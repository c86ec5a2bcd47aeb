#include "transport/path/net/connector.h"

#include "base/thread.h"
#include "transport/group/failure.h"
#include "transport/path/net/state.h"
#include "transport/path/net/striping.h"

#define CONTROL (1U << BW_FOR_CONTROL)
#define ENDPOINTS (1U << BW_FOR_TRANSFERS | 1U << BW_FOR_COLLECTIVES)

/* A peer may leave without acting on a connect request, and only repeating the request shows that.
 * The interval doubles a few times, since the peer may only be busy with other connections. */
#define REQUEST_AGAIN (500 * BW_MS)
#define DOUBLINGS 3

#define THREADS_PER_TASK 16

enum task {
    DIAL,
    ANSWER,
    WAIT, /* for the peer to act on a request */
    NOTHING,
};

static void *run_connector(void *argument);

/* With the connector's lock. Has an idle thread look for work. */
static byway_status rouse(byway_group *group)
{
    struct bw_connector_threads *connector = &group->net->connector;
    pthread_t thread;
    bw_wake_word(&connector->doorbell);
    if (!connector->started || atomic_load(&connector->stopping) ||
        connector->threads > connector->busy[DIAL] + connector->busy[ANSWER])
        return BYWAY_OK;
    byway_status status = bw_thread_start(&thread, run_connector, group, "byway-connector");
    if (status == BYWAY_OK) {
        pthread_detach(thread);
        connector->threads++;
    }
    /* One thread is enough, since it waits only for lower ranks. */
    return connector->threads ? BYWAY_OK : status;
}

byway_status bw_connector_wake(byway_group *group)
{
    struct bw_connector_threads *connector = &group->net->connector;
    pthread_mutex_lock(&connector->lock);
    byway_status status = rouse(group);
    pthread_mutex_unlock(&connector->lock);
    return status;
}

static void wake(const struct bw_peer *peer)
{
    byway_group *group = peer->group;
    byway_status status = bw_connector_wake(group);
    if (status != BYWAY_OK)
        bw_net_note_breakage(peer, bw_fail(status, "rank %d cannot connect to rank %d: %s",
                                           group->label, peer->label, byway_last_error()));
}

static void want(struct bw_peer *peer, unsigned purposes)
{
    struct bw_remote *remote = bw_remote_of(peer);
    if ((atomic_load_explicit(&remote->wanted, memory_order_relaxed) & purposes) == purposes)
        return;
    atomic_fetch_or(&remote->wanted, purposes | CONTROL);
    wake(peer);
}

void bw_connector_want(struct bw_peer *peer, enum bw_purpose purpose)
{
    want(peer, 1U << purpose);
}

void bw_connector_on_hello(struct bw_peer *peer, const struct bw_hello *hello,
                           struct bw_control_socket *sock)
{
    struct bw_remote *remote = bw_remote_of(peer);
    if (hello->purpose == BW_FOR_CONNECT_REQUEST) {
        want(peer, hello->wanted & (CONTROL | ENDPOINTS));
        bw_control_socket_send(sock, BW_SIGNAL(ANSWER), 0);
        return;
    }
    if (hello->wanted) {
        bw_striping_accept(peer, (int)hello->purpose, sock);
        return;
    }
    if (peer->rank < peer->group->rank) /* only the higher rank dials */
        return;
    /* Noted before the answer, after which the peer may send and leave. */
    if (atomic_fetch_or(&remote->begun, 1U << hello->purpose) >> hello->purpose & 1)
        return;
    bw_control_socket_send(sock, BW_SIGNAL(ANSWER), 0);
    remote->lines[hello->purpose].tries_rdma = hello->tries_rdma;
    atomic_store(&remote->lines[hello->purpose].accepted, sock->fd + 1);
    sock->fd = -1;
    wake(peer);
}

static byway_status check_wanted(void *argument)
{
    byway_group *group = argument;
    if (atomic_load(&group->net->connector.stopping) || bw_failed(group))
        return bw_fail(BYWAY_ERR_ABORTED, "the group has ended");
    return BYWAY_OK;
}

/* Time for which this process is stopped does not count. */
static struct bw_limit limit_for(byway_group *group, bw_time timeout, struct bw_retries *retries)
{
    *retries = (struct bw_retries){bw_timer_for(timeout)};
    return (struct bw_limit){bw_after(timeout), -1, check_wanted, group, retries};
}

/* The handshake's deadline starts only when the lower rank has a thread for it, which may be after
 * those of many other peers. Meanwhile the control link shows whether that rank is alive. */
static byway_status meet(const struct bw_peer *peer, int socket)
{
    struct bw_control_socket sock = BW_CONTROL_SOCKET(socket);
    const struct bw_timeouts *timeouts = &peer->group->config->timeouts;
    struct bw_retries retries;
    struct bw_limit limit = limit_for(peer->group, timeouts->peer + timeouts->operation, &retries);
    struct bw_message *message = NULL;
    if (peer->rank > peer->group->rank)
        return bw_control_socket_send(&sock, BW_SIGNAL(READY), bw_after(timeouts->peer));
    byway_status status = bw_receive_within(&sock, &limit, &message);
    if (status == BYWAY_OK)
        status = bw_message_open(message, BW_STEP_READY, NULL, 0);
    bw_message_free(message);
    sock.fd = -1;
    bw_control_socket_close(&sock);
    return status;
}

static void ring_doorbell(void *group)
{
    bw_ring_doorbell(((byway_group *)group)->shared_block);
}

static byway_status try_rdma(struct bw_peer *peer, int *socket, struct bw_endpoint **endpoint)
{
    byway_group *group = peer->group;
    const struct bw_plan *plan = &peer->pair->plan;
    struct bw_rdma_terms terms = {
        .peer = peer->rank, .peer_label = peer->label, .wake = ring_doorbell, .owner = group};
    struct bw_trial trial;
    if (!group->net->nics)
        return bw_fail(BYWAY_ERR_MISMATCH, "it asks for rdma, which this rank cannot use");
    for (unsigned i = 0; i < plan->count; i++)
        terms.may_use_tcp |= plan->order[i] == BYWAY_PATH_TCP && !plan->fail_on_fallback;
    BW_TRY(meet(peer, *socket));
    BW_TRY(bw_rdma_connect(group->net->nics, &terms, socket, bw_after(group->config->timeouts.peer),
                           &trial, endpoint));
    return bw_net_revise(peer, BYWAY_PATH_RDMA, &trial);
}

/* Takes the socket, whatever the outcome. */
static byway_status open_endpoint(struct bw_peer *peer, int which, int socket, bool tries_rdma)
{
    struct bw_endpoint *endpoint = NULL;
    bw_remote_of(peer)->lines[which].socket = socket;
    byway_status status = tries_rdma ? try_rdma(peer, &socket, &endpoint) : BYWAY_OK;
    if (status == BYWAY_OK && !endpoint) {
        status = bw_tcp_endpoint(&socket, &endpoint);
        if (status == BYWAY_OK) { /* the handshake has crossed it */
            bw_striping_allow(peer, endpoint);
            status = bw_net_revise(peer, BYWAY_PATH_TCP, &(struct bw_trial){BW_TRIAL_PASSED});
        }
    }
    bw_socket_close(&socket);
    if (!endpoint)
        atomic_fetch_and(&bw_remote_of(peer)->begun, ~(1U << which));
    atomic_store(&bw_remote_of(peer)->lines[which].endpoint, endpoint);
    bw_ring_doorbell(peer->group->shared_block);
    return status;
}

static byway_status dial_down(struct bw_peer *peer, unsigned missing, const struct bw_limit *limit)
{
    if (missing & CONTROL)
        BW_TRY(bw_links_dial(peer, BW_WAY_ANY, limit));
    for (int which = 0; which < 2; which++) {
        struct bw_hello hello = {.purpose = which, .tries_rdma = bw_uses_nics(peer)};
        struct bw_control_socket sock;
        if (!(missing >> which & 1))
            continue;
        BW_TRY(bw_links_call(peer, hello, BW_WAY_TCP, limit, &sock));
        atomic_fetch_or(&bw_remote_of(peer)->begun, 1U << which);
        BW_TRY(open_endpoint(peer, which, sock.fd, hello.tries_rdma));
    }
    return BYWAY_OK;
}

static byway_status request_connect(struct bw_peer *peer, unsigned missing,
                                    const struct bw_limit *limit)
{
    struct bw_remote *remote = bw_remote_of(peer);
    struct bw_control_socket sock;
    BW_TRY(bw_links_call(peer,
                         (struct bw_hello){.purpose = BW_FOR_CONNECT_REQUEST, .wanted = missing},
                         BW_WAY_ANY, limit, &sock));
    bw_control_socket_close(&sock);
    remote->repeats = missing & ~remote->requested ? 0 : bw_min(remote->repeats + 1, DOUBLINGS);
    remote->requested = missing;
    remote->request_due = bw_after(REQUEST_AGAIN << remote->repeats);
    return BYWAY_OK;
}

static unsigned missing_for(const struct bw_peer *peer)
{
    const struct bw_remote *remote = bw_remote_of(peer);
    unsigned wanted = atomic_load(&remote->wanted);
    if (!wanted)
        return 0;
    return wanted & ~atomic_load(&remote->begun) &
           ~(atomic_load(&peer->control.linked) ? CONTROL : 0) & (peer->remote ? ~0U : CONTROL);
}

static byway_status answer(struct bw_peer *peer)
{
    for (int which = 0; which < 2; which++) {
        struct bw_net_line *line = &bw_remote_of(peer)->lines[which];
        if (!atomic_load(&line->accepted))
            continue;
        int socket = atomic_exchange(&line->accepted, 0) - 1;
        if (!peer->remote) {
            bw_socket_close(&socket);
            return bw_fail(BYWAY_ERR_MISMATCH, "it asks for a network, but this rank has chosen %s",
                           byway_path_name(peer->chosen));
        }
        BW_TRY(open_endpoint(peer, which, socket, line->tries_rdma));
    }
    return BYWAY_OK;
}

static byway_status dial_missing(struct bw_peer *peer, const struct bw_limit *limit)
{
    bool present = bw_is_present(peer); /* first: after it has left, it begins nothing */
    unsigned missing = missing_for(peer);
    if (!missing)
        return BYWAY_OK;
    if (!present)
        return bw_fail(BYWAY_ERR_PEER, "it is not there");
    return peer->rank < peer->group->rank ? dial_down(peer, missing, limit)
                                          : request_connect(peer, missing, limit);
}

static bool has_accepted(const struct bw_peer *peer)
{
    const struct bw_net_line *lines = bw_remote_of(peer)->lines;
    return atomic_load(&lines[0].accepted) || atomic_load(&lines[1].accepted);
}

/* A refusal is doubted only where believing it would fail an operation. */
static byway_status dial(struct bw_peer *peer)
{
    byway_group *group = peer->group;
    struct bw_retries retries;
    struct bw_limit limit = limit_for(group, group->config->timeouts.peer, &retries);
    bw_striping_dial(peer, &limit);
    limit = limit_for(group, group->config->timeouts.peer, &retries);
    while (!has_accepted(peer)) {
        retries.unreached = retries.refused = false;
        byway_status status = dial_missing(peer, &limit);
        bool may_pass = retries.unreached || (retries.refused && missing_for(peer) & ENDPOINTS);
        if (!may_pass)
            return status;
        if (bw_limit_is_reached(&limit))
            return bw_fail(status, "it has tried until the `peer` deadline: %s",
                           byway_last_error());
        BW_TRY(bw_wait_within(&limit, (struct pollfd[1]){{0}}, 0, bw_after(BW_DIAL_AGAIN)));
    }
    return BYWAY_OK;
}

/*
 * A peer that refuses has left or died, and if it died its neighbours report that. So a refusal
 * fails this rank only if something here asks for the endpoint again.
 */
static void give_up(struct bw_peer *peer, byway_status status)
{
    byway_group *group = peer->group;
    struct bw_remote *remote = bw_remote_of(peer);
    if (status == BYWAY_ERR_PEER) {
        if (!atomic_load(&peer->control.linked))
            atomic_store(&peer->gone, true);
        atomic_store(&remote->wanted, 0);
        atomic_store(&remote->refused, true);
        bw_ring_doorbell(group->shared_block);
        return;
    }
    atomic_fetch_or(&remote->begun, CONTROL | ENDPOINTS);
    if (check_wanted(group) != BYWAY_OK)
        return;
    bw_error_set("rank %d on %s cannot connect to rank %d on %s: %s", group->label,
                 group->infos[group->rank].host, peer->label, peer->info->host, byway_last_error());
    bw_net_note_breakage(peer, status);
}

static enum task task_for(const struct bw_peer *peer, bw_time now)
{
    const struct bw_remote *remote = bw_remote_of(peer);
    const struct bw_net_line *lines = remote->lines;
    if (remote->connecting)
        return NOTHING;
    if (has_accepted(peer))
        return ANSWER;
    if (atomic_load(&lines[0].extra_sockets) || atomic_load(&lines[1].extra_sockets))
        return DIAL;
    unsigned missing = missing_for(peer);
    if (!missing)
        return NOTHING;
    return missing & ~remote->requested || now >= remote->request_due || !bw_is_present(peer)
               ? DIAL
               : WAIT;
}

struct choice {
    struct bw_peer *peer; /* or NULL */
    enum task task;
    bool more; /* another connection is still to come */
};

/* Each rank starts with the one below itself, so that they do not all dial rank 0 first. */
static struct choice choose(byway_group *group)
{
    const struct bw_connector_threads *connector = &group->net->connector;
    struct choice choice = {0};
    bw_time now = bw_now();
    for (int step = 1; step < group->ranks && !(choice.peer && choice.more); step++) {
        struct bw_peer *peer = &group->peers[(group->rank + group->ranks - step) % group->ranks];
        enum task task = task_for(peer, now);
        if (!choice.peer && task <= ANSWER && connector->busy[task] < THREADS_PER_TASK)
            choice = (struct choice){peer, task, choice.more};
        else
            choice.more |= task != NOTHING;
    }
    return choice;
}

/* With the connector's lock, which it releases meanwhile. */
static void perform(byway_group *group, struct choice choice)
{
    struct bw_connector_threads *connector = &group->net->connector;
    bw_remote_of(choice.peer)->connecting = true;
    connector->busy[choice.task]++;
    if (choice.more)
        rouse(group);
    pthread_mutex_unlock(&connector->lock);
    byway_status status = choice.task == ANSWER ? answer(choice.peer) : dial(choice.peer);
    if (status != BYWAY_OK)
        give_up(choice.peer, status);
    pthread_mutex_lock(&connector->lock);
    connector->busy[choice.task]--;
    bw_remote_of(choice.peer)->connecting = false;
}

/* One idle thread stays while a connection is still to come. */
static void *run_connector(void *argument)
{
    byway_group *group = argument;
    struct bw_connector_threads *connector = &group->net->connector;
    pthread_mutex_lock(&connector->lock);
    while (check_wanted(group) == BYWAY_OK) {
        struct choice choice = choose(group);
        if (choice.peer) {
            perform(group, choice);
            continue;
        }
        if (!choice.more ||
            connector->threads > connector->busy[DIAL] + connector->busy[ANSWER] + 1)
            break;
        uint32_t doorbell = atomic_load(&connector->doorbell);
        pthread_mutex_unlock(&connector->lock);
        bw_wait_word(&connector->doorbell, doorbell, bw_after(REQUEST_AGAIN / 2));
        pthread_mutex_lock(&connector->lock);
    }
    connector->threads--;
    pthread_cond_broadcast(&connector->ended);
    pthread_mutex_unlock(&connector->lock);
    return NULL;
}

byway_status bw_connector_start(byway_group *group)
{
    struct bw_connector_threads *connector = &group->net->connector;
    pthread_mutex_lock(&connector->lock);
    connector->started = true;
    byway_status status = atomic_load(&connector->doorbell) ? rouse(group) : BYWAY_OK;
    pthread_mutex_unlock(&connector->lock);
    return status;
}

void bw_connector_stop(byway_group *group)
{
    struct bw_connector_threads *connector = &group->net->connector;
    pthread_mutex_lock(&connector->lock);
    atomic_store(&connector->stopping, true);
    bw_wake_word(&connector->doorbell);
    while (connector->threads) /* each of their waits has a deadline */
        pthread_cond_wait(&connector->ended, &connector->lock);
    pthread_mutex_unlock(&connector->lock);
}
