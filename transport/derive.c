/*
 * The new group's rank 0 posts its place at its door in the parent, under a tag that every member
 * can work out alone. From there on it is byway_group_create().
 */
#include "transport/derive.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "transport/bootstrap/id.h"
#include "transport/control.h"
#include "transport/create.h"
#include "transport/failure.h"
#include "transport/hold.h"

enum kind {
    SPLIT,
    SHRINK,
    GROW,
};

struct ballot {
    int colour;
    int key;
    int rank;
};

struct bw_shrink {
    uint64_t list; /* a digest */
    struct bw_attempts attempts;
};

static uint64_t tag_for(enum kind kind, uint64_t detail, uint64_t count)
{
    return bw_hash((uint64_t[]){kind, detail, count}, 3 * sizeof(uint64_t));
}

static uint64_t grow_tag(const byway_group *group)
{
    return tag_for(GROW, 0, atomic_load(&group->lineage.grows));
}

static byway_status check_parent(void *parent)
{
    return bw_group_check(parent);
}

static double or_else(double given, double inherited)
{
    return given > 0 ? given : inherited;
}

static byway_status inherit(const byway_group *parent, const byway_group_options *given,
                            byway_group **group, byway_group_options *options)
{
    byway_group_options own;
    BW_TRY(bw_group_usable(parent));
    BW_TRY(bw_options_read(given, &own));
    if (!group)
        return bw_fail(BYWAY_ERR_ARGUMENT, "the place for the new group is NULL");
    *options = parent->lineage.options;
    options->gpu = parent->gpu;
    options->policy_file = own.policy_file ? own.policy_file : options->policy_file;
    options->timeouts.connect = or_else(own.timeouts.connect, options->timeouts.connect);
    options->timeouts.probe = or_else(own.timeouts.probe, options->timeouts.probe);
    options->timeouts.stall = or_else(own.timeouts.stall, options->timeouts.stall);
    options->timeouts.peer = or_else(own.timeouts.peer, options->timeouts.peer);
    options->timeouts.operation = or_else(own.timeouts.operation, options->timeouts.operation);
    return BYWAY_OK;
}

/* The venue has its size, its tag and its former members, this rank among them. */
static byway_status derive(byway_group *parent, const byway_group_options *options,
                           struct bw_venue *venue, byway_group **group)
{
    while (venue->former[venue->rank] != &parent->cards[parent->rank])
        venue->rank++;
    venue->access = parent->control.access;
    venue->board = BW_BOARD_PARENT;
    venue->place = venue->former[0]->place;
    venue->door = venue->rank ? NULL : parent->control.door;
    venue->parent = parent;
    snprintf(venue->name, sizeof venue->name, "its address in the parent");
    struct bw_config *config;
    struct bw_notice so_far;
    bw_notice_fill(&so_far, bw_options_load(options, &config));
    if (so_far.status != BYWAY_OK) /* the others should hear of it */
        BW_TRY(bw_options_load(&parent->lineage.options, &config));
    venue->access.folder = config->socket_dir;
    bw_door_hold_file(parent->control.door);
    byway_status status = bw_group_make(options, config, venue, bw_notice_raise(&so_far), group);
    bw_door_release_file(parent->control.door);
    return status;
}

static int compare_ballots(const void *first, const void *second)
{
    const struct ballot *a = first;
    const struct ballot *b = second;
    return a->key != b->key ? (a->key > b->key) - (a->key < b->key) : a->rank - b->rank;
}

static byway_status split(byway_group *parent, const struct ballot *own, struct ballot *ballots,
                          struct bw_venue *venue)
{
    BW_TRY(bw_control_gather(parent, own, ballots, sizeof *own));
    for (int rank = 0; rank < parent->ranks; rank++)
        ballots[rank].rank = rank;
    qsort(ballots, parent->ranks, sizeof *ballots, compare_ballots);
    for (int i = 0; i < parent->ranks; i++)
        if (ballots[i].colour == own->colour)
            venue->former[venue->ranks++] = &parent->cards[ballots[i].rank];
    venue->tag = tag_for(SPLIT, 0, parent->lineage.splits++);
    return BYWAY_OK;
}

byway_status byway_group_split(byway_group *parent, int colour, int key,
                               const byway_group_options *given, byway_group **group)
{
    byway_group_options options;
    BW_TRY(inherit(parent, given, group, &options));
    if (colour < BYWAY_NO_COLOUR)
        return bw_fail(BYWAY_ERR_ARGUMENT,
                       "`colour` is %d, but must be 0 or more, or BYWAY_NO_COLOUR", colour);
    BW_TRY(bw_group_check(parent));
    struct ballot *ballots = calloc(parent->ranks, sizeof *ballots);
    struct bw_venue venue = {.former = calloc(parent->ranks, sizeof(struct bw_card *)),
                             .watch = check_parent};
    byway_status status =
        ballots && venue.former
            ? split(parent, &(struct ballot){colour, key, parent->rank}, ballots, &venue)
            : bw_fail_memory();
    if (status != BYWAY_OK) /* the ranks are out of step from now on */
        status = bw_group_fail(parent, status);
    else if (colour == BYWAY_NO_COLOUR)
        *group = NULL;
    else
        status = derive(parent, &options, &venue, group);
    free(ballots);
    free((void *)venue.former);
    return status;
}

/* Ranks that an earlier shrink left out do not know of it, so only those with one list count. */
static byway_status tag_shrink(struct bw_lineage *lineage, uint64_t list, struct bw_venue *venue)
{
    size_t at = 0;
    while (at < lineage->shrink_count && lineage->shrinks[at].list != list)
        at++;
    if (at == lineage->shrink_count) {
        struct bw_shrink *shrinks = realloc(lineage->shrinks, (at + 1) * sizeof *shrinks);
        if (!shrinks)
            return bw_fail_memory();
        shrinks[lineage->shrink_count++] = (struct bw_shrink){.list = list};
        lineage->shrinks = shrinks;
    }
    venue->tag = tag_for(SHRINK, list, 0);
    venue->attempts = &lineage->shrinks[at].attempts;
    venue->attempts->made++;
    return BYWAY_OK;
}

static byway_status list_survivors(byway_group *parent, const int *excluded, int count,
                                   struct bw_venue *venue)
{
    uint64_t list = 0;
    for (int rank = 0; rank < parent->ranks; rank++)
        venue->former[rank] = &parent->cards[rank];
    for (int i = 0; i < count; i++) {
        BW_TRY(bw_check_peer(parent, excluded[i]));
        if (excluded[i] == parent->rank)
            return bw_fail(BYWAY_ERR_ARGUMENT,
                           "rank %d is excluded, and so must not call byway_group_shrink()",
                           parent->rank);
        if (venue->former[excluded[i]])
            list += bw_hash(&excluded[i], sizeof *excluded);
        venue->former[excluded[i]] = NULL;
    }
    for (int rank = 0; rank < parent->ranks; rank++)
        if (venue->former[rank])
            venue->former[venue->ranks++] = venue->former[rank];
    return tag_shrink(&parent->lineage, list, venue);
}

byway_status byway_group_shrink(byway_group *parent, const int *excluded, int count,
                                const byway_group_options *given, byway_group **group)
{
    byway_group_options options;
    BW_TRY(inherit(parent, given, group, &options));
    if (count < 0 || (count && !excluded))
        return bw_fail(BYWAY_ERR_ARGUMENT, "byway_group_shrink: %s",
                       count < 0 ? "`count` is negative" : "`excluded` is NULL");
    struct bw_venue venue = {
        .former = calloc(parent->ranks, sizeof(struct bw_card *)),
        .advice = "; every rank that stays must call byway_group_shrink() with the same list"};
    byway_status status =
        venue.former ? list_survivors(parent, excluded, count, &venue) : bw_fail_memory();
    if (status == BYWAY_OK) {
        bw_hold_suspend(parent);
        bw_hold_note_recovery(parent);
        status = derive(parent, &options, &venue, group);
        bw_hold_resume(parent);
    }
    free((void *)venue.former);
    return status;
}

byway_status byway_group_grow(byway_group *parent, int ranks, const byway_group_options *given,
                              byway_group **group)
{
    byway_group_options options;
    BW_TRY(inherit(parent, given, group, &options));
    if (ranks < parent->ranks || ranks > BW_RANKS_MAX)
        return bw_fail(BYWAY_ERR_ARGUMENT, "`ranks` is %d, but a group of %d can grow to %d to %d",
                       ranks, parent->ranks, parent->ranks, BW_RANKS_MAX);
    BW_TRY(bw_group_check(parent));
    struct bw_venue venue = {.ranks = ranks,
                             .tag = grow_tag(parent),
                             .former = calloc(ranks, sizeof(struct bw_card *)),
                             .watch = check_parent};
    for (int rank = 0; venue.former && rank < parent->ranks; rank++)
        venue.former[rank] = &parent->cards[rank];
    byway_status status = venue.former ? derive(parent, &options, &venue, group) : bw_fail_memory();
    atomic_fetch_add(&parent->lineage.grows, 1);
    free((void *)venue.former);
    return status;
}

byway_status byway_group_grow_id(byway_group *group, byway_id *id)
{
    BW_TRY(bw_group_usable(group));
    if (!id)
        return bw_fail(BYWAY_ERR_ARGUMENT, "byway_group_grow_id: `id` is NULL");
    BW_TRY(bw_group_check(group));
    struct bw_invitation invitation = {.tag = grow_tag(group), .place = group->cards[0].place};
    memcpy(invitation.secret, group->control.access.secret, sizeof invitation.secret);
    bw_id_write(&invitation, id);
    return BYWAY_OK;
}

void bw_derive_call_off(byway_group *group)
{
    struct bw_post post = {.tag = grow_tag(group), .failure = group->failure};
    if (post.failure.status == BYWAY_ERR_ABORTED)
        post.failure.status = BYWAY_ERR_PEER;
    if (!group->rank)
        bw_door_post(group->control.door, &post);
}
