/* One rank of an NCCL program in which each rank asks for the id itself, for each of two
 * communicators. Its arguments are its rank and the number of ranks. */
#include <stdio.h>
#include <stdlib.h>

#include "integrations/nccl/abi.h"

ncclResult_t ncclGetUniqueId(ncclUniqueId *id);
ncclResult_t ncclCommInitRank(ncclComm_t *made, int ranks, ncclUniqueId id, int rank);
ncclResult_t ncclCommDestroy(ncclComm_t comm);

int main(int argc, char **argv)
{
    ncclComm_t comms[2];
    if (argc != 3)
        return 2;
    int rank = (int)strtol(argv[1], NULL, 10), ranks = (int)strtol(argv[2], NULL, 10);
    for (int i = 0; i < 2; i++) {
        ncclUniqueId id;
        if (ncclGetUniqueId(&id) || ncclCommInitRank(&comms[i], ranks, id, rank))
            return 1;
    }
    puts("joined");
    return ncclCommDestroy(comms[0]) || ncclCommDestroy(comms[1]);
}
