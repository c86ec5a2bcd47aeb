#include "bench/plugin/cores.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* After the name come 11 other fields, and then the user's and the system's ticks. */
static double seconds_in(const char *path, const char *prefix)
{
    char text[512] = "";
    FILE *file = fopen(path, "re");
    if (!file)
        return 0;
    char *name = fgets(text, sizeof text, file) ? strchr(text, '(') : NULL;
    fclose(file);
    if (!name || strncmp(name + 1, prefix, strlen(prefix)) != 0)
        return 0;
    char *field = strrchr(text, ')');
    for (int skipped = 0; field && skipped < 12; skipped++)
        field = strchr(field + 1, ' ');
    double ticks = field ? strtod(field, &field) : 0;
    return (ticks + (field ? strtod(field, NULL) : 0)) / (double)sysconf(_SC_CLK_TCK);
}

double cpu_seconds_of(const char *prefix)
{
    glob_t threads = {0};
    double seconds = 0;
    glob("/proc/self/task/*/stat", 0, NULL, &threads);
    for (size_t i = 0; i < threads.gl_pathc; i++)
        seconds += seconds_in(threads.gl_pathv[i], prefix);
    globfree(&threads);
    return seconds;
}
