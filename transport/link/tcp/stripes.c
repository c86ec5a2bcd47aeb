#include "transport/link/tcp/stripes.h"

#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "base/util.h"
#include "transport/bootstrap/socket.h"
#include "transport/link/tcp/workers.h"

#define STRIPE (256 * BW_KIB)
#define PIECES (2 * BW_FRAMES)

/* Extra sockets take at most this share of `ulimit -n`. */
#define DESCRIPTOR_SHARE 8

struct piece {
    char *address;
    uint64_t start; /* these two are positions in the striped stream */
    uint64_t end;
    uint64_t place;
};

struct stripe_socket {
    struct bw_served_socket served;
    struct bw_stripes *stripes;
    _Atomic uint64_t position; /* of its next byte; releases the earlier ones */
};

struct bw_stripes {
    const struct bw_tcp_terms *terms;
    bool sending;
    unsigned reserved;
    atomic_uint count; /* of the sockets in use: 0 until they are ready; releases the next */
    bool has_workers;
    atomic_int error;

    pthread_mutex_t lock; /* over the rest, though the user reads what it alone writes without it */
    unsigned added;
    uint64_t posted; /* these two count pieces */
    uint64_t retired;
    uint64_t end; /* of the last piece */
    struct piece pieces[PIECES];
    struct stripe_socket sockets[];
};

static atomic_uint reserved_in_process;

/* The kernel gives out the lowest free descriptor, so the middle one is open only in a process that
 * has used half of them. What is left there is for connections that a job cannot do without. */
static unsigned reserve(unsigned wanted)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) ||
        fcntl((int)bw_min(limit.rlim_cur / 2, INT_MAX), F_GETFD) >= 0)
        return 0;
    unsigned most = bw_min(limit.rlim_cur / DESCRIPTOR_SHARE, BW_WORKER_SOCKETS);
    unsigned before = atomic_fetch_add(&reserved_in_process, wanted);
    unsigned granted = bw_min(wanted, most - bw_min(before, most));
    atomic_fetch_sub(&reserved_in_process, wanted - granted);
    return granted;
}

struct bw_stripes *bw_stripes_create(const struct bw_tcp_terms *terms, bool sending,
                                     unsigned *sockets)
{
    unsigned count = reserve(*sockets);
    struct bw_stripes *stripes =
        count ? calloc(1, sizeof *stripes + count * sizeof *stripes->sockets) : NULL;
    *sockets = stripes ? count : 0;
    if (!stripes) {
        atomic_fetch_sub(&reserved_in_process, count);
        return NULL;
    }
    stripes->terms = terms;
    stripes->sending = sending;
    stripes->reserved = count;
    pthread_mutex_init(&stripes->lock, NULL);
    return stripes;
}

static void dismiss_workers(struct bw_stripes *stripes, unsigned sockets)
{
    for (unsigned i = 0; i < sockets; i++)
        bw_workers_remove(&stripes->sockets[i].served);
}

void bw_stripes_destroy(struct bw_stripes *stripes)
{
    if (!stripes)
        return;
    dismiss_workers(stripes, stripes->has_workers ? stripes->count : 0);
    for (unsigned i = 0; i < stripes->added; i++)
        bw_socket_close(&stripes->sockets[i].served.fd);
    atomic_fetch_sub(&reserved_in_process, stripes->reserved);
    pthread_mutex_destroy(&stripes->lock);
    free(stripes);
}

/* Lists what has been posted of the rest of the stripe in which `position` lies. */
static unsigned list_parts(struct bw_stripes *stripes, uint64_t position,
                           struct iovec parts[BW_ENDPOINT_PIECES])
{
    uint64_t end = bw_round_up(position + 1, STRIPE);
    unsigned count = 0;
    pthread_mutex_lock(&stripes->lock);
    for (uint64_t number = stripes->retired;
         number < stripes->posted && position < end && count < BW_ENDPOINT_PIECES; number++) {
        const struct piece *piece = &stripes->pieces[number % PIECES];
        if (piece->end <= position)
            continue;
        parts[count] = (struct iovec){piece->address + (position - piece->start),
                                      bw_min(piece->end, end) - position};
        position += parts[count++].iov_len;
    }
    pthread_mutex_unlock(&stripes->lock);
    return count;
}

/* One system call, which does not block. Gives whether any byte moved. */
static bool move(struct stripe_socket *socket)
{
    struct bw_stripes *stripes = socket->stripes;
    struct iovec parts[BW_ENDPOINT_PIECES];
    uint64_t position = atomic_load(&socket->position);
    unsigned count = list_parts(stripes, position, parts);
    size_t moved = 0;
    int error =
        count ? bw_socket_move(socket->served.fd, stripes->sending, parts, count, &moved) : 0;
    if (error)
        atomic_compare_exchange_strong(&stripes->error, &(int){0}, error);
    position += moved;
    if (moved && position % STRIPE == 0)
        position += (stripes->count - 1) * STRIPE;
    atomic_store(&socket->position, position);
    return moved;
}

static bool serve(struct bw_served_socket *served)
{
    struct stripe_socket *socket = (struct stripe_socket *)served;
    struct bw_stripes *stripes = socket->stripes;
    if (move(socket) || atomic_load(&stripes->error))
        stripes->terms->wake(stripes->terms->owner);
    pthread_mutex_lock(&stripes->lock);
    bool more = atomic_load(&socket->position) < stripes->end;
    pthread_mutex_unlock(&stripes->lock);
    return more && !atomic_load(&stripes->error);
}

bool bw_stripes_add_socket(struct bw_stripes *stripes, int socket)
{
    pthread_mutex_lock(&stripes->lock);
    bool taken = !stripes->count && stripes->added < stripes->reserved;
    if (taken) {
        stripes->sockets[stripes->added] = (struct stripe_socket){
            {socket, stripes->sending, serve}, stripes, stripes->added * STRIPE};
        stripes->added++;
    }
    pthread_mutex_unlock(&stripes->lock);
    return taken;
}

/* With the lock. */
static void start(struct bw_stripes *stripes, unsigned count)
{
    const struct bw_tcp_terms *terms = stripes->terms;
    unsigned served = 0;
    while (terms->threads && served < count &&
           bw_workers_add(&stripes->sockets[served].served, terms->threads, terms->cpus))
        served++;
    stripes->has_workers = served == count;
    if (!stripes->has_workers)
        dismiss_workers(stripes, served);
    atomic_store(&stripes->count, count);
}

/* The sender may have taken a socket whose dial then failed, so the receiver sends the count. */
static bool move_count(const struct bw_stripes *stripes, void *count)
{
    size_t moved;
    bw_socket_move(stripes->sockets[0].served.fd, !stripes->sending, &(struct iovec){count, 1}, 1,
                   &moved);
    return moved;
}

void bw_stripes_confirm(struct bw_stripes *stripes)
{
    pthread_mutex_lock(&stripes->lock);
    uint8_t count = stripes->added;
    if (count) {
        start(stripes, count);
        move_count(stripes, &count);
    }
    pthread_mutex_unlock(&stripes->lock);
}

bool bw_stripes_are_ready(struct bw_stripes *stripes)
{
    if (stripes && stripes->sending && !stripes->count) {
        uint8_t count;
        pthread_mutex_lock(&stripes->lock);
        if (stripes->added && move_count(stripes, &count) && count <= stripes->added)
            start(stripes, count);
        pthread_mutex_unlock(&stripes->lock);
    }
    return stripes && stripes->count;
}

bool bw_stripes_post(struct bw_stripes *stripes, struct iovec piece, uint64_t place)
{
    uint64_t start = stripes->end;
    if (stripes->posted - stripes->retired == PIECES)
        return false;
    pthread_mutex_lock(&stripes->lock);
    stripes->end += piece.iov_len;
    stripes->pieces[stripes->posted++ % PIECES] =
        (struct piece){piece.iov_base, start, stripes->end, place};
    pthread_mutex_unlock(&stripes->lock);

    /* A user that is about to sleep has armed the first socket, and must now wait for another. */
    if (!stripes->has_workers && stripes->posted - stripes->retired == 1)
        stripes->terms->wake(stripes->terms->owner);
    uint64_t first = start / STRIPE;
    uint64_t end = bw_min((stripes->end - 1) / STRIPE + 1, first + stripes->count);
    for (uint64_t stripe = first; stripe < end && stripes->has_workers; stripe++)
        bw_workers_request(&stripes->sockets[stripe % stripes->count].served);
    return true;
}

/* The position before which every byte has crossed. */
static uint64_t crossed(const struct bw_stripes *stripes)
{
    uint64_t position = stripes->end;
    for (unsigned i = 0; i < stripes->count; i++)
        position = bw_min(position, atomic_load(&stripes->sockets[i].position));
    return position;
}

static unsigned oldest_socket(const struct bw_stripes *stripes)
{
    return crossed(stripes) / STRIPE % stripes->count;
}

int bw_stripes_progress(struct bw_stripes *stripes, uint64_t *place)
{
    if (stripes->retired == stripes->posted)
        return 0;
    /* Without workers the stripes go in order, and the sockets' buffers keep all flows busy. */
    for (unsigned turn = 0; !stripes->has_workers && turn < stripes->count; turn++)
        if (!move(&stripes->sockets[oldest_socket(stripes)]))
            break;

    int error = atomic_load(&stripes->error); /* first, so that all bytes before it are counted */
    uint64_t position = crossed(stripes);
    uint64_t retired = stripes->retired;
    while (retired < stripes->posted && stripes->pieces[retired % PIECES].end <= position)
        retired++;
    if (retired != stripes->retired) {
        pthread_mutex_lock(&stripes->lock);
        stripes->retired = retired;
        pthread_mutex_unlock(&stripes->lock);
    }
    const struct piece *oldest = &stripes->pieces[retired % PIECES];
    if (retired < stripes->posted)
        *place = oldest->place + (position - oldest->start);
    return error;
}

void bw_stripes_choose_wait(const struct bw_stripes *stripes, int *fd)
{
    if (stripes->retired < stripes->posted)
        *fd = stripes->has_workers ? -1 : stripes->sockets[oldest_socket(stripes)].served.fd;
}

bool bw_stripes_are_flushed(const struct bw_stripes *stripes)
{
    for (unsigned i = 0; i < stripes->count; i++)
        if (!bw_socket_is_flushed(stripes->sockets[i].served.fd))
            return false;
    return true;
}

int bw_stripes_loss(const struct bw_stripes *stripes)
{
    int error = 0;
    for (unsigned i = 0; i < stripes->count && !error; i++)
        error = bw_socket_loss(stripes->sockets[i].served.fd);
    return error;
}
