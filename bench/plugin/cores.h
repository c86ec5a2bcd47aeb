/* The CPU time of this process's threads. */
#ifndef BW_BENCH_PLUGIN_CORES_H
#define BW_BENCH_PLUGIN_CORES_H

/* Of all whose names start so. */
double cpu_seconds_of(const char *prefix);

#endif
