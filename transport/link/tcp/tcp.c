/* The first socket carries records, each followed by its direct bytes. Its striped bytes come next
 * in the endpoint's stream, and cross the extra sockets. */
#include "transport/link/tcp/tcp.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/status.h"
#include "transport/bootstrap/socket.h"
#include "transport/link/frames.h"
#include "transport/link/tcp/stripes.h"

/* Waking a worker pays only if this much is waiting to be sent, and only for such pieces. */
#define LARGE_BACKLOG (256 * BW_KIB)
#define LARGE_PIECE (16 * BW_KIB)

/* A direction asks for extra sockets once it has sent this much from a large backlog, unless the
 * process has meanwhile sent so many times as much: then it has flows enough to fill the link. */
#define BUSY_BYTES (16 * BW_MIB)
#define ENOUGH_FLOWS 32

/* The first lets a long message start to use extra sockets on its way. Without those, a long record
 * saves copies: see bw_socket_lend(). */
#define RECORD_MAX (4 * BW_MIB)
#define LONG_RECORD_MAX BW_GIB

_Static_assert(1 + BW_ENDPOINT_PIECES <= BW_SOCKET_LEND_PARTS, "a record goes in one call");

/* A record and a small message take one system call. */
#define READ_AHEAD (4 * BW_KIB)

/* A call returns after copying this much, so that its user can pass the bytes on. */
#define LONG_COPY (64 * BW_KIB)

struct record {
    uint32_t direct;
    uint32_t striped;
    uint32_t invited; /* the extra sockets that the receiver may dial */
};

/* One direction. A byte is started once it has crossed the first socket or is with the stripes. */
struct flow {
    bool sending;
    bool paused; /* this call is done with the first socket */
    int error;   /* of that socket, as from bw_socket_move() */
    struct record left;
    uint64_t started;
    uint64_t reported;
    uint64_t frame; /* these two say where `started` is among frames */
    uint64_t frame_started;
    struct bw_stripes *_Atomic stripes;
};

struct tcp_endpoint {
    struct bw_endpoint endpoint;
    int socket;
    struct bw_tcp_terms terms;

    struct flow out;
    size_t record_unsent; /* of `out.left` itself */
    uint64_t large_bytes;
    uint64_t process_bytes; /* `large_in_process` when `large_bytes` was 0 */

    struct flow in;
    size_t ahead_from;
    size_t ahead_to;
    char ahead[];
};

static _Atomic uint64_t large_in_process; /* orders nothing */

/* What is left of a call's pieces. */
struct rest {
    const struct bw_piece *pieces;
    unsigned count;
    size_t skipped; /* of the first */
};

static void skip(struct rest *rest, uint64_t bytes)
{
    for (rest->skipped += bytes; rest->count && rest->skipped >= rest->pieces->bytes; rest->count--)
        rest->skipped -= rest->pieces++->bytes;
}

static struct iovec first_part(const struct rest *rest, uint64_t most)
{
    return (struct iovec){(char *)rest->pieces->address + rest->skipped,
                          bw_min(rest->pieces->bytes - rest->skipped, most)};
}

/* Appends the record's direct bytes, as far as the pieces go, and gives how many those are. */
static size_t list_direct(const struct flow *flow, struct rest rest, struct iovec *parts,
                          unsigned *count)
{
    size_t listed = 0;
    while (rest.count && listed < flow->left.direct) {
        struct iovec part = parts[(*count)++] = first_part(&rest, flow->left.direct - listed);
        listed += part.iov_len;
        skip(&rest, part.iov_len);
    }
    return listed;
}

static void count_direct(struct flow *flow, struct rest *rest, size_t bytes)
{
    flow->left.direct -= bytes;
    flow->started += bytes;
    skip(rest, bytes);
}

static bool start_striped(struct flow *flow, struct rest *rest)
{
    struct iovec part = first_part(rest, flow->left.striped);
    if (!bw_stripes_post(flow->stripes, part, flow->started))
        return false;
    flow->left.striped -= part.iov_len;
    flow->started += part.iov_len;
    skip(rest, part.iov_len);
    return true;
}

static size_t use_socket(const struct tcp_endpoint *tcp, struct flow *flow,
                         const struct iovec *parts, unsigned count)
{
    size_t offered = 0;
    size_t moved = 0;
    for (unsigned i = 0; i < count; i++)
        offered += parts[i].iov_len;
    if (!flow->error)
        flow->error = flow->sending ? bw_socket_lend(tcp->socket, parts, count, &moved)
                                    : bw_socket_move(tcp->socket, false, parts, count, &moved);
    flow->paused = moved < offered || moved >= LONG_COPY;
    return moved;
}

/* Gives how many extra sockets to invite the receiver to dial. */
static unsigned count_large(struct tcp_endpoint *tcp, uint64_t bytes)
{
    uint64_t before = atomic_fetch_add(&large_in_process, bytes);
    if (!tcp->large_bytes)
        tcp->process_bytes = before;
    tcp->large_bytes += bytes;
    if (tcp->out.stripes || tcp->large_bytes < BUSY_BYTES)
        return 0;
    bool is_busy = before - tcp->process_bytes < ENOUGH_FLOWS * tcp->large_bytes;
    unsigned sockets = is_busy ? tcp->terms.sockets : 0;
    tcp->large_bytes = 0;
    if (sockets)
        tcp->out.stripes = bw_stripes_create(&tcp->terms, true, &sockets);
    return sockets;
}

static void plan_record(struct tcp_endpoint *tcp, struct rest rest, bool large)
{
    bool stripes = large && bw_stripes_are_ready(tcp->out.stripes);
    uint32_t most = tcp->terms.sockets ? RECORD_MAX : LONG_RECORD_MAX;
    struct record record = {0};
    while (rest.count && record.direct + record.striped < most) {
        size_t bytes = first_part(&rest, most - record.direct - record.striped).iov_len;
        if (stripes && rest.pieces->bytes >= LARGE_PIECE)
            record.striped += bytes;
        else if (!record.striped)
            record.direct += bytes;
        else
            break;
        skip(&rest, bytes);
    }
    if (large)
        record.invited = count_large(tcp, record.direct + record.striped);
    tcp->out.left = record;
    tcp->record_unsent = sizeof record;
}

static void send_direct(struct tcp_endpoint *tcp, struct rest *rest)
{
    struct flow *out = &tcp->out;
    struct iovec parts[1 + BW_ENDPOINT_PIECES];
    unsigned count = 0;
    if (tcp->record_unsent)
        parts[count++] =
            (struct iovec){(char *)(&out->left + 1) - tcp->record_unsent, tcp->record_unsent};
    list_direct(out, *rest, parts, &count);
    size_t moved = use_socket(tcp, out, parts, count);
    size_t of_record = bw_min(moved, tcp->record_unsent);
    tcp->record_unsent -= of_record;
    count_direct(out, rest, moved - of_record);
}

/* These two give whether all of the pieces have started. */
static bool start_sending(struct tcp_endpoint *tcp, struct rest rest, bool large)
{
    struct flow *out = &tcp->out;
    while (rest.count) {
        if (!tcp->record_unsent && !out->left.direct && out->left.striped) {
            if (!start_striped(out, &rest))
                return false;
        } else if (out->paused) {
            return false;
        } else {
            if (!tcp->record_unsent && !out->left.direct)
                plan_record(tcp, rest, large);
            send_direct(tcp, &rest);
        }
    }
    return true;
}

static void take_record(struct tcp_endpoint *tcp)
{
    struct flow *in = &tcp->in;
    memcpy(&in->left, tcp->ahead + tcp->ahead_from, sizeof in->left);
    tcp->ahead_from += sizeof in->left;
    unsigned sockets = bw_min(in->left.invited, tcp->terms.sockets);
    if (!sockets || in->stripes)
        return;
    in->stripes = bw_stripes_create(&tcp->terms, false, &sockets);
    if (sockets)
        tcp->terms.dial(tcp->terms.owner, &tcp->endpoint, sockets);
}

/* What was read ahead has been used by now, apart from the start of a record. */
static void receive_direct(struct tcp_endpoint *tcp, struct rest *rest)
{
    struct flow *in = &tcp->in;
    struct iovec parts[BW_ENDPOINT_PIECES + 1];
    unsigned count = 0;
    size_t listed = list_direct(in, *rest, parts, &count);
    tcp->ahead_to -= tcp->ahead_from;
    memmove(tcp->ahead, tcp->ahead + tcp->ahead_from, tcp->ahead_to);
    tcp->ahead_from = 0;
    parts[count++] = (struct iovec){tcp->ahead + tcp->ahead_to, READ_AHEAD - tcp->ahead_to};
    size_t moved = use_socket(tcp, in, parts, count);
    count_direct(in, rest, bw_min(moved, listed));
    tcp->ahead_to += moved - bw_min(moved, listed);
}

static bool start_receiving(struct tcp_endpoint *tcp, struct rest rest, bool may_be_striped)
{
    struct flow *in = &tcp->in;
    while (rest.count) {
        size_t ahead = tcp->ahead_to - tcp->ahead_from;
        if (in->left.direct && ahead) {
            struct iovec part = first_part(&rest, bw_min(in->left.direct, ahead));
            memcpy(part.iov_base, tcp->ahead + tcp->ahead_from, part.iov_len);
            tcp->ahead_from += part.iov_len;
            count_direct(in, &rest, part.iov_len);
        } else if (!in->left.direct && in->left.striped) {
            if (!may_be_striped || !bw_stripes_are_ready(in->stripes))
                in->error = EBADMSG;
            if (in->error == EBADMSG || !start_striped(in, &rest))
                return false;
        } else if (ahead >= sizeof in->left) {
            take_record(tcp);
        } else if (in->paused) {
            return false;
        } else {
            receive_direct(tcp, &rest);
        }
    }
    return true;
}

/* Ends a call. A sender may have closed the first socket while its stripes are still arriving. */
static byway_status report(struct flow *flow, uint64_t most, size_t *moved)
{
    uint64_t finished = flow->started;
    int error = flow->stripes ? bw_stripes_progress(flow->stripes, &finished) : 0;
    if (!error && (flow->sending || finished == flow->started))
        error = flow->error;
    *moved = bw_min(finished - flow->reported, most);
    flow->reported += *moved;
    flow->paused = false;
    if (*moved || !error)
        return BYWAY_OK;
    if (error == EBADMSG)
        return bw_fail(BYWAY_ERR_MISMATCH, "the peer sent a malformed record");
    return bw_socket_fail(error);
}

static byway_status move(struct tcp_endpoint *tcp, struct flow *flow, struct rest rest,
                         size_t *moved)
{
    uint64_t offered = 0;
    for (unsigned i = 0; i < rest.count; i++)
        offered += rest.pieces[i].bytes;
    *moved = 0;
    if (!offered)
        return BYWAY_OK;
    skip(&rest, flow->started - flow->reported);
    if (flow->sending)
        start_sending(tcp, rest, offered >= LARGE_BACKLOG);
    else
        start_receiving(tcp, rest, true);
    return report(flow, offered, moved);
}

static byway_status tcp_send(struct bw_endpoint *endpoint, const struct bw_piece *pieces,
                             unsigned count, size_t *moved)
{
    struct tcp_endpoint *tcp = (struct tcp_endpoint *)endpoint;
    return move(tcp, &tcp->out, (struct rest){pieces, count}, moved);
}

static byway_status tcp_receive(struct bw_endpoint *endpoint, const struct bw_piece *pieces,
                                unsigned count, size_t *moved)
{
    struct tcp_endpoint *tcp = (struct tcp_endpoint *)endpoint;
    return move(tcp, &tcp->in, (struct rest){pieces, count}, moved);
}

static bool send_next_frames(struct tcp_endpoint *tcp, struct bw_frame_queue *queue)
{
    struct bw_piece pieces[BW_ENDPOINT_PIECES];
    unsigned count = bw_frames_list(queue, tcp->out.frame, tcp->out.frame_started, pieces);
    uint64_t backlog = 0;
    for (uint64_t number = queue->done; number < queue->posted && backlog < LARGE_BACKLOG; number++)
        backlog += bw_frame_at(queue, number)->header.bytes;
    return start_sending(tcp, (struct rest){pieces, count}, backlog >= LARGE_BACKLOG);
}

/* A header is never striped, so it can be read as soon as it has started. */
static bool receive_next_part(struct tcp_endpoint *tcp, struct bw_frame_queue *queue)
{
    struct bw_frame *frame = bw_frame_at(queue, tcp->in.frame);
    size_t started = tcp->in.frame_started;
    size_t header = sizeof frame->header;
    if (started < header)
        return start_receiving(
            tcp, (struct rest){&(struct bw_piece){&frame->header, header}, 1, started}, false);
    struct bw_piece body = {frame->body.address, frame->header.bytes};
    return body.bytes <= frame->body.bytes &&
           start_receiving(tcp, (struct rest){&body, 1, started - header}, true);
}

static byway_status move_frames(struct tcp_endpoint *tcp, struct flow *flow,
                                struct bw_frame_queue *queue)
{
    size_t moved;
    if (queue->done == queue->posted)
        return BYWAY_OK;
    for (bool more = true; more && flow->frame < queue->posted;) {
        uint64_t before = flow->started;
        more = flow->sending ? send_next_frames(tcp, queue) : receive_next_part(tcp, queue);
        flow->frame_started += flow->started - before;
        BW_TRY(bw_frames_count(queue, &flow->frame, &flow->frame_started));
    }
    BW_TRY(report(flow, UINT64_MAX, &moved));
    queue->moved += moved;
    return bw_frames_count(queue, &queue->done, &queue->moved);
}

static byway_status tcp_send_frames(struct bw_endpoint *endpoint, struct bw_frame_queue *queue)
{
    struct tcp_endpoint *tcp = (struct tcp_endpoint *)endpoint;
    return move_frames(tcp, &tcp->out, queue);
}

static byway_status tcp_receive_frames(struct bw_endpoint *endpoint, struct bw_frame_queue *queue)
{
    struct tcp_endpoint *tcp = (struct tcp_endpoint *)endpoint;
    return move_frames(tcp, &tcp->in, queue);
}

/* A close discards what the kernel has yet to send, if anything is left unread. */
static byway_status tcp_poll(struct bw_endpoint *endpoint, bw_time now, bool *flushed)
{
    struct tcp_endpoint *tcp = (struct tcp_endpoint *)endpoint;
    (void)now;
    *flushed = bw_socket_is_flushed(tcp->socket) &&
               (!tcp->out.stripes || bw_stripes_are_flushed(tcp->out.stripes));
    /* A sender that has no more to send would not learn of it otherwise. */
    int error = bw_socket_loss(tcp->socket);
    if (!error && tcp->out.stripes)
        error = bw_stripes_loss(tcp->out.stripes);
    return error ? bw_socket_fail(error) : BYWAY_OK;
}

/* While a striped piece is on its way, news on the first socket would complete nothing. */
static unsigned tcp_arm(struct bw_endpoint *endpoint, bool sending, bool receiving,
                        struct pollfd fds[BW_ENDPOINT_FDS])
{
    struct tcp_endpoint *tcp = (struct tcp_endpoint *)endpoint;
    const struct flow *flows[] = {sending ? &tcp->out : NULL, receiving ? &tcp->in : NULL};
    unsigned count = 0;
    for (size_t i = 0; i < BW_COUNT(flows); i++) {
        int fd = flows[i] ? tcp->socket : -1;
        if (flows[i] && flows[i]->stripes)
            bw_stripes_choose_wait(flows[i]->stripes, &fd);
        if (fd < 0)
            continue;
        if (!count || fds[0].fd != fd)
            fds[count++] = (struct pollfd){.fd = fd};
        fds[count - 1].events |= flows[i]->sending ? POLLOUT : POLLIN;
    }
    return count;
}

static void tcp_close(struct bw_endpoint *endpoint)
{
    struct tcp_endpoint *tcp = (struct tcp_endpoint *)endpoint;
    bw_stripes_destroy(tcp->out.stripes);
    bw_stripes_destroy(tcp->in.stripes);
    bw_socket_close(&tcp->socket);
    free(tcp);
}

static const struct bw_endpoint_ops ops = {.send = tcp_send,
                                           .receive = tcp_receive,
                                           .send_frames = tcp_send_frames,
                                           .receive_frames = tcp_receive_frames,
                                           .poll = tcp_poll,
                                           .arm = tcp_arm,
                                           .close = tcp_close};

byway_status bw_tcp_endpoint(int *socket, struct bw_endpoint **endpoint)
{
    struct tcp_endpoint *made = malloc(sizeof *made + READ_AHEAD);
    if (!made)
        return bw_fail_memory();
    *made = (struct tcp_endpoint){
        .endpoint = {.ops = &ops, .path = BYWAY_PATH_TCP}, .socket = *socket, .out.sending = true};
    *socket = -1;
    *endpoint = &made->endpoint;
    return BYWAY_OK;
}

void bw_tcp_allow_stripes(struct bw_endpoint *endpoint, const struct bw_tcp_terms *terms)
{
    ((struct tcp_endpoint *)endpoint)->terms = *terms;
}

static struct bw_stripes *stripes_of(struct bw_endpoint *endpoint, bool sending)
{
    struct tcp_endpoint *tcp = (struct tcp_endpoint *)endpoint;
    if (!endpoint || endpoint->ops != &ops)
        return NULL;
    return sending ? tcp->out.stripes : tcp->in.stripes;
}

bool bw_tcp_add_socket(struct bw_endpoint *endpoint, bool sending, int socket)
{
    struct bw_stripes *stripes = stripes_of(endpoint, sending);
    return stripes && bw_stripes_add_socket(stripes, socket);
}

void bw_tcp_end_dialling(struct bw_endpoint *endpoint)
{
    struct bw_stripes *stripes = stripes_of(endpoint, false);
    if (stripes)
        bw_stripes_confirm(stripes);
}
