#include "tools/measure/one_sided.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/status.h"
#include "tools/measure/team.h"

enum side {
    SOURCE,
    DESTINATION,
    SIDES
};

struct agent {
    struct bw_carrier carrier;
    enum side own; /* which end of the data this rank is */
    byway_agent *agent;
    /* The rest is the initiator's. */
    byway_peer *peer;
    byway_region *regions[SIDES];
    struct bw_load load; /* that the tables are for */
    byway_table *tables[SIDES];
    uint32_t *orders[SIDES];
};

/* What the target sends the initiator. */
struct offer {
    byway_address address;
    byway_key key;
};

/* The same on every rank. The caller frees it. */
static uint32_t *shuffled(unsigned count, enum side side)
{
    unsigned short state[3] = {1, 2, (unsigned short)side};
    uint32_t *order = calloc(count, sizeof *order);
    for (uint32_t i = 1; order && i < count; i++) {
        uint32_t other = (uint32_t)nrand48(state) % (i + 1);
        order[i] = order[other];
        order[other] = i;
    }
    return order;
}

byway_status bw_one_sided_fill(const struct bw_rig *rig, const struct bw_load *load,
                               struct bw_payload payload)
{
    uint32_t *from = shuffled(load->window, SOURCE), *to = shuffled(load->window, DESTINATION);
    uint32_t *places = calloc(load->window, sizeof *places);
    bool allocated = from && to && places;
    for (unsigned i = 0; allocated && i < load->window; i++)
        places[from[i]] = to[i];
    byway_status status =
        allocated ? bw_payload_fill_shuffled(rig, payload, places) : bw_fail_memory();
    free(from);
    free(to);
    free(places);
    return status;
}

static byway_status send_offer(const struct agent *agent)
{
    const struct bw_rig *rig = agent->carrier.rig;
    struct offer offer;
    BW_TRY(byway_agent_address(agent->agent, &offer.address));
    BW_TRY(byway_region_key(agent->regions[agent->own], &offer.key));
    return bw_team_send(rig->group, rig->rank ^ 1, &offer, sizeof offer);
}

static byway_status take_offer(struct agent *agent)
{
    const struct bw_rig *rig = agent->carrier.rig;
    struct offer offer;
    BW_TRY(bw_team_recv(rig->group, rig->rank ^ 1, &offer, sizeof offer));
    BW_TRY(byway_peer_connect(agent->agent, &offer.address, &agent->peer));
    return byway_region_import(agent->peer, &offer.key, &agent->regions[!agent->own]);
}

static byway_status open_agent(struct agent *agent, enum side initiator)
{
    const struct bw_rig *rig = agent->carrier.rig;
    if ((rig->rank ^ 1) >= rig->ranks)
        return BYWAY_OK;
    char name[32];
    snprintf(name, sizeof name, "rank %d", rig->rank);
    byway_agent_options options = BYWAY_AGENT_OPTIONS_INIT;
    options.name = name;
    options.gpu = byway_group_gpu(rig->group);
    BW_TRY(byway_agent_create(&options, &agent->agent));

    agent->own = rig->rank % 2 ? DESTINATION : SOURCE;
    bool sends = agent->own == SOURCE, initiates = agent->own == initiator;
    unsigned rights = initiates ? 0 : sends ? BYWAY_READ : BYWAY_WRITE;
    BW_TRY(byway_region_register(agent->agent, (void *)(sends ? rig->out : rig->in), rig->capacity,
                                 rights, &agent->regions[agent->own]));
    return initiates ? take_offer(agent) : send_offer(agent);
}

static byway_status put_open(struct bw_carrier *carrier, void *argument)
{
    (void)argument;
    return open_agent((struct agent *)carrier, SOURCE);
}

static byway_status get_open(struct bw_carrier *carrier, void *argument)
{
    (void)argument;
    return open_agent((struct agent *)carrier, DESTINATION);
}

static void free_lists(struct agent *agent)
{
    for (enum side side = 0; side < SIDES; side++) {
        byway_table_destroy(agent->tables[side]);
        free(agent->orders[side]);
        agent->tables[side] = NULL;
        agent->orders[side] = NULL;
    }
}

static byway_status make_list(struct agent *agent, enum side side, const struct bw_load *load)
{
    agent->orders[side] = shuffled(load->window, side);
    byway_piece *pieces = agent->orders[side] ? calloc(load->window, sizeof *pieces) : NULL;
    if (!pieces)
        return bw_fail_memory();
    for (size_t i = 0; i < load->window; i++)
        pieces[i] = (byway_piece){agent->regions[side], i * load->bytes, load->bytes};
    byway_status status = byway_table_create(pieces, load->window, &agent->tables[side]);
    free(pieces);
    return status;
}

static byway_status agent_prepare(struct bw_carrier *carrier, const struct bw_load *load)
{
    struct agent *agent = (struct agent *)carrier;
    if (!agent->peer || (load->bytes == agent->load.bytes && load->window == agent->load.window))
        return BYWAY_OK;
    free_lists(agent);
    BW_TRY(make_list(agent, SOURCE, load));
    BW_TRY(make_list(agent, DESTINATION, load));
    agent->load = *load;
    return BYWAY_OK;
}

static byway_status agent_step(struct bw_carrier *carrier, const struct bw_transfer *transfers,
                               unsigned count)
{
    (void)transfers, (void)count;
    struct agent *agent = (struct agent *)carrier;
    if (!agent->peer)
        return BYWAY_OK;
    byway_list local = {NULL, agent->tables[agent->own], agent->orders[agent->own]};
    byway_list remote = {NULL, agent->tables[!agent->own], agent->orders[!agent->own]};
    byway_transfer *transfer;
    bw_time start = bw_now();
    BW_TRY((agent->own == SOURCE ? byway_put : byway_get)(agent->peer, &local, &remote,
                                                          agent->load.window, NULL, &transfer));
    carrier->posting += bw_now() - start;
    byway_status status = byway_transfer_wait(transfer);
    byway_transfer_free(transfer); /* if the memory stays lent, agent_withdraw() says so */
    return status;
}

static byway_status agent_withdraw(struct bw_carrier *carrier)
{
    struct agent *agent = (struct agent *)carrier;
    free_lists(agent);
    return byway_agent_destroy(agent->agent);
}

byway_peer *bw_one_sided_peer(const struct bw_carrier *carrier)
{
    return ((const struct agent *)carrier)->peer;
}

#define CARRIER(opener)                                                           \
    {                                                                             \
        .state_size = sizeof(struct agent), .open = (opener), .step = agent_step, \
        .prepare = agent_prepare, .withdraw = agent_withdraw                      \
    }

const struct bw_carrier_ops bw_put_carrier = CARRIER(put_open);
const struct bw_carrier_ops bw_get_carrier = CARRIER(get_open);

/* To the checks and the floors, a transfer is one message that fills the buffer. */
static void whole_buffer(const struct bw_rig *rig, const struct bw_load *load,
                         struct bw_script *script)
{
    bool send = rig->rank % 2 == 0;
    script->transfers[0] = (struct bw_transfer){.send = send,
                                                .peer = rig->rank ^ 1,
                                                .address = send ? rig->out : rig->in,
                                                .bytes = bw_load_capacity(load)};
    script->count = script->step = 1;
}

const struct bw_traffic bw_traffic_put = {"put", true,         false,
                                          1,     whole_buffer, .one_sided = &bw_put_carrier};
const struct bw_traffic bw_traffic_get = {"get", true,         false,
                                          1,     whole_buffer, .one_sided = &bw_get_carrier};
