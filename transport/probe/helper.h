/*
 * The probe's helper process, from its parent's side. A broken link can wedge a GPU context, and
 * GPU work cannot be cancelled, so trials run in a process that can be killed and abandoned.
 */
#ifndef BW_TRANSPORT_PROBE_HELPER_H
#define BW_TRANSPORT_PROBE_HELPER_H

#include <sys/types.h>

#include "policy/policy.h"
#include "transport/bootstrap/control_socket.h"

/* The helper finds its parent's socket here. It is told its GPU (HELLO), and answers with a trial
 * that has passed if it is ready (READY). Each order (HELPER) then gets a trial (TRIAL). */
#define BW_HELPER_FD 3

/* It comes with a socket to the helper on the other GPU. */
struct bw_order {
    struct bw_gpu_id peer;
    bool leads;
};

struct bw_helper {
    struct bw_gpu_id gpu;
    pid_t pid; /* 0 while there is none */
    struct bw_control_socket sock;
    struct bw_trial start; /* BW_TRIAL_NONE while it is starting, then whether it did */
    bw_time deadline;      /* for that */
    struct bw_order order;
    struct bw_timer timer; /* of the trial, which a pause of this rank stops too */
    int partner;           /* its socket to the other helper, or -1 once the trial is overdue */
};

/* Starts the process if there is none, without waiting. One that could not start stays that way. */
void bw_helper_start(struct bw_helper *helper, const struct bw_config *config);

/* Each of these two waits a moment at most, and is true once it has the answer. */
bool bw_helper_started(struct bw_helper *helper);
bool bw_helper_finished(struct bw_helper *helper, struct bw_trial *trial);

/* Begins a trial, and its deadline. It takes `socket` over. */
void bw_helper_order(struct bw_helper *helper, const struct bw_config *config,
                     const struct bw_order *order, int socket);

void bw_helper_stop(struct bw_helper *helper);

/* The helper's own side: serves orders until its parent goes. Returns the exit status. */
int bw_helper_serve(void);

#endif
