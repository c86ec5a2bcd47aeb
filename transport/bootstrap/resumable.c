#include "transport/bootstrap/resumable.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/util.h"

/* Below this, copying a send costs less than asking the kernel how much of it to copy. */
#define SHORT_SEND (8 * BW_KIB)

/* More than this is worth a wait for its acknowledgement, which a receiver's kernel often
 * holds back until the read. The wait is a few times as long as the copy would take. */
#define LONG_TAIL (128 * BW_KIB)
#define WAITED_BYTES_PER_NS 2

/* A paused socket takes this much, so that the few short messages of a handshake always fit. */
#define BACKLOG (16 * BW_KIB)

/* The ring of a socket that has sent nothing for so many checks is freed. */
#define IDLE_CHECKS 25

/* A connection has stalled after so long without an acknowledgement, and so many tries for one. */
#define STALL_MS 2000
#define STALL_TRIES 3

/* Only keep-alives show a receiver that waits that its connection is lost. */
#define KEEPALIVE_INTERVAL 1
#define KEEPALIVE_TRIES 5

#define PAGE 512
#define PAGES 8192

/* By descriptor. A store releases the page or the socket, and pages are never freed. */
static struct page {
    struct bw_resumable *_Atomic sockets[PAGE];
} * _Atomic pages[PAGES];

/* A forked child has closed the sockets. */
static void start_afresh(void)
{
    for (size_t i = 0; i < PAGES; i++)
        if (pages[i])
            memset(pages[i], 0, sizeof(struct page));
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, start_afresh);
}

struct bw_resumable *bw_resumable_of(int fd)
{
    struct page *page = fd >= 0 && fd < PAGE * PAGES ? pages[fd / PAGE] : NULL;
    return page ? page->sockets[fd % PAGE] : NULL;
}

bool bw_resumable_init(struct bw_resumable *socket, int fd, uint64_t received)
{
    if (fd >= PAGE * PAGES)
        return false;
    struct page *_Atomic *page = &pages[fd / PAGE];
    struct page *made = *page ? NULL : calloc(1, sizeof *made);
    if (made && !atomic_compare_exchange_strong(page, &(struct page *){NULL}, made))
        free(made);
    if (!*page)
        return false;
    *socket = (struct bw_resumable){
        .fd = fd, .lock = PTHREAD_MUTEX_INITIALIZER, .received = received, .epoll = -1};
    bw_socket_keep_alive(fd, KEEPALIVE_INTERVAL, KEEPALIVE_TRIES);
    (*page)->sockets[fd % PAGE] = socket;
    return true;
}

void bw_resumable_free(struct bw_resumable *socket)
{
    pages[socket->fd / PAGE]->sockets[socket->fd % PAGE] = NULL;
    bw_byte_queue_free(&socket->kept);
    bw_byte_queue_free(&socket->salvaged);
    pthread_mutex_destroy(&socket->lock);
}

/* A broken connection is always ready, so it leaves the user's epoll unless there is something to
 * read. An epoll knows nothing of salvaged bytes, so for those it reports room to write. */
static bool update_watch(const struct bw_resumable *socket)
{
    struct epoll_event event = socket->event;
    if (socket->epoll < 0)
        return true;
    if (event.events & EPOLLIN && socket->salvaged.count)
        event.events |= EPOLLOUT;
    else if (bw_resumable_is_paused(socket->state))
        event.events = 0;
    return bw_epoll_set(socket->epoll, socket->fd, event);
}

static void enter(struct bw_resumable *socket, enum bw_resumable_state state)
{
    socket->state = state;
    update_watch(socket);
}

/* How many of the last bytes, lent ones included, the peer may lack. It holds after a reset too. */
static size_t count_unacknowledged(const struct bw_resumable *socket)
{
    int bytes = 0;
    ioctl(socket->fd, SIOCOUTQ, &bytes);
    return bytes + socket->unwritten;
}

static size_t subtract(size_t from, size_t bytes)
{
    return from - bw_min(from, bytes);
}

static void trim(struct bw_resumable *socket)
{
    if (socket->state == BW_RESUMABLE_LIVE && socket->kept.count)
        bw_byte_queue_keep(&socket->kept, subtract(count_unacknowledged(socket), socket->lent));
}

/* Gives an error as bw_socket_move() does. */
static int read_count(struct bw_resumable *socket)
{
    ssize_t got = recv(socket->fd, (char *)(&socket->peer_count + 1) - socket->count_due,
                       socket->count_due, MSG_DONTWAIT);
    socket->count_due -= got > 0 ? got : 0;
    return got > 0 || (got < 0 && errno == EAGAIN) ? 0 : got ? errno : BW_SOCKET_CLOSED;
}

/* Takes what the kernel has now. If memory is short, the rest stays there. */
static bool salvage(struct bw_resumable *socket)
{
    struct bw_byte_queue *queue = &socket->salvaged;
    int left = 0;
    if (socket->count_due)
        read_count(socket);
    if (socket->count_due || ioctl(socket->fd, SIOCINQ, &left))
        return true;
    while (left > 0 && bw_byte_queue_reserve(queue, left)) {
        struct iovec parts[2];
        bw_byte_queue_locate(queue, queue->count, left, parts);
        ssize_t got =
            recvmsg(socket->fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, MSG_DONTWAIT);
        if (got <= 0)
            return true;
        queue->count += got;
        socket->received += got;
        left -= (int)got;
    }
    return left <= 0;
}

/* The shutdown wakes whoever waits for the descriptor. Its FIN would read as a close, so after a
 * failure a reset goes first. */
static void end(struct bw_resumable *socket, int error)
{
    if (socket->state == BW_RESUMABLE_ENDED)
        return;
    trim(socket);
    socket->error = salvage(socket) ? error : ENOMEM;
    if (socket->error != EPIPE)
        (void)connect(socket->fd, &(struct sockaddr){AF_UNSPEC}, sizeof(struct sockaddr));
    shutdown(socket->fd, SHUT_RDWR);
    enter(socket, BW_RESUMABLE_ENDED);
}

static void stop_using(struct bw_resumable *socket)
{
    if (socket->state == BW_RESUMABLE_ENDED)
        return;
    trim(socket);
    socket->unwritten = socket->kept.count;
    salvage(socket);
    enter(socket, BW_RESUMABLE_BROKEN);
}

/* Acts on an error of a LIVE connection, and gives the one for the user. EPIPE follows the peer's
 * FIN, which no firewall makes up. */
static int note(struct bw_resumable *socket, int error)
{
    if (error == EAGAIN || error == EINTR || error == EFAULT || error == ENOMEM || error == ENOBUFS)
        return error;
    if (error == EPIPE)
        end(socket, EPIPE);
    else
        stop_using(socket);
    return EAGAIN;
}

static void replay(struct bw_resumable *socket)
{
    struct iovec parts[2];
    if (socket->state != BW_RESUMABLE_LIVE || !socket->unwritten)
        return;
    bw_byte_queue_locate(&socket->kept, socket->kept.count - socket->unwritten, socket->unwritten,
                         parts);
    ssize_t sent = sendmsg(socket->fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2},
                           MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent < 0)
        note(socket, errno);
    else
        socket->unwritten -= sent;
}

static size_t total_of(const struct iovec *parts, size_t count)
{
    size_t bytes = 0;
    while (count--)
        bytes += parts[count].iov_len;
    return bytes;
}

/* Counts the first `bytes` of the parts as sent. At most `needed` of all that is sent are kept.
 * Without memory none are, and only a reset before they arrive then fails. */
static void keep_copy(struct bw_resumable *socket, const struct iovec *parts, size_t bytes,
                      size_t needed)
{
    size_t fresh = bw_min(needed, bytes);
    socket->sent += bytes;
    bw_byte_queue_keep(&socket->kept, needed - fresh);
    if (!bw_byte_queue_append(&socket->kept, parts, bytes - fresh, fresh))
        bw_byte_queue_keep(&socket->kept, 0);
}

/* Writes the parts from their `lent` bytes on, and gives how many of them have gone in all. */
static size_t write_rest(struct bw_resumable *socket, const struct msghdr *packet, int *error)
{
    struct iovec parts[BW_SOCKET_LEND_PARTS];
    struct msghdr rest = *packet;
    if (socket->lent) {
        rest.msg_iov = memcpy(parts, packet->msg_iov, packet->msg_iovlen * sizeof *parts);
        size_t skipped = socket->lent;
        for (; rest.msg_iovlen && skipped >= rest.msg_iov->iov_len; rest.msg_iovlen--)
            skipped -= rest.msg_iov++->iov_len;
        if (!rest.msg_iovlen)
            return socket->lent;
        *rest.msg_iov = (struct iovec){(char *)rest.msg_iov->iov_base + skipped,
                                       rest.msg_iov->iov_len - skipped};
    }
    ssize_t sent = sendmsg(socket->fd, &rest, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent < 0)
        *error = note(socket, errno);
    return socket->lent + (sent > 0 ? sent : 0);
}

/* Of the part in which the kernel stopped, so the wait for room delays the end of no message. */
static size_t count_begun(const struct iovec *parts, size_t gone)
{
    while (gone >= parts->iov_len)
        gone -= parts++->iov_len;
    return gone;
}

/* `tail` is the last of the `gone` bytes, which the peer may lack. */
static size_t choose_lent(struct bw_resumable *socket, const struct msghdr *packet, size_t gone,
                          size_t tail)
{
    bw_time until = socket->lent_until;
    socket->lent_until = 0;
    if (gone < total_of(packet->msg_iov, packet->msg_iovlen))
        return bw_min(count_begun(packet->msg_iov, gone), tail);
    if (tail <= LONG_TAIL || (until && bw_now() >= until))
        return 0;
    socket->lent_until = until ? until : bw_after((bw_time)(tail / WAITED_BYTES_PER_NS));
    return tail;
}

static size_t send_now(struct bw_resumable *socket, const struct msghdr *packet, bool lends,
                       int *error)
{
    size_t gone = write_rest(socket, packet, error);
    size_t offered = total_of(packet->msg_iov, packet->msg_iovlen);
    if (!gone || socket->state != BW_RESUMABLE_LIVE)
        return 0;
    size_t lacked = socket->kept.count + gone;
    if (gone >= SHORT_SEND || lacked > socket->kept.room)
        lacked = bw_min(lacked, count_unacknowledged(socket));
    if (gone > offered)
        socket->lent = gone - offered;
    else
        socket->lent = lends ? choose_lent(socket, packet, gone, bw_min(gone, lacked)) : 0;
    keep_copy(socket, packet->msg_iov, gone - socket->lent, subtract(lacked, socket->lent));
    return gone - socket->lent;
}

/* Takes the bytes that are lent, since the peer may have had them and left. Or else it takes the
 * whole packet, or nothing. */
static size_t send_later(struct bw_resumable *socket, const struct msghdr *packet)
{
    size_t bytes = total_of(packet->msg_iov, packet->msg_iovlen);
    if (socket->lent)
        bytes = bw_min(bytes, socket->lent);
    else if (socket->state == BW_RESUMABLE_ENDED || socket->unwritten + bytes > BACKLOG)
        return 0;
    if (!bw_byte_queue_append(&socket->kept, packet->msg_iov, 0, bytes))
        return 0;
    socket->lent = subtract(socket->lent, bytes);
    socket->lent_until = 0;
    socket->unwritten += bytes;
    socket->sent += bytes;
    return bytes;
}

ssize_t bw_resumable_send(struct bw_resumable *socket, const struct msghdr *packet, bool lends)
{
    size_t taken = 0;
    int error = EAGAIN;
    pthread_mutex_lock(&socket->lock);
    replay(socket);
    if (socket->state == BW_RESUMABLE_LIVE && !socket->unwritten)
        taken = send_now(socket, packet, lends, &error);
    if (socket->state == BW_RESUMABLE_ENDED)
        error = socket->error;
    if (socket->state != BW_RESUMABLE_LIVE || socket->unwritten)
        taken = send_later(socket, packet);
    socket->idle_checks = 0;
    pthread_mutex_unlock(&socket->lock);
    errno = error;
    return taken ? (ssize_t)taken : -1;
}

ssize_t bw_resumable_receive(struct bw_resumable *socket, struct msghdr *packet)
{
    ssize_t got = -1;
    int error = EAGAIN;
    packet->msg_controllen = 0;
    pthread_mutex_lock(&socket->lock);
    if (socket->state == BW_RESUMABLE_LIVE && !socket->salvaged.count) {
        got = recvmsg(socket->fd, packet, MSG_DONTWAIT);
        if (got > 0)
            socket->received += got;
        else
            error = note(socket, got ? errno : EPIPE);
    }
    if (socket->salvaged.count) {
        got = (ssize_t)bw_byte_queue_take(&socket->salvaged, packet->msg_iov, packet->msg_iovlen);
        if (!socket->salvaged.count) {
            bw_byte_queue_free(&socket->salvaged);
            update_watch(socket);
        }
    } else if (socket->state == BW_RESUMABLE_ENDED) {
        error = socket->error;
        got = error == EPIPE ? 0 : -1;
    }
    pthread_mutex_unlock(&socket->lock);
    errno = error;
    return got;
}

bool bw_resumable_watch(struct bw_resumable *socket, int epoll, struct epoll_event event)
{
    pthread_mutex_lock(&socket->lock);
    socket->epoll = epoll;
    socket->event = event;
    bool done = update_watch(socket);
    socket->epoll = event.events ? epoll : -1;
    pthread_mutex_unlock(&socket->lock);
    return done;
}

bool bw_resumable_is_flushed(struct bw_resumable *socket)
{
    pthread_mutex_lock(&socket->lock);
    bool flushed = socket->state == BW_RESUMABLE_LIVE
                       ? !count_unacknowledged(socket)
                       : socket->state == BW_RESUMABLE_ENDED || !socket->kept.count;
    pthread_mutex_unlock(&socket->lock);
    return flushed;
}

int bw_resumable_loss(struct bw_resumable *socket)
{
    pthread_mutex_lock(&socket->lock);
    bool lost = socket->kept.count || socket->lent || socket->error == BW_SOCKET_LOST_BYTES;
    int error = lost && socket->error != EPIPE ? socket->error : 0;
    pthread_mutex_unlock(&socket->lock);
    return error;
}

/* False unless it is LIVE. */
static bool read_info(const struct bw_resumable *socket, struct tcp_info *info)
{
    return socket->state == BW_RESUMABLE_LIVE &&
           !getsockopt(socket->fd, IPPROTO_TCP, TCP_INFO, info, &(socklen_t){sizeof *info});
}

bool bw_resumable_is_closed(struct bw_resumable *socket)
{
    struct tcp_info info;
    pthread_mutex_lock(&socket->lock);
    bool closed =
        socket->error == EPIPE || (read_info(socket, &info) && info.tcpi_state == TCP_CLOSE_WAIT);
    pthread_mutex_unlock(&socket->lock);
    return closed;
}

enum bw_resumable_state bw_resumable_state(struct bw_resumable *socket)
{
    pthread_mutex_lock(&socket->lock);
    enum bw_resumable_state state = socket->state;
    pthread_mutex_unlock(&socket->lock);
    return state;
}

/* A peer that gives up a new connection closes it, so here a FIN is no end. */
static void join(struct bw_resumable *socket)
{
    if (read_count(socket)) {
        stop_using(socket);
        return;
    }
    if (socket->count_due)
        return;
    size_t missing = subtract(socket->sent, socket->peer_count);
    size_t ahead = subtract(socket->peer_count, socket->sent);
    if (missing > socket->kept.count || ahead > socket->lent) {
        end(socket, BW_SOCKET_LOST_BYTES);
        return;
    }
    bw_byte_queue_keep(&socket->kept, missing);
    socket->unwritten = missing;
    socket->lent = ahead;
    enter(socket, BW_RESUMABLE_LIVE);
}

static void take_error(struct bw_resumable *socket)
{
    struct pollfd fd = {.fd = socket->fd};
    int error = 0;
    if (!bw_wait_fds(&fd, 1, 0))
        return;
    getsockopt(socket->fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
    if (error == EPIPE)
        end(socket, EPIPE);
    else
        stop_using(socket);
}

/* A receiver that is only late answers the probes of its full window. */
static bool is_stalled(const struct bw_resumable *socket)
{
    struct tcp_info info;
    return (socket->kept.count || socket->lent) && read_info(socket, &info) &&
           info.tcpi_last_ack_recv >= STALL_MS &&
           (info.tcpi_retransmits >= STALL_TRIES || info.tcpi_probes >= STALL_TRIES);
}

struct bw_resumable_health bw_resumable_check(struct bw_resumable *socket, bool has_news)
{
    pthread_mutex_lock(&socket->lock);
    if (socket->state == BW_RESUMABLE_JOINING)
        join(socket);
    else if (socket->state == BW_RESUMABLE_LIVE && has_news)
        take_error(socket);
    replay(socket);
    trim(socket);
    if (!socket->kept.count && ++socket->idle_checks >= IDLE_CHECKS)
        bw_byte_queue_free(&socket->kept);
    struct bw_resumable_health health = {socket->state, is_stalled(socket), socket->unwritten > 0};
    pthread_mutex_unlock(&socket->lock);
    return health;
}

void bw_resumable_break(struct bw_resumable *socket)
{
    pthread_mutex_lock(&socket->lock);
    stop_using(socket);
    pthread_mutex_unlock(&socket->lock);
}

static void replace(struct bw_resumable *socket, int fd)
{
    if (!salvage(socket)) {
        end(socket, ENOMEM);
        return;
    }
    /* Closing is not enough: a child that is between fork and exec holds the connection too. */
    if (socket->epoll >= 0)
        bw_epoll_set(socket->epoll, socket->fd, (struct epoll_event){0});
    bw_socket_discard_at_close(socket->fd);
    if (dup3(fd, socket->fd, O_CLOEXEC) < 0) {
        end(socket, errno);
        return;
    }
    bw_socket_keep_alive(socket->fd, KEEPALIVE_INTERVAL, KEEPALIVE_TRIES);
    socket->count_due = sizeof socket->peer_count;
    /* A new connection has room. A failed call takes the error, and a read would then see a FIN. */
    ssize_t sent =
        send(socket->fd, &socket->received, sizeof socket->received, MSG_DONTWAIT | MSG_NOSIGNAL);
    enter(socket, sent == sizeof socket->received ? BW_RESUMABLE_JOINING : BW_RESUMABLE_BROKEN);
}

void bw_resumable_replace(struct bw_resumable *socket, int *fd)
{
    pthread_mutex_lock(&socket->lock);
    stop_using(socket);
    if (socket->state != BW_RESUMABLE_ENDED)
        replace(socket, *fd);
    pthread_mutex_unlock(&socket->lock);
    bw_socket_close(fd);
}

void bw_resumable_end(struct bw_resumable *socket, int error)
{
    pthread_mutex_lock(&socket->lock);
    end(socket, error);
    pthread_mutex_unlock(&socket->lock);
}
