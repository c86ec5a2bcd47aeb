/*
 * A connection through a plug-in: queues of transfers, which its user posts and the worker carries
 * out. A user posts a receive only for a send that is sure to come, since a plug-in cannot cancel
 * one, and some shut down all their comms if one is closed with a request pending.
 */
#ifndef BW_TRANSPORT_LINK_PLUGIN_CONN_H
#define BW_TRANSPORT_LINK_PLUGIN_CONN_H

#include "transport/link/plugin/region.h"

#define BW_TRANSFERS BW_FRAMES

struct bw_transfer {
    struct bw_piece piece; /* in a region, and at most 1 GiB */
    int received;
    bool has_key;
    void *key;
    void *request;
};

/* One direction. Transfer n lies at n modulo BW_TRANSFERS. */
struct bw_comm {
    _Atomic uint64_t posted; /* each releases the transfers before it to the other thread */
    _Atomic uint64_t done;
    struct bw_transfer transfers[BW_TRANSFERS];

    /* The worker's. */
    struct bw_keys keys;
    uint64_t started;
    uint64_t finished;
    void *flush; /* a request, after which the transfers before `flushed` are done */
    uint64_t flushed;
};

enum bw_direction {
    BW_OUTWARD,
    BW_INWARD,
};

enum bw_duplex_state {
    BW_UNUSED,
    BW_WANTED,
    BW_LISTENING, /* the worker has filled in the own handle */
    BW_ADDRESSED, /* the user has filled in the peer's */
    BW_CONNECTED,
};

struct bw_nccl_handle {
    _Alignas(uint64_t) char bytes[BW_NCCL_HANDLE_BYTES];
};

struct bw_duplex {
    _Atomic enum bw_duplex_state state;
    struct bw_nccl_handle own;
    struct bw_nccl_handle peer;
    void *listener;
    struct bw_comm comms[2]; /* by direction */
};

/* Headers have their own comms, so that a receiver reads them ahead of the bodies. */
enum bw_duplex_use {
    BW_HEADERS,
    BW_BODIES,
    BW_LOOP, /* to this rank; it connects at its first transfer */
    BW_DUPLEXES,
};

struct bw_plugin_conn {
    struct bw_job job;
    struct bw_worker *worker;
    atomic_bool failed; /* releases the error */
    char error[BW_WHY_MAX];
    atomic_bool shelved; /* orders nothing */
    struct bw_plugin_conn *next_shelved;
    struct bw_region *trial_block; /* of one that is shelved */
    struct bw_duplex duplexes[BW_DUPLEXES];
};

byway_status bw_plugin_conn_create(struct bw_worker *worker, struct bw_plugin_conn **conn);

/* Never waits. The regions of pending transfers are destroyed afterwards. NULL is ignored. */
void bw_plugin_conn_close(struct bw_plugin_conn *conn);

/* For a connection whose trial has failed. Closing it could shut the other pairs down, so it only
 * stops. The second call closes all such, and destroys their blocks. */
void bw_plugin_conn_shelve(struct bw_plugin_conn *conn, struct bw_region *trial_block);
void bw_plugin_close_shelved(struct bw_worker *worker);

byway_status bw_plugin_conn_check(const struct bw_plugin_conn *conn);

/* Gives the comm's new count of posted transfers. bw_plugin_conn_ring() must follow. */
uint64_t bw_comm_post(struct bw_comm *comm, struct bw_piece piece);

static inline void bw_plugin_conn_ring(struct bw_plugin_conn *conn)
{
    bw_worker_post(conn->worker, &conn->job);
}

/* Copies through the plug-in. It is over when the loop's two comms have done so many transfers. */
uint64_t bw_plugin_conn_copy(struct bw_plugin_conn *conn, struct bw_piece to, struct bw_piece from);

/* Has the duplex done so many transfers each way? */
bool bw_duplex_has_done(const struct bw_duplex *duplex, uint64_t count);

static inline struct bw_transfer *bw_transfer_at(struct bw_comm *comm, uint64_t number)
{
    return &comm->transfers[number % BW_TRANSFERS];
}

static inline bool bw_comm_is_idle(const struct bw_comm *comm)
{
    return atomic_load(&comm->done) == atomic_load(&comm->posted);
}

/* Has the connection anything left to do? */
bool bw_plugin_conn_is_busy(const struct bw_plugin_conn *conn);

#endif
