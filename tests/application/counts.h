/* Reading the simulator's counts. Ranks that are threads of one process share theirs. */
#ifndef BW_TESTS_APPLICATION_COUNTS_H
#define BW_TESTS_APPLICATION_COUNTS_H

#include <byway/common.h>

#include "tests/sim/counts.h"

struct counts {
    uint64_t of[BW_SIM_COUNTS];
};

/* What has been counted since the last call, which sets the counts back to zero. Fails unless the
 * process has loaded the vendor's simulator. */
byway_status counts_take(byway_vendor vendor, struct counts *counts);

#endif
