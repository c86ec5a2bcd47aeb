/* A list of RDMA ports or network interfaces, in NCCL's grammar: [^][=]NAME[:PORT],... */
#ifndef BW_CONFIG_NIC_LIST_H
#define BW_CONFIG_NIC_LIST_H

#include "base/status.h"

struct bw_nic_name {
    char name[64];
    int port; /* 0: any; -1: none */
};

struct bw_nic_list {
    const char *variable; /* that gave it; NULL if none did, which allows every port */
    bool excludes;
    bool exact; /* else the names are prefixes */
    size_t count;
    struct bw_nic_name *names; /* the holder frees them */
};

/* Adds to a list whose `exact` holds the default. Changes the text. An entry that can match nothing
 * is an error, unless `flawed` is given: NCCL keeps such an entry, and *flawed is then set. */
byway_status bw_nic_list_parse(char *text, struct bw_nic_list *list, bool *flawed);

/* `port` is 0 for an interface, which has none. */
bool bw_nic_list_allows(const struct bw_nic_list *list, const char *name, int port);

#endif
