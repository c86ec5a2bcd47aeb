/* Failing with a reason. The text goes to the calling thread's byway_last_error(). */
#ifndef BW_BASE_STATUS_H
#define BW_BASE_STATUS_H

#include <byway/common.h>

#include "base/util.h"

#define BW_ERROR_MAX 1024

/* Not public, since a caller's table of that length would be too short for a later release. */
#define BW_PATH_COUNT 5
#define BW_TYPE_COUNT 12
#define BW_REDUCTION_COUNT 6
#define BW_OPERATION_COUNT 12

/* The arguments may include byway_last_error(), to put context before an earlier cause. */
void bw_error_set(const char *format, ...) BW_PRINTF(1, 2) __attribute__((cold));

/* The same, followed by ": " and the text of errno. */
void bw_error_set_errno(const char *format, ...) BW_PRINTF(1, 2) __attribute__((cold));

/* For code that must leave the last error as it found it. */
struct bw_error {
    char text[BW_ERROR_MAX];
};

struct bw_error bw_error_save(void);
void bw_error_restore(const struct bw_error *saved);

/* These are macros so that the compiler and the analyser see which status results. */
#define bw_fail(status, ...) (bw_error_set(__VA_ARGS__), (status))
#define bw_fail_errno(...) (bw_error_set_errno(__VA_ARGS__), BYWAY_ERR_SYSTEM)
#define bw_fail_memory() bw_fail(BYWAY_ERR_NO_MEMORY, "out of host memory")

/* Returns from the calling function if `call` fails. */
#define BW_TRY(call)                     \
    do {                                 \
        byway_status bw_tried_ = (call); \
        if (bw_tried_ != BYWAY_OK)       \
            return bw_tried_;            \
    } while (0)

#endif
