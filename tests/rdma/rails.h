/* The rails of scripts/softroce-vm, which a test in that guest may rewire and break. */
#ifndef BW_TESTS_RDMA_RAILS_H
#define BW_TESTS_RDMA_RAILS_H

#include "tests/support/job.h"

/* Gives an even rank one end of each rail, and an odd one the other. For job_options.before. */
void take_rail_ends(int rank);

/* Runs a shell command, which must succeed. It refuses to outside the guest. */
void in_guest(const char *format, ...) BW_PRINTF(1, 2);

enum cut {
    NO_CARRIER,
    SILENT_LOSS,
};

void rail_cut(int rail, enum cut cut);
void rail_mend(int rail, enum cut cut);

/* What rank 0's end of a rail has sent since boot. */
uint64_t rail_bytes(int rail);

/* Puts the rails back as they were at boot. Soft-RoCE is slow to close a queue pair until then. */
void rails_mend(void);

/* A cmocka teardown: mends the rails and ends the job. */
int rails_teardown(void **state);
#define RAILS_TEST(name) cmocka_unit_test_teardown(name, rails_teardown)

/* For a rank's process: root is exempt from the limit, so this drops that privilege too. */
void limit_memlock(size_t bytes);

#define RESUMED_WITHIN (2 * BW_SECOND) /* of a cut */

/* Measures the longest pause in a flow. Time for which the process was not run does not count. */
struct pause {
    bw_time looked;
    bw_time current;
    bw_time longest;
};

void pause_note(struct pause *pause, bool moved);

#endif
