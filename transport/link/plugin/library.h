/*
 * Finds a plug-in as NCCL does, and calls it in the form of its version. Any of these calls may
 * block for ever, so only a worker makes them.
 */
#ifndef BW_TRANSPORT_LINK_PLUGIN_LIBRARY_H
#define BW_TRANSPORT_LINK_PLUGIN_LIBRARY_H

#include <stdatomic.h>
#include <stdbool.h>

#include "base/status.h"
#include "transport/link/plugin/abi.h"
#include "transport/link/plugin/plugin.h"

struct bw_plugin_device {
    char name[64];
    char bus_id[20]; /* empty if it has none */
    int memory_kinds;
    uint32_t mb_per_s;
    bool always_flush;
};

/* A plug-in that has been initialised. It lasts as long as the process. */
struct bw_library {
    struct bw_library *next;
    const struct bw_nccl_net *net;
    int version;
    void *context;
    char name[BW_PLUGIN_NAME_MAX];
    byway_status status;
    char failure[BW_WHY_MAX / 2]; /* unless that is BYWAY_OK */
    unsigned most_requests;       /* on one comm */
    int device_count;
    struct bw_plugin_device *devices;
};

/* One thread's use of a plug-in. Other threads read the atomic members, to see if it is stuck. */
struct bw_session {
    const struct bw_library *library;
    int device;
    _Atomic uint64_t calls;   /* odd during one */
    const char *_Atomic call; /* the name of the latest */
};

/* Takes the first of the list that works and, unless `wanted` is NULL, has that name. `list` is
 * NULL for the default. BYWAY_ERR_NO_DEVICE: there is none with a device, and none was asked
 * for. */
byway_status bw_session_open(struct bw_session *session, const char *list, const char *wanted);

byway_status bw_session_listen(struct bw_session *session, void *handle, void **listener);
byway_status bw_session_connect(struct bw_session *session, void *handle, void **comm);
byway_status bw_session_accept(struct bw_session *session, void *listener, void **comm);

/* `dmabuf` may be NULL. */
byway_status bw_session_register(struct bw_session *session, void *comm,
                                 const struct bw_region *region, const struct bw_dmabuf *dmabuf,
                                 void **key);
void bw_session_deregister(struct bw_session *session, void *comm, void *key);

byway_status bw_session_send(struct bw_session *session, void *comm, void *address, int bytes,
                             void *key, void **request);
byway_status bw_session_receive(struct bw_session *session, void *comm, void *address, int bytes,
                                void *key, void **request);
byway_status bw_session_flush(struct bw_session *session, void *comm, void *address, int bytes,
                              void *key, void **request);
/* `bytes` is NULL for a flush. */
byway_status bw_session_test(struct bw_session *session, void *request, bool *done, int *bytes);

void bw_session_close(struct bw_session *session, void *comm, bool sends);
void bw_session_close_listener(struct bw_session *session, void *listener);

#endif
