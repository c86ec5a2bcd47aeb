/*
 * Registered memory. The owner offers a range to each mapped peer in another process (SHARE), and
 * uses it with that peer once the peer has mapped it (RECEIPT). Withdrawing works the same way.
 * Everything here is under the registry's `lock`, unless it says otherwise.
 */
#ifndef BW_TRANSPORT_PATH_MAPPED_REGISTRY_H
#define BW_TRANSPORT_PATH_MAPPED_REGISTRY_H

#include "transport/group/group.h"

struct bw_share {
    uint64_t ticket; /* also the registration's id */
    struct bw_export range;
};

struct bw_withdrawal {
    uint64_t ticket;
    uint64_t registration;
    uint64_t lent_until[2]; /* by the owner's role: it is needed until these messages are done */
    uint64_t lent_to_call;  /* and until the owner has completed this collective */
};

struct bw_receipt {
    uint64_t ticket;
    uint64_t shift; /* from the owner's addresses to those of the mapping */
    uint8_t mapped;
};

/* A registration, as it stands with one peer. */
struct bw_loan {
    bool offered;
    bool usable;
    uint64_t shift;
    uint64_t lent_until[2];
    uint64_t lent_to_call;
};

struct byway_memory {
    byway_group *group;
    byway_memory *next;
    uint64_t id;
    uint64_t withdrawal; /* its ticket, once there is one */
    uint64_t address;
    uint64_t bytes; /* 0 if it is of no use, or withdrawn */
    size_t piece_count;
    struct bw_pointer_info *pieces; /* what lay there, to notice if that is freed */
    struct bw_loan loans[];         /* by rank */
};

/* A registration of device memory that holds the buffer, or NULL. It may call the driver. */
byway_memory *bw_registry_holder(byway_group *group, const void *buffer, uint64_t bytes);

/* The registration through which `peer` can reach the buffer, or NULL. It may call the driver. */
byway_memory *bw_registry_find(struct bw_peer *peer, const void *buffer, uint64_t bytes);

/* Where the peer has a numbered call's buffer mapped, and keeps it until that is done; or 0. */
uint64_t bw_registry_lend(struct bw_end *end, const struct bw_call *call);

/* Where the peer has a collective's buffer mapped, and keeps it until that is complete; or 0. */
uint64_t bw_registry_lend_to_call(struct bw_peer *peer, uint64_t address, uint64_t bytes,
                                  uint64_t ticket);

void bw_registry_note_receipt(struct bw_peer *peer, const struct bw_receipt *receipt);
void bw_registry_free(byway_group *group);

/* These take the lock themselves. */
byway_status bw_registry_test(byway_group *group, uint64_t ticket, bool *done);
byway_status bw_registry_wait(byway_group *group, uint64_t ticket);

/* mappings.c: the peers' registrations. */

/* With the device entered and the process paused. */
void bw_mappings_close_all(byway_group *group);

void bw_mappings_attend(byway_group *group);

/* Answers the peers, if there is anything to answer and the lock is free. Only callers do this. */
static inline void bw_registry_attend(byway_group *group)
{
    if (atomic_load_explicit(&group->registry.chores, memory_order_relaxed))
        bw_mappings_attend(group);
}

#endif
