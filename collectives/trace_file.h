/*
 * A JSON array in a file that all of a job's processes add to. It is whole after each addition, so
 * a job that is killed leaves a trace too. An I/O error gives a warning, and ends the tracing.
 */
#ifndef BW_COLLECTIVES_TRACE_FILE_H
#define BW_COLLECTIVES_TRACE_FILE_H

/* The file stays open for as long as the process lives. What an earlier job left there is
 * replaced. */
struct bw_trace_file *bw_trace_file_open(const char *path);

/* `elements` are separated by commas. */
void bw_trace_file_add(struct bw_trace_file *file, const char *elements);

#endif
