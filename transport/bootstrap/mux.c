#include "transport/bootstrap/mux.h"

#include <fcntl.h>
#include <pthread.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/queue.h>
#include <unistd.h>

#include "base/text.h"
#include "transport/bootstrap/reconnect.h"

#define CHANNEL_MAX ((1U << 24) - 1)
#define BUCKETS 64

/* So that one busy connection cannot keep the monitor from its deadlines. */
#define READS_PER_TURN 256

struct queue {
    struct bw_message *first;
    struct bw_message *last;
    size_t footprint;
};

struct connection {
    LIST_ENTRY(connection) entry;
    uint64_t name;
    uint64_t route; /* 0 at the accepting end */
    bool local;
    bool has_liveness; /* or is getting it; at the dialling end */
    struct bw_control_socket sock;
    LIST_HEAD(, bw_mux_channel) channels[BUCKETS];
    unsigned channel_count;
    unsigned sending_count; /* of those, the ones that are not shut */
    bool skipping;          /* there is no memory for the message that is coming */
    uint32_t numbered;      /* channels so far, at the dialling end; numbers are not used again */

    struct queue outgoing;
    size_t partly_written; /* of the first of those */
    uint64_t queued;       /* messages, ever */
    uint64_t dequeued;
    bool corked; /* until the ANSWER, which must come first */

    byway_status failure; /* once it is set, the connection is out of the epoll */
    char why[160];
};

struct bw_mux_channel {
    LIST_ENTRY(bw_mux_channel) entry;
    struct connection *connection;
    uint32_t number;
    atomic_bool *news;
    struct queue incoming;
    uint64_t queued;          /* its connection's count, after its latest queued message */
    struct bw_message *close; /* set aside, so that shutting cannot fail; NULL once it is shut */
    bool shut_by_peer;
    bool lost_message; /* for want of memory */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* over everything in this file */
static LIST_HEAD(, connection) connections;
static int events = -1; /* an epoll */

/* A forked child has closed the sockets. */
static void start_afresh(void)
{
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    LIST_INIT(&connections);
    events = -1;
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, start_afresh);
}

static void append(struct queue *queue, struct bw_message *message)
{
    *(queue->first ? &queue->last->next : &queue->first) = message;
    queue->last = message;
    queue->footprint += bw_message_footprint(message);
}

static struct bw_message *pop(struct queue *queue)
{
    struct bw_message *message = queue->first;
    if (message) {
        queue->first = message->next;
        queue->footprint -= bw_message_footprint(message);
        message->next = NULL;
    }
    return message;
}

static void empty(struct queue *queue)
{
    while (queue->first)
        bw_message_free(pop(queue));
}

static bool watch(struct connection *connection)
{
    uint32_t wanted = EPOLLIN | (connection->outgoing.first && !connection->corked ? EPOLLOUT : 0);
    bool is_read = connection->failure == BYWAY_OK && connection->channel_count;
    return bw_socket_watch(events, connection->sock.fd,
                           (struct epoll_event){is_read ? wanted : 0, {.ptr = connection}});
}

/* Nothing can follow a lost message. The other end reads that as this process's death. */
static void stop_writing(struct connection *connection)
{
    bw_socket_shut(connection->sock.fd);
    empty(&connection->outgoing);
    connection->partly_written = 0;
    connection->dequeued = connection->queued;
}

/* The socket stays open for writing, so that each group can tell the peer why it fails. */
static void fail_connection(struct connection *connection, byway_status status)
{
    connection->failure = status;
    bw_text_copy(connection->why, sizeof connection->why, byway_last_error());
    watch(connection);
    if (connection->outgoing.first || !connection->sending_count)
        stop_writing(connection);
    struct bw_mux_channel *channel;
    for (unsigned bucket = 0; bucket < BUCKETS; bucket++)
        LIST_FOREACH (channel, &connection->channels[bucket], entry)
            atomic_store(channel->news, true);
}

static void write_queued(struct connection *connection)
{
    for (const struct bw_message *first; (first = connection->outgoing.first);) {
        struct bw_control_message outgoing = {first->step, first->body, first->bytes, first->fds,
                                              first->fd_count};
        byway_status status = bw_control_socket_push(&connection->sock, &outgoing, first->channel,
                                                     &connection->partly_written);
        if (status == BYWAY_ERR_TIMEOUT)
            break;
        if (status != BYWAY_OK) {
            stop_writing(connection);
            break;
        }
        bw_message_free(pop(&connection->outgoing));
        connection->partly_written = 0;
        connection->dequeued++;
    }
    watch(connection);
}

static byway_status copy_message(const struct bw_control_message *outgoing, struct bw_message *copy)
{
    copy->step = outgoing->step;
    copy->bytes = outgoing->bytes;
    if (!(copy->body = malloc(outgoing->bytes + 1)))
        return bw_fail_memory();
    if (outgoing->bytes)
        memcpy(copy->body, outgoing->body, outgoing->bytes);
    for (; copy->fd_count < outgoing->fd_count; copy->fd_count++) {
        int fd = fcntl(outgoing->fds[copy->fd_count], F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
        if (fd < 0)
            return bw_fail_errno("cannot keep a descriptor until it is sent");
        copy->fds[copy->fd_count] = fd;
    }
    return BYWAY_OK;
}

static byway_status enqueue(struct connection *connection, uint32_t number,
                            const struct bw_control_message *outgoing)
{
    struct bw_message *copy = calloc(1, sizeof *copy);
    byway_status status = copy ? copy_message(outgoing, copy) : bw_fail_memory();
    if (status != BYWAY_OK) {
        bw_message_free(copy);
        return status;
    }
    copy->channel = number;
    append(&connection->outgoing, copy);
    connection->queued++;
    watch(connection);
    return BYWAY_OK;
}

static byway_status send_on(struct connection *connection, uint32_t number,
                            const struct bw_control_message *outgoing)
{
    if (connection->outgoing.first || connection->corked)
        return enqueue(connection, number, outgoing);
    size_t written = 0;
    byway_status status = bw_control_socket_push(&connection->sock, outgoing, number, &written);
    if (status == BYWAY_ERR_TIMEOUT)
        status = connection->failure != BYWAY_OK ? bw_fail(BYWAY_ERR_PEER, "%s", connection->why)
                                                 : enqueue(connection, number, outgoing);
    if (status != BYWAY_OK && written)
        stop_writing(connection);
    else if (connection->outgoing.first)
        connection->partly_written = written;
    return status;
}

static struct bw_mux_channel *find_channel(const struct connection *connection, uint32_t number)
{
    struct bw_mux_channel *channel = LIST_FIRST(&connection->channels[number % BUCKETS]);
    while (channel && channel->number != number)
        channel = LIST_NEXT(channel, entry);
    return channel;
}

/* For the message whose header is in the control socket. NULL if there was no memory for it, which
 * fails only its own channel. */
static void dispatch(struct connection *connection, struct bw_message *message)
{
    const struct bw_message_header *header = &connection->sock.header;
    struct bw_mux_channel *channel = find_channel(connection, header->channel);
    bool closes = header->step == BW_STEP_CLOSE;
    bool wanted = channel && !closes && !channel->shut_by_peer && !channel->lost_message;
    /* The other end may have accepted a channel after this end had given up on it. */
    if (!channel && !closes)
        send_on(connection, header->channel, BW_SIGNAL(CLOSE));
    if (wanted && message)
        append(&channel->incoming, message);
    else
        bw_message_free(message);
    if (channel) {
        channel->shut_by_peer |= closes;
        channel->lost_message |= wanted && !message;
        atomic_store(channel->news, true);
    }
}

static byway_status read_one(struct connection *connection)
{
    struct bw_message *message = NULL;
    if (!connection->skipping) {
        byway_status status = bw_control_socket_receive(&connection->sock, 0, &message);
        if (status != BYWAY_OK && status != BYWAY_ERR_NO_MEMORY)
            return status;
    }
    byway_status status = message ? BYWAY_OK : bw_control_socket_skip(&connection->sock);
    /* A message that has not begun may come long after the shortage. */
    connection->skipping = status != BYWAY_OK && connection->sock.got;
    if (status == BYWAY_OK)
        dispatch(connection, message);
    return status;
}

static void read_some(struct connection *connection)
{
    byway_status status = BYWAY_OK;
    for (unsigned turn = 0; turn < READS_PER_TURN && status == BYWAY_OK; turn++)
        status = read_one(connection);
    if (status != BYWAY_OK && status != BYWAY_ERR_TIMEOUT)
        fail_connection(connection, status);
}

byway_status bw_mux_start(int *fd)
{
    *fd = events = epoll_create1(EPOLL_CLOEXEC);
    return events < 0 ? bw_fail_errno("cannot make an epoll") : BYWAY_OK;
}

void bw_mux_progress(void)
{
    struct epoll_event ready[32];
    pthread_mutex_lock(&lock);
    int count = epoll_wait(events, ready, BW_COUNT(ready), 0);
    for (int i = 0; i < count; i++) {
        if (ready[i].events & EPOLLOUT)
            write_queued(ready[i].data.ptr);
        read_some(ready[i].data.ptr);
    }
    pthread_mutex_unlock(&lock);
}

void bw_mux_stop(void)
{
    if (events >= 0)
        close(events);
    events = -1;
}

uint64_t bw_mux_route(const struct bw_address_list *from, const struct bw_address_list *to, int fd)
{
    return bw_hash((uint64_t[]){bw_hash(from->token, BW_TOKEN_PREFIX),
                                bw_hash(to->token, BW_TOKEN_PREFIX), bw_socket_is_local(fd)},
                   3 * sizeof(uint64_t));
}

static struct bw_mux_channel *add_channel(struct connection *connection, uint32_t number,
                                          atomic_bool *news)
{
    struct bw_mux_channel *channel = malloc(sizeof *channel);
    struct bw_message *last = malloc(sizeof *last);
    if (!channel || !last) {
        free(channel);
        free(last);
        return NULL;
    }
    *last = (struct bw_message){.step = BW_STEP_CLOSE, .channel = number};
    *channel = (struct bw_mux_channel){
        .connection = connection, .number = number, .news = news, .close = last};
    connection->sending_count++;
    LIST_INSERT_HEAD(&connection->channels[number % BUCKETS], channel, entry);
    connection->channel_count++;
    return channel;
}

/* Gives its first channel. It takes the control socket, unless it fails. */
static struct bw_mux_channel *add_connection(uint64_t route, uint64_t name,
                                             struct bw_control_socket *sock, atomic_bool *news)
{
    struct connection *connection = malloc(sizeof *connection);
    if (!connection)
        return NULL;
    *connection = (struct connection){.name = name,
                                      .route = route,
                                      .local = bw_socket_is_local(sock->fd),
                                      .sock = *sock,
                                      .numbered = 1,
                                      .corked = !route};
    struct bw_mux_channel *channel = add_channel(connection, 1, news);
    if (!channel || !watch(connection)) {
        free(channel ? channel->close : NULL);
        free(channel);
        free(connection);
        return NULL;
    }
    LIST_INSERT_HEAD(&connections, connection, entry);
    *sock = BW_CONTROL_SOCKET(-1);
    return channel;
}

struct bw_mux_channel *bw_mux_offer(uint64_t route, atomic_bool *news, struct bw_mux_offer *offer)
{
    pthread_mutex_lock(&lock);
    struct connection *connection = LIST_FIRST(&connections);
    while (connection && (connection->route != route || connection->failure != BYWAY_OK ||
                          connection->numbered == CHANNEL_MAX))
        connection = LIST_NEXT(connection, entry);
    struct bw_mux_channel *channel =
        connection ? add_channel(connection, ++connection->numbered, news) : NULL;
    *offer = channel ? (struct bw_mux_offer){connection->name, channel->number}
                     : (struct bw_mux_offer){0};
    pthread_mutex_unlock(&lock);
    return channel;
}

byway_status bw_mux_adopt(uint64_t route, uint64_t connection, struct bw_control_socket *sock,
                          atomic_bool *news, struct bw_mux_channel **channel)
{
    pthread_mutex_lock(&lock);
    *channel = add_connection(route, connection, sock, news);
    pthread_mutex_unlock(&lock);
    return *channel ? BYWAY_OK : bw_fail_memory();
}

struct bw_mux_channel *bw_mux_accept(const struct bw_mux_offer *offer,
                                     struct bw_control_socket *sock, atomic_bool *news)
{
    uint64_t name;
    randombytes_buf(&name, sizeof name);
    pthread_mutex_lock(&lock);
    struct connection *connection = LIST_FIRST(&connections);
    while (connection && (connection->route || connection->name != offer->connection))
        connection = LIST_NEXT(connection, entry);
    bool usable = connection && connection->failure == BYWAY_OK && offer->channel <= CHANNEL_MAX &&
                  !find_channel(connection, offer->channel);
    struct bw_mux_channel *channel = usable ? add_channel(connection, offer->channel, news)
                                            : add_connection(0, name | 1, sock, news);
    pthread_mutex_unlock(&lock);
    return channel;
}

bool bw_mux_came_from(const struct bw_mux_channel *channel, const struct bw_mux_offer *offer)
{
    return channel->connection->name == offer->connection && channel->number == offer->channel;
}

bool bw_mux_claim_liveness(const struct bw_mux_channel *channel)
{
    struct connection *connection = channel->connection;
    pthread_mutex_lock(&lock);
    bool is_first = !connection->local && !connection->has_liveness;
    connection->has_liveness = true;
    pthread_mutex_unlock(&lock);
    return is_first;
}

void bw_mux_add_liveness(const struct bw_mux_channel *channel, int *fd)
{
    bw_reconnect_add_liveness(channel->connection->sock.fd, fd);
}

void bw_mux_answer(struct bw_mux_channel *channel, struct bw_control_socket *sock)
{
    struct connection *connection = channel->connection;
    pthread_mutex_lock(&lock);
    /* A new socket always has room for it. */
    bw_control_socket_send(sock->fd < 0 ? &connection->sock : sock,
                           &BW_CONTROL_MESSAGE(ANSWER, &connection->name), 0);
    connection->corked = false;
    write_queued(connection);
    pthread_mutex_unlock(&lock);
}

byway_status bw_mux_send(struct bw_mux_channel *channel, const struct bw_control_message *outgoing)
{
    struct connection *connection = channel->connection;
    pthread_mutex_lock(&lock);
    byway_status status = !channel->close ? bw_fail(BYWAY_ERR_PEER, "the connection closed")
                                          : send_on(connection, channel->number, outgoing);
    channel->queued = connection->queued;
    pthread_mutex_unlock(&lock);
    return status;
}

byway_status bw_mux_receive(struct bw_mux_channel *channel, struct bw_message **message)
{
    const struct connection *connection = channel->connection;
    byway_status status = BYWAY_ERR_TIMEOUT;
    pthread_mutex_lock(&lock);
    if ((*message = pop(&channel->incoming)))
        status = BYWAY_OK;
    else if (channel->lost_message)
        status = bw_fail_memory();
    else if (channel->shut_by_peer)
        status = bw_fail(BYWAY_ERR_PEER, "the connection closed");
    else if (connection->failure != BYWAY_OK)
        status = bw_fail(connection->failure, "%s", connection->why);
    pthread_mutex_unlock(&lock);
    return status;
}

bool bw_mux_has_ended(const struct bw_mux_channel *channel)
{
    int fd = channel->connection->sock.fd;
    pthread_mutex_lock(&lock);
    bool shut = channel->shut_by_peer || channel->connection->failure == BYWAY_ERR_PEER;
    pthread_mutex_unlock(&lock);
    return shut || (channel->connection->local &&
                    bw_wait_fds(&(struct pollfd){.fd = fd, .events = POLLRDHUP}, 1, 0));
}

bool bw_mux_is_refused(const struct bw_mux_channel *channel)
{
    return bw_reconnect_is_refused(channel->connection->sock.fd);
}

uint64_t bw_mux_activity(const struct bw_mux_channel *channel)
{
    const struct bw_control_socket *sock = &channel->connection->sock;
    pthread_mutex_lock(&lock);
    uint64_t activity = (uint64_t)sock->received << 32 | sock->got;
    pthread_mutex_unlock(&lock);
    return activity;
}

bool bw_mux_is_local(const struct bw_mux_channel *channel)
{
    return channel->connection->local;
}

bool bw_mux_has_room(const struct bw_mux_channel *channel)
{
    const struct connection *connection = channel->connection;
    pthread_mutex_lock(&lock);
    bool queues = connection->outgoing.first != NULL;
    pthread_mutex_unlock(&lock);
    return !queues && !bw_socket_is_paused(connection->sock.fd) &&
           bw_wait_fds(&(struct pollfd){.fd = connection->sock.fd, .events = POLLOUT}, 1, 0);
}

size_t bw_mux_backlog(const struct bw_mux_channel *channel)
{
    pthread_mutex_lock(&lock);
    size_t footprint = channel->connection->outgoing.footprint;
    pthread_mutex_unlock(&lock);
    return footprint;
}

bool bw_mux_is_written(const struct bw_mux_channel *channel)
{
    pthread_mutex_lock(&lock);
    bool written = channel->connection->dequeued >= channel->queued;
    pthread_mutex_unlock(&lock);
    return written;
}

bool bw_mux_is_flushed(const struct bw_mux_channel *channel)
{
    const struct connection *connection = channel->connection;
    return bw_mux_is_written(channel) &&
           (connection->local || bw_socket_is_flushed(connection->sock.fd));
}

void bw_mux_shut(struct bw_mux_channel *channel)
{
    if (!channel)
        return;
    struct connection *connection = channel->connection;
    struct bw_error before = bw_error_save();
    pthread_mutex_lock(&lock);
    if (channel->close) {
        append(&connection->outgoing, channel->close);
        channel->close = NULL;
        connection->queued++;
        connection->sending_count--;
        if (!connection->corked)
            write_queued(connection);
    }
    /* The other end may no longer be reading either, but bw_mux_has_ended() sees this. */
    if (connection->failure != BYWAY_OK &&
        (connection->outgoing.first || !connection->sending_count))
        stop_writing(connection);
    pthread_mutex_unlock(&lock);
    bw_error_restore(&before);
}

void bw_mux_close(struct bw_mux_channel *channel)
{
    if (!channel)
        return;
    struct connection *connection = channel->connection;
    bw_mux_shut(channel);
    pthread_mutex_lock(&lock);
    LIST_REMOVE(channel, entry);
    empty(&channel->incoming);
    free(channel);
    if (!--connection->channel_count) {
        LIST_REMOVE(connection, entry);
        watch(connection);
        bw_control_socket_close(&connection->sock);
        empty(&connection->outgoing);
        free(connection);
    }
    pthread_mutex_unlock(&lock);
}
