/* What RCCL's header has beyond NCCL's. */
#ifndef BW_TESTS_NCCL_RCCL_H
#define BW_TESTS_NCCL_RCCL_H

#include <nccl.h>

ncclResult_t ncclAllToAll(const void *input, void *output, size_t count, ncclDataType_t type,
                          ncclComm_t comm, cudaStream_t stream);
ncclResult_t ncclAllToAllv(const void *input, const size_t *input_counts,
                           const size_t *input_offsets, void *output, const size_t *output_counts,
                           const size_t *output_offsets, ncclDataType_t type, ncclComm_t comm,
                           cudaStream_t stream);

#endif
