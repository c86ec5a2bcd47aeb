/* What is Level Zero's own, on four simulated GPUs. This process never loads the driver: each test
 * runs in a child, with its own variables. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/text.h"
#include "device/level_zero/backend.h"
#include "tests/device/support.h"
#include "tests/sim/machine.h"

#define assert_ze(name, ...) assert_ok(BW_ZE(name, __VA_ARGS__))

#define COMPOSITE "BWSIM_INTEL=tiles ZE_FLAT_DEVICE_HIERARCHY=COMPOSITE"
#define LARGE (32 * BW_MIB) /* a copy of this takes many turns of the engine */
#define LINK_ENGINES 7

/* "NAME=value NAME=value" */
static void set_variables(const char *variables)
{
    static char copy[256];
    char *rest = copy;
    bw_text_copy(copy, sizeof copy, variables);
    for (char *word; (word = strsep(&rest, " ")) && *word;)
        putenv(word);
}

struct vector {
    const char *variables;
    const char *visible; /* each as card.tile, or as a card with its tiles */
};

static int check_vector(const void *argument)
{
    const struct vector *vector = argument;
    char text[128] = "";
    int count = 0;
    setenv("BWSIM_INTEL", "tiles", 1);
    set_variables(vector->variables);
    assert_status(bw_gpu_count(&count), *vector->visible ? BYWAY_OK : BYWAY_ERR_NO_DEVICE);
    if (count == 0)
        assert_error_mentions("ZE_AFFINITY_MASK=\"");
    for (int ordinal = 0; ordinal < count; ordinal++) {
        const struct bw_ze_gpu *gpu = NULL;
        assert_ok(bw_ze_gpu(ordinal, &gpu));
        int card = strcmp(gpu->id.bus_id, bw_sim_machine()->gpus[0].bus_id) != 0;
        assert_string_equal(gpu->id.bus_id, bw_sim_machine()->gpus[card ? 2 : 0].bus_id);
        bw_text_append(text, sizeof text, "%s%d", ordinal ? " " : "", card);
        if (gpu->tile_count == 0)
            bw_text_append(text, sizeof text, ".%d", gpu->id.partition);
        assert_false(ordinal > 0 && bw_gpu_same(&gpu->id, &gpu[-1].id));
    }
    assert_string_equal(text, vector->visible);
    return 0;
}

static void the_hierarchy_and_the_mask_select_tiles(void **state)
{
    (void)state;
    static const struct vector vectors[] = {
        {"", "0.0 0.1 1.0 1.1"},
        {"ZE_AFFINITY_MASK=", "0.0 0.1 1.0 1.1"},
        {"ZE_AFFINITY_MASK=3,0", "0.0 1.1"},
        {"ZE_AFFINITY_MASK=9,1", "0.1"},
        {"ZE_AFFINITY_MASK=-1,1", "0.1"},
        {"ZE_AFFINITY_MASK=1,1", "0.1"},
        {"ZE_AFFINITY_MASK=0.1", ""},
        {"ZE_AFFINITY_MASK=abc", ""},
        {"ZE_FLAT_DEVICE_HIERARCHY=COMBINED ZE_AFFINITY_MASK=2,1", "0.1 1.0"},
        {COMPOSITE, "0 1"},
        {COMPOSITE " ZE_AFFINITY_MASK=1,0", "0 1"},
        {COMPOSITE " ZE_AFFINITY_MASK=0.1", "0.1"},
        {COMPOSITE " ZE_AFFINITY_MASK=1,0.1", "0.1 1"},
    };
    for (size_t i = 0; i < BW_COUNT(vectors); i++)
        if (in_child(check_vector, &vectors[i]) != 0)
            fail_msg("\"%s\" should show \"%s\"", vectors[i].variables, vectors[i].visible);
}

static void *callers_list(struct gpu *gpu)
{
    void *list = NULL;
    assert_ok(application_stream(gpu->device, &list));
    return list;
}

struct flag_watch {
    struct gpu *gpu;
    int flag;
};

static bool is_set(void *argument)
{
    const struct flag_watch *watch = argument;
    return atomic_load(&watch->gpu->flags[watch->flag]) != 0;
}

static bool is_set_within(struct gpu *gpu, int flag, bw_time duration)
{
    return bw_wait_until(is_set, &(struct flag_watch){gpu, flag}, bw_after(duration));
}

static void parked_streams_hold_up_nothing_else(struct gpu *gpu)
{
    void *streams[4 * LINK_ENGINES];
    void *list = callers_list(gpu);
    for (size_t i = 0; i < BW_COUNT(streams); i++)
        assert_ok(gpu->ops->stream_create(gpu->device, &streams[i]));
    for (size_t round = 0; round < 4; round++) {
        void **some = &streams[round * LINK_ENGINES];
        for (int i = 0; i < LINK_ENGINES; i++)
            park(gpu, some[i], i, round + 1);
        /* The caller's list starts a chain, against the order in which they were parked. */
        post(gpu, list, LINK_ENGINES - 1, round + 1);
        for (int i = LINK_ENGINES - 1; i > 0; i--)
            post(gpu, some[i], i - 1, round + 1);
        for (int i = 0; i < LINK_ENGINES; i++)
            finish(gpu, some[i]);
    }
}

static void a_stream_stays_in_order_across_engines(struct gpu *gpu)
{
    uint64_t buffers[3] = {allocate(gpu, LARGE), allocate(gpu, LARGE), allocate(gpu, LARGE)};
    fill(gpu, buffers[0], LARGE, 5);
    park(gpu, gpu->stream, 0, 1);
    move(gpu, BY_ENGINE, buffers[1], buffers[0], LARGE);
    move(gpu, BY_KERNEL, buffers[2], buffers[1], LARGE);
    move(gpu, BY_ENGINE, buffers[0], buffers[2] + PIECE, PIECE);
    post(gpu, gpu->stream, 1, 1);
    assert_false(is_set_within(gpu, 1, MOMENT));
    atomic_store(&gpu->flags[0], 1);
    assert_true(holds(gpu, buffers[2], LARGE, 5));
}

/* Copies to host memory on a list, with no barrier behind it, and gives the last byte's place. */
static const volatile char *start_long_copy(struct gpu *gpu, void *list)
{
    uint64_t from = allocate(gpu, LARGE);
    char *to = bw_ze_pointer(application_allocate(gpu, PINNED, LARGE));
    fill(gpu, from + LARGE - 1, 1, 9);
    park(gpu, list, 0, 1);
    assert_ze(zeCommandListAppendMemoryCopy, list, to, bw_ze_pointer(from), LARGE, NULL, 0, NULL);
    return to + LARGE - 1;
}

/* Copies that byte to a flag, as soon as the list lets it. */
static uint64_t byte_seen_next(struct gpu *gpu, bool by_verb)
{
    void *list = callers_list(gpu);
    const char *last = (const char *)start_long_copy(gpu, list);
    uint64_t to = gpu->flags_address + 8;
    if (by_verb)
        assert_ok(gpu->ops->copy(gpu->device, list, to, (uintptr_t)last, 1));
    else
        assert_ze(zeCommandListAppendMemoryCopy, list, bw_ze_pointer(to), last, 1, NULL, 0, NULL);
    atomic_store(&gpu->flags[0], 1);
    finish(gpu, list);
    return atomic_load(&gpu->flags[1]);
}

static void a_list_orders_nothing_by_itself(struct gpu *gpu)
{
    assert_int_equal(byte_seen_next(gpu, false), 0);
}

static void a_copy_follows_the_callers_work(struct gpu *gpu)
{
    assert_int_equal(byte_seen_next(gpu, true), 9);
}

static void a_flag_follows_the_callers_work(struct gpu *gpu)
{
    void *list = callers_list(gpu);
    const volatile char *last = start_long_copy(gpu, list);
    post(gpu, list, 1, 1);
    atomic_store(&gpu->flags[0], 1);
    assert_true(is_set_within(gpu, 1, PATIENCE));
    assert_int_equal(*last, 9);
}

/* There are more tickets in flight than one pool of events holds, and then they are used again. */
static void a_list_takes_any_amount_of_work(struct gpu *gpu)
{
    for (uint64_t round = 0; round < 2; round++) {
        park(gpu, gpu->stream, 0, round + 1);
        for (uint64_t i = 1; i <= 1000; i++) {
            park(gpu, gpu->stream, 1, 1000 * round + i - 1);
            post(gpu, gpu->stream, 1, 1000 * round + i);
        }
        atomic_store(&gpu->flags[0], round + 1);
        finish(gpu, gpu->stream);
    }
    assert_int_equal(atomic_load(&gpu->flags[1]), 2000);
}

/* The driver cannot see that such a wait uses the memory. */
static void a_wait_does_not_outlive_its_flag(struct gpu *gpu)
{
    void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    struct bw_flag_step step = {.wait = true, .value = 1};
    assert_ok(gpu->ops->pin(gpu->device, page, 4096, &step.address));
    assert_ok(gpu->ops->flags(gpu->device, gpu->stream, &step, 1));
    assert_false(finishes_within(gpu, gpu->stream, MOMENT));
    gpu->ops->unpin(gpu->device, page);
    munmap(page, 4096);
    finish(gpu, gpu->stream);
}

static void validation_is_named_when_it_stops_a_pin(struct gpu *gpu)
{
    struct bw_device *second = NULL;
    uint64_t address = 0;
    void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert_ok(bw_gpu_open(1, &second));
    assert_status(second->ops->pin(second, page, 4096, &address), BYWAY_ERR_DEVICE);
    assert_error_mentions("unset ZE_ENABLE_PARAMETER_VALIDATION");
    /* That has left the page as it was. */
    assert_ok(gpu->ops->pin(gpu->device, page, 4096, &address));
}

static void a_lost_gpu_signals_nothing(struct gpu *gpu)
{
    move(gpu, BY_KERNEL, 16, allocate(gpu, 16), 16);
    post(gpu, gpu->stream, 0, 1);
    assert_status(bw_stream_wait(gpu->device, gpu->stream, bw_after(PATIENCE)), BYWAY_ERR_DEVICE);
    assert_error_mentions("DEVICE_LOST");
    assert_false(is_set_within(gpu, 0, MOMENT));
}

/* Maps GPU 0's memory on GPU 1, by a descriptor that has the very number which the handle names. */
static void check_sharing(struct gpu *gpu, size_t bytes, uint32_t descriptors)
{
    struct gpu *peer = gpu_open(1);
    struct bw_export shared;
    struct bw_import import;
    struct bw_ze_ipc_handle handle;
    uint64_t address = application_allocate(gpu, DEVICE, bytes);
    fill(gpu, address, bytes, 3);
    assert_ok(gpu->ops->share(gpu->device, address + 1, bytes - 1, &shared));
    assert_int_equal(shared.fd_count, descriptors);
    bw_export_close(&shared); /* which must leave the driver's own open */
    assert_ok(gpu->ops->share(gpu->device, address, bytes, &shared));
    memcpy(&handle, shared.handle, sizeof handle);
    shared.fds[0] = handle.fd;
    assert_ok(peer->ops->map(peer->device, &shared, &import));
    assert_true(holds(peer, import.base, bytes, 3));
    fill(peer, import.base, bytes, 4);
    assert_true(holds(gpu, address, bytes, 4));
    peer->ops->unmap(peer->device, &import);
    assert_ok(gpu->application->release(gpu->device, gpu->stream, DEVICE, address, bytes));
}

static void memory_in_a_pool_is_shared_at_its_offset(struct gpu *gpu)
{
    check_sharing(gpu, 5000, 1);
    struct bw_dmabuf dmabuf;
    char byte = 0;
    uint64_t address = application_allocate(gpu, DEVICE, 5000);
    fill(gpu, address + 4100, 1, 7);
    assert_ok(gpu->ops->export_dmabuf(gpu->device, address + 4100, 1, &dmabuf));
    assert_true(dmabuf.offset > 4100);
    off_t start = lseek(dmabuf.fd, 0, SEEK_CUR);
    assert_int_equal(pread(dmabuf.fd, &byte, 1, start + (off_t)dmabuf.offset), 1);
    assert_int_equal(byte, 7);
}

static void a_card_is_shared_tile_by_tile(struct gpu *gpu)
{
    check_sharing(gpu, PIECE, 2);
    assert_status(
        gpu->ops->export_dmabuf(gpu->device, allocate(gpu, PIECE), 1, &(struct bw_dmabuf){0}),
        BYWAY_ERR_UNSUPPORTED);
    assert_error_mentions("ZE_FLAT_DEVICE_HIERARCHY=FLAT");
}

static void an_old_driver_cannot_share_a_card(struct gpu *gpu)
{
    struct bw_export shared;
    assert_status(gpu->ops->share(gpu->device, allocate(gpu, PIECE), 1, &shared),
                  BYWAY_ERR_UNSUPPORTED);
    assert_error_mentions("ZE_FLAT_DEVICE_HIERARCHY=FLAT");
}

static void contexts_keep_their_own_memory_and_streams(struct gpu *gpu)
{
    struct bw_ze_context_desc desc = {BW_ZE_STRUCTURE_TYPE_CONTEXT_DESC};
    struct bw_device *device = NULL;
    struct bw_export shared;
    bw_ze_context context = NULL;
    uint64_t address = 0;
    assert_ze(zeContextCreate, bw_ze_site(gpu->device)->gpu->runtime->handle, &desc, &context);
    assert_ok(bw_gpu_open_in(1, context, &device));
    assert_ok(device->ops->allocate(device, PIECE, &address));
    assert_int_equal(classify(gpu, address).ordinal, 1);
    assert_status(gpu->ops->reach(gpu->device, 1, address, PIECE), BYWAY_ERR_UNSUPPORTED);
    assert_error_mentions("another Level Zero context");
    assert_status(gpu->ops->share(gpu->device, address, PIECE, &shared), BYWAY_ERR_UNSUPPORTED);
    assert_ok(bw_gpu_open_beside(device, 0, &device));
    assert_ok(device->ops->reach(device, 1, address, PIECE));
    assert_status(device->ops->stream_identify(device, gpu->stream, &address, &address),
                  BYWAY_ERR_ARGUMENT);
    assert_error_mentions("gpu_context");
    assert_status(device->ops->stream_identify(device, NULL, &address, &address),
                  BYWAY_ERR_ARGUMENT);
    assert_error_mentions("no default stream");
}

static void a_newer_loader_tells_a_wrong_list(struct gpu *gpu)
{
    const struct bw_ze_site *site = bw_ze_site(gpu->device);
    struct bw_ze_queue_desc desc = {BW_ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC, .ordinal = 1};
    bw_ze_list copies_only = NULL;
    uint64_t id = 0;
    assert_ze(zeCommandListCreateImmediate, site->context, site->gpu->handle, &desc, &copies_only);
    void *wrong[] = {copies_only, callers_list(gpu_open(1))};
    bool can_ask = BW_ZE_ANSWERS(zeCommandListGetOrdinal, copies_only, &desc.ordinal);
    assert_ok(gpu->ops->stream_identify(gpu->device, callers_list(gpu), &id, &id));
    for (size_t i = 0; i < BW_COUNT(wrong); i++)
        assert_status(gpu->ops->stream_identify(gpu->device, wrong[i], &id, &id),
                      can_ask ? BYWAY_ERR_ARGUMENT : BYWAY_OK);
}

static void all_but_kernels_work_without_doubles(struct gpu *gpu)
{
    uint64_t address = allocate(gpu, PIECE);
    assert_true(gpu->device->id.no_kernels);
    assert_status(gpu->ops->launch(gpu->device, gpu->stream, BW_KERNEL_COPY, 1, &(char[256]){0}),
                  BYWAY_ERR_UNSUPPORTED);
    fill(gpu, address, PIECE, 2);
    assert_true(holds(gpu, address, PIECE, 2));
}

/* The simulated driver would accept this. */
static void the_validation_layer_is_on(struct gpu *gpu)
{
    struct bw_ze_pool_desc empty = {BW_ZE_STRUCTURE_TYPE_EVENT_POOL_DESC};
    bw_ze_pool pool = NULL;
    assert_int_not_equal(bw_ze.zeEventPoolCreate(gpu->device->context, &empty, 0, NULL, &pool), 0);
}

static void an_event_that_is_awaited_cannot_be_reset(struct gpu *gpu)
{
    struct bw_ze_pool_desc one = {BW_ZE_STRUCTURE_TYPE_EVENT_POOL_DESC, NULL,
                                  BW_ZE_EVENT_POOL_FLAG_HOST_VISIBLE, 1};
    struct bw_ze_event_desc first = {BW_ZE_STRUCTURE_TYPE_EVENT_DESC};
    bw_ze_pool pool = NULL;
    bw_ze_event event = NULL;
    assert_ze(zeEventPoolCreate, gpu->device->context, &one, 0, NULL, &pool);
    assert_ze(zeEventCreate, pool, &first, &event);
    assert_ze(zeCommandListAppendBarrier, callers_list(gpu), NULL, 1, &event);
    signal(SIGABRT, _exit);
    bw_ze.zeEventHostReset(event);
}

struct scenario {
    void (*body)(struct gpu *);
    const char *variables;
    int exit_status;
};

static int play(const void *argument)
{
    const struct scenario *scenario = argument;
    set_variables(scenario->variables);
    scenario->body(gpu_open(0));
    return 0;
}

static void run_scenario(void **state)
{
    const struct scenario *scenario = *state;
    int status = in_child(play, scenario);
    assert_true(WIFEXITED(status));
    assert_int_equal(WEXITSTATUS(status), scenario->exit_status);
}

#define ENDING(body, variables, status)                                   \
    {                                                                     \
#body " " variables, run_scenario, NULL, NULL, &(struct scenario) \
        {                                                                 \
            body, variables, status                                       \
        }                                                                 \
    }
#define WITH(body, variables) ENDING(body, variables, 0)

/* With several drivers the loader wraps every handle, as it does here when told to. */
#define WRAPPED " ZE_ENABLE_LOADER_INTERCEPT=1"
#define UNCHECKED " ZE_ENABLE_VALIDATION_LAYER=0"
#define EACH_DRIVER(body)                                                                      \
    WITH(body, "BWSIM_INTEL=one-engine"), WITH(body, "BWSIM_INTEL=one-engine,wait64" WRAPPED), \
        WITH(body, "BWSIM_INTEL=one-engine,old" UNCHECKED)

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_hierarchy_and_the_mask_select_tiles),
        EACH_DRIVER (parked_streams_hold_up_nothing_else),
        EACH_DRIVER (a_flag_follows_the_callers_work),
        EACH_DRIVER (a_list_takes_any_amount_of_work),
        WITH(a_wait_does_not_outlive_its_flag, ""),
        WITH(validation_is_named_when_it_stops_a_pin, "BWSIM_INTEL=first-card"),
        WITH(a_lost_gpu_signals_nothing, ""),
        EACH_DRIVER (memory_in_a_pool_is_shared_at_its_offset),
        WITH(a_stream_stays_in_order_across_engines, ""),
        WITH(a_list_orders_nothing_by_itself, ""),
        WITH(a_copy_follows_the_callers_work, ""),
        WITH(a_card_is_shared_tile_by_tile, COMPOSITE WRAPPED),
        WITH(an_old_driver_cannot_share_a_card, COMPOSITE UNCHECKED " BWSIM_INTEL=tiles,old"),
        WITH(contexts_keep_their_own_memory_and_streams, ""),
        WITH(a_newer_loader_tells_a_wrong_list, ""),
        WITH(a_newer_loader_tells_a_wrong_list, "BWSIM_INTEL=tiles" WRAPPED),
        WITH(all_but_kernels_work_without_doubles, "BWSIM_INTEL=no-fp64"),
        WITH(the_validation_layer_is_on, ""),
        ENDING(an_event_that_is_awaited_cannot_be_reset, "", SIGABRT),
    };
    require_simulator();
    unsetenv("ZE_AFFINITY_MASK");
    unsetenv("ZE_FLAT_DEVICE_HIERARCHY");
    return cmocka_run_group_tests(tests, NULL, NULL);
}
