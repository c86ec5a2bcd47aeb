/* The little that this library asks of the program's GPU runtime itself: CUDA's driver, or HIP. */
#ifndef BW_NCCL_DRIVER_H
#define BW_NCCL_DRIVER_H

#include "error.h"

/* The calling thread's GPU. As in the CUDA runtime, that is 0 until the thread has chosen one. */
ncclResult_t driver_current_gpu(int *gpu);

/* These need a call of the above to have succeeded. Here a GPU is the runtime's number for it, and
 * the last two translate that to Byway's index and back. */
byway_vendor driver_vendor(void);
ncclResult_t driver_index_of(int gpu, int *index);
int driver_gpu_of(const byway_group *group);

/* The number that NVML and nvidia-smi give a GPU, or -1 if NVML does not say. */
int driver_nvml_index(int gpu);

ncclResult_t driver_allocate(size_t bytes, void **memory);
ncclResult_t driver_free(void *memory);

/* These take streams of a communicator's GPU. The first fails unless both are capturing the same
 * graph, or none. After the second, later work on `stream` waits for the work now on `leader`. */
ncclResult_t driver_check_captures(int gpu, void *first, void *second);
ncclResult_t driver_follow(int gpu, void *stream, void *leader);
ncclResult_t driver_record(int gpu, void *event, void *stream);

#endif
