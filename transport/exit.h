/* At exit, leaves the groups that the process has not destroyed. */
#ifndef BW_TRANSPORT_EXIT_H
#define BW_TRANSPORT_EXIT_H

/* Called for each group that is created. */
void bw_exit_watch(void);

#endif
