/* A rendezvous, for every rank but 0. */
#include "base/log.h"
#include "transport/bootstrap/rendezvous_roles.h"

struct follower {
    const struct bw_rendezvous_args *args;
    const struct bw_bootstrap_config *bootstrap;
    struct bw_limit limit;
    struct bw_control_socket connection; /* to rank 0 */
    struct bw_notice ending;             /* a failure that rank 0 or the parent reported */
    bool all_linked;
    struct bw_join_warning warning;
};

/* Once rank 0 is there, it alone knows who is absent. */
static void warn_of_leader(struct follower *follower)
{
    const struct bw_bootstrap_config *bootstrap = follower->bootstrap;
    char name[BW_RANK_TEXT];
    double waited = bw_join_warning_take(&follower->warning, follower->limit.deadline);
    if (waited > 0 && follower->connection.fd < 0)
        bw_log(BW_LOG_WARN, "rank %d has waited %.0f s for %s to come to a new group",
               bw_bootstrap_label(bootstrap, bootstrap->rank), waited,
               bw_rendezvous_name_rank(bootstrap, 0, name));
}

/* Reads rank 0's messages. It leaves the last error alone unless it fails. */
static byway_status take_news(void *argument)
{
    struct follower *follower = argument;
    const struct bw_bootstrap_config *bootstrap = follower->bootstrap;
    if (follower->ending.status == BYWAY_OK && follower->connection.fd >= 0 &&
        !follower->all_linked &&
        bw_wait_fds(&(struct pollfd){follower->connection.fd, POLLIN}, 1, 0))
        bw_notice_fill(
            &follower->ending,
            bw_rendezvous_read_meshed(bootstrap, &follower->connection, 0, &follower->all_linked));
    if (follower->ending.status == BYWAY_OK && bootstrap->watch)
        bw_notice_fill(&follower->ending, bootstrap->watch(bootstrap->watched));
    BW_TRY(bw_notice_raise(&follower->ending));
    warn_of_leader(follower);
    return bw_listener_check(follower->args->listener,
                             bw_bootstrap_label(bootstrap, bootstrap->rank));
}

static byway_status fail_unheard(const struct follower *follower)
{
    const char *advice = follower->bootstrap->advice;
    char name[BW_RANK_TEXT];
    return bw_fail(BYWAY_ERR_TIMEOUT,
                   "rank %d heard nothing from %s before the `connect` deadline%s",
                   bw_bootstrap_label(follower->bootstrap, follower->bootstrap->rank),
                   bw_rendezvous_name_rank(follower->bootstrap, 0, name), advice ? advice : "");
}

static byway_status receive_announcement(struct follower *follower, struct bw_control_socket *root,
                                         struct bw_announcement *announcement)
{
    const struct bw_bootstrap_config *bootstrap = follower->bootstrap;
    struct bw_message *message;
    byway_status status = bw_receive_within(root, &follower->limit, &message);
    if (status != BYWAY_OK)
        BW_TRY(take_news(follower));
    if (status == BYWAY_ERR_PEER && bootstrap->root == BW_ROOT_ID)
        return bw_fail(status, "the process that made the id ended%s while the group was forming",
                       root->was_reset ? ", or the connection to it was reset," : "");
    if (status != BYWAY_OK)
        return status == BYWAY_ERR_TIMEOUT ? fail_unheard(follower)
                                           : bw_rendezvous_fail_closed(bootstrap, root, 0);
    status = bw_message_open(message, BW_STEP_ANNOUNCE, announcement, sizeof *announcement);
    bw_message_free(message);
    return status;
}

static bool is_stale(const struct bw_attempts *attempts, const struct bw_announcement *announcement)
{
    return attempts &&
           (announcement->attempt <= attempts->last_found ||
            (announcement->attempt < attempts->made && announcement->failure.status != BYWAY_OK));
}

/* Rank 0 may be shrinking by a list with a dead rank that this one's lacks. */
static byway_status take_hint(struct follower *follower, const struct bw_announcement *hint)
{
    const struct bw_bootstrap_config *bootstrap = follower->bootstrap;
    for (int rank = 0; bootstrap->lost && rank < bootstrap->ranks; rank++)
        if (bootstrap->former[rank]->rank + 1 == hint->failure.lost &&
            bw_rendezvous_ping(bootstrap, rank, follower->limit) == BYWAY_ERR_PEER)
            return bw_rendezvous_fail_lost(bootstrap, rank);
    return BYWAY_OK;
}

static byway_status look_up_leader(struct follower *follower, struct bw_control_socket *root,
                                   struct bw_announcement *announcement)
{
    const struct bw_bootstrap_config *bootstrap = follower->bootstrap;
    BW_TRY(bw_rendezvous_dial_root(bootstrap, &follower->limit, root));
    bw_control_socket_send(root, &BW_CONTROL_MESSAGE(LOOKUP, &bootstrap->tag),
                           follower->limit.deadline);
    do {
        BW_TRY(receive_announcement(follower, root, announcement));
        if (bw_is_hint(announcement))
            BW_TRY(take_hint(follower, announcement));
    } while (bw_is_hint(announcement) || is_stale(bootstrap->attempts, announcement));
    bw_rendezvous_note_lost(bootstrap, announcement->failure.lost);
    if (bootstrap->attempts)
        *bootstrap->attempts = (struct bw_attempts){announcement->attempt, announcement->attempt};
    return BYWAY_OK;
}

static byway_status arrive(struct follower *follower)
{
    const struct bw_bootstrap_config *bootstrap = follower->bootstrap;
    const struct bw_peer_info *info = &follower->args->infos[bootstrap->rank];
    struct bw_control_socket root = BW_CONTROL_SOCKET(-1);
    struct bw_announcement announcement = {0};
    int fd;
    byway_status status = look_up_leader(follower, &root, &announcement);
    bw_control_socket_close(&root);
    BW_TRY(status);
    BW_TRY(bw_notice_raise(&announcement.failure));
    bw_address_list_sanitize(&announcement.addresses);
    status =
        bw_dial(&bootstrap->access, &announcement.addresses, BW_WAY_ANY, &follower->limit, &fd);
    if (status != BYWAY_OK)
        BW_TRY(take_news(follower));
    if (status == BYWAY_ERR_PEER)
        return bw_rendezvous_fail_lost(bootstrap, 0);
    if (status != BYWAY_OK)
        return bw_fail(status, "rank %d on %s cannot reach rank %d: %s",
                       bw_bootstrap_label(bootstrap, bootstrap->rank), info->host,
                       bw_bootstrap_label(bootstrap, 0), byway_last_error());
    follower->connection = BW_CONTROL_SOCKET(fd);
    follower->limit.news = fd;
    /* If rank 0 has gone, the connection shows that next. */
    bw_control_socket_send(&follower->connection, &BW_CONTROL_MESSAGE(PEER_INFO, info),
                           follower->limit.deadline);
    return BYWAY_OK;
}

static byway_status wait_for(struct follower *follower, int fd)
{
    if (bw_now() >= follower->limit.deadline)
        return fail_unheard(follower);
    return bw_wait_within(&follower->limit, (struct pollfd[2]){{fd, POLLIN}}, 1, INT64_MAX);
}

static byway_status await_infos(struct follower *follower)
{
    const struct bw_rendezvous_args *args = follower->args;
    struct bw_message *message;
    struct bw_control_socket sock;
    while (!bw_listener_take(args->listener, &message, &sock))
        BW_TRY(wait_for(follower, bw_listener_doorbell(args->listener)));
    /* A peer must not be able to change this rank's own info. */
    struct bw_peer_info own = args->infos[follower->bootstrap->rank];
    byway_status status = bw_message_open(message, BW_STEP_PEER_INFOS, args->infos,
                                          follower->bootstrap->ranks * sizeof *args->infos);
    args->infos[follower->bootstrap->rank] = own;
    bw_message_free(message);
    bw_control_socket_close(&sock);
    return status;
}

static byway_status take_part(struct follower *follower)
{
    BW_TRY(arrive(follower));
    BW_TRY(await_infos(follower));
    BW_TRY(bw_rendezvous_link(follower->args, &follower->limit));
    bw_control_socket_send(&follower->connection, BW_SIGNAL(MESHED), follower->limit.deadline);
    while (!follower->all_linked)
        BW_TRY(wait_for(follower, -1));
    return BYWAY_OK;
}

/* Reports a failure to rank 0, and adopts the one that rank 0 sends back: only rank 0 knows who is
 * absent or dead. */
static void report(struct follower *follower, struct bw_notice *outcome)
{
    bw_rendezvous_send_notice(&follower->connection, outcome);
    if (follower->connection.fd < 0 || follower->ending.status != BYWAY_OK)
        return;
    bw_wait_fds(&(struct pollfd){follower->connection.fd, POLLIN}, 1, bw_after(BW_LINGER));
    if (take_news(follower) != BYWAY_OK)
        *outcome = follower->ending;
}

void bw_rendezvous_follow(const struct bw_rendezvous_args *args, struct bw_notice *outcome)
{
    bw_time timeout = args->config->timeouts.connect;
    struct follower follower = {args,
                                args->bootstrap,
                                {0, -1, take_news, &follower},
                                BW_CONTROL_SOCKET(-1),
                                .warning = bw_join_warning_start(args->config)};
    if (outcome->status == BYWAY_OK) {
        follower.limit.deadline = bw_after(timeout);
        bw_notice_fill(outcome, take_part(&follower));
        if (outcome->status != BYWAY_OK)
            report(&follower, outcome);
    } else {
        follower.limit.deadline = bw_after(bw_earlier(timeout, BW_LINGER));
        if (arrive(&follower) == BYWAY_OK)
            bw_rendezvous_send_notice(&follower.connection, outcome);
    }
    bw_control_socket_close(&follower.connection);
}
