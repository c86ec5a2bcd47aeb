#include "transport/link/plugin/conn.h"

#include <stdlib.h>

#include "base/text.h"

#define EACH_DUPLEX(duplex, conn)                                                           \
    for (__auto_type(duplex) = (conn)->duplexes; (duplex) < (conn)->duplexes + BW_DUPLEXES; \
         (duplex)++)

static bool is_borrowed(const struct bw_piece *piece)
{
    return !bw_plugin_region(piece->region)->is_block;
}

uint64_t bw_comm_post(struct bw_comm *comm, struct bw_piece piece)
{
    uint64_t number = atomic_load_explicit(&comm->posted, memory_order_relaxed);
    if (is_borrowed(&piece))
        atomic_fetch_add(&((struct bw_worker *)piece.region->nics)->borrowed, 1);
    *bw_transfer_at(comm, number) = (struct bw_transfer){piece};
    atomic_store_explicit(&comm->posted, number + 1, memory_order_release);
    return number + 1;
}

uint64_t bw_plugin_conn_copy(struct bw_plugin_conn *conn, struct bw_piece to, struct bw_piece from)
{
    struct bw_duplex *loop = &conn->duplexes[BW_LOOP];
    if (atomic_load(&loop->state) == BW_UNUSED)
        atomic_store(&loop->state, BW_WANTED);
    bw_comm_post(&loop->comms[BW_INWARD], to);
    return bw_comm_post(&loop->comms[BW_OUTWARD], from);
}

bool bw_duplex_has_done(const struct bw_duplex *duplex, uint64_t count)
{
    return atomic_load(&duplex->comms[BW_OUTWARD].done) >= count &&
           atomic_load(&duplex->comms[BW_INWARD].done) >= count;
}

byway_status bw_plugin_conn_check(const struct bw_plugin_conn *conn)
{
    return atomic_load(&conn->failed) ? bw_fail(BYWAY_ERR_SYSTEM, "%s", conn->error) : BYWAY_OK;
}

bool bw_plugin_conn_is_busy(const struct bw_plugin_conn *conn)
{
    bool busy = false;
    EACH_DUPLEX(duplex, conn)
    {
        enum bw_duplex_state state = atomic_load(&duplex->state);
        busy |= state == BW_WANTED || state == BW_ADDRESSED ||
                !bw_comm_is_idle(&duplex->comms[0]) || !bw_comm_is_idle(&duplex->comms[1]);
    }
    return busy && !atomic_load(&conn->failed) && !atomic_load(&conn->shelved);
}

/* The rest runs on the worker. */

static byway_status connect_duplex(struct bw_plugin_conn *conn, struct bw_duplex *duplex)
{
    struct bw_session *session = &conn->worker->session;
    void **outward = &duplex->comms[BW_OUTWARD].keys.comm;
    void **inward = &duplex->comms[BW_INWARD].keys.comm;
    if (!*outward)
        BW_TRY(bw_session_connect(session, &duplex->peer, outward));
    if (!*inward)
        BW_TRY(bw_session_accept(session, duplex->listener, inward));
    if (*inward && duplex->listener) {
        bw_session_close_listener(session, duplex->listener);
        duplex->listener = NULL;
    }
    if (*outward && *inward)
        atomic_store(&duplex->state, BW_CONNECTED);
    return BYWAY_OK;
}

static byway_status open_duplex(struct bw_plugin_conn *conn, struct bw_duplex *duplex)
{
    BW_TRY(bw_session_listen(&conn->worker->session, &duplex->own, &duplex->listener));
    duplex->peer = duplex->own;
    atomic_store(&duplex->state, duplex == &conn->duplexes[BW_LOOP] ? BW_ADDRESSED : BW_LISTENING);
    return BYWAY_OK;
}

/* One request is kept for a flush. */
static byway_status start_transfers(struct bw_session *session, struct bw_comm *comm, bool sends)
{
    uint64_t limit = bw_min(atomic_load_explicit(&comm->posted, memory_order_acquire),
                            comm->finished + session->library->most_requests - !sends);
    for (; comm->started < limit; comm->started++) {
        struct bw_transfer *transfer = bw_transfer_at(comm, comm->started);
        if (!transfer->has_key)
            BW_TRY(bw_keys_find(&comm->keys, transfer->piece.region, &transfer->key));
        transfer->has_key = true;
        BW_TRY((sends ? bw_session_send : bw_session_receive)(
            session, comm->keys.comm, transfer->piece.address, (int)transfer->piece.bytes,
            transfer->key, &transfer->request));
        if (!transfer->request)
            break;
    }
    return BYWAY_OK;
}

static byway_status test_transfers(struct bw_session *session, struct bw_comm *comm)
{
    for (bool done = true; done && comm->finished < comm->started; comm->finished += done) {
        struct bw_transfer *transfer = bw_transfer_at(comm, comm->finished);
        BW_TRY(bw_session_test(session, transfer->request, &done, &transfer->received));
    }
    return BYWAY_OK;
}

/* A flush covers all that has arrived, so only the last write to device memory is named. */
static byway_status start_flush(struct bw_session *session, struct bw_comm *comm)
{
    for (uint64_t number = comm->finished; number-- > comm->flushed;) {
        const struct bw_transfer *transfer = bw_transfer_at(comm, number);
        if (transfer->received > 0 && bw_plugin_region(transfer->piece.region)->dmabuf.needs_flush)
            return bw_session_flush(session, comm->keys.comm, transfer->piece.address,
                                    transfer->received, transfer->key, &comm->flush);
    }
    return BYWAY_OK;
}

static unsigned count_borrowed(struct bw_comm *comm, uint64_t until)
{
    unsigned count = 0;
    for (uint64_t number = atomic_load(&comm->done); number < until; number++)
        count += is_borrowed(&bw_transfer_at(comm, number)->piece);
    return count;
}

static byway_status run_comm(struct bw_worker *worker, struct bw_comm *comm, bool sends)
{
    struct bw_session *session = &worker->session;
    BW_TRY(start_transfers(session, comm, sends));
    BW_TRY(test_transfers(session, comm));
    if (!comm->flush) {
        if (!sends)
            BW_TRY(start_flush(session, comm));
        comm->flushed = comm->finished;
    }
    bool done = true;
    if (comm->flush)
        BW_TRY(bw_session_test(session, comm->flush, &done, NULL));
    if (done && comm->flushed > atomic_load(&comm->done)) {
        comm->flush = NULL;
        atomic_fetch_sub(&worker->borrowed, count_borrowed(comm, comm->flushed));
        atomic_store_explicit(&comm->done, comm->flushed, memory_order_release);
    }
    return BYWAY_OK;
}

/* It rises whenever the duplex gets any further. */
static uint64_t mark_of(const struct bw_duplex *duplex)
{
    uint64_t mark = atomic_load(&duplex->state);
    for (const struct bw_comm *comm = duplex->comms; comm < duplex->comms + 2; comm++)
        mark += comm->started + atomic_load(&comm->done);
    return mark;
}

static byway_status run_duplex(struct bw_plugin_conn *conn, struct bw_duplex *duplex)
{
    switch (atomic_load(&duplex->state)) {
    case BW_WANTED:
        return open_duplex(conn, duplex);
    case BW_ADDRESSED:
        return connect_duplex(conn, duplex);
    case BW_CONNECTED:
        BW_TRY(run_comm(conn->worker, &duplex->comms[BW_INWARD], false));
        return run_comm(conn->worker, &duplex->comms[BW_OUTWARD], true);
    default:
        return BYWAY_OK;
    }
}

static bool run_conn(struct bw_job *job)
{
    struct bw_plugin_conn *conn = (struct bw_plugin_conn *)job;
    bool moved = false;
    EACH_DUPLEX(duplex, conn)
    {
        uint64_t mark = mark_of(duplex);
        if (!atomic_load(&conn->failed) && run_duplex(conn, duplex) != BYWAY_OK) {
            bw_text_copy(conn->error, sizeof conn->error, byway_last_error());
            atomic_store(&conn->failed, moved = true);
        }
        moved |= mark_of(duplex) != mark;
    }
    return moved;
}

static bool is_busy(struct bw_job *job)
{
    return bw_plugin_conn_is_busy((struct bw_plugin_conn *)job);
}

static void close_duplex(struct bw_worker *worker, struct bw_duplex *duplex)
{
    for (int direction = 0; direction < 2; direction++) {
        struct bw_comm *comm = &duplex->comms[direction];
        unsigned borrowed = count_borrowed(comm, atomic_load(&comm->posted));
        bw_keys_drop(worker, &comm->keys);
        if (comm->keys.comm)
            bw_session_close(&worker->session, comm->keys.comm, direction == BW_OUTWARD);
        atomic_fetch_sub(&worker->borrowed, borrowed);
    }
    if (duplex->listener)
        bw_session_close_listener(&worker->session, duplex->listener);
}

static void free_conn(struct bw_job *job)
{
    struct bw_plugin_conn *conn = (struct bw_plugin_conn *)job;
    EACH_DUPLEX(duplex, conn)
    close_duplex(conn->worker, duplex);
    free(conn);
}

byway_status bw_plugin_conn_create(struct bw_worker *worker, struct bw_plugin_conn **made)
{
    struct bw_plugin_conn *conn = *made = calloc(1, sizeof *conn);
    if (!conn)
        return bw_fail_memory();
    conn->job = (struct bw_job){run_conn, is_busy, free_conn};
    conn->worker = worker;
    return BYWAY_OK;
}

void bw_plugin_conn_close(struct bw_plugin_conn *conn)
{
    if (conn)
        bw_worker_end(conn->worker, &conn->job);
}

void bw_plugin_conn_shelve(struct bw_plugin_conn *conn, struct bw_region *trial_block)
{
    conn->trial_block = trial_block;
    atomic_store(&conn->shelved, true);
    conn->next_shelved = atomic_exchange(&conn->worker->shelved, conn);
}

void bw_plugin_close_shelved(struct bw_worker *worker)
{
    for (struct bw_plugin_conn *conn = atomic_exchange(&worker->shelved, NULL), *next; conn;
         conn = next) {
        struct bw_region *block = conn->trial_block;
        next = conn->next_shelved;
        bw_plugin_conn_close(conn);
        bw_plugin_region_destroy(block);
    }
}
