#include "transport/agent/connect.h"

#include <sodium.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "transport/bootstrap/dial.h"
#include "transport/bootstrap/rendezvous_roles.h"
#include "transport/create.h"

/* The body of the HELLO, and of its ANSWER. It must stay the same in every version. */
struct introduction {
    uint64_t tag;
    char name[BYWAY_NAME_MAX];
};

/* The socket stays open while the group forms, so that each side sees the other give up. */
struct meeting {
    struct bw_agent_side *side;
    struct bw_control_socket *sock;
};

static byway_status check_stopping(void *argument)
{
    const struct meeting *meeting = argument;
    if (bw_side_is_stopping(meeting->side))
        return bw_fail(BYWAY_ERR_PEER, "agent %s is being destroyed", meeting->side->agent->name);
    return BYWAY_OK;
}

/* The other side cannot finish, and close the socket, while this one is in the rendezvous. */
static byway_status check_meeting(void *argument)
{
    const struct meeting *meeting = argument;
    struct bw_message *message;
    BW_TRY(check_stopping(argument));
    if (!bw_wait_fds(&(struct pollfd){meeting->sock->fd, POLLIN}, 1, 0))
        return BYWAY_OK;
    byway_status status = bw_control_socket_receive(meeting->sock, 0, &message);
    if (status == BYWAY_ERR_PEER)
        return bw_fail(status, "agent %s has gone, or its connection was reset",
                       meeting->side->name);
    if (status != BYWAY_OK)
        return status == BYWAY_ERR_TIMEOUT ? BYWAY_OK : status;
    status = bw_message_open(message, BW_STEP_NOTICE, NULL, 0);
    bw_message_free(message);
    return status;
}

static void give_title(struct bw_agent_side *side, int rank)
{
    char title[BW_TITLE_MAX];
    const char *names[2] = {side->name, side->name};
    names[rank] = side->agent->name;
    snprintf(title, sizeof title, "agent %s (rank 1) -> agent %s (rank 0)",
             names[BW_INITIATOR_RANK], names[BW_TARGET_RANK]);
    bw_text_copy_printable(side->title, sizeof side->title, title);
}

static byway_status make_group(struct meeting *meeting, const struct bw_id_contents *root, int rank,
                               byway_group **group)
{
    byway_agent *agent = meeting->side->agent;
    struct bw_bootstrap_config bootstrap;
    byway_id id;
    bw_id_write(root, &id);
    BW_TRY(bw_bootstrap_config_from_id(&id, 1, 2, agent->config, &bootstrap));
    bootstrap.rank = rank;
    bootstrap.title = meeting->side->title;
    bootstrap.listener = rank == BW_TARGET_RANK ? agent->listener : NULL;
    bootstrap.watch = check_meeting;
    bootstrap.watched = meeting;
    bw_text_copy(bootstrap.name, sizeof bootstrap.name, "the agent's address");
    BW_TRY(bw_group_make(&agent->options, bw_config_share(agent->config), &bootstrap, BYWAY_OK,
                         group));
    /* It holds no stream, so its failure must not count as the program's news of another group's.
     */
    atomic_store(&(*group)->hold.awareness, BW_ACKNOWLEDGED);
    return BYWAY_OK;
}

static byway_status form(struct meeting *meeting, const struct bw_id_contents *root, int rank,
                         byway_group **group)
{
    struct bw_notice outcome;
    give_title(meeting->side, rank);
    bw_notice_fill(&outcome, make_group(meeting, root, rank, group));
    if (outcome.status == BYWAY_OK)
        return BYWAY_OK;
    bw_rendezvous_send_notice(meeting->sock, &outcome);
    if (!strncmp(outcome.text, meeting->side->title, strlen(meeting->side->title)))
        return bw_notice_raise(&outcome);
    return bw_fail(outcome.status, "%s: %s", meeting->side->title, outcome.text);
}

static byway_status introduce(struct meeting *meeting, struct bw_id_contents *root)
{
    const byway_agent *agent = meeting->side->agent;
    struct bw_access access = agent->access;
    struct bw_limit limit = {bw_after(agent->config->timeouts.connect), -1, check_stopping,
                             meeting};
    struct introduction introduction = {0};
    struct bw_message *message;
    memcpy(access.secret, root->secret, sizeof access.secret);
    memcpy(introduction.name, agent->name, sizeof introduction.name);
    randombytes_buf(&introduction.tag, sizeof introduction.tag);
    meeting->side->tag = root->tag = introduction.tag |= 1; /* 0 would mean an id's own listener */
    BW_TRY(bw_dial(&access, &root->addresses, BW_WAY_ANY, &limit, &meeting->sock->fd));
    BW_TRY(bw_control_socket_send(meeting->sock, &BW_CONTROL_MESSAGE(HELLO, &introduction),
                                  limit.deadline));
    BW_TRY(bw_receive_within(meeting->sock, &limit, &message));
    byway_status status =
        bw_message_open(message, BW_STEP_ANSWER, &introduction, sizeof introduction);
    bw_message_free(message);
    BW_TERMINATE(introduction.name);
    memcpy(meeting->side->name, introduction.name, sizeof introduction.name);
    return status;
}

byway_status bw_connect_call(struct bw_agent_side *side, const byway_address *address,
                             byway_group **group)
{
    struct bw_control_socket sock = BW_CONTROL_SOCKET(-1);
    struct meeting meeting = {side, &sock};
    struct bw_id_contents root;
    byway_id id;
    memcpy(&id, address, sizeof id);
    if (bw_id_read(&id, &root) != BYWAY_OK || root.tag != BW_AGENT_TAG)
        return bw_fail(BYWAY_ERR_ARGUMENT, "the address did not come from byway_agent_address()");
    byway_status status = introduce(&meeting, &root);
    if (status == BYWAY_OK)
        status = form(&meeting, &root, BW_INITIATOR_RANK, group);
    else
        bw_error_set("agent %s %s: %s", side->agent->name,
                     status == BYWAY_ERR_PEER
                         ? "found nobody at the address, whose agent or process has ended"
                     : status == BYWAY_ERR_TIMEOUT
                         ? "had no answer from the address by the `connect` deadline"
                         : "cannot reach the agent at the address",
                     byway_last_error());
    bw_control_socket_close(&sock);
    return status;
}

void bw_connect_on_hello(void *owner, const struct bw_message *hello,
                         struct bw_control_socket *sock)
{
    byway_agent *agent = owner;
    struct introduction introduction;
    struct bw_notice refusal;
    if (bw_message_open(hello, BW_STEP_HELLO, &introduction, sizeof introduction) != BYWAY_OK)
        return;
    BW_TERMINATE(introduction.name);
    bw_agent_lock(agent);
    bw_notice_fill(&refusal, agent->is_ending ? bw_fail(BYWAY_ERR_PEER, "it is being destroyed")
                                              : bw_target_start(agent, introduction.name,
                                                                introduction.tag, sock));
    bw_agent_unlock(agent);
    if (refusal.status == BYWAY_OK)
        sock->fd = -1;
    else
        bw_control_socket_send(sock, &BW_CONTROL_MESSAGE(NOTICE, &refusal), 0);
}

byway_status bw_connect_answer(struct bw_agent_side *side, struct bw_control_socket *sock,
                               byway_group **group)
{
    byway_agent *agent = side->agent;
    struct introduction introduction = {side->tag};
    struct bw_id_contents root = agent->address;
    root.tag = side->tag;
    memcpy(introduction.name, agent->name, sizeof introduction.name);
    byway_status status = bw_control_socket_send(sock, &BW_CONTROL_MESSAGE(ANSWER, &introduction),
                                                 bw_after(agent->config->timeouts.connect));
    if (status == BYWAY_OK)
        status = form(&(struct meeting){side, sock}, &root, BW_TARGET_RANK, group);
    bw_listener_withdraw(agent->listener, side->tag);
    bw_control_socket_close(sock);
    return status;
}
