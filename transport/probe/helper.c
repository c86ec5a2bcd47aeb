#include "transport/probe/helper.h"

#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/folder.h"
#include "transport/bootstrap/socket.h"
#include "transport/layout.h"
#include "transport/link/pattern.h"

#define PROGRAM "byway-probe"

/* Short enough for one thread to keep the timers of two helpers. */
#define MOMENT (BW_TIMER_GAP / 4)

/* For a helper whose trial is overdue to say that its GPU is not the cause. */
#define LAST_WORD (250 * BW_MS)

/* Paths are relative, so that an installation can be moved. */
static byway_status find_program(char path[PATH_MAX])
{
    static const char *const places[] = {"byway", BW_HELPER_FROM_BINDIR, "tools", "."};
    char folder[PATH_MAX];
    BW_TRY(bw_own_folder(folder));
    for (size_t i = 0; i < BW_COUNT(places); i++)
        if (snprintf(path, PATH_MAX, "%s/%s/" PROGRAM, folder, places[i]) < PATH_MAX &&
            !access(path, X_OK))
            return BYWAY_OK;
    return bw_fail(BYWAY_ERR_SYSTEM, PROGRAM " is not installed under %s", folder);
}

/* The helper must load the rank's own runtime, which may be inside a Python package. */
static byway_status spawn(const char *path, byway_vendor vendor, int socket, pid_t *pid)
{
    const struct bw_device_ops *ops = bw_device_ops_for(vendor);
    const char *runtime = ops && ops->runtime_file ? ops->runtime_file() : NULL;
    char *arguments[] = {PROGRAM, "--serve", (char *)runtime, NULL};
    posix_spawn_file_actions_t actions;
    int error = posix_spawn_file_actions_init(&actions);
    if (!error) {
        error = posix_spawn_file_actions_adddup2(&actions, socket, BW_HELPER_FD);
        if (!error)
            error = posix_spawn(pid, path, &actions, NULL, arguments, environ);
        posix_spawn_file_actions_destroy(&actions);
    }
    errno = error;
    return error ? bw_fail_errno("cannot run %s", path) : BYWAY_OK;
}

static byway_status launch(struct bw_helper *helper)
{
    char path[PATH_MAX];
    int sockets[2];
    pid_t pid = 0;
    BW_TRY(find_program(path));
    BW_TRY(bw_socket_pair(sockets));
    byway_status status = spawn(path, helper->gpu.vendor, sockets[1], &pid);
    bw_socket_close(&sockets[1]);
    if (status != BYWAY_OK) {
        bw_socket_close(&sockets[0]);
        return status;
    }
    helper->pid = pid;
    helper->partner = -1;
    helper->sock = BW_CONTROL_SOCKET(sockets[0]);
    return bw_control_socket_send(&helper->sock, &BW_CONTROL_MESSAGE(HELLO, &helper->gpu),
                                  helper->deadline);
}

static void give_up(struct bw_helper *helper, const char *why)
{
    struct bw_trial start;
    bw_trial_set(&start, BW_TRIAL_NOT_RUN, "probe-not-run", "the probe could not start on %s: %s",
                 helper->gpu.bus_id, why);
    helper->start = start;
    bw_helper_stop(helper);
}

void bw_helper_start(struct bw_helper *helper, const struct bw_config *config)
{
    if (helper->pid || helper->start.result == BW_TRIAL_NOT_RUN)
        return;
    helper->start.result = BW_TRIAL_NONE;
    /* Half, so that the group still has time to form without it. */
    helper->deadline = bw_after(config->timeouts.connect / 2);
    if (launch(helper) != BYWAY_OK)
        give_up(helper, byway_last_error());
}

bool bw_helper_started(struct bw_helper *helper)
{
    if (helper->start.result != BW_TRIAL_NONE)
        return true;
    struct bw_trial start;
    byway_status status =
        bw_control_socket_expect(&helper->sock, BW_STEP_READY, &start, sizeof start,
                                 bw_earlier(bw_after(MOMENT), helper->deadline));
    if (status == BYWAY_ERR_TIMEOUT && bw_now() < helper->deadline)
        return false;
    if (status != BYWAY_OK)
        give_up(helper, status == BYWAY_ERR_TIMEOUT ? "it got no context in time" : "it exited");
    else if (start.result != BW_TRIAL_PASSED)
        give_up(helper, start.why);
    else
        helper->start = start;
    return true;
}

void bw_helper_order(struct bw_helper *helper, const struct bw_config *config,
                     const struct bw_order *order, int socket)
{
    helper->order = *order;
    helper->partner = socket;
    helper->timer = bw_timer_for(config->timeouts.probe);
    struct bw_control_message outgoing = {BW_STEP_HELPER, order, sizeof *order, &socket, 1};
    /* If this fails the helper is gone, which the wait for its answer finds. */
    bw_control_socket_send(&helper->sock, &outgoing, bw_after(config->timeouts.probe));
}

/* Both helpers see the end of their socket, even if one of them cannot close it. */
static void part(struct bw_helper *helper)
{
    if (helper->partner >= 0)
        shutdown(helper->partner, SHUT_RDWR);
    bw_socket_close(&helper->partner);
}

bool bw_helper_finished(struct bw_helper *helper, struct bw_trial *trial)
{
    const char *own = helper->gpu.bus_id;
    const char *peer = helper->order.peer.bus_id;
    bw_time left = bw_timer_look(&helper->timer);
    byway_status status = bw_control_socket_expect(
        &helper->sock, BW_STEP_TRIAL, trial, sizeof *trial, bw_after(bw_earlier(left, MOMENT)));
    if (status == BYWAY_ERR_TIMEOUT && left)
        return false;
    /* A helper that only waits for its partner, which may be paused, has seen no hang. */
    if (status == BYWAY_ERR_TIMEOUT && helper->partner >= 0) {
        part(helper);
        helper->timer = bw_timer_for(LAST_WORD);
        return false;
    }
    bw_socket_close(&helper->partner);
    if (status == BYWAY_ERR_TIMEOUT)
        bw_trial_set(trial, BW_TRIAL_FAILED, "hang",
                     "a trial copy between %s and %s hung: it had not finished by the `probe` "
                     "deadline",
                     own, peer);
    else if (status != BYWAY_OK)
        bw_trial_set(trial, BW_TRIAL_FAILED, "probe-crashed",
                     "the probe on %s crashed while it was trying %s", own, peer);
    if (trial->result != BW_TRIAL_PASSED) /* its context can no longer be trusted */
        bw_helper_stop(helper);
    return true;
}

/* Also true if the application has reaped it, or ignores SIGCHLD. */
static bool reaped(void *pid)
{
    return waitpid(*(pid_t *)pid, NULL, WNOHANG) != 0;
}

void bw_helper_stop(struct bw_helper *helper)
{
    if (!helper->pid)
        return;
    /* Only a child that has not been reaped is sure to still own its id. */
    if (!reaped(&helper->pid)) {
        kill(helper->pid, SIGKILL);
        /* One that is stuck in the driver may never die, and is abandoned. */
        bw_wait_until(reaped, &helper->pid, bw_after(2 * BW_SECOND));
    }
    part(helper);
    bw_control_socket_close(&helper->sock);
    helper->pid = 0;
}
