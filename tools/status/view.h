/* What byway-status knows of the jobs at one moment. Times are in seconds. */
#ifndef BW_TOOLS_STATUS_VIEW_H
#define BW_TOOLS_STATUS_VIEW_H

#include <sys/types.h>

#include "tools/common/cli.h"
#include "transport/monitor/status_format.h"
#include "transport/monitor/status_socket.h"

/* A wait this long leads the diagnosis, and is held against a link if no rank is late. */
#define BW_LONG_WAIT 1.0

/* In the order in which they are shown. */
enum bw_state {
    BW_STATE_DEAD,
    BW_STATE_SILENT,
    BW_STATE_UNREACHED,
    BW_STATE_NOT_POSTED,
    BW_STATE_STREAM_BUSY,
    BW_STATE_WAITING,
    BW_STATE_MOVING,
    BW_STATE_IDLE,
    BW_STATE_LEFT,
};

extern const char *const bw_state_words[];
extern const struct bw_cli bw_status_cli;

/* Processes and groups begin with this. Root can hear from several users, and keeps them apart. */
struct bw_view_key {
    uint64_t id;
    uint64_t uid;
};

struct bw_view_process {
    struct bw_view_key key;
    struct bw_view_process *next;
    struct bw_view_rank *ranks;     /* those of one group are together */
    pid_t local_pid;                /* if it is on this host, and in this pid namespace */
    struct bw_status_socket socket; /* open if it is on this host */
    struct bw_view_process *via;    /* the local process by which its answer came */
    struct bw_message *answer;
    unsigned questions; /* in this round */
    bool asked;
    bool chosen;
};

struct bw_view_call {
    char text[160]; /* empty if there is none */
    uint64_t collective;
    double seconds;
    double stalled;
};

struct bw_view_rank {
    struct bw_view_group *group;
    struct bw_view_process *process;
    struct bw_view_rank *next; /* of its process */
    int rank;
    int label;
    int pid;
    char host[128]; /* printable */
    /* These lie in its process's answer. NULL if it has not answered. */
    const struct bw_status_rank *report;
    const struct bw_status_peer *peers;
    bool *tried; /* for each of those: a question has been sent over the link */

    /* analyse.c */
    enum bw_state state;
    struct bw_view_call call;     /* that its state is about */
    struct bw_view_call wait;     /* that it has been in for some time */
    struct bw_view_rank *blocker; /* whom that waits for, or NULL */
    struct bw_view_call wanted;   /* that has been waited for longest */
    struct bw_view_rank *waiter;  /* who has done that, or NULL */
    bool has_posted;              /* the wanted call */
    struct bw_view_rank *slow_to; /* the other end of a link that holds a call up */
    bool is_cause;                /* it is among its group's `waiting_for` */
    /* One of the ranks that have this process and GPU, which stands for them all. */
    struct bw_view_rank *worker;
    bool visited;

    /* stragglers.c */
    double made_wait;
    double share;   /* of the recent time, for which it has done so more than is usual */
    bool is_proved; /* that is more than sampling could give by chance */
    double balance; /* a worker's: recent waiting that it has caused, less its own */
    struct bw_view_rank *worst; /* a worker's rank with the largest share */
};

struct bw_view_pair {
    const struct bw_view_rank *ends[2];
    const struct bw_status_peer *record;
    const char *cause;
};

struct bw_view_group {
    struct bw_view_key key;
    struct bw_view_group *next;
    char id[17];
    int size;
    struct bw_view_rank *ranks;
    bool asked; /* for its members */
    bool has_members;
    char error[BW_ERROR_MAX]; /* printable; empty unless it has failed */
    int cause_count;
    struct bw_view_pair *pairs; /* the degraded ones */
    size_t pair_count;
};

struct bw_view {
    struct bw_view_process *processes;
    struct bw_view_group *groups;       /* the largest first */
    void *trees[2];                     /* of those two, for tsearch() */
    double span;                        /* from the first question to the last answer */
    struct bw_view_rank *stragglers[5]; /* the worst first; NULL after the last */
    char diagnosis[2 * BW_ERROR_MAX];
};

#define BW_EACH_GROUP(group, view) \
    for (struct bw_view_group * (group) = (view)->groups; (group); (group) = (group)->next)

#define BW_EACH_RANK(rank, group)                                                                \
    for (struct bw_view_rank * (rank) = (group)->ranks; (rank) < (group)->ranks + (group)->size; \
         (rank)++)

#define BW_EACH_RECORD(record, rank)                            \
    for (const struct bw_status_peer *(record) = (rank)->peers; \
         (rank)->report && (record) < (rank)->peers + (rank)->report->peer_count; (record)++)

/* Zeroed. It ends the program if there is no memory, and so do the next two. */
void *bw_view_allocate(size_t count, size_t size);

/* Each finds one, or adds it. */
struct bw_view_process *bw_view_process(struct bw_view *view, struct bw_view_key key);
struct bw_view_group *bw_view_group(struct bw_view *view, struct bw_view_key key, int size);

/* What the first rank has said of the second: all zeros if it has said nothing. */
const struct bw_status_peer *bw_view_record(const struct bw_view_rank *rank,
                                            const struct bw_view_rank *peer);

/* A process of this host that has not answered, and whose groups nobody else has told of. */
static inline bool bw_view_is_unanswered(const struct bw_view_process *process)
{
    return process->chosen && process->socket.sock.fd >= 0 && !process->answer && !process->ranks;
}

void bw_view_drop_group(struct bw_view_group **link);
void bw_view_free(struct bw_view *view);

/* The steps, in order. With a pid other than 0, the first keeps only the jobs of that process and
 * of its descendants. */
byway_status bw_view_gather(struct bw_view *view, pid_t pid);
void bw_view_analyse(struct bw_view *view);
void bw_view_find_stragglers(struct bw_view *view);
void bw_view_diagnose(struct bw_view *view);

void bw_view_print_text(const struct bw_view *view);
void bw_view_print_json(const struct bw_view *view);
void bw_view_print_prometheus(const struct bw_view *view);

/* "ranks 0 and 1 use tcp in place of rdma" */
#define BW_PAIR_TEXT 160
const char *bw_view_pair_text(const struct bw_view_pair *pair, char text[BW_PAIR_TEXT]);

#endif
