/* BYWAY_LOG=info: a hook that counts a rank's operations, for one line when its group ends. */
#ifndef BW_COLLECTIVES_SUMMARY_H
#define BW_COLLECTIVES_SUMMARY_H

#include "collectives/dispatcher.h"

byway_status bw_summary_start(struct bw_dispatch *dispatcher);

/* Logs the line, if there is a summary and anything in it. */
void bw_summary_print(const struct bw_dispatch *dispatcher);

#endif
