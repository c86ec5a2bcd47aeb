#include "transport/monitor/status_socket.h"

#include <stdlib.h>
#include <string.h>
#include <sys/un.h>

#include "base/text.h"

struct bw_address bw_status_address(const char *name)
{
    struct bw_address address = {0};
    struct sockaddr_un *local = (struct sockaddr_un *)&address.storage;
    local->sun_family = AF_UNIX;
    bw_text_copy(local->sun_path + 1, sizeof local->sun_path - 1, name);
    address.length = offsetof(struct sockaddr_un, sun_path) + 1 + strlen(local->sun_path + 1);
    return address;
}

static void drop_first(struct bw_status_socket *socket)
{
    struct bw_message *first = socket->unsent.first;
    socket->unsent.first = first->next;
    socket->backlog -= bw_message_footprint(first);
    socket->written = 0;
    bw_message_free(first);
}

void bw_status_close(struct bw_status_socket *socket)
{
    bw_control_socket_close(&socket->sock);
    while (socket->unsent.first)
        drop_first(socket);
}

void bw_status_flush(struct bw_status_socket *socket)
{
    for (const struct bw_message *first; (first = socket->unsent.first);) {
        struct bw_control_message outgoing = {BW_STEP_STATUS, first->body, first->bytes};
        byway_status status = bw_control_socket_push(&socket->sock, &outgoing, 0, &socket->written);
        if (status == BYWAY_ERR_TIMEOUT)
            return;
        if (status == BYWAY_OK)
            drop_first(socket);
        else
            bw_status_close(socket);
    }
}

void bw_status_send(struct bw_status_socket *socket, const void *body, size_t bytes)
{
    struct bw_message_queue *unsent = &socket->unsent;
    if (socket->backlog >= BW_STATUS_BACKLOG_MAX)
        return;
    struct bw_message *copy = socket->sock.fd < 0 ? NULL : calloc(1, sizeof *copy);
    if (!copy || !(copy->body = malloc(bytes))) {
        free(copy);
        bw_status_close(socket);
        return;
    }
    memcpy(copy->body, body, bytes);
    copy->bytes = bytes;
    *(unsent->first ? &unsent->last->next : &unsent->first) = copy;
    unsent->last = copy;
    socket->backlog += bw_message_footprint(copy);
    bw_status_flush(socket);
}

struct bw_message *bw_status_receive(struct bw_status_socket *socket)
{
    struct bw_message *message = NULL;
    if (socket->sock.fd < 0)
        return NULL;
    socket->sock.takes_no_fds = true;
    byway_status status = bw_control_socket_receive(&socket->sock, 0, &message);
    if (status != BYWAY_OK && status != BYWAY_ERR_TIMEOUT)
        bw_status_close(socket);
    return message;
}
