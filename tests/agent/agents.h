/* A job whose ranks each have an agent, and registered buffers whose keys they have swapped. */
#ifndef BW_TESTS_AGENT_AGENTS_H
#define BW_TESTS_AGENT_AGENTS_H

#include "tests/support/buffer.h"

#define READ_WRITE (BYWAY_READ | BYWAY_WRITE)

/* In memory that the test and its ranks share. */
extern struct board {
    byway_address addresses[JOB_RANKS];
    byway_key keys[JOB_RANKS];
} * board;

/* Each rank's own. `peers` are the connections to rank->peer. */
extern byway_agent *agents[JOB_RANKS];
extern byway_peer *peers[JOB_RANKS];

/* A job whose ranks have agents, named "agent 0" and so on; and the same with their connections. */
struct job *agents_start(const struct job_options *options);
struct job *agents_join(const struct job_options *options);

/* The ranks that are left destroy their agents and exit, and must do that cleanly. */
void agents_end(struct job *job);

/* Steps. */
void agent_start(struct rank *rank);
void agent_connect(struct rank *rank);
void agent_disconnect(struct rank *rank);
void agent_end(struct rank *rank);

/* A further agent, on the rank's GPU. */
byway_agent *agent_make(const struct rank *rank, const char *name);
byway_peer *connect_to(const struct rank *rank, int other);

/* Whether the connection is over the path of this name, or over one that maps device memory. */
bool is_over(byway_peer *peer, const char *path);
bool is_mapped(byway_peer *peer);

struct area {
    struct buffer buffer;
    byway_region *region;
    byway_region *imported; /* the area that rank->peer made in the same call */
};

/* Every rank calls these together. */
struct area area_make(struct rank *rank, enum memory memory, size_t bytes, size_t offset);
void area_free(struct area *area);

/* Every rank calls it, and gets the key that rank->peer gave. */
byway_key swap_keys(struct rank *rank, byway_key own);

byway_region *region_of(const struct buffer *buffer, unsigned rights);
byway_key key_of(const byway_region *region);

/* Options for a transfer. `text` may be NULL, and is sent with its terminator. */
byway_transfer_options notifying(const char *text, double timeout);

/* Waits for a transfer and frees it. The error's text is that of the wait. */
byway_status finish(byway_transfer *transfer);

/* The agent's next notification is this text, from rank->peer; or it has none. */
void expect_notification(const struct rank *rank, const char *text);
void expect_no_notification(const struct rank *rank);

void pass_time(bw_time duration);

#endif
