/*
 * What two agents say to each other. The initiator sends requests, and the target gives one reply
 * to each, in order. Request and reply n each fill slot n modulo BW_AGENT_SLOTS of their direction.
 *
 * The initiator numbers each key that it imports, as a *grant*, and requests name memory by that.
 */
#ifndef BW_TRANSPORT_AGENT_WIRE_H
#define BW_TRANSPORT_AGENT_WIRE_H

#include <byway/agent.h>

#include "base/util.h"

#define BW_AGENT_SLOTS 8
#define BW_SLOT_DATA BW_MIB
#define BW_SLOT_PIECES 2048
#define BW_GRANTS 65536

/* A place is a grant's number above an offset into its region. */
#define BW_OFFSET_BITS 48
#define BW_OFFSET_MAX ((UINT64_C(1) << BW_OFFSET_BITS) - 1)

/* Each piece starts at a multiple of this in its slot, so that kernels can use wide loads. */
#define BW_PIECE_ALIGNMENT 16

enum bw_verb {
    BW_VERB_PING,
    BW_VERB_IMPORT,  /* the body is a key */
    BW_VERB_RELEASE, /* of a grant */
    BW_VERB_PUT,     /* the body is the data, and then a struct bw_wire_piece for each piece */
    BW_VERB_GET,     /* the body is just those, and the reply's is the data */
    BW_VERB_NOTIFY,
};

struct bw_wire_piece {
    uint64_t place;
    uint64_t bytes;
};

/* The words of a request's note. */
enum {
    BW_NOTE_VERB,
    BW_NOTE_PIECES,
    BW_NOTE_GRANT,
};

/* Those of a reply's. The body of a refusal is its text. All but the first are for an import. */
enum {
    BW_NOTE_STATUS,
    BW_NOTE_BYTES,
    BW_NOTE_RIGHTS,
    BW_NOTE_ON_DEVICE,
    BW_NOTE_MAPPED, /* the region's address in the initiator, or 0 */
};

/*
 * In memory that both have mapped. The initiator raises `begun` and then reads `granted`. The
 * target clears `granted` and then reads `begun`. So it knows of every kernel that can touch a
 * withdrawn region, even while the initiator is stopped.
 */
struct bw_mapped_state {
    _Atomic uint64_t begun;     /* the ticket of the initiator's latest kernel on mapped memory */
    _Atomic uint64_t ended;     /* its stream stores each such ticket */
    _Atomic uint64_t closing;   /* the target clears `granted` because the connection is ending */
    _Atomic uint64_t abandoned; /* the target is exiting, and has not waited for one */
    _Alignas(128) _Atomic uint8_t granted[BW_GRANTS];
};

#endif
