/*
 * Descriptors 0, 1 and 2 are the program's, even once it has closed them: what it prints there
 * must never reach a socket, shared memory or a driver.
 */
#ifndef BW_BASE_DESCRIPTOR_H
#define BW_BASE_DESCRIPTOR_H

/* Opens /dev/null, close-on-exec, on those of the three that are closed. Call it before a library
 * or a driver opens descriptors. Keeps errno. */
void bw_fd_reserve_standard(void);

/* Moves a new descriptor above the three, if it is one of them. Passes -1 through; on failure it
 * closes the descriptor, and gives -1 with errno set. */
int bw_fd_above_standard(int fd);

#endif
