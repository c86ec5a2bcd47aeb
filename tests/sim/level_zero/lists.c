/*
 * Immediate command lists. A list starts its commands in order, on the one engine that it was made
 * for, but only a barrier waits for copies and kernels to end. So those go on streams beside the
 * list's own, in the same hardware queue.
 */
#include <stdlib.h>

#include "tests/sim/core/engine.h"
#include "tests/sim/core/streams.h"
#include "tests/sim/level_zero/driver.h"

#define SIDES 2
#define GREATER_THAN_EQUAL 8
#define DOORBELL_QUEUE (BW_SIM_MAX_QUEUES - 1)

struct _ze_command_list_handle_t { /* NOLINT(bugprone-reserved-identifier) */
    ze_command_list_handle_t self; /* tells it from a handle of the loader's */
    ze_command_list_handle_t next;
    ze_context_handle_t context;
    ze_device_handle_t device;
    struct bw_sim_context *gpu;
    uint32_t group;
    bool synchronous;
    atomic_bool appending; /* publishes nothing, so it pairs with nothing */
    unsigned turn;
    struct bw_sim_stream *streams[1 + SIDES];
};

/* Lists are never destroyed. This is only so that a leak checker finds them. */
static ze_command_list_handle_t _Atomic lists;

/* A command, with the events around it. */
struct command {
    struct bw_sim_work work;
    const void *data;
    size_t bytes;
    bool is_barrier;
    ze_event_handle_t signal;
    uint32_t wait_count;
    ze_event_handle_t *waits;
};

static ze_result_t create_stream(struct bw_sim_context *gpu, int queue,
                                 struct bw_sim_stream **stream)
{
    void *handle = NULL;
    TRY(bw_sim_ze_result(bw_sim_stream_create(gpu, false, &handle)));
    *stream = handle;
    pthread_mutex_lock(&bw_sim_engine_lock);
    bw_sim_engine_join(*stream, queue, 1);
    pthread_mutex_unlock(&bw_sim_engine_lock);
    return ZE_RESULT_SUCCESS;
}

/* An engine would see an event by polling, but that is slow. */
void bw_sim_ze_wake(int gpu)
{
    static struct bw_sim_stream doorbells[BW_SIM_MAX_GPUS];
    pthread_mutex_lock(&bw_sim_engine_lock);
    doorbells[gpu].context = bw_sim_context_of(gpu);
    doorbells[gpu].queue = DOORBELL_QUEUE;
    bw_sim_engine_add(&doorbells[gpu], &(struct bw_sim_work){.kind = BW_SIM_MARK}, NULL, 0);
    pthread_mutex_unlock(&bw_sim_engine_lock);
}

static ze_result_t create_list(ze_context_handle_t context, ze_device_handle_t device,
                               const ze_command_queue_desc_t *desc,
                               ze_command_list_handle_t *created)
{
    REQUIRE(desc->stype == ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC &&
                desc->ordinal < BW_SIM_ZE_GROUPS &&
                desc->index < bw_sim_ze_queue_count(desc->ordinal),
            INVALID_ARGUMENT);
    TRY(bw_sim_ze_result(bw_sim_started()));
    TRY(bw_sim_ze_result(bw_sim_context_open(device->gpu)));
    struct _ze_command_list_handle_t made = {
        .context = context,
        .device = device,
        .gpu = bw_sim_context_of(device->gpu),
        .group = desc->ordinal,
        .synchronous = desc->mode == ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS,
    };
    for (size_t i = 0; i < BW_COUNT(made.streams); i++)
        TRY(create_stream(made.gpu, (int)(desc->ordinal * BW_SIM_ZE_GROUP_QUEUES + desc->index),
                          &made.streams[i]));
    REQUIRE(made.self = malloc(sizeof made), OUT_OF_HOST_MEMORY);
    made.next = atomic_exchange(&lists, made.self);
    *made.self = made;
    *created = made.self;
    return ZE_RESULT_SUCCESS;
}

/* Only polling and waiting without a limit are modelled. */
static ze_result_t synchronize(ze_command_list_handle_t list, uint64_t timeout)
{
    for (size_t i = 0; i < BW_COUNT(list->streams); i++)
        TRY(bw_sim_ze_result(timeout ? bw_sim_stream_wait(list->gpu, list->streams[i])
                                     : bw_sim_stream_query(list->gpu, list->streams[i])));
    return ZE_RESULT_SUCCESS;
}

static int add_event(struct bw_sim_stream *stream, struct bw_sim_work work, ze_event_handle_t event)
{
    bw_sim_count(BW_SIM_EVENT_ENTRIES, 1);
    return bw_sim_engine_add(stream, &work, &event, sizeof(ze_event_handle_t));
}

/* A barrier that is given events waits only for those. */
static int enqueue(ze_command_list_handle_t list, const struct command *command)
{
    struct bw_sim_stream *stream = list->streams[0];
    for (uint32_t i = 0; i < command->wait_count; i++)
        BW_SIM_TRY(add_event(stream, bw_sim_ze_wait_work(command->waits[i], list->gpu->gpu),
                             command->waits[i]));
    for (unsigned i = 1; i <= SIDES && command->is_barrier && !command->wait_count; i++) {
        struct bw_sim_work mark = {.kind = BW_SIM_MARK, .after = bw_sim_end_of(list->streams[i])};
        if (!bw_sim_reached(mark.after))
            BW_SIM_TRY(bw_sim_engine_add(stream, &mark, NULL, 0));
    }
    if (command->work.kind >= BW_SIM_COPY)
        stream = list->streams[1 + list->turn++ % SIDES];
    if (!command->is_barrier)
        BW_SIM_TRY(bw_sim_engine_add(stream, &command->work, command->data, command->bytes));
    if (command->signal)
        BW_SIM_TRY(add_event(stream, bw_sim_ze_signal_work(command->signal), command->signal));
    return BW_SIM_OK;
}

static ze_result_t append(ze_command_list_handle_t list, const struct command *command)
{
    bool foreign = command->signal && command->signal->context != list->context;
    for (uint32_t i = 0; i < command->wait_count; i++)
        foreign |= command->waits[i]->context != list->context;
    if (foreign)
        bw_sim_ze_undefined("a command list is given an event of another context");
    if (atomic_exchange(&list->appending, true))
        bw_sim_ze_undefined("two threads append to one command list at once");
    pthread_mutex_lock(&bw_sim_engine_lock);
    int result = enqueue(list, command);
    pthread_mutex_unlock(&bw_sim_engine_lock);
    atomic_store(&list->appending, false);
    TRY(bw_sim_ze_result(result));
    return list->synchronous ? synchronize(list, UINT64_MAX) : ZE_RESULT_SUCCESS;
}

static ze_result_t append_barrier(ze_command_list_handle_t list, ze_event_handle_t signal,
                                  uint32_t wait_count, ze_event_handle_t *waits)
{
    return append(
        list, &(struct command){
                  .is_barrier = true, .signal = signal, .wait_count = wait_count, .waits = waits});
}

/* The driver maps a peer's memory for a copy, and never stages it. */
static ze_result_t admit_end(ze_command_list_handle_t list, const void *pointer, size_t bytes)
{
    struct bw_sim_ze_allocation found;
    return bw_sim_ze_find(pointer, &found)
               ? bw_sim_ze_make_resident(list->context, list->device, (void *)pointer, bytes)
               : ZE_RESULT_SUCCESS;
}

/* Even a copy of pageable memory is asynchronous. */
static ze_result_t append_copy(ze_command_list_handle_t list, void *to, const void *from,
                               size_t bytes, ze_event_handle_t signal, uint32_t wait_count,
                               ze_event_handle_t *waits)
{
    struct command command = {.signal = signal, .wait_count = wait_count, .waits = waits};
    TRY(admit_end(list, to, bytes));
    TRY(admit_end(list, from, bytes));
    TRY(bw_sim_ze_result(
        bw_sim_prepare_copy(list->gpu, (uintptr_t)to, (uintptr_t)from, bytes, &command.work)));
    return append(list, &command);
}

static ze_result_t append_launch(ze_command_list_handle_t list, ze_kernel_handle_t kernel,
                                 const ze_group_count_t *groups, ze_event_handle_t signal,
                                 uint32_t wait_count, ze_event_handle_t *waits)
{
    struct command command = {.signal = signal, .wait_count = wait_count, .waits = waits};
    const struct bw_sim_kernel *code = NULL;
    REQUIRE(list->group == BW_SIM_ZE_COMPUTE, INVALID_COMMAND_LIST_TYPE);
    REQUIRE(groups->groupCountX > 0 && groups->groupCountY == 1 && groups->groupCountZ == 1,
            INVALID_GLOBAL_WIDTH_DIMENSION);
    TRY(bw_sim_ze_kernel_for(kernel, list->context, list->device, &code, &command.data));
    command.bytes = code->args_bytes;
    command.work = (struct bw_sim_work){
        .kind = BW_SIM_KERNEL, .launch = {.kernel = code->run, .blocks = groups->groupCountX}};
    return append(list, &command);
}

static ze_result_t append_flag(ze_command_list_handle_t list, struct bw_sim_flag flag,
                               ze_event_handle_t signal)
{
    if (list->self != list)
        bw_sim_ze_undefined("an extension was given the loader's handle for a command list");
    TRY(bw_sim_ze_make_resident(list->context, list->device, (void *)(uintptr_t)flag.address,
                                sizeof flag.value));
    TRY(bw_sim_ze_result(bw_sim_check_flag(list->gpu, &flag)));
    return append(list, &(struct command){.work = {.kind = BW_SIM_FLAGS, .flags.count = 1},
                                          .data = &flag,
                                          .bytes = sizeof flag,
                                          .signal = signal});
}

ze_result_t bw_sim_ze_wait_on_memory(ze_command_list_handle_t list, const uint32_t desc[2],
                                     void *flag, uint64_t value, ze_event_handle_t signal)
{
    REQUIRE(bw_sim_ze_has(BW_SIM_ZE_WAIT64) && desc[0] == GREATER_THAN_EQUAL, UNSUPPORTED_FEATURE);
    return append_flag(list, (struct bw_sim_flag){BW_SIM_AWAIT, (uintptr_t)flag, value}, signal);
}

ze_result_t bw_sim_ze_write_to_memory(ze_command_list_handle_t list, const uint32_t *scope,
                                      void *flag, uint64_t value)
{
    if (*scope != ZE_EVENT_SCOPE_FLAG_HOST)
        bw_sim_ze_undefined("a flag is written in a scope that the host does not see");
    return append_flag(list, (struct bw_sim_flag){BW_SIM_STORE, (uintptr_t)flag, value}, NULL);
}

#ifdef HAS_LIST_QUERIES /* the headers, and so the loader, are of API 1.9 or later */
static ze_result_t get_device(ze_command_list_handle_t list, ze_device_handle_t *device)
{
    *device = list->device;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t get_context(ze_command_list_handle_t list, ze_context_handle_t *context)
{
    *context = list->context;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t get_ordinal(ze_command_list_handle_t list, uint32_t *ordinal)
{
    *ordinal = list->group;
    return ZE_RESULT_SUCCESS;
}
#endif

TABLE(zeGetCommandList, ze_command_list_dditable_t)
{
    table->pfnCreateImmediate = create_list;
    table->pfnAppendBarrier = append_barrier;
    table->pfnAppendMemoryCopy = append_copy;
    table->pfnAppendLaunchKernel = append_launch;
#ifdef HAS_LIST_QUERIES
    if (version < ZE_API_VERSION_1_9)
        return ZE_RESULT_SUCCESS;
    table->pfnHostSynchronize = synchronize;
    table->pfnGetDeviceHandle = get_device;
    table->pfnGetContextHandle = get_context;
    table->pfnGetOrdinal = get_ordinal;
#endif
    return ZE_RESULT_SUCCESS;
}
