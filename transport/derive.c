/*
 * The new group's rank 0 announces its addresses at its listener in the parent, under a tag that
 * every member can compute alone. The rest is as in byway_group_create().
 */
#include "transport/derive.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "transport/bootstrap/id.h"
#include "transport/bootstrap/rendezvous.h"
#include "transport/group/control.h"
#include "transport/group/failure.h"
#include "transport/group/hold.h"
#include "transport/group/lineage.h"

struct split_choice {
    int colour;
    int key;
    int rank;
};

struct bw_shrink {
    uint64_t list; /* a digest */
    struct bw_attempts attempts;
};

static byway_status check_parent(void *parent)
{
    return bw_group_check(parent);
}

static double or_else(double given, double inherited)
{
    return given > 0 ? given : inherited;
}

byway_status bw_derive_options(const byway_group *parent, const byway_group_options *given,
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
    options->traffic_class = own.traffic_class ? own.traffic_class : options->traffic_class;
    options->service_level = own.service_level ? own.service_level : options->service_level;
    options->max_blocks = own.max_blocks ? own.max_blocks : options->max_blocks;
    if (*own.network)
        memcpy(options->network, own.network, sizeof own.network);
    return BYWAY_OK;
}

byway_status bw_derive(byway_group *parent, struct bw_listener *root,
                       const byway_group_options *options, struct bw_bootstrap_config *bootstrap,
                       byway_group **group)
{
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): newcomers come after the members */
    while (bootstrap->former[bootstrap->rank]->rank != parent->rank)
        bootstrap->rank++;
    bootstrap->access = parent->control.access;
    bootstrap->root = BW_ROOT_PARENT;
    bootstrap->addresses = bootstrap->former[0]->addresses;
    bootstrap->listener = bootstrap->rank ? NULL : root;
    snprintf(bootstrap->name, sizeof bootstrap->name, "its address in the parent");
    struct bw_config *config;
    struct bw_notice so_far;
    bw_notice_fill(&so_far, bw_options_load(options, &config));
    if (so_far.status != BYWAY_OK) /* the others should hear of it */
        BW_TRY(bw_options_load(&parent->lineage.options, &config));
    bootstrap->access.folder = config->socket_dir;
    bw_listener_hold_file(root);
    byway_status status =
        bw_group_make(options, config, bootstrap, bw_notice_raise(&so_far), group);
    bw_listener_release_file(root);
    bootstrap->access.folder = parent->control.access.folder; /* the config may have gone */
    return status;
}

static int compare_choices(const void *first, const void *second)
{
    const struct split_choice *a = first;
    const struct split_choice *b = second;
    return a->key != b->key ? (a->key > b->key) - (a->key < b->key) : a->rank - b->rank;
}

static byway_status split(byway_group *parent, const struct split_choice *own,
                          struct split_choice *choices, struct bw_bootstrap_config *bootstrap)
{
    BW_TRY(bw_control_gather(parent, own, choices, sizeof *own));
    for (int rank = 0; rank < parent->ranks; rank++)
        choices[rank].rank = rank;
    qsort(choices, parent->ranks, sizeof *choices, compare_choices);
    for (int i = 0; i < parent->ranks; i++)
        if (choices[i].colour == own->colour)
            bootstrap->former[bootstrap->ranks++] = &parent->infos[choices[i].rank];
    bootstrap->tag = bw_derive_tag(BW_DERIVE_SPLIT, 0, parent->lineage.splits++);
    return BYWAY_OK;
}

byway_status byway_group_split(byway_group *parent, int colour, int key,
                               const byway_group_options *given, byway_group **group)
{
    byway_group_options options;
    BW_TRY(bw_derive_options(parent, given, group, &options));
    if (colour < BYWAY_NO_COLOUR)
        return bw_fail(BYWAY_ERR_ARGUMENT,
                       "`colour` is %d, but must be 0 or more, or BYWAY_NO_COLOUR", colour);
    BW_TRY(bw_group_check(parent));
    struct split_choice *choices = calloc(parent->ranks, sizeof *choices);
    struct bw_bootstrap_config bootstrap = {
        .former = calloc(parent->ranks, sizeof(struct bw_peer_info *)),
        .watch = check_parent,
        .watched = parent};
    byway_status status =
        choices && bootstrap.former
            ? split(parent, &(struct split_choice){colour, key, parent->rank}, choices, &bootstrap)
            : bw_fail_memory();
    if (status != BYWAY_OK) /* the ranks are out of step from now on */
        status = bw_group_fail(parent, status);
    else if (colour == BYWAY_NO_COLOUR)
        *group = NULL;
    else
        status = bw_derive(parent, parent->control.listener, &options, &bootstrap, group);
    free(choices);
    free((void *)bootstrap.former);
    return status;
}

/* Ranks that an earlier shrink left out do not know of it, so only those with one list count. */
static byway_status tag_shrink(struct bw_lineage *lineage, uint64_t list,
                               struct bw_bootstrap_config *bootstrap)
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
    bootstrap->tag = bw_derive_tag(BW_DERIVE_SHRINK, list, 0);
    bootstrap->attempts = &lineage->shrinks[at].attempts;
    bootstrap->attempts->made++;
    return BYWAY_OK;
}

static byway_status list_survivors(byway_group *parent, const int *excluded, int count,
                                   struct bw_bootstrap_config *bootstrap)
{
    uint64_t list = 0;
    for (int rank = 0; rank < parent->ranks; rank++)
        bootstrap->former[rank] = &parent->infos[rank];
    for (int i = 0; i < count; i++) {
        BW_TRY(bw_check_peer(parent, excluded[i]));
        if (excluded[i] == parent->rank)
            return bw_fail(BYWAY_ERR_ARGUMENT,
                           "rank %d is excluded, and so must not call byway_group_shrink()",
                           parent->rank);
        if (bootstrap->former[excluded[i]])
            list += bw_hash(&excluded[i], sizeof *excluded);
        bootstrap->former[excluded[i]] = NULL;
    }
    for (int rank = 0; rank < parent->ranks; rank++)
        if (bootstrap->former[rank])
            bootstrap->former[bootstrap->ranks++] = bootstrap->former[rank];
    return tag_shrink(&parent->lineage, list, bootstrap);
}

/* Ranks may have named different ones as lost. Those whose lists lack this one need not wait. */
static void hint_at_loss(byway_group *parent)
{
    int lost = byway_group_lost_rank(parent);
    if (lost >= 0)
        bw_listener_announce(
            parent->control.listener,
            &(struct bw_announcement){.tag = bw_derive_tag(BW_DERIVE_HINT, lost, 0),
                                      .failure.lost = lost + 1});
}

static byway_status never_fails(void *unused)
{
    (void)unused;
    return BYWAY_OK;
}

/* A member that has only given up can look lost too, but its listener in the parent answers. */
static byway_status note_loss(byway_group *parent, const struct bw_bootstrap_config *bootstrap,
                              byway_status status)
{
    struct bw_notice failure;
    bw_notice_fill(&failure, status);
    int lost = *bootstrap->lost;
    if (lost > 0 && lost <= bootstrap->ranks &&
        bw_rendezvous_ping(bootstrap, lost - 1, (struct bw_limit){INT64_MAX, -1, never_fails}) !=
            BYWAY_OK)
        atomic_store(&parent->lineage.lost, bootstrap->former[lost - 1]->rank + 1);
    return bw_notice_raise(&failure);
}

byway_status byway_group_shrink(byway_group *parent, const int *excluded, int count,
                                const byway_group_options *given, byway_group **group)
{
    byway_group_options options;
    BW_TRY(bw_derive_options(parent, given, group, &options));
    if (count < 0 || (count && !excluded))
        return bw_fail(BYWAY_ERR_ARGUMENT, "byway_group_shrink: %s",
                       count < 0 ? "`count` is negative" : "`excluded` is NULL");
    struct bw_bootstrap_config bootstrap = {
        .former = calloc(parent->ranks, sizeof(struct bw_peer_info *)),
        .lost = &(int){0},
        .advice = "; every rank that stays must call byway_group_shrink() with the same list"};
    byway_status status =
        bootstrap.former ? list_survivors(parent, excluded, count, &bootstrap) : bw_fail_memory();
    if (status == BYWAY_OK) {
        bw_hold_suspend(parent);
        bw_hold_note_recovery(parent);
        hint_at_loss(parent);
        status = bw_derive(parent, parent->control.listener, &options, &bootstrap, group);
        if (status != BYWAY_OK)
            status = note_loss(parent, &bootstrap, status);
        bw_hold_resume(parent);
    }
    free((void *)bootstrap.former);
    return status;
}

byway_status byway_group_grow(byway_group *parent, int ranks, const byway_group_options *given,
                              byway_group **group)
{
    byway_group_options options;
    BW_TRY(bw_derive_options(parent, given, group, &options));
    if (ranks < parent->ranks || ranks > BW_RANKS_MAX)
        return bw_fail(BYWAY_ERR_ARGUMENT, "`ranks` is %d, but a group of %d can grow to %d to %d",
                       ranks, parent->ranks, parent->ranks, BW_RANKS_MAX);
    BW_TRY(bw_group_check(parent));
    struct bw_bootstrap_config bootstrap = {.ranks = ranks,
                                            .tag = bw_derive_grow_tag(parent),
                                            .former = calloc(ranks, sizeof(struct bw_peer_info *)),
                                            .watch = check_parent,
                                            .watched = parent};
    for (int rank = 0; bootstrap.former && rank < parent->ranks; rank++)
        bootstrap.former[rank] = &parent->infos[rank];
    byway_status status =
        bootstrap.former ? bw_derive(parent, parent->control.listener, &options, &bootstrap, group)
                         : bw_fail_memory();
    atomic_fetch_add(&parent->lineage.grows, 1);
    free((void *)bootstrap.former);
    return status;
}

byway_status byway_group_grow_id(byway_group *group, byway_id *id)
{
    BW_TRY(bw_group_usable(group));
    if (!id)
        return bw_fail(BYWAY_ERR_ARGUMENT, "byway_group_grow_id: `id` is NULL");
    BW_TRY(bw_group_check(group));
    struct bw_id_contents contents = {.tag = bw_derive_grow_tag(group),
                                      .addresses = group->infos[0].addresses};
    memcpy(contents.secret, group->control.access.secret, sizeof contents.secret);
    bw_id_write(&contents, id);
    return BYWAY_OK;
}
