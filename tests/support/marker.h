/* Work of the application's own behind an operation, which shows whether a stream is held. */
#ifndef BW_TESTS_SUPPORT_MARKER_H
#define BW_TESTS_SUPPORT_MARKER_H

#include "tests/support/buffer.h"

struct marker {
    _Atomic uint64_t *word; /* pinned */
    uint64_t count;
};

/* It allocates, so thread ranks must have nothing in flight. */
struct marker marker_make(struct rank *rank);

/* Puts the next mark on the rank's stream. */
void marker_put(struct marker *marker, const struct rank *rank);

/* The stream does not come to that mark, for a time in which a free stream would; or it does. */
void expect_held(const struct marker *marker);
void expect_released(const struct marker *marker);

/* Waits for the group to fail, as a monitor would: on a thread that has posted nothing. */
byway_status monitor_failure(byway_group *group);

/* The same rank, with a new stream. */
struct rank on_another_stream(const struct rank *rank);

#endif
