/* The peers' registrations, as mapped here. They are opened and closed only on a calling thread. */
#include <stdlib.h>

#include "base/descriptor.h"
#include "base/log.h"
#include "transport/group/control.h"
#include "transport/group/failure.h"
#include "transport/group/quiesce.h"
#include "transport/path/mapped/registry.h"

struct bw_mapping {
    struct bw_mapping *next;
    uint64_t registration;
    uint64_t owner_base;
    struct bw_import import;
    struct bw_withdrawal withdrawal; /* its ticket is 0 until the owner asks */
};

static struct bw_mapping *find(const struct bw_peer *peer, uint64_t registration)
{
    struct bw_mapping *mapping = peer->mappings;
    while (mapping && mapping->registration != registration)
        mapping = mapping->next;
    return mapping;
}

static byway_status acknowledge(struct bw_peer *peer, uint64_t ticket,
                                const struct bw_mapping *mapping)
{
    struct bw_receipt receipt = {.ticket = ticket, .mapped = mapping != NULL};
    if (mapping)
        receipt.shift = mapping->import.base - mapping->owner_base;
    return bw_control_send(peer, &BW_CONTROL_MESSAGE(RECEIPT, &receipt));
}

static byway_status map_range(struct bw_peer *peer, struct bw_share *share)
{
    struct bw_device *device = peer->group->device;
    struct bw_mapping *mapping = malloc(sizeof *mapping);
    if (!mapping)
        return bw_fail_memory();
    *mapping = (struct bw_mapping){peer->mappings, share->ticket, share->range.base};
    bw_fd_reserve_standard();
    byway_status status = device->ops->map(device, &share->range, &mapping->import);
    if (status == BYWAY_OK)
        peer->mappings = mapping;
    else
        free(mapping);
    return status;
}

static byway_status take_share(struct bw_peer *peer, struct bw_message *message)
{
    struct bw_share share;
    BW_TRY(bw_message_open(message, BW_STEP_SHARE, &share, sizeof share));
    bool mapped = bw_message_take_fds(message, &share.range) == BYWAY_OK &&
                  map_range(peer, &share) == BYWAY_OK;
    bw_export_close(&share.range);
    if (!mapped)
        bw_log(BW_LOG_INFO, "rank %d: memory that rank %d registered will go through the ring: %s",
               peer->group->label, peer->label, byway_last_error());
    return acknowledge(peer, share.ticket, mapped ? peer->mappings : NULL);
}

static byway_status take_withdrawal(struct bw_peer *peer, const struct bw_message *message)
{
    struct bw_withdrawal withdrawal;
    BW_TRY(bw_message_open(message, BW_STEP_WITHDRAW, &withdrawal, sizeof withdrawal));
    struct bw_mapping *mapping = find(peer, withdrawal.registration);
    if (!mapping)
        return acknowledge(peer, withdrawal.ticket, NULL);
    mapping->withdrawal = withdrawal;
    atomic_fetch_add(&peer->group->registry.chores, 1);
    return BYWAY_OK;
}

static byway_status take_message(struct bw_peer *peer, struct bw_message *message)
{
    if (message->step == BW_STEP_SHARE)
        return take_share(peer, message);
    if (message->step == BW_STEP_WITHDRAW)
        return take_withdrawal(peer, message);
    struct bw_receipt receipt;
    BW_TRY(bw_message_open(message, BW_STEP_RECEIPT, &receipt, sizeof receipt));
    bw_registry_note_receipt(peer, &receipt);
    return BYWAY_OK;
}

static bool may_close(const struct bw_peer *peer, const struct bw_mapping *mapping)
{
    for (int role = 0; role < 2; role++)
        if (bw_load(&peer->ends[role].mine->done) < mapping->withdrawal.lent_until[!role])
            return false;
    return mapping->withdrawal.ticket &&
           bw_load(&atomic_load(&peer->shared_block)->counters.completed) >=
               mapping->withdrawal.lent_to_call;
}

/* Closes what has been withdrawn, if nothing in this process could be held up by that. */
static void close_withdrawn(struct bw_peer *peer)
{
    byway_group *group = peer->group;
    for (struct bw_mapping **link = &peer->mappings; *link;) {
        struct bw_mapping *mapping = *link;
        if (!may_close(peer, mapping)) {
            link = &mapping->next;
            continue;
        }
        if (!bw_process_try_lock())
            return;
        bool paused = bw_process_pause();
        if (paused) {
            group->device->ops->unmap(group->device, &mapping->import);
            bw_process_resume();
        }
        bw_process_unlock();
        if (!paused)
            return;
        atomic_fetch_sub(&group->registry.chores, 1);
        acknowledge(peer, mapping->withdrawal.ticket, NULL);
        *link = mapping->next;
        free(mapping);
    }
}

static byway_status attend_to(struct bw_peer *peer)
{
    for (;;) {
        close_withdrawn(peer); /* first, since the owner may have used the same address again */
        struct bw_message *message = bw_control_take(peer);
        if (!message)
            return BYWAY_OK;
        byway_status status = take_message(peer, message);
        bw_message_free(message);
        BW_TRY(status);
    }
}

void bw_mappings_attend(byway_group *group)
{
    struct bw_device *device = group->device;
    if (!device || bw_failed(group) || pthread_mutex_trylock(&group->registry.lock))
        return;
    byway_status status = device->ops->enter(device);
    if (status == BYWAY_OK) {
        BW_EACH_PEER (peer, group)
            if (status == BYWAY_OK)
                status = attend_to(peer);
        device->ops->leave(device);
    }
    if (status != BYWAY_OK)
        bw_group_fail(group, status);
    pthread_mutex_unlock(&group->registry.lock);
}

void bw_mappings_close_all(byway_group *group)
{
    BW_EACH_PEER (peer, group) {
        for (struct bw_mapping *mapping = peer->mappings, *next; mapping; mapping = next) {
            next = mapping->next;
            group->device->ops->unmap(group->device, &mapping->import);
            free(mapping);
        }
        peer->mappings = NULL;
    }
}
