/* librccl.so.1 only gives the library RCCL's name. Its functions are those of libnccl.so.2, on
 * which it depends, so a process has one set of communicators whichever name it uses. */
#include "abi.h"

ncclResult_t ncclGetVersion(int *version);

/* The linker keeps only a dependency that is used. */
__attribute__((used)) static ncclResult_t (*const dependency)(int *) = ncclGetVersion;
