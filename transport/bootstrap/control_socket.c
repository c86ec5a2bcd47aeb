#include "transport/bootstrap/control_socket.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "base/text.h"
#include "transport/bootstrap/socket.h"

#define BODY_MAX (64 * BW_MIB)

union fd_space {
    struct cmsghdr align;
    char bytes[CMSG_SPACE(BW_EXPORT_PIECES * sizeof(int))];
};

static const char *step_name(unsigned step)
{
#define STEP_TEXT(name) #name,
    static const char *const names[] = {BW_STEPS(STEP_TEXT)};
    return step < BW_COUNT(names) ? names[step] : "unknown";
}

/* Waits a while, or gives false at the deadline, which a pause of this process puts off. */
static bool await_socket(int fd, short event, bw_time *deadline)
{
    bw_time start = bw_now();
    if (start >= *deadline)
        return false;
    bool paused = bw_socket_is_paused(fd);
    bw_time until = bw_earlier(*deadline, start + (paused ? BW_SOCKET_PAUSE : BW_TIMER_GAP));
    bw_wait_fds(&(struct pollfd){.fd = paused ? -1 : fd, .events = event}, 1, until);
    bw_time overslept = bw_now() - until;
    if (overslept > BW_TIMER_GAP)
        *deadline += bw_earlier(overslept, INT64_MAX - *deadline);
    return true;
}

/* After a call that moved nothing: waits for another try, or says why not. */
static byway_status await_retry(int fd, short event, bw_time *deadline)
{
    if (errno != EAGAIN && errno != EINTR)
        return bw_socket_fail(errno);
    if (!*deadline || !await_socket(fd, event, deadline))
        return bw_fail(BYWAY_ERR_TIMEOUT, "no answer came in time");
    return BYWAY_OK;
}

static void attach_fds(struct msghdr *packet, union fd_space *space,
                       const struct bw_control_message *outgoing)
{
    size_t bytes = outgoing->fd_count * sizeof(int);
    memset(space, 0, sizeof *space);
    packet->msg_control = space;
    packet->msg_controllen = CMSG_SPACE(bytes);
    space->align = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(bytes), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(space->bytes + CMSG_LEN(0), outgoing->fds, bytes);
}

byway_status bw_control_socket_push(struct bw_control_socket *sock,
                                    const struct bw_control_message *outgoing, uint32_t channel,
                                    size_t *written)
{
    struct bw_message_header header = {outgoing->step, channel, sock->sent,
                                       (uint32_t)outgoing->bytes};
    while (*written < sizeof header + outgoing->bytes) {
        size_t of_header = bw_min(*written, sizeof header);
        size_t of_body = *written - of_header;
        struct iovec parts[2] = {
            {(char *)&header + of_header, sizeof header - of_header},
            {(void *)((uintptr_t)outgoing->body + of_body), outgoing->bytes - of_body}};
        struct msghdr packet = {.msg_iov = parts, .msg_iovlen = 2};
        union fd_space space;
        if (outgoing->fd_count && !*written)
            attach_fds(&packet, &space, outgoing);
        ssize_t sent = bw_socket_send(sock->fd, &packet);
        if (sent < 0)
            return await_retry(sock->fd, POLLOUT, &(bw_time){0});
        *written += sent;
    }
    sock->sent++;
    return BYWAY_OK;
}

byway_status bw_control_socket_send(struct bw_control_socket *sock,
                                    const struct bw_control_message *outgoing, bw_time deadline)
{
    size_t written = 0;
    byway_status status;
    do
        status = bw_control_socket_push(sock, outgoing, 0, &written);
    while (status == BYWAY_ERR_TIMEOUT && await_socket(sock->fd, POLLOUT, &deadline));
    if (status != BYWAY_OK && written) /* half a message: nothing can follow it */
        bw_socket_shut(sock->fd);
    return status;
}

static void keep_fds(struct msghdr *packet, struct bw_message *message)
{
    for (struct cmsghdr *part = CMSG_FIRSTHDR(packet); part; part = CMSG_NXTHDR(packet, part)) {
        if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS)
            continue;
        for (size_t at = CMSG_LEN(0); at < part->cmsg_len; at += sizeof(int)) {
            int fd;
            memcpy(&fd, (char *)part + at, sizeof fd);
            if (message && message->fd_count < BW_EXPORT_PIECES)
                message->fds[message->fd_count++] = bw_fd_above_standard(fd);
            else
                close(fd);
        }
    }
}

/* Reads until `bytes` lie at `to`, which stands `start` bytes into the message. It never reads past
 * them, so descriptors stay with the message that they were sent with. */
static byway_status fill(struct bw_control_socket *sock, void *to, size_t start, size_t bytes,
                         bw_time deadline)
{
    while (sock->got < start + bytes) {
        union fd_space space;
        struct iovec part = {(char *)to + (sock->got - start), start + bytes - sock->got};
        struct msghdr packet = {.msg_iov = &part,
                                .msg_iovlen = 1,
                                .msg_control = &space,
                                .msg_controllen = sizeof space};
        bool takes_no_fds = sock->takes_no_fds;
        ssize_t got = takes_no_fds ? bw_socket_receive_bytes(sock->fd, part)
                                   : bw_socket_receive(sock->fd, &packet);
        if (got == 0)
            errno = EPIPE;
        else if (got < 0 && (errno == ECONNRESET || errno == ECONNABORTED))
            sock->was_reset = !bw_socket_is_local(sock->fd);
        if (got <= 0) {
            BW_TRY(await_retry(sock->fd, POLLIN, &deadline));
            continue;
        }
        if (!takes_no_fds)
            keep_fds(&packet, sock->partial);
        sock->got += got;
    }
    return BYWAY_OK;
}

static byway_status read_header(struct bw_control_socket *sock, bw_time deadline)
{
    const struct bw_message_header *header = &sock->header;
    BW_TRY(fill(sock, &sock->header, 0, sizeof *header, deadline));
    if (header->sequence != sock->received || header->bytes > BODY_MAX)
        return bw_fail(BYWAY_ERR_MISMATCH,
                       "control message %u was due, but number %u came (step %s, %u bytes)",
                       sock->received, header->sequence, step_name(header->step), header->bytes);
    return BYWAY_OK;
}

byway_status bw_control_socket_skip(struct bw_control_socket *sock)
{
    char scratch[4 * BW_KIB];
    BW_TRY(read_header(sock, 0));
    for (size_t end = sizeof sock->header + sock->header.bytes; sock->got < end;)
        BW_TRY(fill(sock, scratch, sock->got, bw_min(end - sock->got, sizeof scratch), 0));
    bw_message_free(sock->partial);
    sock->partial = NULL;
    sock->got = 0;
    sock->received++;
    return BYWAY_OK;
}

byway_status bw_control_socket_receive(struct bw_control_socket *sock, bw_time deadline,
                                       struct bw_message **message)
{
    if (!sock->partial)
        sock->partial = calloc(1, sizeof *sock->partial);
    struct bw_message *partial = sock->partial;
    if (!partial)
        return bw_fail_memory();
    const struct bw_message_header *header = &sock->header;
    BW_TRY(read_header(sock, deadline));
    if (!partial->body)
        partial->body = calloc(1, header->bytes + 1);
    if (!partial->body)
        return bw_fail_memory();
    BW_TRY(fill(sock, partial->body, sizeof *header, header->bytes, deadline));
    partial->step = header->step;
    partial->channel = header->channel;
    partial->bytes = header->bytes;
    sock->partial = NULL;
    sock->got = 0;
    sock->received++;
    *message = partial;
    return BYWAY_OK;
}

byway_status bw_message_open(const struct bw_message *message, enum bw_step step, void *body,
                             size_t bytes)
{
    if (message->step == BW_STEP_NOTICE && message->bytes == sizeof(struct bw_notice)) {
        const struct bw_notice *notice = message->body;
        byway_status status = notice->status == BYWAY_OK ? BYWAY_ERR_PEER : notice->status;
        return bw_fail(status, "%.*s", (int)sizeof notice->text, notice->text);
    }
    if (message->step != step || message->bytes != bytes)
        return bw_fail(BYWAY_ERR_MISMATCH,
                       "this side is at step %s (%zu bytes), but the other is at %s (%zu bytes)",
                       step_name(step), bytes, step_name(message->step), message->bytes);
    if (bytes)
        memcpy(body, message->body, bytes);
    return BYWAY_OK;
}

byway_status bw_control_socket_expect(struct bw_control_socket *sock, enum bw_step step, void *body,
                                      size_t bytes, bw_time deadline)
{
    struct bw_message *message;
    BW_TRY(bw_control_socket_receive(sock, deadline, &message));
    byway_status status = bw_message_open(message, step, body, bytes);
    bw_message_free(message);
    return status;
}

byway_status bw_message_take_fds(struct bw_message *message, struct bw_export *shared)
{
    unsigned expected = shared->fd_count;
    shared->fd_count = 0;
    if (message->fd_count != expected)
        return bw_fail(BYWAY_ERR_SYSTEM, "only %u of %u descriptors arrived; raise `ulimit -n`",
                       message->fd_count, expected);
    memcpy(shared->fds, message->fds, expected * sizeof(int));
    shared->fd_count = expected;
    message->fd_count = 0;
    return BYWAY_OK;
}

void bw_notice_fill(struct bw_notice *notice, byway_status status)
{
    *notice = (struct bw_notice){.status = status};
    bw_text_copy(notice->text, sizeof notice->text, byway_last_error());
}

byway_status bw_notice_raise(const struct bw_notice *notice)
{
    if (notice->status != BYWAY_OK)
        bw_error_set("%.*s", (int)sizeof notice->text, notice->text);
    return notice->status;
}

void bw_message_free(struct bw_message *message)
{
    if (!message)
        return;
    for (unsigned i = 0; i < message->fd_count; i++)
        if (message->fds[i] >= 0)
            close(message->fds[i]);
    free(message->body);
    free(message);
}

void bw_control_socket_close(struct bw_control_socket *sock)
{
    bw_socket_close(&sock->fd);
    bw_message_free(sock->partial);
    sock->partial = NULL;
}
