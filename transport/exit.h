/* Leaving the groups that a process still has when it exits. */
#ifndef BW_TRANSPORT_EXIT_H
#define BW_TRANSPORT_EXIT_H

/* For each group that is made. */
void bw_exit_watch(void);

#endif
