/* The two answers of status_format.h. They need the monitor's lock, and take no group's. */
#ifndef BW_TRANSPORT_MONITOR_STATUS_REPORT_H
#define BW_TRANSPORT_MONITOR_STATUS_REPORT_H

#include <stdint.h>
#include <stdio.h>

void bw_status_write_ranks(FILE *out);

/* Nothing, if the process has no rank in the group. */
void bw_status_write_members(FILE *out, uint64_t id);

#endif
