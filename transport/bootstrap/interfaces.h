/* The network interfaces that a rank offers to the others. */
#ifndef BW_TRANSPORT_BOOTSTRAP_INTERFACES_H
#define BW_TRANSPORT_BOOTSTRAP_INTERFACES_H

#include "config/nic_list.h"
#include "transport/bootstrap/address_list.h"

/*
 * Adds this host's addresses to `addresses`, the likeliest first, with port 0. Loopback is always
 * among them, and `choice` limits the rest. If they do not all fit, those that this host would use
 * to reach `root` come first; it may be NULL.
 *
 * *loopback_only is set if the choice leaves nothing else. If it is set already, it stands for that
 * choice.
 */
byway_status bw_interfaces_offer(const struct bw_nic_list *choice,
                                 const struct bw_address_list *root, bool *loopback_only,
                                 struct bw_address_list *addresses);

/* True for an address that is known not to be this host's. With `ip_nonlocal_bind`, bind() cannot
 * tell. */
bool bw_interfaces_lack(const struct bw_ip_endpoint *endpoint);

#endif
