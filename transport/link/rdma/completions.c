#include "transport/link/rdma/completions.h"

#include <endian.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/descriptor.h"

#define PER_RAIL (BW_SEND_DEPTH + BW_RECEIVE_DEPTH)

/* A `wr_id` is the address of an inbox, plus the request's number modulo this alignment. */
#define ID_NUMBERS 256
_Static_assert(BW_SEND_DEPTH < ID_NUMBERS, "an id must tell a queue pair's requests apart");

/* A queue that overran would break all its rails, so it takes only as many as it has room for. A
 * port with more starts another queue, on the same channel. */
struct shared_queue {
    struct shared_queue *next;
    struct ibv_cq *queue;
    unsigned rails;
    unsigned room;
    bool broken;
};

struct bw_completions {
    pthread_mutex_t lock; /* over the rest, the queues and the inboxes */
    unsigned rails_per_queue;
    struct ibv_comp_channel *channel;
    struct shared_queue *queues;
};

struct bw_inbox {
    _Alignas(ID_NUMBERS) struct bw_completions *completions;
    struct shared_queue *shared;
    struct bw_tally tally;
    uint64_t stored; /* these two count arrivals */
    uint64_t taken;
    struct bw_arrival arrivals[BW_RECEIVE_DEPTH];
};

struct bw_completions *bw_completions_create(unsigned rails)
{
    struct bw_completions *made = malloc(sizeof *made);
    if (made)
        *made = (struct bw_completions){PTHREAD_MUTEX_INITIALIZER, rails};
    return made;
}

void bw_completions_destroy(struct bw_completions *completions)
{
    if (completions && completions->channel)
        ibv_destroy_comp_channel(completions->channel);
    free(completions);
}

static byway_status open_channel(const struct bw_port *port)
{
    bw_fd_reserve_standard();
    struct ibv_comp_channel *channel = ibv_create_comp_channel(port->context);
    if (channel && !fcntl(channel->fd, F_SETFL, O_NONBLOCK)) {
        port->completions->channel = channel;
        return BYWAY_OK;
    }
    byway_status status = bw_fail_errno("%s cannot make a completion channel", port->facts.name);
    if (channel)
        ibv_destroy_comp_channel(channel);
    return status;
}

static byway_status add_queue(const struct bw_port *port, bool alone, struct shared_queue **added)
{
    struct bw_completions *completions = port->completions;
    unsigned room = alone ? 1 : completions->rails_per_queue;
    if (!alone && !completions->channel)
        BW_TRY(open_channel(port));
    struct ibv_cq *queue = ibv_create_cq(port->context, (int)(room * PER_RAIL), NULL,
                                         alone ? NULL : completions->channel, 0);
    if (!queue)
        return bw_fail_pinning(port, "make a completion queue");
    if (!(*added = malloc(sizeof **added))) {
        ibv_destroy_cq(queue);
        return bw_fail_memory();
    }
    **added = (struct shared_queue){completions->queues, queue, .room = room};
    completions->queues = *added;
    return BYWAY_OK;
}

byway_status bw_inbox_open(const struct bw_port *port, bool alone, struct bw_inbox **inbox,
                           struct ibv_cq **queue)
{
    struct bw_completions *completions = port->completions;
    struct bw_inbox *made = aligned_alloc(ID_NUMBERS, sizeof *made);
    if (!made)
        return bw_fail_memory();

    pthread_mutex_lock(&completions->lock);
    struct shared_queue *shared = alone ? NULL : completions->queues;
    while (shared && (shared->broken || shared->rails == shared->room))
        shared = shared->next;
    byway_status status = shared ? BYWAY_OK : add_queue(port, alone, &shared);
    if (shared) {
        shared->rails++;
        *made = (struct bw_inbox){completions, shared};
        *inbox = made;
        *queue = shared->queue;
    } else {
        free(made);
    }
    pthread_mutex_unlock(&completions->lock);
    return status;
}

uint64_t bw_inbox_id(const struct bw_inbox *inbox, uint64_t number)
{
    return (uintptr_t)inbox + number % ID_NUMBERS;
}

/* A rail posts a receive again only after taking its arrival, so an inbox has room for each. */
static void sort(const struct ibv_wc *done)
{
    struct bw_inbox *inbox = (struct bw_inbox *)(uintptr_t)(done->wr_id - done->wr_id % ID_NUMBERS);
    struct bw_tally *tally = &inbox->tally;
    if (done->status != IBV_WC_SUCCESS)
        tally->error = tally->error ? tally->error : done->status;
    else if (done->opcode & IBV_WC_RECV)
        inbox->arrivals[inbox->stored++ % BW_RECEIVE_DEPTH] =
            (struct bw_arrival){be32toh(done->imm_data), done->byte_len};
    else
        tally->completed += (done->wr_id - tally->completed) % ID_NUMBERS;
    tally->polled += done->status == IBV_WC_SUCCESS;
}

/* A queue that has failed once may still name inboxes that are gone, so it is not read again. */
static void drain(struct shared_queue *shared)
{
    struct ibv_wc done[BW_ARRIVALS];
    for (int found = BW_ARRIVALS; found == BW_ARRIVALS && !shared->broken;) {
        found = ibv_poll_cq(shared->queue, BW_ARRIVALS, done);
        shared->broken = found < 0;
        for (int i = 0; i < found; i++)
            sort(&done[i]);
    }
}

unsigned bw_inbox_poll(struct bw_inbox *inbox, struct bw_arrival arrivals[BW_ARRIVALS],
                       struct bw_tally *tally)
{
    unsigned count = 0;
    pthread_mutex_lock(&inbox->completions->lock);
    drain(inbox->shared);
    while (count < BW_ARRIVALS && inbox->taken < inbox->stored)
        arrivals[count++] = inbox->arrivals[inbox->taken++ % BW_RECEIVE_DEPTH];
    *tally = inbox->tally;
    tally->broken = inbox->shared->broken;
    pthread_mutex_unlock(&inbox->completions->lock);
    return count;
}

/* An event that is not acknowledged would make destroying its queue wait for ever. An event that
 * this takes from another queue may have used up the arming of that queue for the same sleep. */
int bw_inbox_arm(struct bw_inbox *inbox)
{
    struct bw_completions *completions = inbox->completions;
    struct ibv_cq *queue;
    void *unused;
    pthread_mutex_lock(&completions->lock);
    while (ibv_get_cq_event(completions->channel, &queue, &unused) == 0) {
        ibv_ack_cq_events(queue, 1);
        if (queue != inbox->shared->queue)
            ibv_req_notify_cq(queue, 0);
    }
    inbox->shared->broken |= ibv_req_notify_cq(inbox->shared->queue, 0) != 0;
    pthread_mutex_unlock(&completions->lock);
    return completions->channel->fd;
}

/* The queue may still hold completions that name the inbox. */
void bw_inbox_close(struct bw_inbox *inbox)
{
    struct bw_completions *completions = inbox->completions;
    struct shared_queue *shared = inbox->shared;
    pthread_mutex_lock(&completions->lock);
    drain(shared);
    if (!--shared->rails) {
        struct shared_queue **link = &completions->queues;
        while (*link != shared)
            link = &(*link)->next;
        *link = shared->next;
        ibv_destroy_cq(shared->queue);
        free(shared);
    }
    pthread_mutex_unlock(&completions->lock);
    free(inbox);
}
