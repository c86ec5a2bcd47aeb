#include "transport/link/tcp/workers.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "base/thread.h"
#include "transport/bootstrap/socket.h"

/* An event names a slot, since its socket may have gone by the time that a worker has the lock. */
struct slot {
    struct bw_served_socket *socket;
    bool requested; /* it is armed in the epoll, or will be when its worker has finished */
    bool serving;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t served = PTHREAD_COND_INITIALIZER;

static struct workers {
    unsigned threads;
    unsigned sockets;
    /* These two are constant while there is a thread. */
    int events; /* an epoll */
    int stop;   /* an eventfd in it, which is readable while there is no socket */
    struct slot slots[BW_WORKER_SOCKETS];
} workers;

/* A forked child lacks the threads. */
static void start_afresh(void)
{
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    served = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    if (workers.threads)
        workers = (struct workers){0};
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, start_afresh);
}

static bool watch(int fd, uint32_t events, unsigned slot)
{
    return bw_socket_watch(workers.events, fd, (struct epoll_event){events, {.u32 = slot}});
}

static void arm(const struct bw_served_socket *socket)
{
    watch(socket->fd, EPOLLONESHOT | (socket->sending ? EPOLLOUT : EPOLLIN), socket->slot);
}

/* With the lock, which it releases meanwhile. */
static void serve(struct slot *slot)
{
    struct bw_served_socket *socket = slot->socket;
    if (!socket || !slot->requested || slot->serving)
        return;
    slot->requested = false;
    slot->serving = true;
    pthread_mutex_unlock(&lock);
    bool more = socket->serve(socket);
    pthread_mutex_lock(&lock);
    slot->serving = false;
    slot->requested |= more;
    if (!slot->socket)
        pthread_cond_broadcast(&served);
    else if (slot->requested)
        arm(socket);
}

static void close_descriptors(void)
{
    if (workers.events >= 0)
        close(workers.events);
    if (workers.stop >= 0)
        close(workers.stop);
}

static void *run_worker(void *unused)
{
    pthread_mutex_lock(&lock);
    while (workers.sockets) {
        struct epoll_event event;
        pthread_mutex_unlock(&lock);
        int count = epoll_wait(workers.events, &event, 1, -1);
        pthread_mutex_lock(&lock);
        if (count == 1 && event.data.u32 < BW_WORKER_SOCKETS)
            serve(&workers.slots[event.data.u32]);
    }
    if (!--workers.threads)
        close_descriptors();
    pthread_mutex_unlock(&lock);
    return unused;
}

static bool start_threads(unsigned count, const cpu_set_t *cpus)
{
    bool is_open = workers.threads;
    if (!is_open) {
        workers.events = bw_fd_above_standard(epoll_create1(EPOLL_CLOEXEC));
        workers.stop = bw_fd_above_standard(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
        is_open = watch(workers.stop, EPOLLIN, BW_WORKER_SOCKETS);
    }
    for (pthread_t thread; is_open && workers.threads < count &&
                           !bw_thread_create(&thread, run_worker, NULL, "byway-tcp");
         workers.threads++) {
        /* The thread that starts them may be bound to one core. */
        pthread_setaffinity_np(thread, sizeof *cpus, cpus);
        pthread_detach(thread);
    }
    if (!workers.threads)
        close_descriptors();
    return workers.threads;
}

bool bw_workers_add(struct bw_served_socket *socket, unsigned threads, const cpu_set_t *cpus)
{
    unsigned slot = 0;
    pthread_mutex_lock(&lock);
    while (slot < BW_WORKER_SOCKETS && (workers.slots[slot].socket || workers.slots[slot].serving))
        slot++;
    bool added = slot < BW_WORKER_SOCKETS && start_threads(threads, cpus) &&
                 watch(socket->fd, EPOLLONESHOT, slot);
    if (added) {
        socket->slot = slot;
        workers.slots[slot] = (struct slot){socket};
        if (!workers.sockets++)
            eventfd_read(workers.stop, &(eventfd_t){0});
    } else if (workers.threads && !workers.sockets) {
        eventfd_write(workers.stop, 1);
    }
    pthread_mutex_unlock(&lock);
    return added;
}

void bw_workers_request(const struct bw_served_socket *socket)
{
    struct slot *slot = &workers.slots[socket->slot];
    pthread_mutex_lock(&lock);
    bool is_idle = !slot->requested && !slot->serving;
    slot->requested = true;
    pthread_mutex_unlock(&lock);
    if (is_idle) /* outside the lock, which the worker that this wakes needs at once */
        arm(socket);
}

void bw_workers_remove(const struct bw_served_socket *socket)
{
    struct slot *slot = &workers.slots[socket->slot];
    pthread_mutex_lock(&lock);
    slot->socket = NULL;
    while (slot->serving && !slot->socket)
        pthread_cond_wait(&served, &lock);
    watch(socket->fd, 0, 0);
    if (!--workers.sockets)
        eventfd_write(workers.stop, 1);
    pthread_mutex_unlock(&lock);
}
