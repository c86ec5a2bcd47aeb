#include "transport/recovery/watcher.h"

/* Between a dial that has failed and the next. */
#define PAUSE (100 * BW_MS)

/* A dial needs up to 1.5 s to conclude that a host has refused. */
#define SHORTEST_DIAL (2 * BW_SECOND)

static void hang_up(struct bw_watcher *watcher)
{
    if (watcher->dialling) {
        watcher->gone = bw_dial_findings(watcher->dialling).gone;
        watcher->dialled = bw_dial_end(watcher->dialling);
    }
    watcher->dialling = NULL;
    bw_control_socket_close(&watcher->sock);
    watcher->sock = BW_CONTROL_SOCKET(-1);
}

void bw_watcher_start(struct bw_watcher *watcher)
{
    if (watcher->running)
        return;
    watcher->running = true;
    watcher->sock = BW_CONTROL_SOCKET(-1);
}

void bw_watcher_stop(struct bw_watcher *watcher)
{
    if (!watcher->running)
        return;
    hang_up(watcher);
    bw_message_free(watcher->message);
    *watcher = (struct bw_watcher){watcher->access,     watcher->addresses,   watcher->ways,
                                   watcher->vote_bytes, watcher->first_limit, watcher->limit};
}

unsigned bw_watcher_fds(const struct bw_watcher *watcher, struct pollfd *fds)
{
    if (watcher->dialling)
        return bw_dial_fds(watcher->dialling, fds);
    *fds = (struct pollfd){watcher->sock.fd, POLLIN};
    return watcher->running && watcher->sock.fd >= 0;
}

static byway_status dial(struct bw_watcher *watcher)
{
    hang_up(watcher);
    if (!watcher->asking)
        watcher->silence = bw_timer_for(watcher->answered ? watcher->limit : watcher->first_limit);
    watcher->asking = true;
    watcher->redial = bw_after((bw_time)bw_max(watcher->limit / 4, SHORTEST_DIAL));
    watcher->dialling = bw_dial_begin(watcher->access, watcher->addresses, watcher->ways);
    return watcher->dialling ? BYWAY_OK : bw_fail_memory();
}

static byway_status go_on_dialling(struct bw_watcher *watcher)
{
    int fd = -1;
    watcher->look = bw_dial_continue(watcher->dialling, &fd);
    if (watcher->look)
        return BYWAY_OK;
    hang_up(watcher);
    watcher->look = INT64_MAX;
    watcher->sock.fd = fd;
    if (fd < 0) {
        watcher->redial = bw_after(PAUSE);
        return watcher->dialled == BYWAY_ERR_SYSTEM ? BYWAY_ERR_SYSTEM : BYWAY_OK;
    }
    watcher->dialled = BYWAY_OK;
    watcher->silence = bw_timer_for(watcher->limit);
    bw_control_socket_send(&watcher->sock, BW_SIGNAL(VOTE), 0); /* the next read shows a failure */
    return BYWAY_OK;
}

static byway_status receive(struct bw_watcher *watcher)
{
    struct bw_message *message = NULL;
    byway_status status = bw_control_socket_receive(&watcher->sock, 0, &message);
    if (status == BYWAY_ERR_TIMEOUT || status == BYWAY_ERR_NO_MEMORY)
        return status == BYWAY_ERR_TIMEOUT ? BYWAY_OK : status;
    if (!message || message->step != BW_STEP_VOTE ||
        (message->bytes && message->bytes != watcher->vote_bytes)) {
        bw_message_free(message);
        hang_up(watcher);
        watcher->redial = bw_after(watcher->asking ? PAUSE : 0);
        return BYWAY_OK;
    }
    bw_message_free(watcher->message);
    watcher->message = message->bytes ? message : NULL;
    if (!watcher->message)
        bw_message_free(message);
    watcher->answered = true;
    watcher->asking = false;
    watcher->redial = bw_after(watcher->limit / 4);
    return BYWAY_OK;
}

byway_status bw_watcher_step(struct bw_watcher *watcher, bool has_input)
{
    if (!watcher->running)
        return BYWAY_OK;
    /* Input comes first, since this process may have been stopped. */
    if (has_input && watcher->sock.fd >= 0) {
        BW_TRY(receive(watcher));
    } else if (!has_input && bw_now() >= watcher->redial) {
        BW_TRY(dial(watcher));
        watcher->look = 0;
    }
    if (watcher->dialling && (has_input || bw_now() >= watcher->look))
        BW_TRY(go_on_dialling(watcher));
    if (!watcher->dialling)
        watcher->look = watcher->redial;
    watcher->silent = watcher->asking && !bw_timer_look(&watcher->silence);
    return BYWAY_OK;
}
