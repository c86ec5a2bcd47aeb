/*
 * What a network plug-in for NCCL exports as `ncclNetPlugin_vN`. Every version keeps the same
 * functions in the same places and adds others behind them, which Byway does not call. A member
 * named vN has that form from version N until the next that is named. Each function returns 0 for
 * success.
 */
#ifndef BW_TRANSPORT_LINK_PLUGIN_ABI_H
#define BW_TRANSPORT_LINK_PLUGIN_ABI_H

#include <stddef.h>
#include <stdint.h>

#define BW_NCCL_OLDEST 6
#define BW_NCCL_NEWEST 12

#define BW_NCCL_HANDLE_BYTES 128

/* Kinds of memory, as bits. */
#define BW_NCCL_HOST 1
#define BW_NCCL_DEVICE 2
#define BW_NCCL_DMABUF 4

#define BW_NCCL_LOG_WARN 2

typedef void bw_nccl_logger(int level, unsigned long subsystems, const char *file, int line,
                            const char *format, ...);
typedef int bw_nccl_profiler(void **event, int type, void *parent, int64_t id, void *data);

struct bw_nccl_config {
    int traffic_class; /* -1 leaves it to the plug-in */
};

struct bw_nccl_port {
    int megabits_per_s;
    int number;
    float latency_us;
    int most_comms;
    int most_receives;
    int offload; /* from version 7: if not 0, NCCL's kernels must unpack what arrives */
};

struct bw_nccl_properties {
    const char *name;
    const char *pci_path; /* in sysfs, or NULL */
    uint64_t guid;
    int memory_kinds;
    union {
        struct bw_nccl_port v6;
        struct {
            int shares_keys;
            struct bw_nccl_port port;
        } v8;
        struct {
            int shares_keys;
            int always_flush;
            struct bw_nccl_port port;
        } v9;
        char later_members[228];
    };
};

struct bw_nccl_net {
    const char *name;
    union {
        int (*v6)(bw_nccl_logger *logger);
        int (*v10)(bw_nccl_logger *logger, bw_nccl_profiler *profiler);
        int (*v11)(void **context, uint64_t id, struct bw_nccl_config *config,
                   bw_nccl_logger *logger, bw_nccl_profiler *profiler);
    } init;
    int (*devices)(int *count);
    int (*properties)(int device, struct bw_nccl_properties *properties);
    union {
        int (*v6)(int device, void *handle, void **listener);
        int (*v11)(void *context, int device, void *handle, void **listener);
    } listen;
    /* These two give a NULL comm until it is ready. The first may keep its state in the handle. */
    union {
        int (*v6)(int device, void *handle, void **comm);
        int (*v7)(int device, void *handle, void **comm, void **offload);
        int (*v10)(int device, struct bw_nccl_config *config, void *handle, void **comm,
                   void **offload);
        int (*v11)(void *context, int device, void *handle, void **comm, void **offload);
    } connect;
    union {
        int (*v6)(void *listener, void **comm);
        int (*v7)(void *listener, void **comm, void **offload);
    } accept;
    /* A key serves one comm, and may be NULL. */
    union {
        int (*v6)(void *comm, void *address, int bytes, int kind, void **key);
        int (*v8)(void *comm, void *address, size_t bytes, int kind, void **key);
    } register_memory;
    int (*register_dmabuf)(void *comm, void *address, size_t bytes, int kind, uint64_t offset,
                           int fd, void **key);
    int (*deregister)(void *comm, void *key);
    /* These two give a NULL request if they must be called again. A comm's sends go to its receives
     * in order, and may be shorter. */
    union {
        int (*v6)(void *comm, void *address, int bytes, int tag, void *key, void **request);
        int (*v9)(void *comm, void *address, size_t bytes, int tag, void *key, void **request);
        int (*v10)(void *comm, void *address, size_t bytes, int tag, void *key, void *event,
                   void **request);
    } send;
    union {
        int (*v6)(void *comm, int count, void **addresses, int *bytes, int *tags, void **keys,
                  void **request);
        int (*v9)(void *comm, int count, void **addresses, size_t *bytes, int *tags, void **keys,
                  void **request);
        int (*v10)(void *comm, int count, void **addresses, size_t *bytes, int *tags, void **keys,
                   void **events, void **request);
    } receive;
    /* A NULL request means that there is nothing to wait for. */
    int (*flush)(void *comm, int count, void **addresses, int *bytes, void **keys, void **request);
    int (*test)(void *request, int *done, int *bytes);
    int (*close_send)(void *comm);
    int (*close_receive)(void *comm);
    int (*close_listener)(void *listener);
};

#endif
