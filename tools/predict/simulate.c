#include "tools/predict/simulate.h"

#include <stdlib.h>

/* LL sends a tag with every 4 bytes, and has no flags and no fence. */
#define LL_WIDENING 2
#define LL_CHUNK_SHARE 0.2

struct slot {
    double us;       /* from when its state holds */
    uint32_t turn;   /* twice its laps, and one more while it is full */
    uint32_t waiter; /* the first of a list of agents, plus one */
    uint32_t bytes;
    uint32_t steps;
    uint32_t network_steps;
};

/* A worker, or the proxy of a remote FIFO. */
struct agent {
    double us;
    uint32_t steps;
    uint32_t network_steps;
    uint32_t next;  /* in the list that it is on, plus one */
    uint32_t owner; /* a worker's rank, or a proxy's FIFO */
    uint64_t done;  /* a worker: each move's chunks in earlier waves; a proxy: its chunks */
    uint32_t move;
    uint16_t first_lane;
    uint16_t lane;
};

struct event {
    double us;
    uint32_t agent;
};

struct simulation {
    const struct bw_program *program;
    const struct bw_host *host;
    struct bw_timeline *timeline;
    uint64_t waves;
    unsigned workers; /* the most that a rank has */
    struct slot *slots;
    size_t (*first_slots)[2]; /* by FIFO and role */
    struct agent *agents;
    uint32_t agent_count;
    uint32_t first_proxy;
    uint32_t finished;
    uint32_t ready; /* a list of agents that have been woken */
    struct event *heap;
    uint32_t events;
    double now;
};

static double later(double a, double b)
{
    return a > b ? a : b;
}

static bool precedes(struct event a, struct event b)
{
    return a.us < b.us || (a.us == b.us && a.agent < b.agent);
}

static void schedule(struct simulation *sim, struct event event)
{
    uint32_t at = sim->events++;
    for (; at && precedes(event, sim->heap[(at - 1) / 2]); at = (at - 1) / 2)
        sim->heap[at] = sim->heap[(at - 1) / 2];
    sim->heap[at] = event;
}

static struct event take_event(struct simulation *sim)
{
    struct event first = sim->heap[0];
    struct event last = sim->heap[--sim->events];
    uint32_t at = 0;
    for (uint32_t child; (child = 2 * at + 1) < sim->events; at = child) {
        child += child + 1 < sim->events && precedes(sim->heap[child + 1], sim->heap[child]);
        if (!precedes(sim->heap[child], last))
            break;
        sim->heap[at] = sim->heap[child];
    }
    sim->heap[at] = last;
    return first;
}

static void enlist(struct simulation *sim, uint32_t *list, struct agent *agent)
{
    agent->next = *list;
    *list = agent - sim->agents + 1;
}

static struct agent *delist(struct simulation *sim, uint32_t *list)
{
    struct agent *agent = &sim->agents[*list - 1];
    *list = agent->next;
    return agent;
}

/* The slot for a chunk, at one end of a FIFO; or NULL, and then the agent waits for it. */
static struct slot *await_slot(struct simulation *sim, struct agent *agent, uint32_t fifo,
                               enum bw_role end, uint64_t number, bool full)
{
    const struct bw_program_fifo *shape = &sim->program->fifos[fifo];
    end = shape->remote ? end : BW_SENDER;
    uint32_t count = shape->slots[end];
    struct slot *slot = &sim->slots[sim->first_slots[fifo][end] + (number & (count - 1))];
    if (slot->turn != (uint32_t)(2 * (number >> __builtin_ctz(count)) + full)) {
        enlist(sim, &slot->waiter, agent);
        return NULL;
    }
    agent->us = later(agent->us, slot->us);
    return slot;
}

/* Fills the slot, or empties it. */
static void turn_slot(struct simulation *sim, struct slot *slot, double us)
{
    slot->turn++;
    slot->us = us;
    while (slot->waiter)
        enlist(sim, &sim->ready, delist(sim, &slot->waiter));
}

/* Only work that needs a wire has to wait for its turn in time. */
static bool is_early(struct simulation *sim, const struct agent *agent)
{
    if (agent->us > sim->now)
        schedule(sim, (struct event){agent->us, agent - sim->agents});
    return agent->us > sim->now;
}

/* Gives the time at which the last of the way's wires has carried the bytes. */
static double occupy(const struct simulation *sim, int rank, const struct bw_way *way, double start,
                     double bytes)
{
    const struct bw_host *host = sim->host;
    struct bw_wire_state *states =
        sim->timeline->wires + (size_t)(rank / host->gpu_count) * host->wire_count;
    double end = start;
    for (unsigned i = 0; i < way->count; i++) {
        const struct bw_wire *wire = &host->wires[way->wires[i]];
        struct bw_wire_state *state = &states[way->wires[i]];
        double us = later(bytes / wire->speed, wire->least);
        state->busy += us;
        state->free_at = later(state->free_at, start) + us;
        end = later(end, state->free_at);
    }
    return end;
}

/* The chunks of each of a rank's moves that are left out, in whole waves. */
static uint64_t skipped(const struct simulation *sim, const struct bw_program_rank *rank)
{
    uint64_t waves = bw_chunk_count(rank->chunks, rank->lanes);
    return (waves - bw_min(waves, sim->waves)) * rank->lanes;
}

static uint64_t chunks_through(const struct simulation *sim, const struct bw_program_fifo *fifo)
{
    const struct bw_program_rank *rank = &sim->program->ranks[fifo->ranks[BW_SENDER]];
    return (rank->chunks - skipped(sim, rank)) * fifo->stride;
}

/* The sender's slot is free once the chunk has arrived, and its stage lasts until then. */
static bool pass_chunk(struct simulation *sim, struct agent *proxy)
{
    const struct bw_program_fifo *fifo = &sim->program->fifos[proxy->owner];
    struct slot *from = await_slot(sim, proxy, proxy->owner, BW_SENDER, proxy->done, true);
    struct slot *to =
        from ? await_slot(sim, proxy, proxy->owner, BW_RECEIVER, proxy->done, false) : NULL;
    if (!to || is_early(sim, proxy))
        return false;

    double end = 0;
    for (int role = 0; role < 2; role++) {
        const struct bw_host_gpu *gpu = &sim->host->gpus[fifo->ranks[role] % sim->host->gpu_count];
        end = later(end, occupy(sim, fifo->ranks[role], &gpu->ways[role], proxy->us, from->bytes));
    }
    end += bw_host_figure(sim->host, BW_NETWORK_US);
    to->steps = from->steps;
    to->network_steps = from->network_steps + 1;
    turn_slot(sim, from, end);
    turn_slot(sim, to, end);

    struct bw_clock *sender = &sim->timeline->ranks[fifo->ranks[BW_SENDER]];
    sender->us = later(sender->us, end);
    return true;
}

static void run_proxy(struct simulation *sim, struct agent *proxy)
{
    uint64_t chunks = chunks_through(sim, &sim->program->fifos[proxy->owner]);
    for (; proxy->done < chunks; proxy->done++)
        if (!pass_chunk(sim, proxy))
            return;
    sim->finished++;
}

/* A worker's chunk of one move. */
struct chunk {
    const struct bw_program_rank *rank;
    const struct bw_program_move *move;
    uint64_t bytes;
    unsigned width; /* the lanes of this wave */
    unsigned count; /* of its peers */
    struct slot *slots[2 * BW_FAN];
    const struct bw_way *ways[2 * BW_FAN]; /* NULL for a remote peer */
};

static enum bw_role role_towards(const struct chunk *chunk, unsigned peer)
{
    return peer < chunk->move->counts[BW_RECEIVER] ? BW_RECEIVER : BW_SENDER;
}

static bool open_chunk(struct simulation *sim, struct agent *worker, struct chunk *chunk)
{
    int width = sim->host->gpu_count;
    bool needs_wire = false;
    for (unsigned i = 0; i < chunk->count; i++) {
        struct bw_program_edge edge = sim->program->edges[chunk->move->edge + i];
        const struct bw_program_fifo *fifo = &sim->program->fifos[edge.fifo];
        enum bw_role role = role_towards(chunk, i);
        uint64_t number =
            worker->done * fifo->stride + (uint64_t)edge.order * chunk->width + worker->lane;
        chunk->slots[i] = await_slot(sim, worker, edge.fifo, role, number, role == BW_RECEIVER);
        if (!chunk->slots[i])
            return false;
        const struct bw_host_pair *pair = bw_host_pair(sim->host, fifo->ranks[BW_SENDER] % width,
                                                       fifo->ranks[BW_RECEIVER] % width);
        chunk->ways[i] = fifo->remote ? NULL : &pair->ways[role];
        needs_wire |= chunk->ways[i] && chunk->ways[i]->count;
    }
    return !needs_wire || !is_early(sim, worker);
}

static double time_chunk(const struct simulation *sim, const struct agent *worker,
                         const struct chunk *chunk)
{
    const struct bw_host *host = sim->host;
    const struct bw_program_move *move = chunk->move;
    double bytes = (double)chunk->bytes;
    double end = worker->us + move->touched * bytes / (1000 * bw_host_figure(host, BW_COPY_GB));
    unsigned crossing = move->multicasts ? move->counts[BW_RECEIVER] + 1U : chunk->count;
    for (unsigned i = 0; i < crossing && i < chunk->count; i++)
        if (chunk->ways[i])
            end = later(end, occupy(sim, (int)worker->owner, chunk->ways[i], worker->us,
                                    bytes * (chunk->rank->ll ? LL_WIDENING : 1)));
    return end + bw_host_figure(host, BW_CHUNK_US) * (chunk->rank->ll ? LL_CHUNK_SHARE : 1);
}

/* A remote sender learns of a free slot over the network. A proxy sees a full one at once. */
static void close_chunk(struct simulation *sim, struct agent *worker, const struct chunk *chunk)
{
    for (unsigned i = 0; i < chunk->count; i++) {
        struct slot *slot = chunk->slots[i];
        double delay = chunk->ways[i] ? bw_host_figure(sim->host, BW_LOCAL_US) : 0;
        if (role_towards(chunk, i) == BW_RECEIVER) {
            worker->steps = bw_max(worker->steps, slot->steps);
            worker->network_steps = bw_max(worker->network_steps, slot->network_steps);
            delay += chunk->ways[i] ? 0 : bw_host_figure(sim->host, BW_NETWORK_US);
        } else {
            slot->bytes = chunk->bytes;
            slot->steps = worker->steps + 1;
            slot->network_steps = worker->network_steps;
        }
        turn_slot(sim, slot, worker->us + delay);
    }
}

static void finish_worker(struct simulation *sim, const struct agent *worker)
{
    struct bw_clock *clock = &sim->timeline->ranks[worker->owner];
    *clock =
        bw_clock_meet(*clock, (struct bw_clock){worker->us, worker->steps, worker->network_steps});
    sim->finished++;
}

static void run_worker(struct simulation *sim, struct agent *worker)
{
    struct chunk chunk;
    const struct bw_program_rank *rank = chunk.rank = &sim->program->ranks[worker->owner];
    uint64_t first = skipped(sim, rank);
    while (first + worker->done + worker->lane < rank->chunks) {
        uint64_t at = (first + worker->done + worker->lane) * rank->chunk;
        chunk.move = &sim->program->moves[rank->move + worker->move];
        chunk.bytes = bw_min(chunk.move->bytes - bw_min(at, chunk.move->bytes), rank->chunk);
        chunk.width = bw_min(rank->chunks - first - worker->done, rank->lanes);
        chunk.count = chunk.move->counts[BW_RECEIVER] + chunk.move->counts[BW_SENDER];
        if (!open_chunk(sim, worker, &chunk))
            return;
        worker->us = time_chunk(sim, worker, &chunk);
        close_chunk(sim, worker, &chunk);

        if ((worker->lane += sim->workers) < chunk.width)
            continue;
        worker->lane = worker->first_lane;
        if (++worker->move == rank->move_count) {
            worker->move = 0;
            worker->done += rank->lanes;
        }
        if (sim->program->moves[rank->move + worker->move].fetches)
            worker->us += bw_host_figure(sim->host, BW_FETCH_US);
    }
    finish_worker(sim, worker);
}

static unsigned workers_of(const struct simulation *sim, const struct bw_program_rank *rank)
{
    return rank->move_count ? bw_min(bw_min(rank->lanes, rank->chunks), sim->workers) : 0;
}

static bool allocate(struct simulation *sim)
{
    const struct bw_program *program = sim->program;
    size_t slots = 0;
    size_t agents = program->fifo_count;
    if (!(sim->first_slots = calloc(program->fifo_count + 1, sizeof *sim->first_slots)))
        return false;
    for (uint32_t i = 0; i < program->fifo_count; i++) {
        const struct bw_program_fifo *fifo = &program->fifos[i];
        for (int role = 0; role < 1 + fifo->remote; role++) {
            sim->first_slots[i][role] = slots;
            slots += bw_min(fifo->slots[role], chunks_through(sim, fifo));
        }
    }
    for (int rank = 0; rank < program->rank_count; rank++)
        agents += workers_of(sim, &program->ranks[rank]);
    sim->slots = calloc(slots + 1, sizeof *sim->slots);
    sim->agents = calloc(agents + 1, sizeof *sim->agents);
    sim->heap = calloc(agents + 1, sizeof *sim->heap);
    return sim->slots && sim->agents && sim->heap;
}

static void start_agent(struct simulation *sim, struct agent agent)
{
    sim->agents[sim->agent_count] = agent;
    schedule(sim, (struct event){agent.us, sim->agent_count++});
}

/* A remote receiver has no slots until it begins the stage. */
static void start_agents(struct simulation *sim)
{
    const struct bw_program *program = sim->program;
    const struct bw_clock *clocks = sim->timeline->ranks;
    for (int rank = 0; rank < program->rank_count; rank++)
        for (unsigned lane = 0; lane < workers_of(sim, &program->ranks[rank]); lane++)
            start_agent(sim, (struct agent){clocks[rank].us, (uint32_t)clocks[rank].steps,
                                            (uint32_t)clocks[rank].network_steps, .owner = rank,
                                            .first_lane = lane, .lane = lane});
    sim->first_proxy = sim->agent_count;
    for (uint32_t i = 0; i < program->fifo_count; i++)
        if (program->fifos[i].remote)
            start_agent(
                sim, (struct agent){clocks[program->fifos[i].ranks[BW_RECEIVER]].us, .owner = i});
}

static byway_status run(struct simulation *sim)
{
    start_agents(sim);
    while (sim->events) {
        struct event event = take_event(sim);
        sim->now = event.us;
        for (enlist(sim, &sim->ready, &sim->agents[event.agent]); sim->ready;) {
            struct agent *agent = delist(sim, &sim->ready);
            (agent < sim->agents + sim->first_proxy ? run_worker : run_proxy)(sim, agent);
        }
    }
    if (sim->finished < sim->agent_count)
        return bw_fail(BYWAY_ERR_MISMATCH, "the plans wait for one another, and would never end");
    return BYWAY_OK;
}

byway_status bw_simulate(const struct bw_program *program, uint64_t waves,
                         struct bw_timeline *timeline)
{
    const struct bw_host *host = program->host;
    struct simulation sim = {program, host, timeline, waves,
                             bw_host_has_kernels(host) ? BW_BLOCKS : 1};
    byway_status status = allocate(&sim) ? run(&sim) : bw_fail_memory();
    free(sim.slots);
    free(sim.first_slots);
    free(sim.agents);
    free(sim.heap);
    return status;
}
