/* A rank's buffers, of every kind of memory, with patterns and with guards at both ends. */
#ifndef BW_TESTS_SUPPORT_BUFFER_H
#define BW_TESTS_SUPPORT_BUFFER_H

#include "tests/application/application.h"
#include "tests/support/job.h"

struct buffer {
    struct rank *rank;
    enum memory memory;
    char *base;
    size_t room;
    char *data; /* `offset` bytes past an aligned address */
    size_t bytes;
};

/* Both are barriers, since a thread must not allocate or free while another has work in flight. */
struct buffer buffer_make(struct rank *rank, enum memory memory, size_t bytes, size_t offset);
void buffer_free(struct buffer *buffer);

/* Seeds name patterns. Part of a buffer holds the same bytes as the start of one with that seed. */
void buffer_fill(const struct buffer *buffer, uint64_t seed);
void buffer_fill_part(const struct buffer *buffer, size_t at, size_t bytes, uint64_t seed);
void buffer_check(const struct buffer *buffer, uint64_t seed);
void buffer_check_part(const struct buffer *buffer, size_t at, size_t bytes, uint64_t seed);
void buffer_check_guards(const struct buffer *buffer);

/* Copies to or from the start of the buffer, and waits for that. */
void buffer_write(const struct buffer *buffer, const void *from, size_t bytes);
void buffer_read(const struct buffer *buffer, void *to, size_t bytes);

/* Device memory if the rank has a GPU. */
enum memory best_memory(const struct rank *rank);

/* The rank must have a GPU. */
const struct application *application_of(const struct rank *rank);

/* Whether the rank's vendor has this kind of memory, or graphs. */
bool has_memory(const struct rank *rank, enum memory memory);
bool has_graphs(const struct rank *rank);

/* Work on the rank's stream between the first two becomes a graph, and runs at each replay, which
 * does not wait for it. Meanwhile nothing may drain that stream, as filling a buffer does. */
void capture_begin(struct rank *rank);
void *capture_end(struct rank *rank);
void graph_replay(struct rank *rank, void *graph);
void graph_destroy(struct rank *rank, void *graph);

/* The rank's stream, and its batch. */
byway_op_options in_batch(const struct rank *rank);
void stream_drain(const struct rank *rank, void *stream);

/* Each rank fills `out` and sends it to its peer, receives into `in`, and checks it. */
void exchange(const struct buffer *out, const struct buffer *in, uint64_t seed);

/* The same, with buffers of the rank's best memory. A step. */
void exchange_some(struct rank *rank);

/* Registers a buffer and waits until the peers have mapped it, or the reverse. Barriers too. */
byway_memory *buffer_register(const struct buffer *buffer);
void buffer_deregister(const struct buffer *buffer, byway_memory *memory);

/* Parks the rank's stream, as long work of the application's own would, and lets it go again. */
struct gate {
    _Atomic uint64_t *flag;
};
struct gate gate_close(struct rank *rank);
void gate_open(const struct gate *gate);

uint64_t bytes_in_place(struct rank *rank);
byway_path path_to(const struct rank *rank, int peer);

#endif
