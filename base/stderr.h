/*
 * Lines for stderr. A thread of its own writes them, since any write can block on a pipe, a socket
 * or a terminal, and O_NONBLOCK would change stderr for all who share it.
 */
#ifndef BW_BASE_STDERR_H
#define BW_BASE_STDERR_H

#include "base/deadline.h"

/* `line` ends in its only newline. While stderr takes output, the line is out on return; otherwise
 * it is queued. A full queue drops lines, the `urgent` ones last. Keeps errno. */
void bw_stderr_write(const char *line, size_t length, bool urgent);

/* Lines for a log file share the queue and its thread, since a file can block too. A line that
 * the file refuses goes to stderr. */
void bw_stderr_write_to(int fd, const char *line, size_t length, bool urgent);

/* From now on, this thread's lines are only queued. For a thread that serves every group. */
void bw_stderr_never_wait(void);

/* Waits for the lines of all threads, as long as bw_stderr_write() would. Keeps errno. */
void bw_stderr_catch_up(void);

void bw_stderr_flush(bw_time patience);

#endif
