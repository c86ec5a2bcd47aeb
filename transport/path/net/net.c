#include "transport/path/net/net.h"

#include <stdlib.h>

#include "base/text.h"
#include "transport/group/failure.h"
#include "transport/group/monitor_wake.h"
#include "transport/path/net/connector.h"
#include "transport/path/net/state.h"

/* An endpoint breaks when its peer dies or fails, and the control links know better why. */
#define GRACE (400 * BW_MS)

byway_status bw_net_create(byway_group *group)
{
    struct bw_net *net = group->net = malloc(sizeof *net);
    if (!net)
        return bw_fail_memory();
    *net = (struct bw_net){
        .remotes = calloc(group->ranks, sizeof *net->remotes),
        .connector = BW_CONNECTOR_INIT,
        .attach_lock = PTHREAD_MUTEX_INITIALIZER,
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    return net->remotes ? BYWAY_OK : bw_fail_memory();
}

static void close_line(struct bw_net *net, struct bw_net_line *line)
{
    if (!atomic_load(&line->endpoint))
        return;
    pthread_mutex_lock(&net->lock);
    struct bw_endpoint *endpoint = atomic_exchange(&line->endpoint, NULL);
    pthread_mutex_unlock(&net->lock);
    endpoint->ops->close(endpoint);
}

struct bw_endpoint *bw_net_endpoint(struct bw_peer *peer, bool collectives)
{
    struct bw_net_line *line = &bw_remote_of(peer)->lines[collectives];
    if (bw_failed(peer->group) || peer->group->net->closed) {
        close_line(peer->group->net, line);
        return NULL;
    }
    struct bw_endpoint *endpoint = atomic_load_explicit(&line->endpoint, memory_order_acquire);
    if (endpoint)
        return endpoint;
    /* One that the peer began before it left is still to come, with what was sent on it. */
    if (atomic_load(&bw_remote_of(peer)->refused) &&
        !(atomic_load(&bw_remote_of(peer)->begun) >> collectives & 1))
        bw_net_note_breakage(peer,
                             bw_fail(BYWAY_ERR_PEER,
                                     "rank %d cannot connect to rank %d on %s, which has left "
                                     "the group or died",
                                     peer->group->label, peer->label, peer->info->host));
    else
        bw_connector_want(peer, collectives ? BW_FOR_COLLECTIVES : BW_FOR_TRANSFERS);
    return NULL;
}

void bw_net_note_breakage(const struct bw_peer *peer, byway_status status)
{
    struct bw_net *net = peer->group->net;
    pthread_mutex_lock(&net->lock);
    if (!net->broke_at) {
        bw_notice_fill(&net->breakage, status);
        net->breakage.lost = status == BYWAY_ERR_PEER ? peer->rank + 1 : 0;
        net->broke_with = peer;
        net->broke_at = bw_now();
    }
    pthread_mutex_unlock(&net->lock);
}

void bw_net_broke(struct bw_peer *peer, bool collectives, byway_status status)
{
    bw_error_set("rank %d lost its %s connection for %s to rank %d on %s: %s", peer->group->label,
                 byway_path_name(peer->chosen), collectives ? "collectives" : "sends and receives",
                 peer->label, peer->info->host, byway_last_error());
    bw_net_note_breakage(peer, status);
}

void bw_net_await(struct bw_peer *peer, bool collectives, enum bw_role role, bool held_up)
{
    atomic_bool *noted = &bw_remote_of(peer)->lines[collectives].held_up[role];
    if (held_up && !*noted) /* whoever is about to sleep has not armed this endpoint */
        bw_ring_doorbell(peer->group->shared_block);
    atomic_store_explicit(noted, held_up, memory_order_relaxed);
}

bool bw_net_holds_up_collective(const struct bw_peer *peer, enum bw_role role)
{
    return bw_remote_of(peer)->lines[BW_FOR_COLLECTIVES].held_up[role];
}

static void arm_line(const byway_group *group, const struct bw_net_line *line)
{
    struct bw_endpoint *endpoint = atomic_load(&line->endpoint);
    struct pollfd fds[BW_ENDPOINT_FDS];
    if (!endpoint || (!line->held_up[BW_SENDER] && !line->held_up[BW_RECEIVER]))
        return;
    unsigned count =
        endpoint->ops->arm(endpoint, line->held_up[BW_SENDER], line->held_up[BW_RECEIVER], fds);
    for (unsigned i = 0; i < count; i++)
        bw_monitor_arm(group, &fds[i]);
}

void bw_net_arm(byway_group *group)
{
    BW_EACH_LINKED (peer, group)
        for (int which = 0; which < 2; which++)
            arm_line(group, &bw_remote_of(peer)->lines[which]);
}

/* Gives whether all that was sent on the line will arrive. */
static bool poll_line(struct bw_peer *peer, bool collectives, bw_time now)
{
    struct bw_net_line *line = &bw_remote_of(peer)->lines[collectives];
    struct bw_endpoint *endpoint =
        atomic_load(&line->endpoint) ? bw_net_endpoint(peer, collectives) : NULL;
    bool flushed = true;
    if (!endpoint)
        return true;
    byway_status status = endpoint->ops->poll(endpoint, now, &flushed);
    /* A peer that has closed its end matters only to whoever still needs it. */
    if (status != BYWAY_OK && status != BYWAY_ERR_PEER && !atomic_load(&peer->left))
        bw_net_broke(peer, collectives, status);
    return flushed || status != BYWAY_OK || !bw_is_present(peer);
}

/* A pair is on `rdma` while all its endpoints are. */
static void follow_rails(struct bw_peer *peer)
{
    struct bw_rail_count worse = {0};
    const struct bw_endpoint *on_tcp = NULL;
    for (int which = 0; which < 2; which++) {
        const struct bw_endpoint *endpoint =
            atomic_load(&bw_remote_of(peer)->lines[which].endpoint);
        if (endpoint && endpoint->rails.all && (!worse.all || endpoint->rails.up < worse.up))
            worse = endpoint->rails;
        if (endpoint && endpoint->path == BYWAY_PATH_TCP)
            on_tcp = endpoint;
    }
    if (!worse.all)
        return;
    atomic_store(&peer->rails, worse);
    if (!on_tcp)
        bw_net_return_to_rails(peer);
    else if (on_tcp->rails.all && peer->chosen == BYWAY_PATH_RDMA)
        bw_net_leave_rails(peer, on_tcp->loss);
}

/* Gives a peer that has yet to take what was sent to it, or NULL. */
static struct bw_peer *poll_all(byway_group *group)
{
    struct bw_peer *behind = NULL;
    bw_time now = bw_now();
    BW_EACH_LINKED (peer, group) {
        for (int which = 0; which < 2; which++)
            if (!poll_line(peer, which, now))
                behind = peer;
        follow_rails(peer);
    }
    return behind;
}

void bw_net_poll(byway_group *group)
{
    if (atomic_exchange(&group->poll_due, false))
        poll_all(group);
}

/* The peer's goodbye may have been read only after its endpoint had closed. */
static void report_breakage(byway_group *group)
{
    const struct bw_peer *peer = group->net->broke_with;
    struct bw_notice notice = group->net->breakage;
    if (atomic_load(&peer->left)) {
        bw_text_append(notice.text, sizeof notice.text, "; rank %d has left the group",
                       peer->label);
        notice.lost = 0;
        notice.left = true;
    }
    bw_group_fail_with(group, &notice);
}

struct bw_peer *bw_net_broken_peer(byway_group *group)
{
    struct bw_net *net = group->net;
    pthread_mutex_lock(&net->lock);
    struct bw_peer *peer = net->broke_at ? &group->peers[net->broke_with->rank] : NULL;
    pthread_mutex_unlock(&net->lock);
    return peer;
}

/* Data that does not fit comes from calls that differ, which the hang detectors explain better. */
static bw_time grace_for(const struct bw_net *net)
{
    const struct bw_peer *peer = net->broke_with;
    if (net->breakage.status == BYWAY_ERR_MISMATCH)
        return BW_NOTICE_TIME;
    return bw_tells_at_once(peer) || atomic_load(&peer->left) ? GRACE : BW_NOTICE_TIME;
}

void bw_net_watch(byway_group *group)
{
    struct bw_net *net = group->net;
    if (!group->any_remote)
        return;
    /* A thread that holds the lock is making progress, and will see the flag. */
    atomic_store(&group->poll_due, true);
    if (bw_lock_try(&group->lock)) {
        bw_net_poll(group);
        bw_unlock(&group->lock);
    }
    pthread_mutex_lock(&net->lock);
    bool due = net->broke_at && bw_now() - net->broke_at >= grace_for(net);
    pthread_mutex_unlock(&net->lock);
    if (due)
        report_breakage(group);
    byway_status status = bw_listener_check(group->control.listener, group->label);
    if (status != BYWAY_OK && !group->title) /* an agent's other callers must not end this one */
        bw_group_fail(group, status);
}

struct flushing {
    byway_group *group;
    struct bw_peer *behind;
};

static bool is_flushed(void *argument)
{
    struct flushing *flushing = argument;
    bw_lock(&flushing->group->lock);
    flushing->behind = poll_all(flushing->group);
    bw_unlock(&flushing->group->lock);
    return !flushing->behind;
}

bool bw_net_is_flushed(byway_group *group)
{
    return !group->any_remote || is_flushed(&(struct flushing){group});
}

byway_status bw_net_flush(byway_group *group)
{
    struct flushing flushing = {group};
    if (!group->any_remote ||
        bw_wait_until(is_flushed, &flushing, bw_after(group->config->timeouts.operation)))
        return BYWAY_OK;
    return bw_group_fail(group, bw_fail(BYWAY_ERR_TIMEOUT,
                                        "rank %d cannot leave: rank %d had not taken its last "
                                        "messages by the `operation` deadline",
                                        group->label, flushing.behind->label));
}

bool bw_net_is_closed_by(const struct bw_peer *peer)
{
    const struct bw_net_line *lines = bw_remote_of(peer)->lines;
    bool closed = false;
    bw_lock(&peer->group->lock);
    for (int which = 0; which < 2; which++)
        closed |= atomic_load(&lines[which].endpoint) && bw_socket_is_closed(lines[which].socket);
    bw_unlock(&peer->group->lock);
    return closed;
}

void bw_net_stop(byway_group *group)
{
    if (group->net)
        bw_connector_stop(group);
}

void bw_net_close(byway_group *group)
{
    struct bw_net *net = group->net;
    if (!net || !net->remotes)
        return;
    bw_lock(&group->lock);
    net->closed = true;
    for (struct bw_remote *remote = net->remotes; remote < net->remotes + group->ranks; remote++) {
        for (int i = 0; i < 2; i++) {
            close_line(net, &remote->lines[i]);
            bw_socket_close(&(int){atomic_exchange(&remote->lines[i].accepted, 0) - 1});
        }
    }
    bw_unlock(&group->lock);
}

void bw_net_free(byway_group *group)
{
    struct bw_net *net = group->net;
    if (!net)
        return;
    for (int rank = 0; rank < group->ranks && net->remotes; rank++) {
        for (int role = 0; role < 2; role++) {
            bw_region_destroy(net->remotes[rank].flows[role].host_region);
        }
        free(net->remotes[rank].crossings);
    }
    bw_pools_free(net);
    bw_region_refs_free(net);
    bw_nics_close(net->nics);
    free(net->remotes);
    free(net);
}
