/* Converts a launch's work to the arguments of byway_ll(): see device/kernels/ll_kernel.h. */
#ifndef BW_TRANSPORT_EXEC_KERNEL_LL_KERNEL_H
#define BW_TRANSPORT_EXEC_KERNEL_LL_KERNEL_H

#include <stdbool.h>

#include "device/kernels/args.h"

/* False if byway_ll() cannot run the work. */
bool bw_ll_args_from(const struct bw_execute_args *work, struct bw_ll_args *args);

#endif
