/* NCCL's configuration files: lines of NAME=VALUE that fill in what the environment lacks. */
#ifndef BW_CONFIG_NCCL_CONF_H
#define BW_CONFIG_NCCL_CONF_H

#include <stddef.h>

struct bw_nccl_line {
    char *name;
    char *value;
    char *source;        /* "FILE:LINE" */
    const char *ignored; /* why the line is not in the environment; NULL if it is */
};

/* The first call reads the files and, as NCCL does, adds their lines to the environment, where
 * network plug-ins look too. A fault is only a warning. The lines last as long as the process. */
const struct bw_nccl_line *bw_nccl_conf_load(size_t *count);

/* "FILE:LINE" if one of those lines gave the variable its present value, or else "environment". */
const char *bw_nccl_conf_source(const char *name, const char *value);

#endif
