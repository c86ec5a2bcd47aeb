/* Takes the place of the real RCCL, which no call of hip_program.c may reach. */
#include <stdlib.h>

#define NEVER(name)  \
    void name(void); \
    void name(void)  \
    {                \
        abort();     \
    }

NEVER(ncclAllToAll)
NEVER(ncclCommCuDevice)
NEVER(ncclCommDestroy)
NEVER(ncclCommInitAll)
NEVER(ncclGroupEnd)
NEVER(ncclGroupStart)

/* PyTorch gets this from a library that only RCCL links. */
int rsmi_init(void);
int rsmi_init(void)
{
    return 0;
}
