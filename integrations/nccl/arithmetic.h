/* Types and reductions, NCCL's own and the premultiplied sums that a program makes. */
#ifndef BW_NCCL_ARITHMETIC_H
#define BW_NCCL_ARITHMETIC_H

#include "comm.h"

struct arithmetic {
    byway_reduction reduction;
    const void *device_factor; /* or NULL, for `factor` */
    uint64_t factor;
};

ncclResult_t arithmetic_type(ncclDataType_t type, byway_type *ours);

ncclResult_t arithmetic_find(struct comm *comm, ncclRedOp_t op, ncclDataType_t type,
                             struct arithmetic *arithmetic);

#endif
