/* Creates a rank's state, runs the rendezvous, and connects the rank's pairs. */
#include "transport/create.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "base/log.h"
#include "base/sized.h"
#include "transport/bootstrap/id.h"
#include "transport/bootstrap/interfaces.h"
#include "transport/bootstrap/rendezvous.h"
#include "transport/connect.h"
#include "transport/destroy.h"
#include "transport/exit.h"
#include "transport/group/failure.h"
#include "transport/group/hold.h"
#include "transport/group/live.h"
#include "transport/group/quiesce.h"
#include "transport/monitor/monitor.h"
#include "transport/path/control_links.h"
#include "transport/path/net/net.h"
#include "transport/path/shared_memory.h"
#include "transport/progress/thread.h"
#include "transport/reclaimer.h"

/* Timeouts are brought within these, in seconds, so that none is zero and no sum overflows. */
#define SHORTEST_TIMEOUT 1e-3
#define LONGEST_TIMEOUT 3.2e7

byway_status byway_gpu_count(int *count)
{
    return count ? bw_gpu_count(count) : bw_fail(BYWAY_ERR_ARGUMENT, "`count` is NULL");
}

byway_status byway_gpu_index(byway_vendor vendor, int ordinal, int *index)
{
    return index ? bw_gpu_index(vendor, ordinal, index)
                 : bw_fail(BYWAY_ERR_ARGUMENT, "`index` is NULL");
}

static byway_status allocate_peers(byway_group *group, const struct bw_bootstrap_config *bootstrap)
{
    group->infos = calloc(group->ranks, sizeof *group->infos);
    if (!group->infos)
        return bw_fail_memory();
    /* The connections lie behind the peers, where an unused peer's pages are never touched. */
    struct bw_conn(*conns)[2][2];
    group->peers = calloc(group->ranks, sizeof *group->peers + sizeof *conns);
    if (!group->peers)
        return bw_fail_memory();
    conns = (void *)(group->peers + group->ranks);
    BW_EACH_PEER (peer, group) {
        peer->group = group;
        peer->rank = (int)(peer - group->peers);
        peer->label = bw_bootstrap_label(bootstrap, peer->rank);
        peer->parent_rank = bootstrap->former && bootstrap->former[peer->rank]
                                ? bootstrap->former[peer->rank]->rank
                                : -1;
        peer->info = &group->infos[peer->rank];
        peer->conns = conns[peer->rank];
        for (int role = 0; role < 2; role++)
            peer->ends[role] = (struct bw_end){.source = {group, BW_FROM_END},
                                               .peer = peer,
                                               .role = role,
                                               .post_lock = PTHREAD_MUTEX_INITIALIZER};
    }
    bw_peer_info_fill(&group->infos[group->rank], group->rank, group->ranks);
    return BYWAY_OK;
}

/* A rank without a GPU never loads a runtime, but uses one that is there to refuse GPU buffers. */
static byway_status open_gpu(byway_group *group, int gpu, int local_rank, void *context)
{
    if (gpu == BYWAY_GPU_NONE) {
        group->classifier = bw_classifier_for(NULL);
        return BYWAY_OK;
    }
    BW_TRY(bw_hold_refuse_setup());
    if (gpu == BYWAY_GPU_AUTO) {
        int count;
        BW_TRY(bw_gpu_count(&count));
        gpu = local_rank % count;
    }
    BW_TRY(bw_gpu_open_in(gpu, context, &group->device));
    group->gpu = gpu;
    group->classifier = bw_classifier_for(group->device);
    group->infos[group->rank].gpu = group->device->id;
    bw_reclaimer_watch_exit(group->device);
    bw_dispose_leftovers();
    byway_group **groups = bw_process_lock();
    group->teardown.next = *groups;
    group->teardown.listed = true;
    *groups = group;
    bw_process_unlock();
    return BYWAY_OK;
}

static byway_status open_listener(byway_group *group, const struct bw_bootstrap_config *bootstrap)
{
    struct bw_address_list *addresses = &group->infos[group->rank].addresses;
    BW_TRY(bw_monitor_retain(group));
    BW_TRY(bw_net_create(group));
    bw_address_list_make(addresses);
    BW_TRY(bw_interfaces_offer(&group->config->interfaces, &bootstrap->addresses,
                               &group->control.access.loopback_only, addresses));
    return bw_listener_open(&(struct bw_listener_options){&group->control.access, group->config,
                                                          bw_links_on_hello, group},
                            addresses, &group->control.listener);
}

/* The steps that need no peer. If one fails, the rendezvous tells the other ranks. */
static byway_status prepare(byway_group *group, const byway_group_options *options,
                            const struct bw_bootstrap_config *bootstrap,
                            const struct bw_notice *so_far)
{
    byway_status status = open_listener(group, bootstrap);
    if (status == BYWAY_OK)
        status = bw_notice_raise(so_far);
    if (status == BYWAY_OK)
        status = open_gpu(group, options->gpu, bootstrap->local_rank, options->gpu_context);
    if (status == BYWAY_OK)
        status = bw_shared_block_create(group);
    bw_peer_info_apply(&group->infos[group->rank], group->config);
    return status == BYWAY_OK ? status
                              : bw_fail(status, "rank %d: %s", group->label, byway_last_error());
}

static void read_infos(byway_group *group)
{
    const struct bw_peer_info *own = &group->infos[group->rank];
    cpu_set_t cpus;
    int neighbours = 0;
    CPU_ZERO(&cpus);
    BW_EACH_PEER (peer, group) {
        if (!bw_may_share_kernel(own, peer->info))
            continue;
        neighbours++;
        peer->same_process = !memcmp(peer->info->process, own->process, sizeof own->process);
        group->any_gpu |= bw_has_gpu(peer->info);
        CPU_OR(&cpus, &cpus, &peer->info->cpus);
    }
    group->oversubscribed = neighbours > CPU_COUNT(&cpus);
}

static byway_status set_up(byway_group *group)
{
    struct bw_device *device = group->device;
    bw_monitor_start(group);
    BW_TRY(bw_progress_start(group));
    if (!device)
        return bw_connect(group);
    BW_TRY(device->ops->enter(device));
    byway_status status = device->ops->stream_create(device, &group->stream);
    if (status == BYWAY_OK)
        status = bw_connect(group);
    device->ops->leave(device);
    return status;
}

static byway_status join(byway_group *group, const byway_group_options *options,
                         const struct bw_bootstrap_config *bootstrap,
                         const struct bw_notice *so_far)
{
    if ((options->policy_file && !group->lineage.options.policy_file) ||
        (bootstrap->title && !group->title))
        return bw_fail_memory();
    BW_TRY(allocate_peers(group, bootstrap));
    byway_status status = prepare(group, options, bootstrap, so_far);
    BW_TRY(bw_rendezvous(&(struct bw_rendezvous_args){bootstrap, group->config,
                                                      group->control.listener, group->infos,
                                                      bw_links_start, group},
                         status));
    atomic_store(&group->control.has_met, true);
    bw_listener_release_file(group->control.listener);
    read_infos(group);
    status = set_up(group);
    close(group->shared.shared_block_fd); /* only set-up passes it to the peers */
    group->shared.shared_block_fd = -1;
    if (status == BYWAY_OK)
        return BYWAY_OK;
    if (strncmp(byway_last_error(), "rank ", strlen("rank ")) != 0)
        bw_error_set("rank %d: %s", group->label, byway_last_error());
    return bw_group_fail(group, status);
}

byway_status bw_group_make(const byway_group_options *options, struct bw_config *config,
                           const struct bw_bootstrap_config *bootstrap, byway_status so_far,
                           byway_group **group)
{
    bw_fd_reserve_standard();
    struct bw_notice outcome;
    bw_notice_fill(&outcome, so_far);
    byway_group *made = malloc(sizeof *made);
    if (!made) {
        bw_config_free(config);
        return bw_fail_memory();
    }
    *made = (byway_group){
        .rank = bootstrap->rank,
        .label = bw_bootstrap_label(bootstrap, bootstrap->rank),
        .ranks = bootstrap->ranks,
        .gpu = BYWAY_GPU_NONE,
        .fork_count = bw_fork_count,
        .config = config,
        .control = {.access = bootstrap->access, .inbox_lock = PTHREAD_MUTEX_INITIALIZER},
        .lineage.options = *options,
        .shared.shared_block_fd = -1,
        .registry.source.group = made,
        .registry.lock = PTHREAD_MUTEX_INITIALIZER,
        .failure.lock = PTHREAD_MUTEX_INITIALIZER,
    };
    made->lineage.options.policy_file = options->policy_file ? strdup(options->policy_file) : NULL;
    made->lineage.options.labels = NULL;
    made->title = bootstrap->title ? strdup(bootstrap->title) : NULL;
    bw_notice_fill(&outcome, join(made, options, bootstrap, &outcome));
    if (outcome.status != BYWAY_OK) {
        if (bootstrap->was_ready)
            *bootstrap->was_ready = atomic_load(&made->open);
        if (bootstrap->lost && atomic_load(&made->failure.is_set))
            *bootstrap->lost = made->failure.notice.lost;
        bw_group_dispose(made);
        return bw_fail(outcome.status, "%s", outcome.text);
    }
    bw_log(BW_LOG_DEBUG, "rank %d's `operation` deadline is %g s, and `unnoticed` %g s",
           made->label, bw_seconds(config->timeouts.operation),
           bw_seconds(config->timeouts.unnoticed));
    bw_live_add(made);
    bw_exit_watch();
    *group = made;
    return BYWAY_OK;
}

byway_status bw_options_read(const byway_group_options *given, byway_group_options *options)
{
    *options = (byway_group_options)BYWAY_GROUP_OPTIONS_INIT;
    if (!given)
        return BYWAY_OK;
    BW_TRY(bw_sized_read(&bw_sized_group_options, given, options));
    if (!(options->timeouts.connect >= 0 && options->timeouts.probe >= 0 &&
          options->timeouts.stall >= 0 && options->timeouts.peer >= 0 &&
          options->timeouts.operation >= 0 && options->default_timeouts.operation >= 0 &&
          options->default_timeouts.unnoticed >= 0))
        return bw_fail(BYWAY_ERR_ARGUMENT, "one of `timeouts` is negative, or not a number");
    if (!memchr(options->network, 0, sizeof options->network))
        return bw_fail(BYWAY_ERR_ARGUMENT, "the name in `network` has no end");
    if (options->traffic_class > 255 || options->service_level > 15)
        return bw_fail(BYWAY_ERR_ARGUMENT,
                       "`traffic_class` is above 255, or `service_level` is above 15");
    return BYWAY_OK;
}

bw_time bw_duration_of(double seconds)
{
    return (bw_time)(fmin(fmax(seconds, SHORTEST_TIMEOUT), LONGEST_TIMEOUT) * BW_SECOND);
}

static void set_timeout(struct bw_config *config, const char *variable, double seconds)
{
    if (seconds > 0)
        bw_config_set_timeout(config, variable, bw_duration_of(seconds));
}

static void set_default_timeout(struct bw_config *config, const char *variable, double seconds)
{
    if (seconds > 0)
        bw_config_set_default_timeout(config, variable, bw_duration_of(seconds));
}

static byway_status offer_number(struct bw_config *config, const char *variable, unsigned number)
{
    char text[16];
    snprintf(text, sizeof text, "%u", number);
    return number ? bw_config_offer(config, variable, text) : BYWAY_OK;
}

static byway_status offer_settings(const byway_group_options *options, struct bw_config *config)
{
    BW_TRY(offer_number(config, "NCCL_IB_TC", options->traffic_class));
    BW_TRY(offer_number(config, "NCCL_IB_SL", options->service_level));
    BW_TRY(offer_number(config, "NCCL_MAX_CTAS", options->max_blocks));
    return *options->network ? bw_config_offer(config, "NCCL_NET", options->network) : BYWAY_OK;
}

byway_status bw_options_load(const byway_group_options *options, struct bw_config **config)
{
    BW_TRY(bw_config_load(options->policy_file, config));
    byway_status status = offer_settings(options, *config);
    if (status != BYWAY_OK) {
        bw_config_free(*config);
        *config = NULL;
        return status;
    }
    set_default_timeout(*config, "BYWAY_TIMEOUT_OPERATION", options->default_timeouts.operation);
    set_default_timeout(*config, "BYWAY_TIMEOUT_UNNOTICED", options->default_timeouts.unnoticed);
    set_timeout(*config, "BYWAY_TIMEOUT_CONNECT", options->timeouts.connect);
    set_timeout(*config, "BYWAY_TIMEOUT_PROBE", options->timeouts.probe);
    set_timeout(*config, "BYWAY_TIMEOUT_STALL", options->timeouts.stall);
    set_timeout(*config, "BYWAY_TIMEOUT_PEER", options->timeouts.peer);
    set_timeout(*config, "BYWAY_TIMEOUT_OPERATION", options->timeouts.operation);
    return BYWAY_OK;
}

byway_status byway_group_set_timeout(byway_group *group, double seconds)
{
    BW_TRY(bw_group_usable(group));
    if (!(seconds > 0))
        return bw_fail(BYWAY_ERR_ARGUMENT, "a timeout must be more than 0 s, not %g", seconds);
    set_timeout(group->config, "BYWAY_TIMEOUT_OPERATION", seconds);
    return BYWAY_OK;
}

static byway_status read_store(const byway_group_options *options, byway_store *store)
{
    BW_TRY(bw_sized_read(&bw_sized_store, options->store, store));
    if (options->id)
        return bw_fail(BYWAY_ERR_ARGUMENT, "give an `id` or a `store`, not both");
    if (!store->all_gather && !(store->set && store->get))
        return bw_fail(BYWAY_ERR_ARGUMENT, "a store needs `set` and `get`, or `all_gather`");
    return bw_bootstrap_config_check(options->rank, options->ranks);
}

/* *config is the caller's to free, whatever the outcome. */
static byway_status find_bootstrap(const byway_group_options *options, struct bw_config **config,
                                   struct bw_bootstrap_config *bootstrap)
{
    byway_id id;
    if (options->store) {
        byway_store store;
        BW_TRY(read_store(options, &store));
        byway_status loaded = bw_options_load(options, config);
        BW_TRY(bw_id_share(&store, *config, options->rank, options->ranks, loaded, &id));
        return bw_bootstrap_config_from_id(&id, options->rank, options->ranks, *config, bootstrap);
    }
    BW_TRY(bw_options_load(options, config));
    if (options->id)
        return bw_bootstrap_config_from_id(options->id, options->rank, options->ranks, *config,
                                           bootstrap);
    if (options->rank != -1 || options->ranks != -1)
        return bw_fail(BYWAY_ERR_ARGUMENT,
                       "`rank` and `ranks` need an `id` or a `store`; with neither, leave them at "
                       "-1 and they come from the environment");
    return bw_bootstrap_config_from_environment(*config, bootstrap);
}

byway_status byway_group_create(const byway_group_options *given, byway_group **group)
{
    byway_group_options options;
    struct bw_config *config = NULL;
    struct bw_bootstrap_config bootstrap;
    BW_TRY(bw_options_read(given, &options));
    if (!group)
        return bw_fail(BYWAY_ERR_ARGUMENT, "byway_group_create: `group` is NULL");
    if (options.labels && !options.id && !options.store)
        return bw_fail(BYWAY_ERR_ARGUMENT, "`labels` needs an `id` or a `store`");
    byway_status status = find_bootstrap(&options, &config, &bootstrap);
    bootstrap.labels = options.labels;
    if (status == BYWAY_OK)
        return bw_group_make(&options, config, &bootstrap, BYWAY_OK, group);
    bw_config_free(config);
    return status;
}
