/* The CUDA back end. Its verbs are those of struct bw_device_ops, and are documented there. */
#ifndef BW_DEVICE_CUDA_BACKEND_H
#define BW_DEVICE_CUDA_BACKEND_H

#include <pthread.h>

#include "device/cuda/api.h"
#include "device/device.h"

extern const struct bw_device_ops bw_cuda_ops;

/* The kernels, as terminated PTX text. */
extern const char bw_cuda_ptx[];

struct bw_cuda_device {
    struct bw_device device;
    void *context; /* this and the kernels belong to the process, and outlive the device */
    unsigned long long context_id;
    void *kernels[BW_KERNEL_COUNT];
    void *event; /* for stream_follow */
    pthread_mutex_t event_lock;
    _Atomic uint64_t checked_stream; /* 1 + the id of a stream known to be of this context */
};

static inline struct bw_cuda_device *bw_cuda_device(struct bw_device *device)
{
    return (struct bw_cuda_device *)device;
}

/* The primary context of a GPU, which is then kept for the life of the process. */
byway_status bw_cuda_context(int ordinal, void **context);

/* Has the application reset the GPU since this was opened? All that it held has then gone, and its
 * handles and addresses may now be another's, so nothing must be given back. */
bool bw_cuda_was_reset(struct bw_device *device);

/* How memory was allocated, which decides how it can be shared. */
enum bw_cuda_origin {
    BW_CUDA_HOST,
    BW_CUDA_LEGACY,
    BW_CUDA_VIRTUAL,
    BW_CUDA_MANAGED,
    BW_CUDA_POOL,
    BW_CUDA_UNKNOWN, /* the driver has failed */
};

enum bw_cuda_origin bw_cuda_inspect(uint64_t address, struct bw_pointer_info *info);

/* memory.c */
void bw_cuda_classify(const void *address, struct bw_pointer_info *info);
byway_status bw_cuda_allocate(struct bw_device *device, size_t bytes, uint64_t *address);
void bw_cuda_release(struct bw_device *device, uint64_t address);
byway_status bw_cuda_pin(struct bw_device *device, void *host, size_t bytes, uint64_t *address);
void bw_cuda_unpin(struct bw_device *device, void *host);

/* share.c */
byway_status bw_cuda_share(struct bw_device *device, uint64_t address, size_t bytes,
                           struct bw_export *shared);
byway_status bw_cuda_map(struct bw_device *device, const struct bw_export *shared,
                         struct bw_import *import);
void bw_cuda_unmap(struct bw_device *device, const struct bw_import *import);
byway_status bw_cuda_reach(struct bw_device *device, int owner, uint64_t address, size_t bytes);
byway_status bw_cuda_export_dmabuf(struct bw_device *device, uint64_t address, size_t bytes,
                                   struct bw_dmabuf *dmabuf);

/* capture.c */
byway_status bw_cuda_capture_of(void *stream, uint64_t *capture, void **graph);
byway_status bw_cuda_capture_tie(struct bw_device *device, void *stream, void (*release)(void *),
                                 void *argument);
int bw_cuda_relax(void);
void bw_cuda_restore(const int *mode);

/* While any thread captures, the driver refuses calls that a graph would miss, and invalidates the
 * capture. This allows them until the end of the block: none of ours is meant to be replayed. */
#define BW_CUDA_RELAX \
    __attribute__((cleanup(bw_cuda_restore), unused)) int bw_mode_ = bw_cuda_relax()

/* events.c */
byway_status bw_cuda_event_create(struct bw_device *device, void **event);
void bw_cuda_event_destroy(struct bw_device *device, void *event);
byway_status bw_cuda_event_record(struct bw_device *device, void *event, void *stream);
byway_status bw_cuda_event_wait(struct bw_device *device, void *event, void *stream);
byway_status bw_cuda_event_passed(struct bw_device *device, void *event, bool *passed);
byway_status bw_cuda_capture_wait(struct bw_device *device, void *event, void *stream);
byway_status bw_cuda_capture_record(struct bw_device *device, void *event, void *stream,
                                    void **node);

/* streams.c */
byway_status bw_cuda_stream_create(struct bw_device *device, void **stream);
void bw_cuda_stream_destroy(struct bw_device *device, void *stream);
byway_status bw_cuda_stream_idle(struct bw_device *device, void *stream, bool *idle);
byway_status bw_cuda_stream_identify(struct bw_device *device, void *stream, uint64_t *id,
                                     uint64_t *capture);
byway_status bw_cuda_stream_follow(struct bw_device *device, void *stream, void *leader);
byway_status bw_cuda_copy(struct bw_device *device, void *stream, uint64_t to, uint64_t from,
                          size_t bytes);
byway_status bw_cuda_flags(struct bw_device *device, void *stream, const struct bw_flag_step *steps,
                           unsigned count);
byway_status bw_cuda_launch(struct bw_device *device, void *stream, enum bw_kernel kernel,
                            unsigned blocks, const void *args);

#endif
