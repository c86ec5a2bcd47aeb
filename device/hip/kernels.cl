/* What an AMD code object holds: the common kernels, and one more. */
#include "../kernels/kernels.cl"

#include "flags.h"

/* Like a stream's own wait, this one ends only by its flag, which the monitor can write. */
KERNEL void byway_flags(const struct bw_hip_flags_args passed)
{
#define args IN_PLACE(struct bw_hip_flags_args, passed)
    for (unsigned i = 0; thread_index() == 0 && i < args.count; i++) {
        if (args.steps[i].wait) {
            while (load_flag(args.steps[i].address) < args.steps[i].value)
                relax();
        } else {
            fence_system();
            store_flag(args.steps[i].address, args.steps[i].value);
        }
    }
#undef args
}
