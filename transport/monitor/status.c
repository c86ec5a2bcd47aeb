#include "transport/monitor/status.h"

#include <errno.h>
#include <inttypes.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/log.h"
#include "transport/group/control.h"
#include "transport/monitor/monitor.h"
#include "transport/monitor/status_format.h"
#include "transport/monitor/status_report.h"
#include "transport/monitor/status_socket.h"

#define ASKERS (BW_STATUS_FDS - 1)

/* So that an asker cannot keep the monitor from its deadlines. */
#define QUESTIONS_PER_TURN 16

/* Under the monitor's lock, while its thread runs. */
static int listener = -1;
static bw_time accepts_from;
static uint64_t accepted;
static struct asker {
    uint64_t number;
    struct bw_status_socket socket;
} askers[ASKERS];

void bw_status_start(const struct bw_peer_info *own)
{
    char name[64];
    for (struct asker *asker = askers; asker < askers + ASKERS; asker++)
        *asker = (struct asker){.socket.sock.fd = -1};
    /* Anybody can take a name that is known beforehand. */
    snprintf(name, sizeof name, BW_STATUS_PREFIX "%x-%" PRIx64 "-%" PRIx32, BW_STATUS_FORMAT,
             bw_status_process(own), randombytes_random());
    struct bw_address address = bw_status_address(name);
    if ((listener = bw_socket_listen(&address)) < 0)
        bw_log(BW_LOG_INFO, "byway-status cannot connect to this process: %s", strerror(errno));
}

void bw_status_stop(void)
{
    bw_socket_close(&listener);
    for (struct asker *asker = askers; asker < askers + ASKERS; asker++)
        bw_status_close(&asker->socket);
}

/* An asker that has yet to take its answers is not read. */
unsigned bw_status_fds(struct pollfd fds[BW_STATUS_FDS], bw_time *deadline)
{
    unsigned count = 0;
    for (const struct asker *asker = askers; asker < askers + ASKERS; asker++)
        if (asker->socket.sock.fd >= 0)
            fds[count++] = (struct pollfd){asker->socket.sock.fd,
                                           asker->socket.unsent.first ? POLLOUT : POLLIN};
    if (bw_now() >= accepts_from)
        fds[count++] = (struct pollfd){listener, POLLIN};
    else
        *deadline = bw_earlier(*deadline, accepts_from);
    return count;
}

static struct bw_peer *find_link(const struct bw_status_hop *hop, bool returning)
{
    uint32_t to = hop->ranks[!returning];
    for (byway_group *group = bw_monitor_groups(); group; group = group->monitor.next) {
        if (group->monitor.id != hop->group || (uint32_t)group->rank != hop->ranks[returning] ||
            to >= (uint32_t)group->ranks)
            continue;
        struct bw_peer *peer = &group->peers[to];
        return atomic_load(&peer->control.linked) && bw_is_present(peer) ? peer : NULL;
    }
    return NULL;
}

/* The tool relays only through processes that have just answered. The last of a route may be
 * stopped, though, and questions must leave it room for goodbyes and notices. */
static void pass_on(struct bw_status_route *route, size_t bytes)
{
    const struct bw_status_hop *hops = (const void *)(route + 1);
    uint32_t at = route->travelled++;
    bool returning = at >= route->hop_count;
    struct bw_peer *peer =
        find_link(&hops[returning ? 2 * route->hop_count - 1 - at : at], returning);
    if (peer && bw_mux_backlog(peer->control.channel) < BW_STATUS_BACKLOG_MAX &&
        (at + 1 != route->hop_count || bw_mux_has_room(peer->control.channel)))
        bw_control_offer(peer, &(struct bw_control_message){BW_STEP_STATUS, route, bytes});
}

static void send_on(struct bw_status_route *route, size_t bytes)
{
    if (route->travelled < 2 * route->hop_count) {
        pass_on(route, bytes);
        return;
    }
    for (struct asker *asker = askers; asker < askers + ASKERS; asker++)
        if (asker->number == route->asker)
            bw_status_send(&asker->socket, route, bytes);
}

static void answer(const struct bw_status_route *question, size_t route_bytes)
{
    char *text = NULL;
    size_t bytes = 0;
    FILE *out = open_memstream(&text, &bytes);
    if (!out)
        return;
    fwrite(question, route_bytes, 1, out);
    if (question->members_of)
        bw_status_write_members(out, question->members_of);
    else
        bw_status_write_ranks(out);
    bool whole = !ferror(out);
    if (!fclose(out) && whole && text)
        send_on((struct bw_status_route *)text, bytes);
    free(text);
}

void bw_status_relay(struct bw_message *message)
{
    struct bw_status_route *route = message->body;
    size_t route_bytes = bw_status_route_bytes(message);
    if (route_bytes && route->travelled == route->hop_count)
        answer(route, route_bytes);
    else if (route_bytes)
        send_on(route, message->bytes);
}

static void serve(struct asker *asker)
{
    struct bw_status_socket *socket = &asker->socket;
    struct bw_message *message;
    bw_status_flush(socket);
    for (unsigned turn = 0; turn < QUESTIONS_PER_TURN && !socket->unsent.first &&
                            (message = bw_status_receive(socket));
         turn++) {
        struct bw_status_route *route = message->body;
        if (bw_status_route_bytes(message) == message->bytes && message->bytes &&
            !route->travelled) {
            route->asker = asker->number;
            bw_status_relay(message);
        } else {
            bw_status_close(socket);
        }
        bw_message_free(message);
    }
}

static void admit(void)
{
    struct ucred peer;
    int fd = bw_socket_accept(listener);
    if (fd < 0) { /* without a descriptor to spare, the listener stays readable */
        accepts_from = errno == EAGAIN ? 0 : bw_after(BW_SECOND);
        return;
    }
    if (!bw_socket_peer(fd, &peer) || (peer.uid && peer.uid != geteuid())) {
        bw_socket_close(&fd);
        return;
    }
    struct asker *place = askers;
    for (struct asker *asker = askers; asker < askers + ASKERS && place->socket.sock.fd >= 0;
         asker++)
        if (asker->socket.sock.fd < 0 || asker->number < place->number)
            place = asker;
    bw_status_close(&place->socket);
    *place = (struct asker){++accepted, {BW_CONTROL_SOCKET(fd)}};
}

void bw_status_serve(const struct pollfd *fds, unsigned count)
{
    for (const struct pollfd *fd = fds; fd < fds + count; fd++) {
        if (fd->revents && fd->fd == listener)
            admit();
        for (struct asker *asker = askers; fd->revents && asker < askers + ASKERS; asker++)
            if (asker->socket.sock.fd == fd->fd)
                serve(asker);
    }
}
