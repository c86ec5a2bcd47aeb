/* The kernels, for every vendor and for the simulator. Each part uses those before it. */
#include "args.h"

#include <target.h>

#define FIELD(address, type, member) ((address) + __builtin_offsetof(struct type, member))

/* Memory that the threads of a block share. A simulated block has one thread. */
#ifdef __OPENCL_C_VERSION__
#define SHARED __local
#else
#define SHARED
#endif

/* A kernel's argument, for a kernel that indexes it. A target may have a way that copies nothing.
 */
#ifndef IN_PLACE
#define IN_PLACE(type, argument) (argument)
#endif

#define EACH_THREAD(i, count) \
    for (unsigned(i) = thread_index(); (i) < (count); (i) += thread_count())

#define EACH_HELD(k, depth) UNROLL for (unsigned(k) = 0; (k) < (depth); (k)++)

// clang-format off
#include "copy.cl"
#include "hold.cl"
#include "spin.cl"
#include "arithmetic.cl"
#include "sums.cl"
#include "task.cl"
#include "nan_check.cl"
#include "run.cl"
#include "connector.cl"
#include "simple.cl"
#include "ll.cl"
#include "message.cl"
#include "execute.cl"
#include "ll_kernel.cl"
// clang-format on
