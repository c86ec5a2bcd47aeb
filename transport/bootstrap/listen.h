/* Opening the listening sockets of an address list. */
#ifndef BW_TRANSPORT_BOOTSTRAP_LISTEN_H
#define BW_TRANSPORT_BOOTSTRAP_LISTEN_H

#include "config/config.h"
#include "transport/bootstrap/address_list.h"

/* *fd is -1 if this host does not have the address. Port 0 is replaced by one of BYWAY_PORTS. */
byway_status bw_listen_tcp(const struct bw_config *config, struct bw_ip_endpoint *endpoint,
                           int *fd);

/* On the abstract socket, or with a folder, on the path in it. */
byway_status bw_listen_local(const struct bw_address_list *addresses, const char *folder, int *fd);
void bw_listen_unlink(const struct bw_address_list *addresses, const char *folder);

#endif
