#include "tests/rdma/spy.h"

#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/util.h"

#define LARGEST_CONTROL 4096 /* a trial write */

struct spy spy;

/* A queue pair's first write is a trial, from one endpoint's own memory to the other's. A loop has
 * no channel. */
static struct watched {
    const struct ibv_qp *queue;
    uint32_t number;
    uint32_t local_key;
    uint32_t remote_key;
    uint64_t in_flight;
} watched[1024];
static unsigned watched_count;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct ibv_context_ops real;
static int sink;

__attribute__((constructor)) static void open_sink(void)
{
    sink = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
}

void spy_reset(void)
{
    spy = (struct spy){0};
}

static struct watched *watch(const struct ibv_qp *queue, const struct ibv_send_wr *first)
{
    for (struct watched *each = watched; each < watched + watched_count; each++)
        if (each->queue == queue && each->number == queue->qp_num)
            return each;
    if (watched_count == BW_COUNT(watched))
        abort();
    watched[watched_count] =
        (struct watched){queue, queue->qp_num, first->sg_list->lkey, first->wr.rdma.rkey};
    return &watched[watched_count++];
}

/* The data path may make no other system call than this one. */
static bool cpu_can_read(uint64_t address)
{
    return write(sink, (void *)(uintptr_t)address, sizeof(eventfd_t)) >= 0 || errno != EFAULT;
}

static void note_write(struct watched *rail, const struct ibv_send_wr *request)
{
    const struct ibv_sge *part = request->sg_list;
    uint64_t bytes = request->num_sge ? part->length : 0;
    if (request->opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
        spy.largest_with_immediate = bw_max(spy.largest_with_immediate, bytes);
    if (part->lkey == rail->local_key || request->wr.rdma.rkey == rail->remote_key) {
        spy.by_rings += bytes > LARGEST_CONTROL ? bytes : 0;
        return;
    }
    uint64_t in_flight = 1;
    for (const struct watched *each = watched; each < watched + watched_count; each++)
        in_flight += each->in_flight;
    rail->in_flight++;
    spy.most_in_flight = bw_max(spy.most_in_flight, in_flight);
    spy.in_place += bytes;
    spy.from_device += cpu_can_read(part->addr) ? 0 : bytes;
}

static int post_send(struct ibv_qp *queue, struct ibv_send_wr *requests,
                     struct ibv_send_wr **refused)
{
    pthread_mutex_lock(&lock);
    for (const struct ibv_send_wr *request = requests; request; request = request->next) {
        spy.immediates += request->opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
        spy.reads += request->opcode == IBV_WR_RDMA_READ;
        if (queue->send_cq->channel)
            note_write(watch(queue, request), request);
        if (spy.spoils && request->num_sge && request->sg_list->length > LARGEST_CONTROL)
            request->sg_list->lkey = ~request->sg_list->lkey;
    }
    pthread_mutex_unlock(&lock);
    return real.post_send(queue, requests, refused);
}

/* Any completion of a send counts for all before it, which can only understate what is in flight.
 */
static int poll_cq(struct ibv_cq *completions, int room, struct ibv_wc *done)
{
    int found = real.poll_cq(completions, room, done);
    pthread_mutex_lock(&lock);
    for (int i = 0; i < found; i++)
        for (struct watched *each = watched; each < watched + watched_count; each++)
            if (each->number == done[i].qp_num && !(done[i].opcode & IBV_WC_RECV))
                each->in_flight = 0;
    pthread_mutex_unlock(&lock);
    return found;
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
    __typeof__(&ibv_open_device) open_device = dlsym(RTLD_NEXT, "ibv_open_device");
    struct ibv_context *context = open_device(device);
    if (context) {
        real = context->ops;
        context->ops.post_send = post_send;
        context->ops.poll_cq = poll_cq;
    }
    return context;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
                             struct ibv_comp_channel *channel, int comp_vector)
{
    __typeof__(&ibv_create_cq) create = dlsym(RTLD_NEXT, "ibv_create_cq");
    spy.queues += channel != NULL;
    return create(context, cqe, cq_context, channel, comp_vector);
}
