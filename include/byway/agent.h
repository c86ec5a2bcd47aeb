/*
 * One-sided transfers between agents that come and go.
 *
 * An agent registers memory, and passes its address and the memory's key to another. That one
 * connects, imports the key, and then puts and gets. The target makes no call meanwhile.
 *
 * Every call may be made from any thread, except that the one that frees a handle must be the last
 * on it. A call that is refused for its arguments changes nothing.
 *
 * BYWAY_ERR_LENT means that a GPU or a peer may still touch the memory concerned: do not free it or
 * use it for anything else. After any other outcome of a transfer, its local pieces are not touched
 * again, and nothing more is written for it in this process.
 */
#ifndef BYWAY_AGENT_H
#define BYWAY_AGENT_H

#include <byway/group.h>

#define BYWAY_PIECES_MAX 1048576 /* in a transfer */
#define BYWAY_NOTIFICATION_MAX 1048576
#define BYWAY_NAME_MAX 128 /* with the terminator */

typedef struct byway_agent byway_agent;
typedef struct byway_peer byway_peer;     /* a connection from an agent to another */
typedef struct byway_region byway_region; /* registered memory: the agent's own, or a peer's */
typedef struct byway_table byway_table;
typedef struct byway_transfer byway_transfer;

/* Where an agent listens, and its secret. Pass the bytes on privately. */
typedef struct byway_address {
    unsigned char bytes[128];
} byway_address;

/* Lets a peer reach one region. Pass the bytes on as privately. */
typedef struct byway_key {
    unsigned char bytes[32];
} byway_key;

/* What its pointers lead to is read only during the call, except for `gpu_context`. */
typedef struct byway_agent_options {
    size_t size;
    const char *name; /* for messages and notifications; NULL means "host:pid" */
    /* These three are as in byway_group_options, except that BYWAY_GPU_AUTO is refused. */
    int gpu;
    const char *policy_file;
    void *gpu_context;
    /* In seconds, as in byway_group_options. */
    struct {
        double connect;   /* for a peer to answer a connect or an import */
        double probe;     /* for one trial of a path */
        double stall;     /* for a GPU to let go of memory, after which that stays lent */
        double peer;      /* for a peer's heartbeat, after which the connection fails */
        double operation; /* for a transfer that has no timeout of its own */
    } timeouts;
} byway_agent_options;

#define BYWAY_AGENT_OPTIONS_INIT \
    BYWAY_SIZED_(byway_agent_options, NULL, BYWAY_GPU_NONE, NULL, NULL, {0, 0, 0, 0, 0})

/* Starts to listen. NULL options mean the defaults: an agent for host memory alone. */
BYWAY_API byway_status byway_agent_create(const byway_agent_options *options, byway_agent **agent);

/*
 * Disconnects every peer, withdraws every key, and frees the handles of the agent, its peers and
 * its regions. Tables and transfers are the caller's to free, before or after. BYWAY_ERR_LENT: the
 * handles are freed, but the registered memory stays lent for good. NULL is accepted.
 */
BYWAY_API byway_status byway_agent_destroy(byway_agent *agent);

BYWAY_API byway_status byway_agent_address(const byway_agent *agent, byway_address *address);

/*
 * Connects to the agent at `address`, which may be this one. It chooses and proves the path as a
 * group does, and blocks until then. Only this agent starts transfers on the connection.
 */
BYWAY_API byway_status byway_peer_connect(byway_agent *agent, const byway_address *address,
                                          byway_peer **peer);

/*
 * Cancels the peer's transfers, and frees its handle and those of the regions imported from it. It
 * does not wait for the peer. BYWAY_ERR_LENT: one of those transfers has that status. NULL is
 * accepted.
 */
BYWAY_API byway_status byway_peer_disconnect(byway_peer *peer);

/* BYWAY_OK, or the failure that has ended the connection, with its text in byway_last_error(). A
 * transfer that is cancelled, refused or late does not end it. */
BYWAY_API byway_status byway_peer_status(byway_peer *peer);

/* As byway_group_path() and byway_group_reason(). The strings last as long as the handle. */
BYWAY_API byway_status byway_peer_path(byway_peer *peer, byway_path *path);
BYWAY_API byway_status byway_peer_reason(byway_peer *peer, byway_path path, byway_reason *reason);

/* What the holder of a key may do. With neither, a region serves only its own agent's transfers. */
#define BYWAY_READ 1u
#define BYWAY_WRITE 2u

/* Registers host memory, or device memory of the agent's GPU. It is local, and pins nothing. */
BYWAY_API byway_status byway_region_register(byway_agent *agent, void *buffer, size_t bytes,
                                             unsigned rights, byway_region **region);

BYWAY_API byway_status byway_region_key(const byway_region *region, byway_key *key);

/*
 * Withdraws the key at once, waits until no transfer, peer or GPU can touch the memory, and frees
 * the handle. BYWAY_ERR_LENT: that was not so within `seconds`. The handle then remains, for
 * calling this again. With 0 seconds it waits for the `stall` deadline.
 */
BYWAY_API byway_status byway_region_withdraw(byway_region *region, double seconds);

/* Has the peer check a key of its own, and maps the memory if the two GPUs can. It blocks until the
 * peer has answered. */
BYWAY_API byway_status byway_region_import(byway_peer *peer, const byway_key *key,
                                           byway_region **region);

/* Frees the handle of an imported region. Tables and transfers that use it go on working. NULL is
 * accepted. */
BYWAY_API byway_status byway_region_release(byway_region *region);

/* Its size, or 0 for NULL. */
BYWAY_API size_t byway_region_bytes(const byway_region *region);

typedef struct byway_piece {
    byway_region *region;
    size_t offset;
    size_t bytes;
} byway_piece;

/*
 * Checks and copies pieces once, for many transfers. Their regions are all one agent's own, or all
 * imported from one peer. A table has the rights that all of them have, and once any is withdrawn,
 * the whole table may be refused.
 */
BYWAY_API byway_status byway_table_create(const byway_piece *pieces, size_t count,
                                          byway_table **table);

/* Transfers that use it go on. NULL is accepted. */
BYWAY_API void byway_table_destroy(byway_table *table);

/* One side of a transfer: either `pieces`, or `indices` into `table`. A table without indices is
 * taken in order. The arrays are read only during the post. */
typedef struct byway_list {
    const byway_piece *pieces;
    byway_table *table;
    const uint32_t *indices;
} byway_list;

typedef struct byway_transfer_options {
    size_t size;
    double timeout; /* in seconds from the post; 0 means the `operation` deadline */
    /* Unless this is NULL, the peer gets these bytes once all of the data has crossed. */
    const void *notification;
    size_t notification_bytes;
} byway_transfer_options;

#define BYWAY_TRANSFER_OPTIONS_INIT BYWAY_SIZED_(byway_transfer_options, 0, NULL, 0)

/*
 * Each copies `count` pieces, the nth of `local` to or from the nth of `remote`, which has the same
 * size. Neither waits for the peer. The data must be ready, since no stream is followed. Pieces,
 * and transfers in flight together, are copied in no set order.
 *
 * With no pieces the lists may be NULL, which sends just the notification. `options` may be NULL.
 */
BYWAY_API byway_status byway_put(byway_peer *peer, const byway_list *local,
                                 const byway_list *remote, size_t count,
                                 const byway_transfer_options *options, byway_transfer **transfer);
BYWAY_API byway_status byway_get(byway_peer *peer, const byway_list *local,
                                 const byway_list *remote, size_t count,
                                 const byway_transfer_options *options, byway_transfer **transfer);

/*
 * BYWAY_OK from a wait, or with *done, means that the data is in place and the notification is with
 * the peer's agent. A failure leaves the destination partly written. What a failed put has sent may
 * still reach the peer's memory, until the peer withdraws the key. A failed transfer's notification
 * may arrive too, but only if all of its data has crossed.
 *
 * BYWAY_ERR_LENT gives way to the transfer's own failure if the GPU finishes later.
 */
BYWAY_API byway_status byway_transfer_test(byway_transfer *transfer, bool *done);
BYWAY_API byway_status byway_transfer_wait(byway_transfer *transfer);

/* Stops it without waiting for the peer, and returns as a wait does: BYWAY_ERR_CANCELLED, unless it
 * had ended or failed already. */
BYWAY_API byway_status byway_transfer_cancel(byway_transfer *transfer);

/* Cancels it if need be, and frees the handle. Returns BYWAY_OK or BYWAY_ERR_LENT. NULL is
 * accepted. */
BYWAY_API byway_status byway_transfer_free(byway_transfer *transfer);

/* Free it with byway_notification_free(). Later releases may append fields. */
typedef struct byway_notification {
    const char *sender; /* the name of the agent that started the transfer */
    const void *data;
    size_t bytes;
} byway_notification;

/* Takes the agent's oldest notification, waiting up to `seconds` for one. If there is none, it sets
 * *notification to NULL and succeeds. */
BYWAY_API byway_status byway_notification_take(byway_agent *agent, double seconds,
                                               byway_notification **notification);

/* NULL is accepted. */
BYWAY_API void byway_notification_free(byway_notification *notification);

#endif
