/*
 * Finds a pair's rails, by waves of trial writes. Whatever goes wrong at one end, both make the
 * same exchanges, and act only on what they have exchanged.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "transport/bootstrap/control_socket.h"
#include "transport/link/pattern.h"
#include "transport/link/rdma/conn.h"
#include "transport/link/rdma/pairing.h"

#define WAVES_WITH_A_RAIL 4
#define RETRY_PAUSE (250 * BW_MS)

_Static_assert(BW_WAVE_MAX <= BW_RING_MIN / BW_PROOF_BYTES, "a wave's writes must fit in a ring");

struct greeting {
    struct bw_port_list list;
    uint64_t ring_bytes;
};

/* What one end knows of a wave so far. */
struct report {
    uint64_t block;
    uint64_t seed;
    uint32_t alive; /* a bit for each candidate that has not failed here, */
    uint32_t keyed; /* that has its key, */
    uint32_t known; /* that has been a rail before, */
    uint32_t down;  /* and that has failed with its port down */
    uint32_t late;  /* this end has no time for another wave */
    struct bw_rail_address addresses[BW_WAVE_MAX];
    uint32_t keys[BW_WAVE_MAX];
    struct bw_trial fault; /* the first that was this end's own, not the network's */
};

struct search {
    struct bw_rdma_conn *conn;
    struct bw_control_socket sock;
    bw_time patience; /* for each exchange */
    bw_time timeout;  /* the time left; no trial starts without any */
    int side;         /* this rank's index in arrays of two */
    bool retries;     /* it found no rail, and has gone back to the likeliest ways */
    struct bw_port_list lists[2];
    struct bw_pairing pairing;
    unsigned count;
    const struct bw_candidate *wave[BW_WAVE_MAX];
    struct bw_rail rails[BW_WAVE_MAX];
    uint32_t arrived;
    struct report own;
    struct report peer;
};

/* This process has searched in vain before, so its fabric probably leaves some hosts out. */
static atomic_bool has_found_no_rail;

static bool is_alive(const struct search *search, unsigned i)
{
    return search->own.alive >> i & 1;
}

/* Only the two steps that wait for the network count, each for no more than it can take: the rest
 * is time for which one of the processes did not run, and must not cost the pair a rail. */
static void spend_time(struct search *search, bw_time since)
{
    search->timeout -= bw_earlier(bw_now() - since, BW_SILENCE);
}

static void for_each_alive(struct search *search, void (*step)(struct search *, unsigned))
{
    for (unsigned i = 0; i < search->count; i++)
        if (is_alive(search, i))
            step(search, i);
}

static byway_status swap(struct search *search, enum bw_step step, const void *own, void *peer,
                         size_t bytes)
{
    struct bw_control_message outgoing = {.step = step, .body = own, .bytes = bytes};
    BW_TRY(bw_control_socket_send(&search->sock, &outgoing, bw_after(search->patience)));
    return bw_control_socket_expect(&search->sock, step, peer, bytes, bw_after(search->patience));
}

static byway_status swap_reports(struct search *search, enum bw_step step)
{
    search->own.late = search->timeout <= 0;
    BW_TRY(swap(search, step, &search->own, &search->peer, sizeof search->own));
    search->own.alive &= search->peer.alive;
    return BYWAY_OK;
}

static bool seal(struct greeting *greeting)
{
    uint64_t ring = greeting->ring_bytes;
    bool sound = greeting->list.count && greeting->list.count <= BW_PORTS_MAX &&
                 ring >= BW_RING_MIN && !(ring & (ring - 1));
    for (unsigned i = 0; sound && i < greeting->list.count; i++) {
        BW_TERMINATE(greeting->list.ports[i].name);
        sound = greeting->list.ports[i].gid_count <= BW_PORT_GIDS;
    }
    return sound;
}

static byway_status greet(struct search *search)
{
    struct bw_rdma_conn *conn = search->conn;
    struct bw_verbs *verbs = conn->verbs;
    struct greeting own = {.list = {verbs->count, verbs->first},
                           .ring_bytes = bw_verbs_next_ring(verbs)};
    struct greeting peer;
    for (unsigned i = 0; i < verbs->count; i++)
        own.list.ports[i] = verbs->ports[i].facts;
    BW_TRY(swap(search, BW_STEP_FACTS, &own, &peer, sizeof own));
    if (!seal(&peer))
        return bw_fail(BYWAY_ERR_MISMATCH, "the peer's list of RDMA ports is malformed");
    search->lists[search->side] = own.list;
    search->lists[!search->side] = peer.list;
    conn->ring_bytes = bw_min(own.ring_bytes, peer.ring_bytes);
    for (unsigned i = 0; i < verbs->count; i++)
        if (verbs->ports[i].loop)
            conn->socket.bounce_bytes = conn->ring_bytes / 4;
    BW_TRY(bw_block_create(bw_block_bytes(conn), &conn->block));
    search->own.block = (uintptr_t)conn->block->head.address;
    return bw_pairing_start(search->lists, &search->pairing);
}

static const struct bw_port_facts *port_of(const struct search *search,
                                           const struct bw_candidate *candidate, int side)
{
    return &search->lists[side].ports[candidate->ports[side]];
}

static struct bw_rdma_way way_of(const struct search *search, unsigned i)
{
    const struct bw_candidate *candidate = search->wave[i];
    int side = search->side;
    const struct bw_gid *to = &port_of(search, candidate, !side)->gids[candidate->gids[!side]];
    struct bw_rdma_way way = {candidate->ports[side], candidate->gids[side], .peer_kind = to->kind};
    memcpy(way.peer_gid, to->raw, sizeof way.peer_gid);
    return way;
}

static struct bw_route route_of(const struct search *search, unsigned i)
{
    const struct bw_candidate *candidate = search->wave[i];
    int side = search->side;
    return (struct bw_route){*port_of(search, candidate, !side), candidate->gids[side],
                             candidate->gids[!side]};
}

/* A way that has failed once would take as long to fail again, with any rank of that host. */
static void give_up(struct search *search, unsigned i)
{
    struct bw_rdma_way way = way_of(search, i);
    bw_verbs_note_way(search->conn->verbs, &way, BW_WAY_DEAD_END);
    bw_rail_close(&search->rails[i]); /* now, so that no late write lands among the data */
    search->own.alive &= ~(1U << i);
}

static bool open_rail(struct search *search, unsigned i)
{
    struct bw_rdma_conn *conn = search->conn;
    struct bw_verbs *verbs = conn->verbs;
    struct bw_rdma_way way = way_of(search, i);
    const struct bw_port *port = &verbs->ports[way.port];
    enum bw_way_verdict verdict = bw_verbs_recall_way(verbs, &way);
    bool tries = verdict != BW_WAY_DEAD_END || search->retries;
    search->rails[i] = (struct bw_rail){.port = port};
    byway_status status = bw_region_add_port(conn->block, port);
    if (status == BYWAY_OK && tries)
        status = bw_rail_open(port, false, &search->rails[i]);
    if (status == BYWAY_OK) {
        search->own.keyed |= 1U << i;
        search->own.known |= (uint32_t)(verdict == BW_WAY_RAIL) << i;
        search->own.addresses[i] = search->rails[i].address;
        search->own.keys[i] = conn->block->keys[way.port]->rkey;
    } else if (search->own.fault.result == BW_TRIAL_PASSED) {
        bw_trial_set(&search->own.fault, BW_TRIAL_FAILED,
                     status == BYWAY_ERR_NO_MEMORY ? "memlock-limit" : "no-queue-pair",
                     "on rank %d, %s", verbs->label, byway_last_error());
    }
    return status == BYWAY_OK && tries;
}

static void connect_rail(struct search *search, unsigned i)
{
    struct bw_route route = route_of(search, i);
    bw_time start = bw_now();
    if (search->pairing.waves > 1 && search->timeout <= 0)
        search->own.alive &= ~(1U << i);
    else if (bw_rail_connect(&search->rails[i], &route, &search->peer.addresses[i]) != BYWAY_OK)
        give_up(search, i);
    spend_time(search, start);
}

/* A trial uses the rings, before they carry anything: the inward one, then the outward one. */
static size_t trial_offset(const struct search *search, unsigned i, bool outward)
{
    return sizeof(struct bw_mailboxes) + outward * search->conn->ring_bytes + i * BW_PROOF_BYTES;
}

static void write_pattern(struct search *search, unsigned i)
{
    const struct bw_verbs_region *block = search->conn->block;
    struct bw_rail *qp = &search->rails[i];
    char *pattern = block->head.address + trial_offset(search, i, true);
    bw_pattern_fill(pattern, BW_PROOF_BYTES, search->own.seed + i);
    bw_rail_post(qp,
                 &(struct bw_write){
                     .opcode = IBV_WR_RDMA_WRITE_WITH_IMM,
                     .local = pattern,
                     .bytes = BW_PROOF_BYTES,
                     .local_key = block->keys[qp->port->index]->lkey,
                     .remote = search->peer.block + trial_offset(search, i, false),
                     .remote_key = search->peer.keys[i],
                     .signal = true,
                 },
                 1);
}

static bool has_crossed(const struct search *search, unsigned i)
{
    return search->rails[i].completed && search->arrived >> i & 1;
}

static bool wave_is_over(void *argument)
{
    struct search *search = argument;
    bool over = true;
    for (unsigned i = 0; i < search->count; i++) {
        if (!is_alive(search, i))
            continue;
        struct bw_arrival arrivals[BW_ARRIVALS];
        if (bw_rail_poll(&search->rails[i], arrivals))
            search->arrived |= 1U << i;
        over &= search->rails[i].fault || has_crossed(search, i);
    }
    return over;
}

static void judge(struct search *search, unsigned i)
{
    const char *landed = search->conn->block->head.address + trial_offset(search, i, false);
    if (search->rails[i].fault || !has_crossed(search, i) ||
        !bw_pattern_holds(landed, BW_PROOF_BYTES, search->peer.seed + i))
        give_up(search, i);
}

static void keep_rail(struct search *search, unsigned i)
{
    struct bw_rdma_conn *conn = search->conn;
    const struct bw_candidate *candidate = search->wave[i];
    struct bw_rdma_way way = way_of(search, i);
    bool is_wanted = bw_pairing_accept(&search->pairing, candidate);
    if (is_wanted || is_alive(search, i))
        bw_verbs_note_way(conn->verbs, &way, BW_WAY_RAIL);
    if (!is_wanted)
        return;
    unsigned at = conn->rail_count++;
    for (; at > 0 && conn->rails[at - 1].cost > candidate->cost; at--)
        conn->rails[at] = conn->rails[at - 1];
    struct bw_rdma_rail *rail = &conn->rails[at];
    *rail = (struct bw_rdma_rail){.qp = search->rails[i],
                                  .route = route_of(search, i),
                                  .cost = candidate->cost,
                                  .key = conn->block->keys[search->rails[i].port->index]->lkey,
                                  .peer_key = search->peer.keys[i]};
    snprintf(rail->name, sizeof rail->name, "%s - %s", port_of(search, candidate, 0)->name,
             port_of(search, candidate, 1)->name);
    search->rails[i] = (struct bw_rail){0};
    if (!search->side)
        bw_log(BW_LOG_INFO, "rank %d <-> rank %d: rail %s, GIDs %d and %d", conn->verbs->label,
               conn->terms.peer_label, rail->name,
               port_of(search, candidate, 0)->gids[candidate->gids[0]].index,
               port_of(search, candidate, 1)->gids[candidate->gids[1]].index);
}

static void note_ports_down(struct search *search)
{
    uint32_t lid;
    for (unsigned i = 0; i < search->count; i++)
        if (!is_alive(search, i) && bw_port_find_lid(search->rails[i].port, &lid) != BYWAY_OK)
            search->own.down |= 1U << i;
}

/* A way that may only be down for now starts as a lost rail. Unless it has been a rail before, it
 * is a guess, and must not keep the search from a rail that works. */
static void keep_lost_rails(struct search *search)
{
    const struct report *own = &search->own, *peer = &search->peer;
    bool has_rail = search->pairing.rail_count;
    uint32_t lost = own->known | peer->known;
    if (search->retries || (has_rail && search->pairing.waves == 1))
        lost |= own->down | peer->down;
    if (search->retries && !has_rail && !search->conn->terms.may_use_tcp)
        lost = UINT32_MAX;
    lost &= own->keyed & peer->keyed & ~own->alive;
    for (unsigned i = 0; i < search->count; i++) {
        if (!(lost >> i & 1))
            continue;
        bw_rail_close(&search->rails[i]);
        bw_rail_blame(&search->rails[i], BW_FAULT_TRIAL);
        keep_rail(search, i);
    }
}

/* The wait starts only once both have written, so a slow rank does not fail a good rail. */
static byway_status try_wave(struct search *search)
{
    search->own.seed = bw_pattern_seed();
    search->own.alive = search->own.keyed = search->own.known = search->own.down = 0;
    search->arrived = 0;
    for (unsigned i = 0; i < search->count; i++)
        search->own.alive |= (uint32_t)open_rail(search, i) << i;
    BW_TRY(swap_reports(search, BW_STEP_TRIAL));
    for_each_alive(search, connect_rail);
    BW_TRY(swap_reports(search, BW_STEP_READY));
    for_each_alive(search, write_pattern);
    BW_TRY(swap_reports(search, BW_STEP_WROTE));
    bw_time start = bw_now();
    bw_wait_until(wave_is_over, search, start + bw_earlier(BW_SILENCE, search->patience));
    spend_time(search, start);
    for_each_alive(search, judge);
    note_ports_down(search);
    BW_TRY(swap_reports(search, BW_STEP_VERDICT));
    for_each_alive(search, keep_rail);
    keep_lost_rails(search);
    return BYWAY_OK;
}

/* Each registration counts against the memlock limit. */
static void clear_wave(struct search *search)
{
    const struct bw_rdma_conn *conn = search->conn;
    unsigned used = 0;
    for (unsigned i = 0; i < search->count; i++)
        bw_rail_close(&search->rails[i]);
    for (unsigned i = 0; i < conn->rail_count; i++)
        used |= 1U << conn->rails[i].qp.port->index;
    for (unsigned port = 0; port < BW_PORTS_MAX; port++)
        if (!(used >> port & 1))
            bw_region_drop_port(conn->block, port);
}

static byway_status run_wave(struct search *search)
{
    byway_status status = try_wave(search);
    clear_wave(search);
    return status;
}

static bool has_time(const struct search *search)
{
    return !search->own.late && !search->peer.late;
}

static bool has_fault(const struct search *search)
{
    return search->own.fault.result == BW_TRIAL_FAILED ||
           search->peer.fault.result == BW_TRIAL_FAILED;
}

/* A pair that finds no rail never looks again, and the cause may be a flap. */
static byway_status retry_likeliest(struct search *search)
{
    bw_time left = search->timeout > BW_SILENCE ? search->timeout : BW_SILENCE;
    search->timeout = atomic_load(&has_found_no_rail) ? 0 : left;
    search->retries = true;
    search->count = bw_pairing_likeliest(&search->pairing, search->wave);
    BW_TRY(run_wave(search));
    while (!search->pairing.rail_count && has_time(search)) {
        bw_wait_fds(NULL, 0, bw_after(RETRY_PAUSE));
        search->timeout -= RETRY_PAUSE;
        BW_TRY(run_wave(search));
    }
    if (!search->pairing.rail_count)
        atomic_store(&has_found_no_rail, true);
    return BYWAY_OK;
}

static byway_status find_rails(struct search *search)
{
    struct bw_pairing *pairing = &search->pairing;
    BW_TRY(greet(search));
    search->timeout = search->conn->verbs->config->timeouts.probe;
    while (has_time(search) && (!pairing->rail_count || pairing->waves < WAVES_WITH_A_RAIL) &&
           (search->count = bw_pairing_next(pairing, search->wave)))
        BW_TRY(run_wave(search));
    if (pairing->count && !pairing->rail_count && !has_fault(search))
        return retry_likeliest(search);
    return BYWAY_OK;
}

static void list_ports(const struct bw_port_list *list, char *text, size_t size)
{
    bw_text_copy(text, size, list->ports[0].name);
    if (list->count > 1)
        bw_text_append(text, size, " and %u more", list->count - 1);
}

static void explain_failure(const struct search *search, struct bw_trial *trial)
{
    const struct bw_trial *faults[2] = {&search->own.fault, &search->peer.fault};
    char names[2][64];
    list_ports(&search->lists[0], names[0], sizeof names[0]);
    list_ports(&search->lists[1], names[1], sizeof names[1]);
    if (has_fault(search))
        bw_trial_merge(faults[search->side], faults[!search->side], trial);
    else if (search->pairing.count)
        bw_trial_set(trial, BW_TRIAL_FAILED, "no-rail",
                     "no test write got from %s to %s and back; check the cables, addresses and "
                     "MTUs, as with ib_write_bw",
                     names[0], names[1]);
    else
        bw_trial_set(trial, BW_TRIAL_FAILED, "no-common-gid",
                     "%s and %s have no kind of GID in common; check their link layers, their "
                     "addresses and NCCL_IB_GID_INDEX",
                     names[0], names[1]);
}

byway_status bw_verbs_connect(struct bw_nics *nics, const struct bw_rdma_terms *terms, int *socket,
                              bw_time deadline, struct bw_trial *trial,
                              struct bw_endpoint **endpoint)
{
    struct bw_verbs *verbs = (struct bw_verbs *)nics;
    struct bw_rdma_conn *conn = calloc(1, sizeof *conn);
    if (!conn)
        return bw_fail_memory();
    conn->verbs = verbs;
    conn->terms = *terms;
    struct search search = {.conn = conn,
                            .sock = BW_CONTROL_SOCKET(*socket),
                            .patience = deadline - bw_now(),
                            .side = verbs->rank > terms->peer,
                            .own.fault.result = BW_TRIAL_PASSED};
    byway_status status = find_rails(&search);
    conn->peer_block = search.peer.block;
    if (status == BYWAY_OK && conn->rail_count)
        status = bw_rdma_conn_start(conn, socket);
    if (status == BYWAY_OK && conn->rail_count) {
        *endpoint = &conn->endpoint;
        *trial = (struct bw_trial){.result = BW_TRIAL_PASSED};
    } else {
        if (status == BYWAY_OK)
            explain_failure(&search, trial);
        bw_rdma_conn_free(conn);
    }
    search.sock.fd = -1;
    bw_control_socket_close(&search.sock);
    bw_pairing_end(&search.pairing);
    return status;
}
