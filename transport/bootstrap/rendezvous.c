#include "transport/bootstrap/rendezvous.h"

#include <stdio.h>

#include "transport/bootstrap/rendezvous_roles.h"

const char *bw_rendezvous_name_rank(const struct bw_bootstrap_config *bootstrap, int rank,
                                    char text[BW_RANK_TEXT])
{
    const struct bw_peer_info *former = bootstrap->former ? bootstrap->former[rank] : NULL;
    if (former && former->rank != rank)
        snprintf(text, BW_RANK_TEXT, "rank %d (rank %d of the parent)", rank, former->rank);
    else
        snprintf(text, BW_RANK_TEXT, "rank %d", bw_bootstrap_label(bootstrap, rank));
    return text;
}

void bw_rendezvous_note_lost(const struct bw_bootstrap_config *bootstrap, int lost)
{
    if (bootstrap->lost && lost > 0 && lost <= bootstrap->ranks)
        *bootstrap->lost = lost;
}

byway_status bw_rendezvous_ping(const struct bw_bootstrap_config *bootstrap, int rank,
                                struct bw_limit limit)
{
    int fd = -1;
    limit.deadline = bw_earlier(limit.deadline, bw_after(2 * BW_SECOND));
    byway_status status =
        bw_dial(&bootstrap->access, &bootstrap->former[rank]->addresses, BW_WAY_ANY, &limit, &fd);
    bw_socket_close(&fd);
    return status;
}

byway_status bw_rendezvous_fail_lost(const struct bw_bootstrap_config *bootstrap, int rank)
{
    char name[BW_RANK_TEXT];
    bw_rendezvous_note_lost(bootstrap, rank + 1);
    return bw_fail(BYWAY_ERR_PEER, "%s exited or was killed while the group was forming",
                   bw_rendezvous_name_rank(bootstrap, rank, name));
}

byway_status bw_rendezvous_fail_closed(const struct bw_bootstrap_config *bootstrap,
                                       const struct bw_control_socket *connection, int rank)
{
    char name[BW_RANK_TEXT];
    byway_status status = bw_rendezvous_fail_lost(bootstrap, rank);
    if (connection->was_reset)
        bw_error_set("the connection to %s was reset while the group was forming, by the network "
                     "or by the end of its process",
                     bw_rendezvous_name_rank(bootstrap, rank, name));
    return status;
}

byway_status bw_rendezvous_read_meshed(const struct bw_bootstrap_config *bootstrap,
                                       struct bw_control_socket *connection, int rank, bool *heard)
{
    struct bw_message *message;
    byway_status status = bw_control_socket_receive(connection, 0, &message);
    if (status == BYWAY_ERR_TIMEOUT)
        return BYWAY_OK;
    if (status != BYWAY_OK)
        return status == BYWAY_ERR_PEER ? bw_rendezvous_fail_closed(bootstrap, connection, rank)
                                        : status;
    status = bw_message_open(message, BW_STEP_MESHED, NULL, 0);
    *heard = status == BYWAY_OK;
    if (message->step == BW_STEP_NOTICE && message->bytes == sizeof(struct bw_notice))
        bw_rendezvous_note_lost(bootstrap, ((const struct bw_notice *)message->body)->lost);
    bw_message_free(message);
    return status;
}

void bw_rendezvous_send_notice(struct bw_control_socket *sock, const struct bw_notice *notice)
{
    if (sock->fd >= 0)
        bw_control_socket_send(sock, &BW_CONTROL_MESSAGE(NOTICE, notice), bw_after(100 * BW_MS));
}

/* A launcher's root does not exist until rank 0 has started. The other roots do, but a parent has
 * its socket in the shared folder only while it is deriving a group. */
static bool may_yet_appear(const struct bw_bootstrap_config *bootstrap, byway_status status)
{
    if (bootstrap->root == BW_ROOT_LAUNCHER)
        return status == BYWAY_ERR_PEER || status == BYWAY_ERR_NO_PATH;
    return status == BYWAY_ERR_NO_PATH && bootstrap->root == BW_ROOT_PARENT &&
           bootstrap->access.folder;
}

static byway_status fail_root(const struct bw_bootstrap_config *bootstrap, byway_status status)
{
    int own = bw_bootstrap_label(bootstrap, bootstrap->rank);
    int root = bw_bootstrap_label(bootstrap, 0);
    if (status == BYWAY_ERR_TIMEOUT || may_yet_appear(bootstrap, status))
        return bw_fail(BYWAY_ERR_TIMEOUT,
                       "rank %d did not find rank %d at %s before the `connect` deadline: %s", own,
                       root, bootstrap->name, byway_last_error());
    if (status == BYWAY_ERR_PEER && bootstrap->root == BW_ROOT_PARENT)
        return bw_rendezvous_fail_lost(bootstrap, 0);
    if (status == BYWAY_ERR_PEER)
        return bw_fail(status,
                       "rank %d found nobody at the id's address: the id has served its group, or "
                       "that has failed to form, or the process that made it has ended (%s)",
                       own, byway_last_error());
    return bw_fail(status, "rank %d cannot join rank %d at %s: %s", own, root, bootstrap->name,
                   byway_last_error());
}

byway_status bw_rendezvous_dial_root(const struct bw_bootstrap_config *bootstrap,
                                     const struct bw_limit *limit, struct bw_control_socket *sock)
{
    struct bw_access access = bootstrap->access;
    access.same_user_only = bootstrap->same_user_only;
    for (bw_time pause = BW_MS;; pause = bw_earlier(pause + pause / 4, 100 * BW_MS)) {
        byway_status status = bw_dial(&access, &bootstrap->addresses,
                                      BW_WAY_ANY & ~bootstrap->barred_ways, limit, &sock->fd);
        if (status == BYWAY_OK)
            return BYWAY_OK;
        BW_TRY(limit->attend(limit->argument));
        if (!may_yet_appear(bootstrap, status) || bw_now() >= limit->deadline)
            return fail_root(bootstrap, status);
        bw_wait_fds(NULL, 0, bw_earlier(bw_after(pause), limit->deadline));
    }
}

static byway_status pass_infos(const struct bw_rendezvous_args *args, const struct bw_limit *limit,
                               int child)
{
    const struct bw_bootstrap_config *bootstrap = args->bootstrap;
    const struct bw_peer_info *info = &args->infos[child];
    struct bw_control_socket sock = BW_CONTROL_SOCKET(-1);
    struct bw_control_message infos = {BW_STEP_PEER_INFOS, args->infos,
                                       bootstrap->ranks * sizeof *info};
    byway_status status =
        bw_dial(&bootstrap->access, &info->addresses, BW_WAY_ANY, limit, &sock.fd);
    if (status == BYWAY_OK)
        status = bw_control_socket_send(&sock, &infos, limit->deadline);
    bw_control_socket_close(&sock);
    if (status == BYWAY_OK)
        return BYWAY_OK;
    BW_TRY(limit->attend(limit->argument));
    return bw_fail(status, "rank %d on %s cannot reach rank %d on %s: %s",
                   bw_bootstrap_label(bootstrap, bootstrap->rank),
                   args->infos[bootstrap->rank].host, bw_bootstrap_label(bootstrap, child),
                   info->host, byway_last_error());
}

byway_status bw_rendezvous_link(const struct bw_rendezvous_args *args, const struct bw_limit *limit)
{
    const struct bw_bootstrap_config *bootstrap = args->bootstrap;
    for (int rank = 0; rank < bootstrap->ranks; rank++) {
        bw_peer_info_sanitize(&args->infos[rank]);
        args->infos[rank].rank = rank;
    }
    for (int step = BW_RANKS_MAX; step; step /= 2)
        if (step < bw_tree_run(bootstrap->rank, bootstrap->ranks))
            BW_TRY(pass_infos(args, limit, bootstrap->rank + step));
    return args->link(args->argument, limit);
}

byway_status bw_rendezvous(const struct bw_rendezvous_args *args, byway_status so_far)
{
    struct bw_notice outcome;
    bw_notice_fill(&outcome, so_far);
    bw_listener_expect(args->listener, args->bootstrap->ranks);
    if (args->bootstrap->rank)
        bw_rendezvous_follow(args, &outcome);
    else
        bw_rendezvous_lead(args, &outcome);
    if (args->listener)
        bw_listener_end_rendezvous(args->listener);
    return bw_notice_raise(&outcome);
}
