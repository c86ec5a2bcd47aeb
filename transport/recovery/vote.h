/*
 * A vote is what one rank says about a recovery. The rank publishes it at its listener, and sends
 * it nowhere: others watch it. agreement.c has the rules.
 */
#ifndef BW_TRANSPORT_RECOVERY_VOTE_H
#define BW_TRANSPORT_RECOVERY_VOTE_H

#include "transport/bootstrap/control_socket.h"

enum bw_phase {
    BW_PHASE_IDLE,    /* it is not in byway_group_recover() */
    BW_PHASE_SEEKING, /* a leader, or the leader's next ballot */
    BW_PHASE_JOINED,  /* the ballot */
    BW_PHASE_FORMING, /* the group that the ballot has chosen */
    BW_PHASE_LEFT,    /* it has freed every group that it could recover */
};

enum bw_vote_set {
    BW_SET_FORMED,  /* the latest group that it knows to have formed */
    BW_SET_PLEDGED, /* the latest that may have formed */
    BW_SET_ALLOWED, /* those of them that this call has not left out */
    BW_SET_CUT_OFF, /* those that may have gone on when it had too few, so their exits count for
                       nothing */
    BW_SET_PRESENT, /* those whose exits its links in the parent would show, and have not */
    BW_VOTE_SETS,
};

/* Plain data: it crosses the wire. Ranks have their numbers in the first parent. */
struct bw_vote {
    uint32_t phase;
    int leader;      /* of its latest ballot, or -1 */
    uint64_t ballot; /* as that leader counts them */
    struct bw_notice failure;
    uint8_t sets[]; /* each with a bit for a rank */
};

static inline size_t bw_set_bytes(int ranks)
{
    return ((size_t)ranks + 7) / 8;
}

static inline size_t bw_vote_bytes(int ranks)
{
    return sizeof(struct bw_vote) + BW_VOTE_SETS * bw_set_bytes(ranks);
}

static inline uint8_t *bw_vote_set(struct bw_vote *vote, enum bw_vote_set set, int ranks)
{
    return vote->sets + set * bw_set_bytes(ranks);
}

static inline bool bw_set_has(const uint8_t *set, int rank)
{
    return set[rank / 8] >> rank % 8 & 1;
}

static inline void bw_set_put(uint8_t *set, int rank, bool present)
{
    set[rank / 8] = (uint8_t)((set[rank / 8] & ~(1U << rank % 8)) | (unsigned)present << rank % 8);
}

static inline void bw_set_intersect(uint8_t *set, const uint8_t *other, int ranks)
{
    for (size_t i = 0; i < bw_set_bytes(ranks); i++)
        set[i] &= other[i];
}

static inline void bw_set_unite(uint8_t *set, const uint8_t *other, int ranks)
{
    for (size_t i = 0; i < bw_set_bytes(ranks); i++)
        set[i] |= other[i];
}

#endif
