/*
 * Memory, streams and kernels, through one table of verbs for each vendor. Callers never test the
 * vendor. A failing verb sets the last error.
 */
#ifndef BW_DEVICE_DEVICE_H
#define BW_DEVICE_DEVICE_H

#include <byway/common.h>

#include "base/deadline.h"

/* Who a GPU is, in terms that mean the same in every process. Plain data: it crosses the wire. */
/* What another process gets that asks for a context on a GPU. */
enum bw_sharing {
    BW_SHARING_ISOLATED,  /* one of its own */
    BW_SHARING_EXCLUSIVE, /* none, while this process has one */
    BW_SHARING_MPS,       /* a part of the one that all clients of NVIDIA's MPS server share */
};

struct bw_gpu_id {
    byway_vendor vendor;
    int ordinal;     /* the runtime's number for it, private to the process that asked */
    int partition;   /* which partition or tile of the PCI device; 0 if there is only one */
    int driver;      /* the driver's version number */
    char bus_id[20]; /* "0000:17:00.0", in lower case */
    char uuid[48];   /* as the vendor's tools print it; empty if there is none */
    char name[96];
    /* These are known once the device is open. */
    uint8_t no_kernels; /* none could be loaded: `launch` fails, and all else works */
    uint8_t no_spin;    /* a kernel must not wait for a flag, or there are no kernels */
    uint8_t serial;     /* a kernel that waits may hold up those of the process's other streams */
    uint8_t incoherent; /* none of its memory stays coherent while another GPU writes to it */
    uint8_t coarse_grained; /* applications' buffers are coherent with peers only between kernels */
    uint8_t needs_hdp_flush; /* what PCIe devices read and write in its memory may be cached */
    uint8_t has_cpu_link;    /* a link of its own joins it to its CPU, as NVLink-C2C does */
    uint8_t sharing;         /* an enum bw_sharing */
};

enum bw_memory_kind {
    BW_MEMORY_HOST, /* the CPU can touch it */
    BW_MEMORY_DEVICE,
};

/* What lies at an address. All but `kind` is set for device memory only. */
struct bw_pointer_info {
    enum bw_memory_kind kind;
    int ordinal;   /* its GPU, or -1 if any can use it (managed memory) */
    uint64_t base; /* the allocation; for virtual memory, the one mapping that holds the address */
    uint64_t bytes;
    uint64_t id; /* differs for a later allocation at the same address */
    byway_vendor
        vendor; /* whose GPU; set only by bw_classifier_for()'s table, where it may differ */
};

#define BW_EXPORT_PIECES 240 /* fewer than the descriptors that one socket message can carry */

/* A range of device memory, described for another process. Plain data, apart from the `fds`. */
struct bw_export {
    uint64_t base; /* in the exporter */
    uint64_t bytes;
    unsigned char handle[64];
    uint32_t fd_count; /* descriptors that must travel with it; the holder closes them */
    int fds[BW_EXPORT_PIECES];
    uint64_t piece_bytes[BW_EXPORT_PIECES];
};

/* An export, mapped here. */
struct bw_import {
    uint64_t base;
    uint64_t bytes;
    bool by_descriptor;
};

/* A range of device memory, described for a NIC. */
struct bw_dmabuf {
    int fd;          /* the holder closes it */
    uint64_t offset; /* of the range in it; it lies as far into a page as the address does */
    /* The NIC's report of a write does not make it visible to the GPU: it must first read some of
     * the range back. */
    bool needs_flush;
};

/* A stream's step on a 64-bit flag in pinned host memory. */
struct bw_flag_step {
    bool wait; /* park until *address >= value; else store value, after all earlier work */
    uint64_t address;
    uint64_t value;
};

#define BW_FLAG_STEPS 8

/* See kernels/args.h. */
enum bw_kernel {
    BW_KERNEL_COPY,
    BW_KERNEL_BULK,
    BW_KERNEL_SPANS,
    BW_KERNEL_NAN_CHECK,
    BW_KERNEL_EXECUTE,
    BW_KERNEL_LL,
    BW_KERNEL_COUNT,
};

/* An open device. Each vendor's own state follows it. */
struct bw_device {
    const struct bw_device_ops *ops;
    struct bw_gpu_id id;
    unsigned resident_blocks; /* how many blocks of any kernel it can run at once */
    bool copies_by_kernel;    /* see bw_copy_after_wait() */
    void *context;            /* what `open_in` takes to open another GPU beside it; or NULL */
};

struct bw_device_ops {
    /* These need no open device. `count` loads the runtime, and explains if it has no GPU. */
    byway_status (*count)(int *count);
    byway_status (*identify)(int ordinal, struct bw_gpu_id *id);
    byway_status (*can_access_peer)(int ordinal, int peer, bool *can);
    bool (*in_use)(void); /* has anyone in this process loaded the runtime? */
    void (*classify)(const void *address, struct bw_pointer_info *info);
    /* The file of the loaded runtime, where applications bring their own; or else NULL. */
    const char *(*runtime_file)(void);

    /* Opening loads the kernels, since that would block later behind a parked stream. */
    byway_status (*open)(int ordinal, struct bw_device **device);
    /* The same in a caller's context. NULL for a vendor with one context for each GPU. */
    byway_status (*open_in)(int ordinal, void *context, struct bw_device **device);
    void (*close)(struct bw_device *device);
    /* Ranks of this process share the GPU. Warns if that needs a setting. It may be NULL. */
    void (*check_sharing)(const struct bw_device *device);

    /* Makes the device current on this thread, and undoes that. All that follows goes between. */
    byway_status (*enter)(struct bw_device *device);
    void (*leave)(struct bw_device *device);

    /* `release`, `unpin`, `unmap` and `stream_create` may wait for all of the device's streams, and
     * `stream_destroy` for its own. No verb disturbs a capture on a stream that it was not given.
     */
    byway_status (*allocate)(struct bw_device *device, size_t bytes, uint64_t *address);
    /* `allocate` gives memory that a running kernel can share with other GPUs. If that is slower
     * than what applications use, this gives theirs; else it is NULL. */
    byway_status (*allocate_private)(struct bw_device *device, size_t bytes, uint64_t *address);
    void (*release)(struct bw_device *device, uint64_t address);
    byway_status (*pin)(struct bw_device *device, void *host, size_t bytes, uint64_t *address);
    void (*unpin)(struct bw_device *device, void *host);

    /* The export may cover more than was asked for. BYWAY_ERR_UNSUPPORTED: not shareable. */
    byway_status (*share)(struct bw_device *device, uint64_t address, size_t bytes,
                          struct bw_export *shared);
    /* BYWAY_ERR_NO_PATH: the driver offers no access to that GPU. BYWAY_ERR_NO_MEMORY: it lacks the
     * means for now. */
    byway_status (*map)(struct bw_device *device, const struct bw_export *shared,
                        struct bw_import *import);
    void (*unmap)(struct bw_device *device, const struct bw_import *import);
    /* Lets this device use a range that lies on GPU `owner` of this same process. */
    byway_status (*reach)(struct bw_device *device, int owner, uint64_t address, size_t bytes);
    /* BYWAY_ERR_UNSUPPORTED: not with this GPU, driver or kind of memory. */
    byway_status (*export_dmabuf)(struct bw_device *device, uint64_t address, size_t bytes,
                                  struct bw_dmabuf *dmabuf);

    byway_status (*stream_create)(struct bw_device *device, void **stream);
    void (*stream_destroy)(struct bw_device *device, void *stream);
    /* A caller's stream may seem busy at the first question after each "idle", so poll it. */
    byway_status (*stream_idle)(struct bw_device *device, void *stream, bool *idle);
    /* Checks that work can go on a caller's stream, and gives it a unique, nonzero number, which
     * may be another while it is capturing. `capture` is then unique to that capture; else 0. */
    byway_status (*stream_identify)(struct bw_device *device, void *stream, uint64_t *id,
                                    uint64_t *capture);
    /* Later work on `stream` waits for the work now on `leader`. A capturing leader draws the
     * stream into its capture, and must follow it in turn before that ends. A capturing stream can
     * follow only one of the same capture. */
    byway_status (*stream_follow)(struct bw_device *device, void *stream, void *leader);
    /* Once the graph that `stream` is capturing, its instances and their launches have all gone,
     * some thread calls `release`, which must not block or use a verb. On failure none does. */
    byway_status (*capture_tie)(struct bw_device *device, void *stream, void (*release)(void *),
                                void *argument);

    /* Events order a graph's launches with other work. These are NULL for a vendor without graphs.
     * A wait or a question covers the latest record, and one that was never recorded has passed. */
    byway_status (*event_create)(struct bw_device *device, void **event);
    void (*event_destroy)(struct bw_device *device, void *event);
    byway_status (*event_record)(struct bw_device *device, void *event, void *stream);
    byway_status (*event_wait)(struct bw_device *device, void *event, void *stream);
    byway_status (*event_passed)(struct bw_device *device, void *event, bool *passed);
    /* For a stream that is capturing. In each launch, its later work waits for the event as that
     * stands at the launch. */
    byway_status (*capture_wait)(struct bw_device *device, void *event, void *stream);
    /* Each launch records the event, after the stream's work so far, and nothing in the graph waits
     * for that. *node starts as NULL. Given again, it moves that one record further back. */
    byway_status (*capture_record)(struct bw_device *device, void *event, void *stream,
                                   void **node);

    /* These can be captured, with their arguments as they are now. A copy is asynchronous if one
     * side is device memory, and the other is that or pinned. */
    byway_status (*copy)(struct bw_device *device, void *stream, uint64_t to, uint64_t from,
                         size_t bytes);
    byway_status (*flags)(struct bw_device *device, void *stream, const struct bw_flag_step *steps,
                          unsigned count);
    byway_status (*launch)(struct bw_device *device, void *stream, enum bw_kernel kernel,
                           unsigned blocks, const void *args);
};

/* Plain memory behind the same verbs: ordinal 0, with synchronous streams, and nothing to share. */
extern const struct bw_device_ops bw_host_ops;

/* A vendor's table, or NULL if this build has none. */
const struct bw_device_ops *bw_device_ops_for(byway_vendor vendor);

/* A table whose `classify` knows the memory of every runtime that the process has loaded so far, or
 * NULL if it has loaded none. `device` may be NULL. It loads nothing. */
const struct bw_device_ops *bw_classifier_for(const struct bw_device *device);

/* The visible GPUs of all vendors, as one list. With none, the error says why. */
byway_status bw_gpu_count(int *count);
byway_status bw_gpu_index(byway_vendor vendor, int ordinal, int *index);
byway_status bw_gpu_identify(int index, struct bw_gpu_id *id);
byway_status bw_gpu_open(int index, struct bw_device **device);
byway_status bw_gpu_open_in(int index, void *context, struct bw_device **device); /* or in NULL */

/* Opens another GPU of the same vendor, so that it can be given the first one's memory. */
byway_status bw_gpu_open_beside(const struct bw_device *first, int ordinal,
                                struct bw_device **device);

bool bw_gpu_same(const struct bw_gpu_id *a, const struct bw_gpu_id *b);

/* Whether the driver advertises access from `gpu`, which is visible here, to `peer`: 1 or 0, or -1
 * if it cannot be asked because `peer` is hidden from this process. */
int bw_gpu_advertises_peer(const struct bw_gpu_id *gpu, const struct bw_gpu_id *peer);

/* Enters `device`, or none if it is NULL, in place of *entered, which this thread had entered. */
byway_status bw_device_switch(struct bw_device **entered, struct bw_device *device);

/* Memory that only this GPU uses while a kernel runs, as an application's buffers are. */
byway_status bw_allocate_private(struct bw_device *device, size_t bytes, uint64_t *address);

/* A copy that may be behind a wait for a peer, between addresses that the GPU's kernels can use.
 * Where it would wait inside a copy engine that all streams share, a kernel does it, and then sets
 * the flag `copying`, unless that is 0, while it runs. */
byway_status bw_copy_after_wait(struct bw_device *device, void *stream, uint64_t to, uint64_t from,
                                size_t bytes, uint64_t copying);

/* Waits until a stream of the entered device has drained; BYWAY_ERR_TIMEOUT at the deadline. */
byway_status bw_stream_wait(struct bw_device *device, void *stream, bw_time deadline);

void bw_export_close(struct bw_export *shared);

#endif
