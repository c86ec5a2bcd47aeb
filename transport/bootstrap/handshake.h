/*
 * Connections for members only. Both ends prove the job's secret, by HMAC challenge and response,
 * before anything else is read. Nothing here blocks.
 */
#ifndef BW_TRANSPORT_BOOTSTRAP_HANDSHAKE_H
#define BW_TRANSPORT_BOOTSTRAP_HANDSHAKE_H

#include "transport/bootstrap/address_list.h"

#define BW_SECRET_BYTES 16
#define BW_PROOF_BYTES 32

/* A rank's credentials, and the limits on how it may connect. */
struct bw_access {
    unsigned char secret[BW_SECRET_BYTES];
    bool same_user_only; /* there is no secret, so the kernel must vouch for the peer */
    bool loopback_only;
    uint64_t space;     /* its own; see bw_space_hash() */
    const char *folder; /* BYWAY_SOCKET_DIR, or NULL */
    uint64_t resumes;   /* the name of the socket that a client dials for, or 0; see reconnect.h */
};

struct bw_key {
    unsigned char bytes[BW_PROOF_BYTES];
};

struct bw_handshake {
    bool is_client; /* this end dialled */
    bool answered;
    size_t got;
    struct bw_key key;                           /* the client's, as is the next */
    struct bw_key closed;                        /* see bw_key_closed() */
    unsigned char challenges[2][BW_PROOF_BYTES]; /* the listener's, then the client's */
    unsigned char heard[2 * BW_PROOF_BYTES];
};

enum bw_handshake_state {
    BW_UNPROVED, /* so far */
    BW_ANSWERED, /* the client's proof has come, and the listener is to check it */
    BW_MEMBER,
    BW_STRANGER,
    BW_CLOSED, /* the right process answered, but it has closed that listener */
    BW_OTHER_USER,
    BW_HUNG_UP,
};

/* The key to the listener at `addresses`, or to the socket that `access` resumes. */
struct bw_key bw_key_for(const struct bw_access *access, const struct bw_address_list *addresses);

/* The key with which shared sockets say that none of their listeners fits. */
struct bw_key bw_key_closed(const struct bw_address_list *addresses);

/* `addresses` is the listener's. */
enum bw_handshake_state bw_handshake_start(struct bw_handshake *handshake,
                                           const struct bw_access *access,
                                           const struct bw_address_list *addresses, bool is_client,
                                           int fd);

/* Call it whenever the socket has input, while the other end is unproved. */
enum bw_handshake_state bw_handshake_continue(struct bw_handshake *handshake, int fd);

/* For the listener, after BW_ANSWERED: whether the client has this key. */
bool bw_handshake_fits(const struct bw_handshake *handshake, const struct bw_key *key);

/* Likewise: the client's `resumes`. Without one it is random. */
uint64_t bw_handshake_resumes(const struct bw_handshake *handshake);

/* Sends the listener's proof. With no key it sends zeros, so that a rank with the wrong secret can
 * say so. False if the client has gone. */
bool bw_handshake_reply(const struct bw_handshake *handshake, const struct bw_key *key, int fd);

/* Prepares libsodium. Thread-safe. */
byway_status bw_crypto_start(void);

#endif
