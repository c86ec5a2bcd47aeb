/* Where a listener can be reached: on its own host, and over the networks that it is on. */
#ifndef BW_TRANSPORT_BOOTSTRAP_ADDRESS_LIST_H
#define BW_TRANSPORT_BOOTSTRAP_ADDRESS_LIST_H

#include "base/deadline.h"
#include "transport/bootstrap/socket.h"

/* A token's prefix names the listening sockets. The rest numbers the listeners that share them. */
#define BW_TOKEN_BYTES 16
#define BW_TOKEN_PREFIX 12
#define BW_IP_ENDPOINTS 8
#define BW_IP_ENDPOINT_TEXT 56

struct bw_ip_endpoint {
    uint8_t length; /* of the address: 4 or 16 */
    uint16_t port;
    unsigned char address[16];
};

/* Plain data: it crosses the wire. */
struct bw_address_list {
    /* Names the local sockets, and is part of the listener's key: so whoever else answers at one
     * of the addresses is found out, even if it is another rank of the job. */
    unsigned char token[BW_TOKEN_BYTES];
    uint64_t space; /* see bw_space_hash() */
    uint32_t count;
    struct bw_ip_endpoint endpoints[BW_IP_ENDPOINTS]; /* in the order in which to try them */
};

/* Digests of the running kernel, and of this thread's network namespace in it; 0 if not known.
 * Clones of one virtual machine have the same, so they rule sharing out and never prove it. */
uint64_t bw_boot_hash(void);
uint64_t bw_space_hash(void);

/* A digest of anything. Never 0. */
uint64_t bw_hash(const void *bytes, size_t count);

/* A new list, with a random token and no endpoints. */
void bw_address_list_make(struct bw_address_list *addresses);

/* Makes a list from the wire safe to use. */
void bw_address_list_sanitize(struct bw_address_list *addresses);

/* It has no endpoint but loopback. */
bool bw_address_list_is_local(const struct bw_address_list *addresses);

/* Ignores an endpoint that is there already, or for which there is no room. */
void bw_address_list_add(struct bw_address_list *addresses, const struct bw_ip_endpoint *endpoint);

/* Adds the addresses of a host. A pod's name appears only once the pod is ready, so a name that is
 * not found is asked for again until the deadline. */
byway_status bw_address_list_resolve(struct bw_address_list *addresses, const char *host, int port,
                                     bw_time deadline);

/* The abstract socket, or with a folder, the path in it that containers can share. */
byway_status bw_address_list_local(const struct bw_address_list *addresses, const char *folder,
                                   struct bw_address *address);

/* False for anything but IPv4, and IPv6 that can be routed. */
bool bw_ip_endpoint_from(const struct sockaddr *address, struct bw_ip_endpoint *endpoint);
struct bw_address bw_ip_endpoint_address(const struct bw_ip_endpoint *endpoint);
bool bw_ip_endpoint_is_loopback(const struct bw_ip_endpoint *endpoint);
bool bw_ip_endpoint_same_host(const struct bw_ip_endpoint *a, const struct bw_ip_endpoint *b);
const char *bw_ip_endpoint_text(const struct bw_ip_endpoint *endpoint,
                                char text[BW_IP_ENDPOINT_TEXT]);

/* This end of a socket. */
bool bw_ip_endpoint_of(int fd, struct bw_ip_endpoint *endpoint);

#endif
