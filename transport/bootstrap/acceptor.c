#include "transport/bootstrap/acceptor.h"

#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/log.h"
#include "base/stderr.h"
#include "base/thread.h"
#include "transport/bootstrap/listen.h"
#include "transport/bootstrap/reconnect.h"

/* Beyond this many, and one for each member of the largest group, the one that has been unproved
 * for longest goes. A member tries again. */
#define UNPROVED_MAX 128
#define UNPROVED_FOR (60 * BW_SECOND)

/* Without a descriptor to accept with, the thread tries again after this long. */
#define PAUSE (100 * BW_MS)

#define EXPIRY_INTERVAL (5 * BW_SECOND)

struct bw_acceptor {
    LIST_ENTRY(bw_acceptor) entry;
    LIST_HEAD(, bw_binding) bindings;
    bool shared;
    struct bw_access access;       /* its first listener's; it owns `folder` */
    struct bw_address_list wanted; /* as that listener asked for it */
    int ports[2];
    struct bw_address_list addresses;
    uint32_t listeners_numbered;
    struct bw_clients sockets;
    struct bw_client *file; /* one of those */
    struct bw_clients unproved;
    unsigned unproved_count;
    bool overloaded; /* it has said so */
};

/* One life of the thread. The next can begin while this one is still ending. */
struct loop {
    pthread_t thread;
    int events; /* an epoll */
    int stop;   /* an eventfd */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* never held across a wait */
static LIST_HEAD(, bw_acceptor) acceptors;
static struct loop *current;

/* A forked child lacks the thread and the sockets. It keeps the pointers, since nobody else holds
 * the listener of an id, which would look like a leak. */
static void start_afresh(void)
{
    static void *volatile inherited[2];
    inherited[0] = LIST_EMPTY(&acceptors) ? inherited[0] : LIST_FIRST(&acceptors);
    inherited[1] = current ? current : inherited[1];
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    LIST_INIT(&acceptors);
    current = NULL;
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, start_afresh);
}

void bw_client_move(struct bw_client *client, struct bw_clients *queue)
{
    struct bw_acceptor *acceptor = client->acceptor;
    if (client->queue)
        TAILQ_REMOVE(client->queue, client, entry);
    acceptor->unproved_count -= client->queue == &acceptor->unproved;
    acceptor->unproved_count += queue == &acceptor->unproved;
    client->queue = queue;
    if (queue)
        TAILQ_INSERT_TAIL(queue, client, entry);
}

/* Closing is not enough: a child that is between fork and exec holds the socket too. */
void bw_client_ignore(const struct bw_client *client)
{
    epoll_ctl(current->events, EPOLL_CTL_DEL, client->sock.fd, NULL);
}

void bw_client_drop(struct bw_client *client)
{
    bw_client_move(client, NULL);
    bw_client_ignore(client);
    bw_control_socket_close(&client->sock);
    bw_message_free(client->message);
    free(client);
}

void bw_clients_drop(struct bw_clients *queue)
{
    for (struct bw_client *client = TAILQ_FIRST(queue), *next; client; client = next) {
        next = TAILQ_NEXT(client, entry);
        bw_client_drop(client);
    }
}

/* Takes the socket over, whatever the outcome. NULL on failure. */
static struct bw_client *enlist(struct bw_acceptor *acceptor, int fd, struct bw_clients *queue)
{
    struct bw_client *client = malloc(sizeof *client);
    if (!client || epoll_ctl(current->events, EPOLL_CTL_ADD, fd,
                             &(struct epoll_event){EPOLLIN, {.ptr = client}})) {
        bw_socket_close(&fd);
        free(client);
        return NULL;
    }
    *client =
        (struct bw_client){.acceptor = acceptor, .sock = BW_CONTROL_SOCKET(fd), .since = bw_now()};
    bw_client_move(client, queue);
    return client;
}

/* False if the client is to be dropped. */
static bool check_proof(struct bw_client *client)
{
    const struct bw_acceptor *acceptor = client->acceptor;
    const struct bw_binding *binding;
    LIST_FOREACH (binding, &acceptor->bindings, entry) {
        if (binding->refuses || !bw_handshake_fits(&client->handshake, &binding->key))
            continue;
        client->listener = binding->listener;
        bw_listener_admit(client);
        return bw_handshake_reply(&client->handshake, &binding->key, client->sock.fd);
    }
    struct bw_key key;
    client->resumes = bw_reconnect_find_key(bw_handshake_resumes(&client->handshake), &key) &&
                      bw_handshake_fits(&client->handshake, &key);
    if (client->resumes)
        return bw_handshake_reply(&client->handshake, &key, client->sock.fd);
    struct bw_key closed = bw_key_closed(&acceptor->addresses);
    bw_handshake_reply(&client->handshake, acceptor->shared ? &closed : NULL, client->sock.fd);
    bw_log(BW_LOG_INFO, "dropped a connection that did not know the job's secret%s",
           acceptor->shared ? ", or was for a group or a socket that has ended" : "");
    return false;
}

static void read_attempt(struct bw_client *client)
{
    struct bw_control_socket *sock = &client->sock;
    struct iovec rest = {(char *)&client->tag + sock->got, sizeof client->tag - sock->got};
    size_t moved;
    int error = bw_socket_move(sock->fd, false, &rest, 1, &moved);
    sock->got += moved;
    if (!error && moved < rest.iov_len)
        return;
    bw_client_ignore(client);
    if (!error)
        bw_reconnect_accept(bw_handshake_resumes(&client->handshake), client->tag, &sock->fd);
    bw_client_drop(client);
}

/* A connection that cannot be accepted does not say whom it is for. While groups are forming it is
 * taken to be theirs, so that their failure spares the others. */
static void count_refusal(struct bw_acceptor *acceptor, bool refused)
{
    struct bw_binding *binding;
    bool any_forming = false;
    LIST_FOREACH (binding, &acceptor->bindings, entry)
        any_forming |= binding->forming;
    LIST_FOREACH (binding, &acceptor->bindings, entry)
        binding->refusals = refused && !binding->refuses && binding->forming == any_forming
                                ? binding->refusals + 1
                                : 0;
    if (refused && !acceptor->overloaded)
        bw_log(BW_LOG_WARN, "cannot accept a connection: too many open files; raise `ulimit -n`");
    acceptor->overloaded |= refused;
}

static bool is_crowded(const struct bw_acceptor *acceptor)
{
    const struct bw_binding *binding;
    bool crowded = true;
    LIST_FOREACH (binding, &acceptor->bindings, entry)
        crowded &= acceptor->unproved_count >= UNPROVED_MAX + binding->members;
    return crowded;
}

/* False if the process cannot accept for now. */
static bool accept_from(const struct bw_client *socket)
{
    struct bw_acceptor *acceptor = socket->acceptor;
    int fd = bw_socket_accept(socket->sock.fd);
    if (fd < 0 && errno == EBUSY)
        return false;
    bool full = fd < 0 && (errno == EMFILE || errno == ENFILE);
    if (acceptor->unproved_count && (full || is_crowded(acceptor))) {
        bw_client_drop(TAILQ_FIRST(&acceptor->unproved));
    } else if (full) {
        count_refusal(acceptor, true);
        return false;
    }
    if (fd < 0)
        return true;
    count_refusal(acceptor, false);
    struct bw_client *client = enlist(acceptor, fd, &acceptor->unproved);
    if (client && bw_handshake_start(&client->handshake, &acceptor->access, &acceptor->addresses,
                                     false, fd) != BW_UNPROVED)
        bw_client_drop(client);
    return true;
}

/* One at a time, since handling one can free another's client. False if the thread must pause. */
static bool handle_event(void)
{
    struct epoll_event event;
    if (epoll_wait(current->events, &event, 1, 0) != 1)
        return true;
    struct bw_client *client = event.data.ptr;
    if (client->queue == &client->acceptor->sockets)
        return accept_from(client);
    if (client->listener || client->resumes) {
        (client->resumes ? read_attempt : bw_listener_read)(client);
        return true;
    }
    enum bw_handshake_state state = bw_handshake_continue(&client->handshake, client->sock.fd);
    if (state != BW_UNPROVED && (state != BW_ANSWERED || !check_proof(client)))
        bw_client_drop(client);
    return true;
}

static void expire(void)
{
    bw_time now = bw_now();
    for (struct bw_acceptor *acceptor = LIST_FIRST(&acceptors), *next; acceptor; acceptor = next) {
        next = LIST_NEXT(acceptor, entry);
        for (struct bw_client *client = TAILQ_FIRST(&acceptor->unproved), *later;
             client && now - client->since > UNPROVED_FOR; client = later) {
            later = TAILQ_NEXT(client, entry);
            bw_client_drop(client);
        }
        /* A listener that can expire is the only one of its acceptor. */
        const struct bw_binding *binding = LIST_FIRST(&acceptor->bindings);
        if (binding->expires && now >= binding->expires)
            bw_listener_expire(binding->listener);
    }
}

static void free_loop(struct loop *loop)
{
    if (loop->events >= 0)
        close(loop->events);
    if (loop->stop >= 0)
        close(loop->stop);
    free(loop);
}

static void *run_loop(void *argument)
{
    struct loop *loop = argument;
    bw_time expiry = bw_after(EXPIRY_INTERVAL);
    bw_stderr_never_wait();
    for (bool paused = false, idle = false; !idle;) {
        struct pollfd fds[2] = {{loop->stop, POLLIN}, {loop->events, POLLIN}};
        bw_wait_fds(fds, paused ? 1 : 2, paused ? bw_after(PAUSE) : expiry);
        pthread_mutex_lock(&lock);
        if (current != loop) {
            pthread_mutex_unlock(&lock);
            return NULL;
        }
        paused = !handle_event();
        if (bw_now() >= expiry) {
            expire();
            expiry = bw_after(EXPIRY_INTERVAL);
        }
        idle = LIST_EMPTY(&acceptors);
        if (idle)
            current = NULL;
        pthread_mutex_unlock(&lock);
    }
    /* The last listener was an id's, which closed itself, so nobody joins this thread. */
    pthread_detach(pthread_self());
    free_loop(loop);
    return NULL;
}

static byway_status start_loop(void)
{
    if (current)
        return BYWAY_OK;
    struct loop *loop = malloc(sizeof *loop);
    if (!loop)
        return bw_fail_memory();
    loop->events = epoll_create1(EPOLL_CLOEXEC);
    loop->stop = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    byway_status status = loop->events < 0 || loop->stop < 0
                              ? bw_fail_errno("cannot make a descriptor to listen with")
                              : bw_thread_start(&loop->thread, run_loop, loop, "byway-listener");
    if (status == BYWAY_OK)
        current = loop;
    else
        free_loop(loop);
    return status;
}

void bw_acceptor_lock(void)
{
    pthread_mutex_lock(&lock);
}

/* NULL while some group's listener is open. */
static struct bw_listener *find_last_lingering(void)
{
    const struct bw_acceptor *acceptor;
    const struct bw_binding *binding;
    struct bw_listener *found = NULL;
    LIST_FOREACH (acceptor, &acceptors, entry) {
        LIST_FOREACH (binding, &acceptor->bindings, entry) {
            if (acceptor->shared && !binding->lingers)
                return NULL;
            found = binding->lingers ? binding->listener : found;
        }
    }
    return found;
}

void bw_acceptor_unlock(void)
{
    for (struct bw_listener *listener; (listener = find_last_lingering());)
        bw_listener_expire(listener);
    struct loop *idle = LIST_EMPTY(&acceptors) ? current : NULL;
    if (idle)
        current = NULL;
    pthread_mutex_unlock(&lock);
    if (!idle)
        return;
    eventfd_write(idle->stop, 1);
    pthread_join(idle->thread, NULL);
    free_loop(idle);
}

byway_status bw_acceptor_update_file(struct bw_acceptor *acceptor)
{
    const char *folder = acceptor->access.folder;
    const struct bw_binding *binding;
    bool needed = false;
    int fd;
    LIST_FOREACH (binding, &acceptor->bindings, entry)
        needed |= folder && binding->file_holds && !binding->refuses;
    if (needed == (acceptor->file != NULL))
        return BYWAY_OK;
    if (!needed) {
        bw_listen_unlink(&acceptor->addresses, folder);
        bw_client_drop(acceptor->file);
        acceptor->file = NULL;
        return BYWAY_OK;
    }
    BW_TRY(bw_listen_local(&acceptor->addresses, folder, &fd));
    acceptor->file = enlist(acceptor, fd, &acceptor->sockets);
    if (!acceptor->file)
        bw_listen_unlink(&acceptor->addresses, folder);
    return acceptor->file ? BYWAY_OK : bw_fail_memory();
}

static byway_status listen_everywhere(struct bw_acceptor *acceptor, const struct bw_config *config)
{
    int fd;
    acceptor->addresses.count = 0;
    for (unsigned i = 0; i < acceptor->wanted.count; i++) {
        struct bw_ip_endpoint endpoint = acceptor->wanted.endpoints[i];
        BW_TRY(bw_listen_tcp(config, &endpoint, &fd));
        if (fd >= 0 && !enlist(acceptor, fd, &acceptor->sockets))
            return bw_fail_memory();
        if (fd >= 0)
            bw_address_list_add(&acceptor->addresses, &endpoint);
    }
    BW_TRY(bw_listen_local(&acceptor->addresses, NULL, &fd));
    return enlist(acceptor, fd, &acceptor->sockets) ? BYWAY_OK : bw_fail_memory();
}

static void free_acceptor(struct bw_acceptor *acceptor)
{
    LIST_REMOVE(acceptor, entry);
    bw_clients_drop(&acceptor->sockets);
    bw_clients_drop(&acceptor->unproved);
    free((char *)acceptor->access.folder);
    free(acceptor);
}

static byway_status make_acceptor(const struct bw_listener_options *options,
                                  const struct bw_address_list *wanted, struct bw_acceptor **made)
{
    const char *folder = options->access->folder;
    struct bw_acceptor *acceptor = malloc(sizeof *acceptor);
    if (!acceptor)
        return bw_fail_memory();
    *acceptor = (struct bw_acceptor){
        .shared = options->on_hello != NULL,
        .access = *options->access,
        .wanted = *wanted,
        .ports = {options->config->ports[0], options->config->ports[1]},
        .addresses = *wanted,
    };
    acceptor->access.folder = folder ? strdup(folder) : NULL;
    TAILQ_INIT(&acceptor->sockets);
    TAILQ_INIT(&acceptor->unproved);
    LIST_INSERT_HEAD(&acceptors, acceptor, entry);
    byway_status status = folder && !acceptor->access.folder
                              ? bw_fail_memory()
                              : listen_everywhere(acceptor, options->config);
    if (status == BYWAY_OK)
        *made = acceptor;
    else
        free_acceptor(acceptor);
    return status;
}

/* For a job without a secret the token serves as one, so other jobs' members must not learn it. */
static bool has_secret(const struct bw_access *access)
{
    return !sodium_is_zero(access->secret, sizeof access->secret);
}

static bool can_share(const struct bw_acceptor *acceptor, const struct bw_listener_options *options,
                      const struct bw_address_list *wanted)
{
    const char *folder = acceptor->access.folder;
    const struct bw_access *access = options->access;
    bool same =
        acceptor->shared && options->on_hello && acceptor->wanted.space == wanted->space &&
        acceptor->wanted.count == wanted->count &&
        acceptor->ports[0] == options->config->ports[0] &&
        acceptor->ports[1] == options->config->ports[1] &&
        has_secret(&acceptor->access) == has_secret(access) &&
        (folder && access->folder ? !strcmp(folder, access->folder) : folder == access->folder);
    for (unsigned i = 0; i < wanted->count && same; i++)
        same = bw_ip_endpoint_same_host(&acceptor->wanted.endpoints[i], &wanted->endpoints[i]);
    return same;
}

byway_status bw_acceptor_bind(struct bw_binding *binding, const struct bw_listener_options *options,
                              struct bw_address_list *addresses)
{
    BW_TRY(start_loop());
    struct bw_acceptor *acceptor = LIST_FIRST(&acceptors);
    while (acceptor && !can_share(acceptor, options, addresses))
        acceptor = LIST_NEXT(acceptor, entry);
    if (!acceptor)
        BW_TRY(make_acceptor(options, addresses, &acceptor));
    binding->acceptor = acceptor;
    LIST_INSERT_HEAD(&acceptor->bindings, binding, entry);
    BW_TRY(bw_acceptor_update_file(acceptor));
    *addresses = acceptor->addresses;
    uint32_t number = acceptor->listeners_numbered++;
    memcpy(addresses->token + BW_TOKEN_PREFIX, &number, sizeof number);
    binding->key = bw_key_for(options->access, addresses);
    return BYWAY_OK;
}

void bw_acceptor_unbind(struct bw_binding *binding)
{
    struct bw_acceptor *acceptor = binding->acceptor;
    if (!acceptor)
        return;
    LIST_REMOVE(binding, entry);
    binding->acceptor = NULL;
    if (acceptor->file)
        bw_acceptor_update_file(acceptor);
    if (LIST_EMPTY(&acceptor->bindings))
        free_acceptor(acceptor);
}
