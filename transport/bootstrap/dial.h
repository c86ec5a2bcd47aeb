/* Reaching a listener by whichever of its addresses works, and proving who is there. */
#ifndef BW_TRANSPORT_BOOTSTRAP_DIAL_H
#define BW_TRANSPORT_BOOTSTRAP_DIAL_H

#include "transport/bootstrap/control_socket.h"
#include "transport/bootstrap/handshake.h"

enum bw_way {
    BW_WAY_ABSTRACT = 1, /* within one network namespace */
    BW_WAY_FOLDER = 2,
    BW_WAY_TCP = 4,
    BW_WAY_ANY = 7,
    BW_WAY_BRIEFLY = 8, /* added to those: give up after a few seconds, to dial afresh */
};

/* For a caller that dials again and again. Each dial is then BW_WAY_BRIEFLY. */
struct bw_retries {
    struct bw_timer timer; /* takes the place of the deadline, except for sends */
    /* The caller clears these, and a dial that fails sets them. */
    bool unreached; /* no address answered, as in an outage */
    bool refused;   /* over TCP alone, where that may be a firewall's doing */
};

/* A limit on a wait. `attend` is called whenever `news` has input, and several times a second
 * anyway. It ends the wait if it fails. */
struct bw_limit {
    bw_time deadline;
    int news; /* or -1 */
    byway_status (*attend)(void *argument);
    void *argument;
    struct bw_retries *retries; /* or NULL */
};

bool bw_limit_is_reached(const struct bw_limit *limit);

/* Waits a while for the descriptors, after which there must be room for one more. */
byway_status bw_wait_within(const struct bw_limit *limit, struct pollfd *fds, size_t count,
                            bw_time until);

/*
 * Tries the local sockets, then each endpoint, giving one that is slow only a head start.
 *
 * BYWAY_ERR_PEER: the listener's host says that it is not there. BYWAY_ERR_CONFIG: it has another
 * secret, or is somebody else. BYWAY_ERR_TIMEOUT: an address stayed silent. BYWAY_ERR_NO_PATH: none
 * led to its host. The last error lists what each address did.
 */
byway_status bw_dial(const struct bw_access *access, const struct bw_address_list *addresses,
                     unsigned ways, const struct bw_limit *limit, int *fd);

/*
 * The same without blocking. Beginning gives NULL for want of memory. Continue at once, and then
 * whenever one of the descriptors is ready, and at the time returned. That is 0 once the dial is
 * over, and *fd is set if it has succeeded. Ending frees it, and otherwise fails as bw_dial() does.
 */
#define BW_DIAL_FDS (2 + BW_IP_ENDPOINTS)
struct bw_dialling *bw_dial_begin(const struct bw_access *access,
                                  const struct bw_address_list *addresses, unsigned ways);
bw_time bw_dial_continue(struct bw_dialling *dialling, int *fd);
unsigned bw_dial_fds(const struct bw_dialling *dialling, struct pollfd *fds);
byway_status bw_dial_end(struct bw_dialling *dialling);

/* What a dial has found so far. */
struct bw_dial_findings {
    bool refused;
    bool closed;            /* the right process answered, and does not have that key */
    bool stranger_at_first; /* another process answered at the first address */
    bool gone;              /* it is closed, or a local socket refuses: no firewall does either */
};

struct bw_dial_findings bw_dial_findings(const struct bw_dialling *dialling);

/* bw_control_socket_receive(), within such a limit. */
byway_status bw_receive_within(struct bw_control_socket *sock, const struct bw_limit *limit,
                               struct bw_message **message);

#endif
