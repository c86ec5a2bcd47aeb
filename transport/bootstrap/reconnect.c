/*
 * After the handshake, the dialling end stops using the old connection and sends the number of its
 * attempt. The other end changes to the new connection and sends its count, upon which the first
 * does the same. An end takes only an attempt that is later than any it has made or taken, and the
 * two ends' numbers differ in their lowest bit. So if both dial at once, the same one wins at both.
 */
#include "transport/bootstrap/reconnect.h"

#include <errno.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <unistd.h>

#include "base/log.h"
#include "transport/bootstrap/dial.h"
#include "transport/bootstrap/resumable.h"

/* The monitor's tick, so that one wake-up serves both. */
#define CHECK_INTERVAL BW_TIMER_GAP

/* Between dials: this, and a share of the outage so far. */
#define PAUSE (10 * BW_MS)
#define PAUSE_SHARE 16

/* For the peer's count, once the handshake is over. */
#define COUNT_WAIT (3 * BW_SECOND)

/* After a liveness socket's FIN, a dial that gets no answer for this long counts as refused. */
#define EXIT_WAIT (400 * BW_MS)

/* At once, since each takes descriptors. The few sockets that can show an exit never wait. */
#define DIALS_MAX 64

/* The HELLO of a socket that has been called closed comes within a round trip, or never. */
#define DISOWNED_MAX 256

struct outage {
    bw_time began; /* 0 if there is none */
    struct bw_timer timer;
    bw_time due; /* for the next dial */
    struct bw_dialling *dialling;
    int offered; /* a connection on which the attempt's number has gone, or -1 */
    bool is_refused;
    bool has_failed_to_dial;
};

struct entry {
    struct bw_resumable socket;
    TAILQ_ENTRY(entry) link;
    uint64_t name;
    struct bw_key key;
    struct bw_access access; /* to the other end, as are the addresses */
    struct bw_address_list addresses;
    bool knows_address; /* the first of those is where the first connection led */
    bool dialled;
    int labels[2];
    bw_time patience;
    int liveness; /* or -1 */
    bool liveness_is_void;
    uint64_t attempt;
    bool has_broken;
    struct outage outage;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* over everything in this file */
static TAILQ_HEAD(, entry) entries = TAILQ_HEAD_INITIALIZER(entries);
static int events = -1; /* an epoll. An event fires once, and names its socket by descriptor */
static unsigned dials;
static uint64_t disowned[DISOWNED_MAX]; /* the latest names that were asked for in vain */
static unsigned disowned_count;
static bw_time next_check;
static bw_time next_step; /* of an outage */

/* A forked child has closed the sockets. It keeps the pointer, or they would look like a leak. */
static void start_afresh(void)
{
    static void *volatile inherited;
    inherited = TAILQ_EMPTY(&entries) ? inherited : TAILQ_FIRST(&entries);
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    TAILQ_INIT(&entries);
    events = -1;
    dials = 0;
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, start_afresh);
}

static struct entry *entry_of(int fd)
{
    return (struct entry *)bw_resumable_of(fd);
}

/* An epoll always reports errors. */
static void await(const struct entry *entry, int fd, uint32_t wanted)
{
    bw_epoll_set(events, fd, (struct epoll_event){EPOLLONESHOT | wanted, {.fd = entry->socket.fd}});
}

static void step_by(bw_time time)
{
    next_step = bw_earlier(next_step, time);
}

/* Leaves the dial's account in the last error. Those that have waited for a turn come first. */
static void stop_dialling(struct entry *entry)
{
    struct outage *outage = &entry->outage;
    bw_socket_close(&outage->offered);
    if (!outage->dialling)
        return;
    bw_dial_end(outage->dialling);
    outage->dialling = NULL;
    if (dials-- >= DIALS_MAX)
        step_by(0);
    TAILQ_REMOVE(&entries, entry, link);
    TAILQ_INSERT_TAIL(&entries, entry, link);
}

static void pause_dialling(struct entry *entry, bw_time now)
{
    stop_dialling(entry);
    entry->outage.due = now + PAUSE + (now - entry->outage.began) / PAUSE_SHARE;
}

/* What the old connection still holds must not arrive later. */
static void end(struct entry *entry, int error)
{
    stop_dialling(entry);
    bw_socket_discard_at_close(entry->socket.fd);
    bw_resumable_end(&entry->socket, error);
}

static void begin_outage(struct entry *entry, bw_time now)
{
    if (!entry->outage.began)
        entry->outage = (struct outage){now, bw_timer_for(entry->patience), .offered = -1};
    entry->has_broken = true;
}

static void change_to(struct entry *entry, int *fd, bw_time now)
{
    bw_epoll_set(events, *fd, (struct epoll_event){0});
    bw_epoll_set(events, entry->socket.fd, (struct epoll_event){0});
    bw_resumable_replace(&entry->socket, fd);
    stop_dialling(entry);
    entry->outage.is_refused = false;
    entry->outage.due = now + COUNT_WAIT;
    await(entry, entry->socket.fd, EPOLLIN);
}

static void offer(struct entry *entry, int fd, bw_time now)
{
    stop_dialling(entry);
    bw_resumable_break(&entry->socket);
    entry->attempt = (entry->attempt / 2 + 1) * 2 + entry->dialled;
    send(fd, &entry->attempt, sizeof entry->attempt, MSG_DONTWAIT | MSG_NOSIGNAL);
    entry->outage.offered = fd;
    entry->outage.due = now + COUNT_WAIT;
    await(entry, fd, EPOLLIN);
}

static void await_count(struct entry *entry, bw_time now)
{
    struct outage *outage = &entry->outage;
    ssize_t got = recv(outage->offered, &(char){0}, 1, MSG_PEEK | MSG_DONTWAIT);
    if (got > 0)
        change_to(entry, &outage->offered, now);
    else if (!got || errno != EAGAIN || now >= outage->due)
        pause_dialling(entry, now);
}

static bool has_lost_liveness(struct entry *entry)
{
    size_t moved;
    if (entry->liveness < 0 || entry->liveness_is_void)
        return false;
    int error = bw_socket_move(entry->liveness, false, &(struct iovec){&(char){0}, 1}, 1, &moved);
    entry->liveness_is_void = moved;
    return error == BW_SOCKET_CLOSED;
}

static bool peer_has_gone(struct entry *entry, bw_time now)
{
    struct bw_dial_findings findings = bw_dial_findings(entry->outage.dialling);
    entry->outage.is_refused |= findings.refused;
    return findings.closed || (findings.stranger_at_first && entry->knows_address) ||
           ((findings.refused || now - entry->outage.began >= EXIT_WAIT) &&
            has_lost_liveness(entry));
}

static void note_failed_dial(struct entry *entry, bw_time now)
{
    struct outage *outage = &entry->outage;
    outage->is_refused = bw_dial_findings(outage->dialling).refused;
    pause_dialling(entry, now);
    if (!outage->has_failed_to_dial)
        bw_log(BW_LOG_INFO, "rank %d keeps trying to connect to rank %d again: %s",
               entry->labels[0], entry->labels[1], byway_last_error());
    outage->has_failed_to_dial = true;
}

static void dial(struct entry *entry, bw_time now)
{
    struct outage *outage = &entry->outage;
    struct pollfd fds[BW_DIAL_FDS];
    int fd = -1;
    bw_time look = bw_dial_continue(outage->dialling, &fd);
    if (fd >= 0) {
        offer(entry, fd, now);
    } else if (peer_has_gone(entry, now)) {
        end(entry, EPIPE);
    } else if (!look) {
        note_failed_dial(entry, now);
    } else {
        for (unsigned count = bw_dial_fds(outage->dialling, fds); count--;)
            await(entry, fds[count].fd, fds[count].events);
        outage->due = look;
    }
}

static void step_outage(struct entry *entry, bw_time now)
{
    struct outage *outage = &entry->outage;
    if (!bw_timer_look(&outage->timer)) {
        end(entry, BW_SOCKET_NOT_RESUMED);
        return;
    }
    if (outage->offered >= 0) {
        await_count(entry, now);
    } else if (!outage->dialling && now >= outage->due &&
               (dials < DIALS_MAX || entry->liveness >= 0)) {
        outage->dialling =
            bw_dial_begin(&entry->access, &entry->addresses, BW_WAY_TCP | BW_WAY_BRIEFLY);
        dials += outage->dialling != NULL;
    }
    if (outage->dialling)
        dial(entry, now);
    if (outage->due > now)
        step_by(outage->due);
}

static void step(struct entry *entry, bool has_news, bw_time now)
{
    struct outage *outage = &entry->outage;
    struct bw_resumable_health health = bw_resumable_check(&entry->socket, has_news);
    bool is_live = health.state == BW_RESUMABLE_LIVE;
    if (is_live && (has_news || outage->began))
        await(entry, entry->socket.fd, health.replays ? EPOLLOUT : 0);
    if (health.state == BW_RESUMABLE_JOINING)
        await(entry, entry->socket.fd, EPOLLIN);

    if (bw_resumable_is_paused(health.state) || health.is_stalled) {
        /* A new connection that has broken is not worth the wait for its count. */
        if (health.state == BW_RESUMABLE_BROKEN && has_news && outage->began &&
            outage->offered < 0 && !outage->dialling)
            outage->due = bw_earlier(outage->due, now + PAUSE);
        begin_outage(entry, now);
        step_outage(entry, now);
    } else if (outage->began) {
        if (is_live)
            bw_log(BW_LOG_INFO, "rank %d's connection to rank %d has resumed after %.3f s",
                   entry->labels[0], entry->labels[1], bw_seconds(now - outage->began));
        stop_dialling(entry);
        *outage = (struct outage){.offered = -1};
    }
}

/* A step can move its entry to the end of the list. */
static void step_all(bool healthy_too, bw_time now)
{
    const struct entry *last = NULL;
    struct entry *entry;
    TAILQ_FOREACH (entry, &entries, link)
        last = entry;
    for (struct entry *next = TAILQ_FIRST(&entries); next;) {
        entry = next;
        next = entry == last ? NULL : TAILQ_NEXT(entry, link);
        if (healthy_too || entry->outage.began)
            step(entry, false, now);
    }
}

bw_time bw_reconnect_progress(bool has_input)
{
    struct epoll_event ready[32];
    pthread_mutex_lock(&lock);
    bw_time now = bw_now();
    int count = has_input ? epoll_wait(events, ready, BW_COUNT(ready), 0) : 0;
    for (int i = 0; i < count; i++)
        if (entry_of(ready[i].data.fd))
            step(entry_of(ready[i].data.fd), true, now);
    if (now >= next_step) {
        bool checks = now >= next_check;
        next_step = next_check = (now / CHECK_INTERVAL + 1) * CHECK_INTERVAL;
        step_all(checks, now);
    }
    bw_time next = next_step;
    pthread_mutex_unlock(&lock);
    return next;
}

byway_status bw_reconnect_start(int *fd)
{
    *fd = events = epoll_create1(EPOLL_CLOEXEC);
    return events < 0 ? bw_fail_errno("cannot make an epoll") : BYWAY_OK;
}

void bw_reconnect_stop(void)
{
    if (events >= 0)
        close(events);
    events = -1;
}

/* The credentials for one end of the socket, so that neither end can be taken for the other. */
static struct bw_access access_to(const struct bw_reconnect_terms *terms, bool dialled)
{
    struct bw_access access = *terms->access;
    unsigned char text[1 + BW_NONCE_BYTES] = {dialled};
    unsigned char digest[sizeof access.secret + sizeof access.resumes];
    memcpy(text + 1, terms->nonce, BW_NONCE_BYTES);
    crypto_generichash(digest, sizeof digest, text, sizeof text, access.secret,
                       sizeof access.secret);
    memcpy(access.secret, digest, sizeof access.secret);
    memcpy(&access.resumes, digest + sizeof access.secret, sizeof access.resumes);
    access.resumes |= 1;
    access.folder = NULL;
    return access;
}

static bool lead_with_address_in_use(int fd, struct bw_address_list *addresses)
{
    struct sockaddr_storage name;
    struct bw_ip_endpoint used;
    if (getpeername(fd, (struct sockaddr *)&name, &(socklen_t){sizeof name}) ||
        !bw_ip_endpoint_from((struct sockaddr *)&name, &used))
        return false;
    for (unsigned i = 0; i < addresses->count; i++) {
        struct bw_ip_endpoint endpoint = addresses->endpoints[i];
        if (!bw_ip_endpoint_same_host(&endpoint, &used))
            continue;
        memmove(addresses->endpoints + 1, addresses->endpoints, i * sizeof endpoint);
        addresses->endpoints[0] = endpoint;
        return true;
    }
    return false;
}

static bool is_disowned(uint64_t name)
{
    bool found = false;
    pthread_mutex_lock(&lock);
    for (unsigned i = 0; i < DISOWNED_MAX; i++)
        found |= disowned[i] == name;
    pthread_mutex_unlock(&lock);
    return found;
}

bool bw_reconnect_enable(int fd, const struct bw_reconnect_terms *terms)
{
    struct bw_access own = access_to(terms, terms->dialled);
    if (is_disowned(own.resumes))
        return false;
    struct entry *entry = bw_socket_is_local(fd) ? NULL : malloc(sizeof *entry);
    if (!entry)
        return true;
    *entry = (struct entry){.name = own.resumes,
                            .key = bw_key_for(&own, terms->peer),
                            .access = access_to(terms, !terms->dialled),
                            .addresses = *terms->peer,
                            .dialled = terms->dialled,
                            .labels = {terms->label, terms->peer_label},
                            .patience = terms->patience,
                            .liveness = -1,
                            .outage.offered = -1};
    entry->knows_address = lead_with_address_in_use(fd, &entry->addresses);
    pthread_mutex_lock(&lock);
    if (bw_resumable_init(&entry->socket, fd, terms->received)) {
        TAILQ_INSERT_TAIL(&entries, entry, link);
        await(entry, fd, 0);
    } else {
        free(entry);
    }
    pthread_mutex_unlock(&lock);
    return true;
}

void bw_reconnect_add_liveness(int fd, int *liveness)
{
    struct entry *entry = entry_of(fd);
    pthread_mutex_lock(&lock);
    if (entry && entry->liveness < 0) {
        entry->liveness = *liveness;
        *liveness = -1;
    }
    pthread_mutex_unlock(&lock);
}

bool bw_reconnect_has_broken(int fd)
{
    const struct entry *entry = entry_of(fd);
    pthread_mutex_lock(&lock);
    bool has_broken = entry && entry->has_broken;
    pthread_mutex_unlock(&lock);
    return has_broken;
}

bool bw_reconnect_is_refused(int fd)
{
    const struct entry *entry = entry_of(fd);
    pthread_mutex_lock(&lock);
    bool is_refused = entry && entry->outage.is_refused;
    pthread_mutex_unlock(&lock);
    return is_refused;
}

void bw_reconnect_forget(int fd)
{
    struct entry *entry = entry_of(fd);
    if (!entry)
        return;
    struct bw_error before = bw_error_save();
    pthread_mutex_lock(&lock);
    stop_dialling(entry);
    bw_error_restore(&before);
    TAILQ_REMOVE(&entries, entry, link);
    bw_epoll_set(events, fd, (struct epoll_event){0});
    bw_resumable_free(&entry->socket);
    pthread_mutex_unlock(&lock);
    bw_socket_close(&entry->liveness);
    free(entry);
}

/* One that has failed is still found, so that its peer does not take it for closed. */
static struct entry *find(uint64_t name)
{
    struct entry *entry = TAILQ_FIRST(&entries);
    while (entry && entry->name != name)
        entry = TAILQ_NEXT(entry, link);
    return entry && !bw_resumable_is_closed(&entry->socket) ? entry : NULL;
}

bool bw_reconnect_find_key(uint64_t name, struct bw_key *key)
{
    pthread_mutex_lock(&lock);
    const struct entry *entry = find(name);
    if (entry)
        *key = entry->key;
    else
        disowned[disowned_count++ % DISOWNED_MAX] = name;
    pthread_mutex_unlock(&lock);
    return entry != NULL;
}

void bw_reconnect_accept(uint64_t name, uint64_t attempt, int *fd)
{
    pthread_mutex_lock(&lock);
    struct entry *entry = find(name);
    if (entry && attempt > entry->attempt) {
        bw_time now = bw_now();
        entry->attempt = attempt;
        begin_outage(entry, now);
        change_to(entry, fd, now);
    }
    pthread_mutex_unlock(&lock);
}
