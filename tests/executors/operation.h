/* One operation of any size on device memory. Only the end of each rank's block is filled and
 * checked, which keeps large ones cheap: the other suites check every byte. */
#ifndef BW_TESTS_EXECUTORS_OPERATION_H
#define BW_TESTS_EXECUTORS_OPERATION_H

#include "tests/support/buffer.h"

enum kind {
    ALL_REDUCE,
    ALL_GATHER,
    ALL_TO_ALL,
    LONE_SEND, /* from the first rank to the last */
    BATCH,     /* two sends to every other rank, and two receives from it */
    KINDS,
};

extern const char *const kind_names[KINDS];

struct operation {
    struct buffer out;
    struct buffer in;
    enum kind kind;
    size_t block; /* the bytes for each rank */
};

/* Both are barriers. */
struct operation operation_make(struct rank *rank, size_t most_bytes);
void operation_free(struct operation *operation);

/* Fills the input and spoils the output. `bytes` is the size of the larger of the two. */
void operation_prepare(struct operation *operation, enum kind kind, size_t bytes);

bool operation_involves_me(const struct operation *operation);

/* On the rank's group and stream. `request` is NULL during a capture. */
void operation_post(const struct operation *operation, byway_request *request);

/* Waits for the request, if there is one, and for the stream. */
void operation_wait(const struct operation *operation, const byway_request *request);
void operation_check(const struct operation *operation);

#endif
