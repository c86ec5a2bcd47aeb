#include "transport/bootstrap/listener.h"

#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/log.h"
#include "transport/bootstrap/acceptor.h"

/* The acceptor tries ten times a second. */
#define REFUSALS_MAX 10

#define ID_LIFE (24 * 3600 * BW_SECOND)

enum stage {
    ADMITTED, /* its first message has yet to come */
    LOOKING_UP,
    ANNOUNCING,
    WATCHING, /* the vote */
    ARRIVED,  /* it waits for the rendezvous */
    STAGES,
};

struct published {
    struct published *next;
    struct bw_announcement announcement;
};

/* Under bw_acceptor_lock(). */
struct bw_listener {
    struct bw_binding binding;
    bw_hello_fn *on_hello;
    void *owner;
    bool serves_once;
    bool frees_itself;
    int doorbell; /* an eventfd, until the rendezvous ends */
    struct bw_clients clients[STAGES];
    struct published *announcements;
    unsigned owners;
    void *vote; /* NULL unless it is kept */
    size_t vote_bytes;
    bool has_voted;
};

static struct published **find_announcement(struct bw_listener *listener, uint64_t tag)
{
    struct published **link = &listener->announcements;
    while (*link && (*link)->announcement.tag != tag)
        link = &(*link)->next;
    return link;
}

/* A failed write is ignored: the client has gone, and is dropped at its next read. */
static void answer(struct bw_client *client, const struct published *published)
{
    bw_control_socket_send(&client->sock, &BW_CONTROL_MESSAGE(ANNOUNCE, &published->announcement),
                           0);
}

static void look_up(struct bw_listener *listener, struct bw_client *client)
{
    const struct published *published = *find_announcement(listener, client->tag);
    if (published)
        answer(client, published);
    for (published = listener->announcements; published; published = published->next)
        if (bw_is_hint(&published->announcement))
            answer(client, published);
}

/* A client that cannot keep up finds its connection closed, and asks again. */
static void send_vote(const struct bw_listener *listener, struct bw_client *client)
{
    struct bw_control_message vote = {BW_STEP_VOTE, listener->vote,
                                      listener->has_voted ? listener->vote_bytes : 0};
    if (bw_control_socket_send(&client->sock, &vote, 0) != BYWAY_OK)
        shutdown(client->sock.fd, SHUT_WR);
}

static byway_status publish(struct bw_listener *listener,
                            const struct bw_announcement *announcement)
{
    struct published **link = find_announcement(listener, announcement->tag);
    if (!*link && !(*link = calloc(1, sizeof **link)))
        return bw_fail_memory();
    (*link)->announcement = *announcement;
    struct bw_client *client;
    TAILQ_FOREACH (client, &listener->clients[LOOKING_UP], entry)
        if (client->tag == announcement->tag || bw_is_hint(announcement))
            answer(client, *link);
    return BYWAY_OK;
}

/* False if the listener has no more to do with the client. */
static bool serve(struct bw_listener *listener, struct bw_client *client)
{
    const struct bw_message *message = client->message;
    if (message->step == BW_STEP_LOOKUP && message->bytes == sizeof client->tag) {
        memcpy(&client->tag, message->body, sizeof client->tag);
        bw_client_move(client, &listener->clients[LOOKING_UP]);
        look_up(listener, client);
        return true;
    }
    if (message->step == BW_STEP_VOTE) {
        bw_client_move(client, &listener->clients[WATCHING]);
        send_vote(listener, client);
        return true;
    }
    if (message->step == BW_STEP_ANNOUNCE && message->bytes == sizeof(struct bw_announcement) &&
        listener->serves_once && !listener->announcements) {
        bw_client_move(client, &listener->clients[ANNOUNCING]);
        return publish(listener, message->body) == BYWAY_OK;
    }
    bw_client_ignore(client);
    if (message->step == BW_STEP_HELLO && listener->on_hello)
        listener->on_hello(listener->owner, message, &client->sock);
    if (!listener->binding.forming ||
        (message->step != BW_STEP_PEER_INFO && message->step != BW_STEP_PEER_INFOS))
        return false;
    bw_client_move(client, &listener->clients[ARRIVED]);
    eventfd_write(listener->doorbell, 1);
    return true;
}

void bw_listener_admit(struct bw_client *client)
{
    bw_client_move(client, &client->listener->clients[ADMITTED]);
}

void bw_listener_read(struct bw_client *client)
{
    struct bw_listener *listener = client->listener;
    /* A client sends only one message, so later input means that it has closed. */
    if (client->queue == &listener->clients[ADMITTED]) {
        byway_status status = bw_control_socket_receive(&client->sock, 0, &client->message);
        if (status == BYWAY_OK ? serve(listener, client) : status == BYWAY_ERR_TIMEOUT)
            return;
    }
    if (client->queue == &listener->clients[ANNOUNCING])
        bw_listener_expire(listener);
    else
        bw_client_drop(client);
}

static void drop_clients(struct bw_listener *listener)
{
    for (int stage = 0; stage < STAGES; stage++)
        bw_clients_drop(&listener->clients[stage]);
}

static void shut(struct bw_listener *listener)
{
    drop_clients(listener);
    bw_acceptor_unbind(&listener->binding);
}

static void free_listener(struct bw_listener *listener)
{
    for (struct published *published = listener->announcements, *next; published;
         published = next) {
        next = published->next;
        free(published);
    }
    if (listener->doorbell >= 0)
        close(listener->doorbell);
    free(listener->vote);
    free(listener);
}

void bw_listener_expire(struct bw_listener *listener)
{
    shut(listener);
    if (listener->frees_itself)
        free_listener(listener);
}

byway_status bw_listener_open(const struct bw_listener_options *options,
                              struct bw_address_list *addresses, struct bw_listener **opened)
{
    struct bw_listener *listener = malloc(sizeof *listener);
    if (!listener)
        return bw_fail_memory();
    *listener = (struct bw_listener){
        .binding = {.listener = listener,
                    .forming = options->on_hello != NULL,
                    .file_holds = 1,
                    .expires = options->serves_once ? bw_after(ID_LIFE) : 0},
        .on_hello = options->on_hello,
        .owner = options->owner,
        .serves_once = options->serves_once,
        .frees_itself = !opened,
        .owners = 1,
        .doorbell = options->on_hello ? eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK) : -1,
    };
    for (int stage = 0; stage < STAGES; stage++)
        TAILQ_INIT(&listener->clients[stage]);
    byway_status status = options->on_hello && listener->doorbell < 0
                              ? bw_fail_errno("cannot make a descriptor to listen with")
                              : BYWAY_OK;
    bw_acceptor_lock();
    if (status == BYWAY_OK)
        status = bw_acceptor_bind(&listener->binding, options, addresses);
    if (status != BYWAY_OK) {
        shut(listener);
        free_listener(listener);
    } else if (opened) {
        *opened = listener;
    }
    bw_acceptor_unlock();
    return status;
}

void bw_listener_expect(struct bw_listener *listener, int members)
{
    if (!listener)
        return;
    bw_acceptor_lock();
    listener->binding.members = members;
    bw_acceptor_unlock();
}

byway_status bw_listener_check(const struct bw_listener *listener, int rank)
{
    if (!listener || listener->binding.refusals <= REFUSALS_MAX)
        return BYWAY_OK;
    return bw_fail(BYWAY_ERR_SYSTEM,
                   "rank %d cannot accept a connection: too many open files; raise `ulimit -n`",
                   rank);
}

void bw_listener_refuse(struct bw_listener *listener)
{
    struct bw_binding *binding = &listener->binding;
    bw_acceptor_lock();
    listener->on_hello = NULL;
    binding->refuses = !listener->vote;
    if (binding->refuses && binding->acceptor) {
        drop_clients(listener);
        bw_acceptor_update_file(binding->acceptor);
    }
    bw_acceptor_unlock();
}

static void shut_unless_kept(struct bw_listener *listener)
{
    listener->on_hello = NULL;
    listener->binding.lingers = listener->vote != NULL;
    if (!listener->binding.lingers)
        shut(listener);
}

void bw_listener_shut(struct bw_listener *listener)
{
    bw_acceptor_lock();
    shut_unless_kept(listener);
    bw_acceptor_unlock();
}

void bw_listener_close(struct bw_listener *listener)
{
    if (!listener)
        return;
    bw_acceptor_lock();
    shut_unless_kept(listener);
    listener->frees_itself = !--listener->owners;
    if (listener->frees_itself && !listener->binding.acceptor)
        free_listener(listener);
    bw_acceptor_unlock();
}

bool bw_listener_keep(struct bw_listener *listener, size_t vote_bytes)
{
    void *vote = malloc(vote_bytes);
    bw_acceptor_lock();
    listener->vote = vote;
    listener->vote_bytes = vote_bytes;
    listener->owners += vote != NULL;
    bw_acceptor_unlock();
    return vote != NULL;
}

void bw_listener_set_vote(struct bw_listener *listener, const void *vote)
{
    struct bw_client *client;
    bw_acceptor_lock();
    memcpy(listener->vote, vote, listener->vote_bytes);
    listener->has_voted = true;
    TAILQ_FOREACH (client, &listener->clients[WATCHING], entry)
        send_vote(listener, client);
    bw_acceptor_unlock();
}

static void change_file_holds(struct bw_listener *listener, int change)
{
    struct bw_binding *binding = &listener->binding;
    bw_acceptor_lock();
    binding->file_holds += change;
    byway_status status = binding->acceptor && (change > 0 || !binding->file_holds)
                              ? bw_acceptor_update_file(binding->acceptor)
                              : BYWAY_OK;
    bw_acceptor_unlock();
    if (status != BYWAY_OK)
        bw_log(BW_LOG_WARN, "%s", byway_last_error());
}

void bw_listener_hold_file(struct bw_listener *listener)
{
    change_file_holds(listener, 1);
}

void bw_listener_release_file(struct bw_listener *listener)
{
    change_file_holds(listener, -1);
}

byway_status bw_listener_announce(struct bw_listener *listener,
                                  const struct bw_announcement *announcement)
{
    bw_acceptor_lock();
    byway_status status = publish(listener, announcement);
    bw_acceptor_unlock();
    return status;
}

void bw_listener_withdraw(struct bw_listener *listener, uint64_t tag)
{
    bw_acceptor_lock();
    struct published **link = find_announcement(listener, tag);
    struct published *published = *link;
    if (published)
        *link = published->next;
    free(published);
    bw_acceptor_unlock();
}

int bw_listener_doorbell(const struct bw_listener *listener)
{
    return listener->doorbell;
}

bool bw_listener_take(struct bw_listener *listener, struct bw_message **message,
                      struct bw_control_socket *sock)
{
    bw_acceptor_lock();
    struct bw_client *client = TAILQ_FIRST(&listener->clients[ARRIVED]);
    bool came = client != NULL;
    if (came) {
        *message = client->message;
        *sock = client->sock;
        bw_client_move(client, NULL);
        free(client);
    } else {
        eventfd_read(listener->doorbell, &(eventfd_t){0});
    }
    bw_acceptor_unlock();
    return came;
}

void bw_listener_end_rendezvous(struct bw_listener *listener)
{
    bw_acceptor_lock();
    listener->binding.forming = false;
    bw_clients_drop(&listener->clients[ARRIVED]);
    close(listener->doorbell);
    listener->doorbell = -1;
    bw_acceptor_unlock();
}
