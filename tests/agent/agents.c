#include "tests/agent/agents.h"

#include <stdio.h>
#include <string.h>

#include "tests/support/regroup.h"

struct board *board;
byway_agent *agents[JOB_RANKS];
byway_peer *peers[JOB_RANKS];

byway_agent *agent_make(const struct rank *rank, const char *name)
{
    byway_agent_options options = BYWAY_AGENT_OPTIONS_INIT;
    byway_agent *agent;
    options.name = name;
    options.gpu = rank->options.gpu;
    options.policy_file = rank->options.policy_file;
    CHECK_OK(byway_agent_create(&options, &agent));
    return agent;
}

void agent_start(struct rank *rank)
{
    char name[32];
    snprintf(name, sizeof name, "agent %d", rank->rank);
    agents[rank->rank] = agent_make(rank, name);
    CHECK_OK(byway_agent_address(agents[rank->rank], &board->addresses[rank->rank]));
}

byway_peer *connect_to(const struct rank *rank, int other)
{
    byway_peer *peer;
    CHECK_OK(byway_peer_connect(agents[rank->rank], &board->addresses[other], &peer));
    return peer;
}

void agent_connect(struct rank *rank)
{
    peers[rank->rank] = connect_to(rank, rank->peer);
}

void agent_disconnect(struct rank *rank)
{
    CHECK_OK(byway_peer_disconnect(peers[rank->rank]));
    peers[rank->rank] = NULL;
}

void agent_end(struct rank *rank)
{
    CHECK_OK(byway_agent_destroy(agents[rank->rank]));
    agents[rank->rank] = NULL;
    peers[rank->rank] = NULL;
}

struct job *agents_start(const struct job_options *options)
{
    board = board ? board : shared_memory(sizeof *board);
    struct job *job = job_start(options);
    job_run(job, EVERY_RANK, agent_start);
    job_run(job, EVERY_RANK, rank_barrier); /* ThreadSanitizer sees no order between steps */
    return job;
}

struct job *agents_join(const struct job_options *options)
{
    struct job *job = agents_start(options);
    job_run(job, EVERY_RANK, agent_connect);
    return job;
}

void agents_end(struct job *job)
{
    job_run(job, EVERY_RANK, agent_end);
    job_end(job);
}

bool is_over(byway_peer *peer, const char *path)
{
    byway_path taken;
    CHECK_OK(byway_peer_path(peer, &taken));
    return !strcmp(byway_path_name(taken), path);
}

bool is_mapped(byway_peer *peer)
{
    return is_over(peer, "p2p") || is_over(peer, "ipc");
}

byway_region *region_of(const struct buffer *buffer, unsigned rights)
{
    byway_region *region;
    CHECK_OK(byway_region_register(agents[buffer->rank->rank], buffer->data, buffer->bytes, rights,
                                   &region));
    return region;
}

byway_key key_of(const byway_region *region)
{
    byway_key key;
    CHECK_OK(byway_region_key(region, &key));
    return key;
}

byway_key swap_keys(struct rank *rank, byway_key own)
{
    board->keys[rank->rank] = own;
    rank_barrier(rank);
    byway_key key = board->keys[rank->peer];
    rank_barrier(rank);
    return key;
}

struct area area_make(struct rank *rank, enum memory memory, size_t bytes, size_t offset)
{
    struct area area = {buffer_make(rank, memory, bytes, offset)};
    area.region = region_of(&area.buffer, READ_WRITE);
    byway_key key = swap_keys(rank, key_of(area.region));
    CHECK_OK(byway_region_import(peers[rank->rank], &key, &area.imported));
    CHECK(byway_region_bytes(area.region) == bytes && byway_region_bytes(area.imported) == bytes);
    rank_barrier(rank);
    return area;
}

void area_free(struct area *area)
{
    rank_barrier(area->buffer.rank);
    CHECK_OK(byway_region_release(area->imported));
    if (area->region)
        CHECK_OK(byway_region_withdraw(area->region, 0));
    buffer_free(&area->buffer);
}

byway_transfer_options notifying(const char *text, double timeout)
{
    byway_transfer_options options = BYWAY_TRANSFER_OPTIONS_INIT;
    options.timeout = timeout;
    options.notification = text;
    options.notification_bytes = text ? strlen(text) + 1 : 0;
    return options;
}

byway_status finish(byway_transfer *transfer)
{
    byway_status status = byway_transfer_wait(transfer);
    CHECK_OK(byway_transfer_free(transfer));
    return status;
}

void expect_notification(const struct rank *rank, const char *text)
{
    byway_notification *notification;
    char sender[32];
    snprintf(sender, sizeof sender, "agent %d", rank->peer);
    CHECK_OK(byway_notification_take(agents[rank->rank], 200, &notification));
    CHECK(notification && !strcmp(notification->sender, sender));
    CHECK(notification->bytes == strlen(text) + 1);
    CHECK(!memcmp(notification->data, text, notification->bytes));
    byway_notification_free(notification);
}

void expect_no_notification(const struct rank *rank)
{
    byway_notification *notification = &(byway_notification){0};
    CHECK_OK(byway_notification_take(agents[rank->rank], 0, &notification));
    CHECK(!notification);
}

void pass_time(bw_time duration)
{
    bw_wait_fds(NULL, 0, bw_after(duration));
}
