/* A rendezvous, for rank 0. */
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"
#include "transport/bootstrap/rendezvous_roles.h"

/* How often rank 0 checks that the parent's members which have yet to join are alive. */
#define ROLL_CALL (250 * BW_MS)

struct member {
    struct bw_control_socket connection;
    bool heard; /* at the current step */
};

struct leader {
    const struct bw_rendezvous_args *args;
    const struct bw_bootstrap_config *bootstrap;
    struct bw_limit limit; /* its `news` is an epoll of the connections */
    struct member *members;
    int missing;
    struct bw_notice ending; /* the first failure that a follower or the parent reported */
    struct bw_listener *root;
    struct bw_control_socket root_socket; /* an id's listener stays open for as long as this does */
};

static void note_heard(struct leader *leader, int rank)
{
    leader->missing -= !leader->members[rank].heard;
    leader->members[rank].heard = true;
}

static byway_status read_connection(struct leader *leader, int rank)
{
    bool heard = false;
    BW_TRY(bw_rendezvous_read_meshed(leader->bootstrap, &leader->members[rank].connection, rank,
                                     &heard));
    if (heard)
        note_heard(leader, rank);
    return BYWAY_OK;
}

/* Reads the followers' messages. It leaves the last error alone unless there is one. */
static byway_status take_news(void *argument)
{
    struct leader *leader = argument;
    struct epoll_event event;
    while (leader->ending.status == BYWAY_OK && epoll_wait(leader->limit.news, &event, 1, 0) == 1)
        bw_notice_fill(&leader->ending, read_connection(leader, (int)event.data.u32));
    if (leader->ending.status == BYWAY_OK && leader->bootstrap->watch)
        bw_notice_fill(&leader->ending, leader->bootstrap->watch(leader->bootstrap->watched));
    BW_TRY(bw_notice_raise(&leader->ending));
    int label = bw_bootstrap_label(leader->bootstrap, 0);
    BW_TRY(bw_listener_check(leader->root, label));
    return bw_listener_check(leader->args->listener, label);
}

#define ABSENT_TEXT 192

/* "ranks 2, 5 of 8" */
static const char *list_absent(const struct leader *leader, char text[ABSENT_TEXT])
{
    int count = 0;
    bw_text_copy(text, ABSENT_TEXT, leader->missing > 1 ? "ranks " : "rank ");
    for (int rank = 1; rank < leader->bootstrap->ranks; rank++)
        if (!leader->members[rank].heard && count++ < 12)
            bw_text_append(text, ABSENT_TEXT, "%s%d", count > 1 ? ", " : "",
                           bw_bootstrap_label(leader->bootstrap, rank));
    bw_text_append(text, ABSENT_TEXT, "%s of %d", count > 12 ? " and more" : "",
                   leader->bootstrap->ranks);
    return text;
}

static byway_status fail_absent(const struct leader *leader, const char *what, const char *advice)
{
    char absent[ABSENT_TEXT];
    return bw_fail(BYWAY_ERR_TIMEOUT, "%s did not %s before the `connect` deadline%s",
                   list_absent(leader, absent), what, advice ? advice : "");
}

static void warn_of_absent(const struct leader *leader, struct bw_join_warning *warning)
{
    char absent[ABSENT_TEXT];
    double waited = leader->missing ? bw_join_warning_take(warning, leader->limit.deadline) : 0;
    if (waited > 0)
        bw_log(BW_LOG_WARN, "rank %d has waited %.0f s for %s to come to a new group",
               bw_bootstrap_label(leader->bootstrap, 0), waited, list_absent(leader, absent));
}

static byway_status check_info(const struct leader *leader, const struct bw_message *message,
                               struct bw_peer_info *info)
{
    const struct bw_peer_info *own = &leader->args->infos[0];
    memcpy(info, message->body, bw_min(message->bytes, sizeof *info));
    if (strncmp(info->version, own->version, sizeof info->version) != 0)
        return bw_fail(BYWAY_ERR_MISMATCH,
                       "rank %d runs Byway %.31s, but rank 0 runs %s; use one version for all",
                       info->rank, info->version, own->version);
    BW_TRY(bw_message_open(message, BW_STEP_PEER_INFO, info, sizeof *info));
    if (info->ranks != own->ranks || info->rank < 1 || info->rank >= own->ranks)
        return bw_fail(BYWAY_ERR_MISMATCH,
                       "rank %d expects a group of %d, but rank 0 expects one of %d", info->rank,
                       info->ranks, own->ranks);
    if (leader->members[info->rank].heard)
        return bw_fail(BYWAY_ERR_MISMATCH, "two members both say that they are rank %d",
                       info->rank);
    return BYWAY_OK;
}

/* Admits the followers that have connected. One that is refused is told why. With `failure`, all
 * are refused. */
static byway_status take_infos(struct leader *leader, const struct bw_notice *failure)
{
    struct bw_message *message;
    struct bw_control_socket sock;
    while (bw_listener_take(leader->args->listener, &message, &sock)) {
        struct bw_peer_info info = {0};
        struct bw_notice refusal;
        byway_status status = check_info(leader, message, &info);
        bw_message_free(message);
        if (status == BYWAY_OK && !failure &&
            epoll_ctl(leader->limit.news, EPOLL_CTL_ADD, sock.fd,
                      &(struct epoll_event){EPOLLIN, {.u32 = info.rank}}))
            status = bw_fail_errno("rank 0 cannot watch rank %d", info.rank);
        if (info.rank > 0 && info.rank < leader->bootstrap->ranks)
            note_heard(leader, info.rank);
        if (status != BYWAY_OK || failure) {
            bw_notice_fill(&refusal, status);
            bw_rendezvous_send_notice(&sock, failure ? failure : &refusal);
            bw_control_socket_close(&sock);
            return bw_notice_raise(&refusal);
        }
        leader->args->infos[info.rank] = info;
        leader->members[info.rank].connection = sock;
        bw_log(BW_LOG_DEBUG, "rank %d of %d has come", info.rank, info.ranks);
    }
    return BYWAY_OK;
}

/* Fails if an absent member has closed its listener in the parent, since it will never join. */
static byway_status call_roll(struct leader *leader)
{
    const struct bw_bootstrap_config *bootstrap = leader->bootstrap;
    for (int rank = 1; rank < bootstrap->ranks && bw_now() < leader->limit.deadline; rank++) {
        if (leader->members[rank].heard || !bootstrap->former[rank])
            continue;
        byway_status status = bw_rendezvous_ping(bootstrap, rank, leader->limit);
        BW_TRY(take_news(leader));
        BW_TRY(take_infos(leader, NULL));
        if (status == BYWAY_ERR_PEER && !leader->members[rank].heard) {
            note_heard(leader, rank);
            return bw_rendezvous_fail_lost(bootstrap, rank);
        }
    }
    return BYWAY_OK;
}

static byway_status await_infos(struct leader *leader)
{
    struct pollfd fds[2] = {{bw_listener_doorbell(leader->args->listener), POLLIN}};
    struct bw_join_warning warning = bw_join_warning_start(leader->args->config);
    for (bw_time roll = bw_after(ROLL_CALL); leader->missing;) {
        byway_status status = bw_wait_within(&leader->limit, fds, 1, INT64_MAX);
        /* Rank 0's own deadline has passed, or a follower has reported that its has. */
        if (status == BYWAY_ERR_TIMEOUT && !leader->bootstrap->watch)
            return fail_absent(leader, "join the group", leader->bootstrap->advice);
        BW_TRY(status);
        BW_TRY(take_infos(leader, NULL));
        if (leader->missing && bw_now() >= leader->limit.deadline)
            return fail_absent(leader, "join the group", leader->bootstrap->advice);
        warn_of_absent(leader, &warning);
        if (leader->bootstrap->former && bw_now() >= roll) {
            BW_TRY(call_roll(leader));
            roll = bw_after(ROLL_CALL);
        }
    }
    return BYWAY_OK;
}

static byway_status open_root(struct leader *leader)
{
    const struct bw_bootstrap_config *bootstrap = leader->bootstrap;
    struct bw_access access = bootstrap->access;
    struct bw_address_list addresses = bootstrap->addresses;
    access.same_user_only = bootstrap->same_user_only;
    if (bootstrap->barred_ways & BW_WAY_FOLDER)
        access.folder = NULL;
    byway_status status = bw_listener_open(
        &(struct bw_listener_options){&access, leader->args->config}, &addresses, &leader->root);
    if (status == BYWAY_OK && bootstrap->addresses.count && !addresses.count)
        status = bw_fail(BYWAY_ERR_CONFIG, "that is not an address of its host");
    if (status != BYWAY_OK)
        return bw_fail(status, "rank 0 cannot meet the others at %s: %s", bootstrap->name,
                       byway_last_error());
    bw_listener_expect(leader->root, bootstrap->ranks);
    return BYWAY_OK;
}

/* Announces rank 0's addresses at the root, or its failure. */
static byway_status announce(struct leader *leader, const struct bw_notice *outcome)
{
    const struct bw_bootstrap_config *bootstrap = leader->bootstrap;
    struct bw_announcement announcement = {.tag = bootstrap->tag,
                                           .attempt =
                                               bootstrap->attempts ? bootstrap->attempts->made : 0,
                                           .addresses = leader->args->infos[0].addresses};
    if (!leader->args->listener || bootstrap->root == BW_ROOT_PARENT)
        announcement.failure = *outcome;
    if (bootstrap->root == BW_ROOT_NONE)
        return BYWAY_OK;
    if (bootstrap->root == BW_ROOT_ID) {
        BW_TRY(bw_rendezvous_dial_root(bootstrap, &leader->limit, &leader->root_socket));
        return bw_control_socket_send(&leader->root_socket,
                                      &BW_CONTROL_MESSAGE(ANNOUNCE, &announcement),
                                      leader->limit.deadline);
    }
    if (bootstrap->root == BW_ROOT_LAUNCHER)
        BW_TRY(open_root(leader));
    return bw_listener_announce(leader->root ? leader->root : bootstrap->listener, &announcement);
}

static void close_root(struct leader *leader)
{
    bw_listener_close(leader->root);
    leader->root = NULL;
    bw_control_socket_close(&leader->root_socket);
}

static byway_status lead(struct leader *leader)
{
    const struct bw_bootstrap_config *bootstrap = leader->bootstrap;
    BW_TRY(await_infos(leader));
    /* The root closes before any rank can finish and look up the next group there. */
    close_root(leader);
    if (bootstrap->listener)
        bw_listener_withdraw(bootstrap->listener, bootstrap->tag);
    for (int rank = 1; rank < bootstrap->ranks; rank++)
        leader->members[rank].heard = false;
    leader->missing = bootstrap->ranks - 1;
    BW_TRY(bw_rendezvous_link(leader->args, &leader->limit));
    while (leader->missing) {
        if (bw_now() >= leader->limit.deadline)
            return fail_absent(leader, "connect to the others", NULL);
        BW_TRY(bw_wait_within(&leader->limit, (struct pollfd[1]){{0}}, 0, INT64_MAX));
    }
    /* A rank that cannot be written to is found out by the monitors. */
    for (int rank = 1; rank < bootstrap->ranks; rank++)
        bw_control_socket_send(&leader->members[rank].connection, BW_SIGNAL(MESHED),
                               leader->limit.deadline);
    return BYWAY_OK;
}

/* Sends the failure to the followers that have joined, and for a short while to late ones. A
 * parent's listener announces the failure too, so the wait is shorter there. */
static void spread(struct leader *leader, const struct bw_notice *failure)
{
    struct bw_listener *listener = leader->args->listener;
    bw_time linger = leader->root || leader->root_socket.fd >= 0 ? BW_LINGER : 0;
    if (leader->bootstrap->listener && announce(leader, failure) == BYWAY_OK)
        linger = ROLL_CALL;
    for (int rank = 1; rank < leader->bootstrap->ranks; rank++)
        bw_rendezvous_send_notice(&leader->members[rank].connection, failure);
    bw_time end = failure->status == BYWAY_ERR_TIMEOUT ? 0 : bw_after(linger);
    struct pollfd doorbell = {listener ? bw_listener_doorbell(listener) : -1, POLLIN};
    while (leader->missing && bw_now() < end && bw_wait_fds(&doorbell, 1, end))
        take_infos(leader, failure);
}

static void run_rendezvous(struct leader *leader, struct bw_notice *outcome)
{
    byway_status status = announce(leader, outcome);
    /* In a group of one, the announcement only closes the root, so its failure is ignored. */
    if (outcome->status == BYWAY_OK)
        bw_notice_fill(outcome, status == BYWAY_OK || !leader->missing ? lead(leader) : status);
    if (outcome->status != BYWAY_OK) {
        outcome->lost = leader->bootstrap->lost ? *leader->bootstrap->lost : 0;
        spread(leader, outcome);
    }
    close_root(leader);
}

void bw_rendezvous_lead(const struct bw_rendezvous_args *args, struct bw_notice *outcome)
{
    int ranks = args->bootstrap->ranks;
    struct leader leader = {
        .args = args,
        .bootstrap = args->bootstrap,
        .limit = {bw_after(args->config->timeouts.connect), epoll_create1(EPOLL_CLOEXEC), take_news,
                  &leader},
        .missing = ranks - 1,
        .root_socket = BW_CONTROL_SOCKET(-1),
    };
    if (leader.limit.news < 0) {
        bw_notice_fill(outcome, bw_fail_errno("rank 0 cannot make an epoll"));
        return;
    }
    leader.members = calloc(ranks, sizeof *leader.members);
    if (leader.members) {
        for (int rank = 0; rank < ranks; rank++)
            leader.members[rank].connection = BW_CONTROL_SOCKET(-1);
        run_rendezvous(&leader, outcome);
        for (int rank = 0; rank < ranks; rank++)
            bw_control_socket_close(&leader.members[rank].connection);
    } else {
        bw_notice_fill(outcome, bw_fail_memory());
    }
    free(leader.members);
    close(leader.limit.news);
}
