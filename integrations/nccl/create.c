/* The calls that make communicators. Each checks its arguments, and leaves the rest to a task. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "calls.h"
#include "driver.h"

/* A framework has a timeout of its own, which Byway cannot see and must not undercut. That holds
 * for meeting too: PyTorch makes a communicator at its first use, which one rank may reach late. */
#define WAIT_SECONDS 7200

/* A program that has not asked by then is waiting for its GPU, and never will. */
#define UNNOTICED_SECONDS 10

_Static_assert(sizeof(ncclUniqueId) == sizeof(byway_id), "an id must fit NCCL's");

static byway_status join(const struct task *task, byway_group **group)
{
    byway_group_options options = task->options;
    options.id = &task->id;
    options.rank = task->rank;
    options.ranks = task->ranks;
    options.gpu = task->gpu;
    options.timeouts.connect = WAIT_SECONDS;
    options.default_timeouts.operation = WAIT_SECONDS;
    options.default_timeouts.unnoticed = UNNOTICED_SECONDS;
    options.manual_acknowledge = 1; /* an error may reach only a watchdog thread */
    return byway_group_create(&options, group);
}

/* A revoked communicator can be split, but a failed group has to be rebuilt first. */
static byway_status split(const struct task *task, byway_group **group)
{
    byway_group *parent = task->parent->group;
    byway_group *rebuilt = NULL;
    byway_status status =
        task->parent->revoked ? byway_group_shrink(parent, NULL, 0, NULL, &rebuilt) : BYWAY_OK;
    if (status == BYWAY_OK)
        status = byway_group_split(rebuilt ? rebuilt : parent, task->colour, task->key,
                                   &task->options, group);
    byway_group_destroy(rebuilt);
    return status;
}

static byway_status shrink(const struct task *task, byway_group **group)
{
    byway_group *parent = task->parent->group;
    byway_status status = task->aborts_parent ? byway_group_abort(parent) : BYWAY_OK;
    if (status == BYWAY_OK)
        status =
            byway_group_shrink(parent, task->excluded, task->excluded_count, &task->options, group);
    /* Callers watch the parent's state to learn how the shrinking went. */
    if (status == BYWAY_OK && byway_group_status(parent) != BYWAY_OK)
        task->parent->forgiven = true;
    return status;
}

static byway_status grow(const struct task *task, byway_group **group)
{
    return byway_group_grow(task->parent->group, task->ranks, &task->options, group);
}

/* The size cannot tell which fields a config has, since some took the place of padding. */
static ncclResult_t read_limits(const ncclConfig_t *config, byway_group_options *options)
{
    if (!config || config->version < 21700)
        return ncclSuccess;
    if (config->maxCTAs != NCCL_CONFIG_UNDEF_INT && config->maxCTAs < 1)
        return FAIL(ncclInvalidArgument, "the config's `maxCTAs` is %d", config->maxCTAs);
    options->max_blocks = config->maxCTAs > 0 ? config->maxCTAs : 0;
    if (config->netName && (size_t)snprintf(options->network, sizeof options->network, "%s",
                                            config->netName) >= sizeof options->network)
        return FAIL(ncclInvalidUsage, "no network has a name as long as '%s'", config->netName);
    /* NCCL takes the one number for RoCE's traffic class and for InfiniBand's service level. */
    int number = config->version >= 22600 ? config->trafficClass : 0;
    options->traffic_class = number > 0 && number <= 255 ? number : 0;
    options->service_level = number > 0 && number <= 15 ? number : 0;
    return ncclSuccess;
}

static ncclResult_t read_config(const ncclConfig_t *config, bool *blocking,
                                byway_group_options *options)
{
    *options = (byway_group_options)BYWAY_GROUP_OPTIONS_INIT;
    if (config && (config->magic != NCCL_API_MAGIC ||
                   config->size < offsetof(ncclConfig_t, blocking) + sizeof config->blocking))
        return FAIL(ncclInvalidArgument, "the config did not start from NCCL_CONFIG_INITIALIZER");
    if (config && config->blocking != NCCL_CONFIG_UNDEF_INT) {
        if (config->blocking != 0 && config->blocking != 1)
            return FAIL(ncclInvalidArgument, "the config's `blocking` is %d, not 0 or 1",
                        config->blocking);
        *blocking = config->blocking;
    }
    const char *forced = byway_getenv("NCCL_COMM_BLOCKING");
    if (forced && (!strcmp(forced, "0") || !strcmp(forced, "1")))
        *blocking = *forced == '1';
    return read_limits(config, options);
}

/* Adds a copy of the task to the thread's group of calls. With `made`, it gets a child. */
static ncclResult_t add_task(const struct task *model, const int *excluded, bool blocking,
                             ncclComm_t *made)
{
    size_t list_bytes = model->excluded_count * sizeof *excluded;
    struct task *task = malloc(sizeof *task + list_bytes);
    if (!task)
        return FAIL_MEMORY();
    *task = *model;
    if (list_bytes)
        memcpy(task->excluded, excluded, list_bytes);
    ncclResult_t result = made ? comm_create(blocking, &task->child) : ncclSuccess;
    if (result != ncclSuccess) {
        free(task);
        return result;
    }
    if (made) {
        task->child->forming++;
        *made = task->child->handle;
    }
    if (task->parent) {
        comm_hold(task->parent);
        task->parent->forming++;
    }
    calls_add_task(task);
    return ncclSuccess;
}

static void begin_making(ncclComm_t *made)
{
    calls_begin();
    if (made)
        *made = NULL;
}

static ncclResult_t drop_if_failed(ncclResult_t result, ncclComm_t *made)
{
    if (result == ncclSuccess || result == ncclInProgress || !made || !*made)
        return result;
    struct comm *comm = comm_look_up(*made);
    if (comm) {
        comm_unlist(comm);
        comm_release(comm);
    }
    *made = NULL;
    return result;
}

/* A call that fails by itself leaves no communicator. If its group fails, the caller has one to
 * destroy, since the place of the handle may be gone by then. */
static ncclResult_t end_making(ncclResult_t result, ncclComm_t *made)
{
    return drop_if_failed(calls_end(result), made);
}

static ncclResult_t add_join(int ranks, const ncclUniqueId *id, int rank, int gpu, bool blocking,
                             const byway_group_options *options, ncclComm_t *made)
{
    struct task task = {join, .options = *options, .rank = rank, .ranks = ranks};
    NEED(made);
    NEED(id);
    if (rank < 0 || rank >= ranks)
        return FAIL(ncclInvalidArgument, "there is no rank %d among %d", rank, ranks);
    TRY(driver_index_of(gpu, &task.gpu));
    memcpy(&task.id, id, sizeof task.id);
    return add_task(&task, NULL, blocking, made);
}

static ncclResult_t init_rank(ncclComm_t *made, int ranks, const ncclUniqueId *id, int rank,
                              const ncclConfig_t *config)
{
    byway_group_options options;
    bool blocking = true;
    int gpu = 0;
    begin_making(made);
    ncclResult_t result = read_config(config, &blocking, &options);
    if (result == ncclSuccess)
        result = driver_current_gpu(&gpu);
    if (result == ncclSuccess)
        result = add_join(ranks, id, rank, gpu, blocking, &options, made);
    return end_making(result, made);
}

NCCL_CALL(ncclGetUniqueId, ncclUniqueId *id)
{
    NEED(id);
    const char *address = byway_getenv("NCCL_COMM_ID");
    if (!address || !*address)
        return error_from(byway_id_create((byway_id *)id));
    if (byway_id_at(address, (byway_id *)id) != BYWAY_OK)
        return FAIL(ncclInvalidArgument, "NCCL_COMM_ID: %s", byway_last_error());
    return ncclSuccess;
}

NCCL_CALL(ncclCommInitRank, ncclComm_t *made, int ranks, ncclUniqueId id, int rank)
{
    return init_rank(made, ranks, &id, rank, NULL);
}

NCCL_CALL(ncclCommInitRankConfig, ncclComm_t *made, int ranks, ncclUniqueId id, int rank,
          ncclConfig_t *config)
{
    return init_rank(made, ranks, &id, rank, config);
}

/* Byway's ranks meet through one id, however many they are. */
NCCL_CALL(ncclCommInitRankScalable, ncclComm_t *made, int ranks, int rank, int id_count,
          ncclUniqueId *ids, ncclConfig_t *config)
{
    if (id_count < 1)
        return calls_note(FAIL(ncclInvalidArgument, "%d ids are too few", id_count));
    return init_rank(made, ranks, ids, rank, config);
}

NCCL_CALL(ncclCommInitAll, ncclComm_t *made, int ranks, const int *gpus)
{
    const byway_group_options options = BYWAY_GROUP_OPTIONS_INIT;
    ncclUniqueId id;
    int gpu;
    NEED(made);
    if (ranks < 1)
        return FAIL(ncclInvalidArgument, "%d ranks are too few", ranks);
    TRY(driver_current_gpu(&gpu));
    for (int rank = 0; gpus && rank < ranks; rank++)
        if (gpus[rank] < 0)
            return FAIL(ncclInvalidArgument, "there is no GPU %d", gpus[rank]);
    TRY(error_from(byway_id_create((byway_id *)&id)));
    ncclResult_t result = ncclSuccess;
    calls_begin();
    for (int rank = 0; rank < ranks; rank++) {
        made[rank] = NULL;
        if (result == ncclSuccess)
            result =
                add_join(ranks, &id, rank, gpus ? gpus[rank] : rank, true, &options, &made[rank]);
    }
    result = calls_end(result);
    for (int rank = 0; rank < ranks; rank++)
        drop_if_failed(result, &made[rank]);
    return result;
}

static ncclResult_t add_derivation(struct task *task, const int *excluded,
                                   const ncclConfig_t *config, ncclComm_t *made)
{
    bool blocking = config || task->parent->blocking;
    NEED(made);
    TRY(read_config(config, &blocking, &task->options));
    if (task->excluded_count < 0 || task->excluded_count > byway_group_size(task->parent->group) ||
        (task->excluded_count && !excluded))
        return FAIL(ncclInvalidArgument, "%d ranks cannot be excluded by that list",
                    task->excluded_count);
    if (task->parent->forming > calls_count_tasks(task->parent))
        return FAIL(ncclInvalidArgument, "the parent is still being split, shrunk or grown: wait "
                                         "until ncclCommGetAsyncError gives ncclSuccess");
    return add_task(task, excluded, blocking, task->colour == BYWAY_NO_COLOUR ? NULL : made);
}

static ncclResult_t derive(ncclComm_t parent, struct task *task, const int *excluded,
                           const ncclConfig_t *config, ncclComm_t *made)
{
    begin_making(made);
    ncclResult_t result = comm_find_ready(parent, &task->parent);
    if (result == ncclSuccess) {
        result = add_derivation(task, excluded, config, made);
        comm_release(task->parent);
    }
    return end_making(result, made);
}

/* NCCL_SPLIT_NOCOLOR is BYWAY_NO_COLOUR. */
NCCL_CALL(ncclCommSplit, ncclComm_t parent, int colour, int key, ncclComm_t *made,
          ncclConfig_t *config)
{
    return derive(parent, &(struct task){split, .colour = colour, .key = key}, NULL, config, made);
}

NCCL_CALL(ncclCommShrink, ncclComm_t parent, int *excluded, int count, ncclComm_t *made,
          ncclConfig_t *config, int flags)
{
    struct task task = {shrink, .aborts_parent = flags & NCCL_SHRINK_ABORT,
                        .excluded_count = count};
    return derive(parent, &task, excluded, config, made);
}

NCCL_CALL(ncclCommGetUniqueId, ncclComm_t handle, ncclUniqueId *id)
{
    struct comm *comm;
    NEED(id);
    TRY(comm_find_ready(handle, &comm));
    ncclResult_t result = error_from(byway_group_grow_id(comm->group, (byway_id *)id));
    comm_release(comm);
    return result;
}

NCCL_CALL(ncclCommGrow, ncclComm_t parent, int ranks, const ncclUniqueId *id, int rank,
          ncclComm_t *made, ncclConfig_t *config)
{
    if (!parent)
        return init_rank(made, ranks, id, rank, config);
    if (rank != -1)
        return calls_note(FAIL(ncclInvalidArgument,
                               "a member keeps its rank, and must give -1 and not %d", rank));
    return derive(parent, &(struct task){grow, .ranks = ranks}, NULL, config, made);
}
