#include "transport/group/device_layout.h"

/* The struct bw_positions follows the last of these. */
struct own_state {
    unsigned char scratch[BW_SCRATCH];
    struct bw_run_sync collectives;
    struct bw_run_sync ends[]; /* by rank and role */
};

static uint64_t conn_flag_bytes(const struct bw_peer *peer)
{
    return bw_conn_device_flag_bytes(peer->conns[BW_MESSAGES]) +
           bw_conn_device_flag_bytes(peer->conns[BW_COLLECTIVES]);
}

static uint64_t positions_offset(const byway_group *group)
{
    return sizeof(struct own_state) + 2 * (uint64_t)group->ranks * sizeof(struct bw_run_sync);
}

uint64_t bw_device_buffer_slot_bytes(const struct bw_peer *peer)
{
    return bw_conn_device_slot_bytes(peer->conns[BW_MESSAGES]) +
           bw_conn_device_slot_bytes(peer->conns[BW_COLLECTIVES]);
}

uint64_t bw_device_buffer_flag_bytes(const struct bw_peer *peer)
{
    uint64_t own = positions_offset(peer->group) + bw_positions_bytes(peer->group);
    return conn_flag_bytes(peer) + (bw_is_self(peer) ? bw_round_up(own, 4 * BW_KIB) : 0);
}

static void use_device_buffers(struct bw_peer *peer)
{
    uint64_t slots = 0;
    uint64_t flags = bw_device_buffer_slot_bytes(peer);
    for (int traffic = 0; traffic < 2; traffic++) {
        struct bw_conn *conns = peer->conns[traffic];
        for (int role = 0; role < 2; role++)
            bw_conn_use_device(
                &conns[role],
                (role == BW_SENDER ? peer->peer_device_buffer : peer->device_buffer) + slots,
                peer->device_buffer + flags, peer->peer_device_buffer + flags);
        slots += bw_conn_device_slot_bytes(conns);
        flags += bw_conn_device_flag_bytes(conns);
    }
    peer->ends[BW_SENDER].mapped = peer->ends[BW_RECEIVER].mapped = true;
    peer->lends = peer->executors[BW_MESSAGES] == BW_EXECUTOR_STREAM &&
                  bw_own_executor(peer->group, BW_MESSAGES) == BW_EXECUTOR_STREAM;
}

void bw_conns_use_device_buffers(byway_group *group)
{
    const struct bw_peer *self = &group->peers[group->rank];
    BW_EACH_PEER (peer, group)
        if (peer->peer_device_buffer)
            use_device_buffers(peer);
    if (self->device_buffer)
        group->device_memory.own_state_on_gpu =
            self->device_buffer + bw_device_buffer_slot_bytes(self) + conn_flag_bytes(self);
    group->device_memory.positions_on_gpu =
        group->device_memory.own_state_on_gpu + positions_offset(group);
}

uint64_t bw_scratch_on_gpu(const byway_group *group)
{
    return group->device_memory.own_state_on_gpu + offsetof(struct own_state, scratch);
}

uint64_t bw_sync_on_gpu(const byway_group *group, const struct bw_end *end)
{
    uint64_t index = end ? 1 + 2 * (uint64_t)end->peer->rank + end->role : 0;
    return group->device_memory.own_state_on_gpu + offsetof(struct own_state, collectives) +
           index * sizeof(struct bw_run_sync);
}

uint64_t bw_state_on_gpu(const struct bw_conn *conn)
{
    const byway_group *group = conn->peer->group;
    return group->device_memory.positions_on_gpu +
           (uint64_t)((char *)conn->state - (char *)group->shared.positions);
}

int bw_state_peer(const byway_group *group, uint64_t address)
{
    uint64_t offset = address - group->device_memory.positions_on_gpu - sizeof(struct bw_positions);
    return (int)(offset / (2 * sizeof(struct bw_conn_state)));
}
