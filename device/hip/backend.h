/* The verbs of device.h for AMD GPUs, and what their files share. */
#ifndef BW_DEVICE_HIP_BACKEND_H
#define BW_DEVICE_HIP_BACKEND_H

#include <pthread.h>

#include "device/backend.h"
#include "device/hip/api.h"

extern const struct bw_device_ops bw_hip_ops;

/* The kernels, compiled for each target of the build. The list ends with a NULL image. */
extern const struct bw_hip_image {
    const char *target;
    const void *image;
} bw_hip_images[];

/* What the first open of a GPU finds out, and all share. */
struct bw_hip_gpu {
    void *kernels[BW_KERNEL_COUNT];
    void *flags_kernel; /* NULL if no kernel loads */
    unsigned coherent;  /* how to allocate what peers write; hipDeviceMallocDefault if no way is */
    bool bypasses_hdp;  /* false if no code object fits, since the target is then unknown */
};

struct bw_hip_device {
    struct bw_device device;
    struct bw_hip_gpu gpu;
    pthread_mutex_t event_lock;
    void *event;
};

static inline struct bw_hip_device *bw_hip_device(struct bw_device *device)
{
    return (struct bw_hip_device *)device;
}

static inline void *bw_hip_pointer(uint64_t address)
{
    return (void *)(uintptr_t)address;
}

/* load.c: adds the masks that are in force to the last error. */
void bw_hip_blame_masks(void);
const char *bw_hip_runtime_file(void);

/* devices.c: loads the code object that fits the current device, and names its target. */
byway_status bw_hip_load_module(void **module, const char **target);

/* identity.c */
byway_status bw_hip_count(int *count);
byway_status bw_hip_identify(int ordinal, struct bw_gpu_id *id);
byway_status bw_hip_can_access_peer(int ordinal, int peer, bool *can);

/* memory.c */
void bw_hip_classify(const void *address, struct bw_pointer_info *info);
unsigned bw_hip_find_coherent_kind(void);
byway_status bw_hip_allocate(struct bw_device *device, size_t bytes, uint64_t *address);
byway_status bw_hip_allocate_private(struct bw_device *device, size_t bytes, uint64_t *address);
void bw_hip_release(struct bw_device *device, uint64_t address);
byway_status bw_hip_pin(struct bw_device *device, void *host, size_t bytes, uint64_t *address);
void bw_hip_unpin(struct bw_device *device, void *host);

/* share.c */
byway_status bw_hip_share(struct bw_device *device, uint64_t address, size_t bytes,
                          struct bw_export *shared);
byway_status bw_hip_map(struct bw_device *device, const struct bw_export *shared,
                        struct bw_import *import);
void bw_hip_unmap(struct bw_device *device, const struct bw_import *import);
byway_status bw_hip_reach(struct bw_device *device, int owner, uint64_t address, size_t bytes);
byway_status bw_hip_export_dmabuf(struct bw_device *device, uint64_t address, size_t bytes,
                                  struct bw_dmabuf *dmabuf);

/* capture.c */
byway_status bw_hip_capture_of(void *stream, uint64_t *capture, void **graph);
byway_status bw_hip_capture_join(void *stream, void *leader); /* both are in one capture */
byway_status bw_hip_capture_tie(struct bw_device *device, void *stream, void (*release)(void *),
                                void *argument);
int bw_hip_relax(void);
void bw_hip_restore(const int *mode);

/* Until the end of the block, allows the calls that would invalidate some thread's capture. */
#define BW_HIP_RELAX __attribute__((cleanup(bw_hip_restore), unused)) int bw_mode_ = bw_hip_relax()

/* Older runtimes take hipStreamLegacy for an address. */
static inline void *bw_hip_stream(void *stream)
{
    return stream == BW_hipStreamLegacy ? NULL : stream;
}

/* events.c */
byway_status bw_hip_event_create(struct bw_device *device, void **event);
void bw_hip_event_destroy(struct bw_device *device, void *event);
byway_status bw_hip_event_record(struct bw_device *device, void *event, void *stream);
byway_status bw_hip_event_wait(struct bw_device *device, void *event, void *stream);
byway_status bw_hip_event_passed(struct bw_device *device, void *event, bool *passed);
byway_status bw_hip_capture_wait(struct bw_device *device, void *event, void *stream);
byway_status bw_hip_capture_record(struct bw_device *device, void *event, void *stream,
                                   void **node);

/* streams.c */
void bw_hip_check_sharing(const struct bw_device *device);
byway_status bw_hip_stream_create(struct bw_device *device, void **stream);
void bw_hip_stream_destroy(struct bw_device *device, void *stream);
byway_status bw_hip_stream_idle(struct bw_device *device, void *stream, bool *idle);
byway_status bw_hip_stream_identify(struct bw_device *device, void *stream, uint64_t *id,
                                    uint64_t *capture);
byway_status bw_hip_stream_follow(struct bw_device *device, void *stream, void *leader);
byway_status bw_hip_copy(struct bw_device *device, void *stream, uint64_t to, uint64_t from,
                         size_t bytes);
byway_status bw_hip_flags(struct bw_device *device, void *stream, const struct bw_flag_step *steps,
                          unsigned count);
byway_status bw_hip_launch(struct bw_device *device, void *stream, enum bw_kernel kernel,
                           unsigned blocks, const void *args);

#endif
