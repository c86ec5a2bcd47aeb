/*
 * Diagnostics: one whole line on stderr for each call, starting with "byway: ". The line is out
 * when the call returns, unless stderr is full: then it is queued, and the call does not wait.
 */
#ifndef BW_BASE_LOG_H
#define BW_BASE_LOG_H

#include "base/deadline.h"
#include "base/util.h"

enum bw_log_level {
    BW_LOG_ERROR,
    BW_LOG_WARN,
    BW_LOG_INFO,
    BW_LOG_DEBUG,
};

/* For the whole process. The default is BW_LOG_WARN. */
void bw_log_set_level(enum bw_log_level level);

/* From now on every line is appended to this file, and only warnings and errors also go to stderr.
 * In the name, %h is the host and %p the process. Only a process's first call counts. */
void bw_log_open_file(const char *pattern);

void bw_log(enum bw_log_level level, const char *format, ...) BW_PRINTF(2, 3);

/* An error under another name than "byway", for a tool that must not block either. */
void bw_log_as(const char *program, const char *format, ...) BW_PRINTF(2, 3);

/* Waits at most that long for queued lines. exit() does so by itself, but _exit() does not. */
void bw_log_flush(bw_time patience);

#endif
