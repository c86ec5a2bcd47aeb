/* What only the simulator can show: many GPUs, broken links, exact accounting, lost contexts.
 * Every case runs in a child, on a machine with that case's faults. */
#include <stdlib.h>
#include <sys/wait.h>

#include "device/cuda/backend.h"
#include "device/kernels/args.h"
#include "tests/device/exporter.h"
#include "tests/sim/cuda_extra.h"

static size_t free_memory(void)
{
    size_t bytes = 0;
    assert_ok(cuda_application.free_memory(NULL, &bytes));
    return bytes;
}

struct scene {
    const char *faults;
    void (*play)(void);
    enum mover mover;
    enum export_kind kind;
};

static const struct scene *scene;
static struct gpu *gpu; /* GPU 0, entered */
static uint64_t own;    /* on GPU 0, holding OWN_SEED */

#define OWN_SEED 9
#define BYTES EXPORTED_BYTES

static int play_here(const void *argument)
{
    scene = argument;
    setenv("BWSIM_FAULTS", scene->faults, 1);
    gpu = gpu_open(0);
    own = allocate(gpu, BYTES);
    fill(gpu, own, BYTES, OWN_SEED);
    scene->play();
    exit(EXIT_SUCCESS); /* with whatever is still hung or parked */
}

static void play(void **state)
{
    assert_int_equal(in_child(play_here, *state), 0);
}

/* With both movers and both kinds of memory. */
static void play_every_way(void **state)
{
    struct scene variant = *(struct scene *)*state;
    for (variant.mover = BY_ENGINE; variant.mover <= BY_KERNEL; variant.mover++)
        for (variant.kind = EXPORT_LEGACY; variant.kind <= EXPORT_VIRTUAL; variant.kind++)
            assert_int_equal(in_child(play_here, &variant), 0);
}

static uint64_t import_from(int owner, struct exporter *exporter)
{
    struct bw_import import;
    exporter_start(owner, scene->kind, exporter);
    assert_ok(gpu->ops->map(gpu->device, &exporter->shared, &import));
    return import.base;
}

static bool write_arrives(struct exporter *exporter, uint64_t remote)
{
    move(gpu, scene->mover, remote, own, BYTES);
    finish(gpu, gpu->stream);
    return exporter_holds(exporter, OWN_SEED);
}

static bool read_gives(uint64_t remote, unsigned seed)
{
    uint64_t landing = allocate(gpu, BYTES);
    move(gpu, scene->mover, landing, remote, BYTES);
    return holds(gpu, landing, BYTES, seed);
}

static void link_works(void)
{
    struct exporter exporter;
    uint64_t remote = import_from(1, &exporter);
    assert_true(read_gives(remote, EXPORTED_SEED));
    assert_true(write_arrives(&exporter, remote));
    exporter_stop(&exporter);
}

static void writes_vanish_but_read_back(void)
{
    struct exporter exporter;
    uint64_t remote = import_from(1, &exporter);
    assert_false(write_arrives(&exporter, remote));
    assert_true(exporter_holds(&exporter, EXPORTED_SEED));
    assert_true(read_gives(remote, OWN_SEED));
    exporter_stop(&exporter);
}

static void data_is_damaged(void)
{
    struct exporter exporter;
    uint64_t remote = import_from(1, &exporter);
    assert_false(read_gives(remote, EXPORTED_SEED));
    assert_true(exporter_holds(&exporter, EXPORTED_SEED));
    assert_false(write_arrives(&exporter, remote));
    assert_false(exporter_holds(&exporter, EXPORTED_SEED));
    exporter_stop(&exporter);
}

static void reads_give_zeros(void)
{
    struct exporter exporter;
    uint64_t remote = import_from(1, &exporter);
    assert_true(write_arrives(&exporter, remote));
    assert_true(read_gives(remote, 0));
    exporter_stop(&exporter);
}

static void only_that_stream_hangs(void)
{
    struct exporter exporter;
    move(gpu, scene->mover, import_from(1, &exporter), own, BYTES);
    post(gpu, gpu->other, 0, 1);
    finish(gpu, gpu->other);
    assert_false(finishes_within(gpu, gpu->stream, MOMENT));
    exporter_stop(&exporter);
}

static void it_hangs_after_256_mib(void)
{
    struct exporter exporter;
    uint64_t remote = import_from(1, &exporter);
    for (size_t moved = BYTES; moved <= 256 * BW_MIB; moved += BYTES)
        move(gpu, scene->mover, remote, own, BYTES);
    finish(gpu, gpu->stream);
    assert_true(exporter_holds(&exporter, OWN_SEED));
    move(gpu, scene->mover, remote, own, BYTES);
    assert_false(finishes_within(gpu, gpu->stream, MOMENT));
    exporter_stop(&exporter);
}

/* A busy machine can only make this slower. */
static void it_is_below_110_mb_per_s(void)
{
    struct exporter exporter;
    uint64_t remote = import_from(1, &exporter);
    bw_time start = bw_now();
    assert_true(write_arrives(&exporter, remote));
    assert_true(BYTES / bw_seconds(bw_now() - start) < 110e6);
    exporter_stop(&exporter);
}

static void assert_import_fails(int owner, byway_status status)
{
    struct exporter exporter;
    struct bw_import import;
    exporter_start(owner, scene->kind, &exporter);
    assert_status(gpu->ops->map(gpu->device, &exporter.shared, &import), status);
    exporter_stop(&exporter);
}

static int advertised(int peer)
{
    struct bw_gpu_id id;
    assert_ok(bw_gpu_identify(peer, &id));
    return bw_gpu_advertises_peer(&gpu->device->id, &id);
}

static void advertised_but_import_fails(void)
{
    assert_int_equal(advertised(1), 1);
    assert_import_fails(1, BYWAY_ERR_DEVICE);
}

static void not_advertised(void)
{
    assert_int_equal(advertised(1), 0);
    assert_int_equal(advertised(2), 1);
    assert_import_fails(1, BYWAY_ERR_NO_PATH);
}

static void import_fails_on_one_gpu(void)
{
    assert_import_fails(0, BYWAY_ERR_DEVICE);
}

/* Memory on another GPU of this process, holding EXPORTED_SEED. */
static uint64_t allocate_on(int owner)
{
    struct gpu *peer = gpu_open(owner);
    uint64_t address = 0;
    if (scene->kind == EXPORT_LEGACY)
        address = allocate(peer, BYTES);
    else
        assert_ok(bw_cuda_virtual_allocate(owner, 3, PIECE, true, &address));
    fill(peer, address, BYTES, EXPORTED_SEED);
    gpu_close(peer);
    return address;
}

static bool owner_holds(int owner, uint64_t address, unsigned seed)
{
    struct gpu *peer = gpu_open(owner);
    bool same = holds(peer, address, BYTES, seed);
    gpu_close(peer);
    return same;
}

static void faults_apply_within_a_process(void)
{
    for (int owner = 1; owner <= 2; owner++) {
        uint64_t remote = allocate_on(owner);
        assert_ok(gpu->ops->reach(gpu->device, owner, remote + 1, BYTES - 1));
        assert_ok(gpu->ops->reach(gpu->device, owner, remote, BYTES));
        move(gpu, scene->mover, remote, own, BYTES);
        finish(gpu, gpu->stream);
        assert_true(owner_holds(owner, remote, owner == 1 ? EXPORTED_SEED : OWN_SEED));
    }
}

static void the_driver_stages_a_plain_peer_copy(void)
{
    uint64_t remote = allocate_on(1);
    move(gpu, BY_ENGINE, remote, own, BYTES);
    finish(gpu, gpu->stream);
    assert_true(owner_holds(1, remote, OWN_SEED));
}

static void enabling_fails(void)
{
    assert_status(gpu->ops->reach(gpu->device, 1, allocate_on(1), BYTES), BYWAY_ERR_DEVICE);
    advertised_but_import_fails();
}

static void a_ninth_peer_is_refused(void)
{
    for (int owner = 1; owner <= 9; owner++)
        assert_status(gpu->ops->reach(gpu->device, owner, allocate_on(owner), BYTES),
                      owner <= 8 ? BYWAY_OK : BYWAY_ERR_NO_MEMORY);
    assert_error_mentions("CUDA_ERROR_TOO_MANY_PEERS");
    assert_import_fails(9, BYWAY_ERR_NO_MEMORY);
}

static void assert_context_is_lost(void)
{
    uint64_t address = 0;
    assert_status(bw_stream_wait(gpu->device, gpu->stream, bw_after(PATIENCE)), BYWAY_ERR_DEVICE);
    assert_error_mentions("(700)");
    assert_status(gpu->ops->allocate(gpu->device, 1, &address), BYWAY_ERR_DEVICE);
    assert_error_mentions("(700)");
}

static void a_kernel_needs_peer_access(void)
{
    move(gpu, BY_KERNEL, allocate_on(1), own, BYTES);
    assert_context_is_lost();
}

static void a_kernel_stays_within_its_allocation(void)
{
    move(gpu, BY_KERNEL, allocate(gpu, 100), own, 101);
    assert_context_is_lost();
}

static byway_status launch_copy_with_extra(struct bw_copy_args *args, size_t bytes)
{
    void *module = NULL;
    void *kernel = NULL;
    assert_ok(BW_CU(cuModuleLoadData, &module, bw_cuda_ptx));
    assert_ok(BW_CU(cuModuleGetFunction, &kernel, module, "byway_copy"));
    void *extra[] = {(void *)1, args, (void *)2, &bytes, NULL};
    return BW_CU(cuLaunchKernel, kernel, 1, 1, 1, BW_KERNEL_THREADS, 1, 1, 0, gpu->stream, NULL,
                 extra);
}

static void a_short_argument_ends_in_garbage(void)
{
    struct bw_copy_args args = {.to = allocate(gpu, BYTES), .from = own, .bytes = BYTES};
    assert_status(launch_copy_with_extra(&args, sizeof args + 1), BYWAY_ERR_DEVICE);
    assert_ok(launch_copy_with_extra(&args, sizeof args));
    assert_true(holds(gpu, args.to, BYTES, OWN_SEED));
    assert_ok(launch_copy_with_extra(&args, offsetof(struct bw_copy_args, bytes)));
    assert_context_is_lost();
}

static void a_kernel_cannot_use_pageable_memory(void)
{
    move(gpu, BY_KERNEL, own, (uintptr_t)&own, sizeof own);
    assert_context_is_lost();
}

static void unmapping_under_a_queued_copy_faults(void)
{
    uint64_t base = 0;
    assert_ok(bw_cuda_virtual_allocate(0, 1, PIECE, false, &base));
    park(gpu, gpu->stream, 0, 1);
    move(gpu, BY_ENGINE, base, own, PIECE);
    assert_ok(bw_cuda_virtual_free(base, PIECE));
    atomic_store(&gpu->flags[0], 1);
    assert_context_is_lost();
}

static void a_stream_of_another_gpu_is_refused(void)
{
    uint64_t id = 0;
    struct gpu *peer = gpu_open(1);
    assert_status(peer->ops->stream_identify(peer->device, gpu->stream, &id, &(uint64_t){0}),
                  BYWAY_ERR_ARGUMENT);
    gpu_close(peer);
}

static void memory_lives_until_its_last_holder_goes(void)
{
    struct exporter exporter;
    struct bw_import import;
    size_t before = free_memory();
    exporter_start(0, scene->kind, &exporter);
    assert_int_equal(free_memory(), before - BYTES);
    assert_ok(gpu->ops->map(gpu->device, &exporter.shared, &import));
    struct bw_export stale = exporter.shared;
    exporter_kill(&exporter);
    assert_int_equal(free_memory(), before - BYTES);
    gpu->ops->unmap(gpu->device, &import);
    assert_int_equal(free_memory(), before);
    if (scene->kind == EXPORT_LEGACY)
        assert_status(gpu->ops->map(gpu->device, &stale, &import), BYWAY_ERR_DEVICE);
}

static void a_descriptor_alone_holds_memory(void)
{
    struct bw_export shared;
    uint64_t base = 0;
    size_t before = free_memory();
    assert_ok(bw_cuda_virtual_allocate(0, 2, PIECE, true, &base));
    assert_ok(gpu->ops->share(gpu->device, base, PIECE, &shared));
    assert_ok(bw_cuda_virtual_free(base, 2 * PIECE));
    assert_int_equal(free_memory(), before - PIECE);
    bw_export_close(&shared);
    assert_int_equal(free_memory(), before);
}

static void the_owner_may_be_hidden(void)
{
    struct exporter exporter;
    setenv("CUDA_VISIBLE_DEVICES", "3", 1); /* for the exporter; here the mask is "2" */
    uint64_t remote = import_from(0, &exporter);
    assert_true(read_gives(remote, EXPORTED_SEED));
    assert_false(write_arrives(&exporter, remote));
    exporter_stop(&exporter);
}

static void masks_do_not_move_a_fault(void **state)
{
    setenv("CUDA_VISIBLE_DEVICES", "2", 1);
    play_every_way(state);
    unsetenv("CUDA_VISIBLE_DEVICES");
}

static void a_second_process_gets_no_context(void)
{
    struct exporter exporter;
    struct bw_device *device = NULL;
    exporter_start(1, EXPORT_LEGACY, &exporter);
    assert_status(bw_gpu_open(1, &device), BYWAY_ERR_DEVICE);
    assert_error_mentions("CUDA_ERROR_DEVICE_UNAVAILABLE");
    exporter_kill(&exporter);
    gpu_close(gpu_open(1));
}

static void a_parked_wait_blocks_the_queue(void)
{
    park(gpu, gpu->stream, 0, 1);
    post(gpu, gpu->other, 0, 1);
    assert_false(finishes_within(gpu, gpu->other, MOMENT));
    atomic_store(&gpu->flags[0], 1);
    finish(gpu, gpu->other);
}

static void only_what_depends_on_a_kernel_blocks_the_queue(void)
{
    uint64_t remote = allocate_on(1);
    assert_ok(gpu->ops->reach(gpu->device, 1, remote, BYTES));
    move(gpu, BY_KERNEL, remote, own, BYTES);
    struct bw_copy_args args = {.to = own, .from = own + PIECE, .bytes = PIECE};
    assert_ok(gpu->ops->launch(gpu->device, gpu->other, BW_KERNEL_COPY, 32, &args));
    finish(gpu, gpu->other);
    post(gpu, gpu->stream, 0, 1);
    post(gpu, gpu->other, 1, 1);
    assert_false(finishes_within(gpu, gpu->other, MOMENT));
}

static void play_on_one_queue(void **state)
{
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "1", 1);
    play(state);
    unsetenv("CUDA_DEVICE_MAX_CONNECTIONS");
}

static int initialise(const void *unused)
{
    (void)unused;
    return bw_cuda.cuInit(0);
}

static void a_forked_child_has_no_driver(void)
{
    assert_int_equal(WEXITSTATUS(in_child(initialise, NULL)), BW_CUDA_ERROR_NOT_INITIALIZED);
}

static void kernels_may_wait(void)
{
    assert_false(gpu->device->id.no_spin);
}

static void kernels_run_but_never_wait(void)
{
    assert_true(gpu->device->id.no_spin);
    assert_false(gpu->device->id.no_kernels);
}

#define SCENE(player, faults, function)                                \
    {                                                                  \
#function " [" faults "]", player, NULL, NULL, &(struct scene) \
        {                                                              \
            faults, function                                           \
        }                                                              \
    }

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SCENE(play_every_way, "hang:0-2,drop:1-2", link_works),
        SCENE(play_every_way, "one-way:0-1", link_works),
        SCENE(play_every_way, "one-way:1-0", writes_vanish_but_read_back),
        SCENE(play_every_way, "drop:0-1", writes_vanish_but_read_back),
        SCENE(play_every_way, "drop:1-0", faults_apply_within_a_process),
        SCENE(play, "drop:0-1", the_driver_stages_a_plain_peer_copy),
        SCENE(masks_do_not_move_a_fault, "drop:2-3", the_owner_may_be_hidden),
        SCENE(play_every_way, "corrupt:0-1", data_is_damaged),
        SCENE(play_every_way, "no-read:0-1", reads_give_zeros),
        SCENE(play_every_way, "hang:0-1", only_that_stream_hangs),
        SCENE(play_every_way, "late-hang:0-1", it_hangs_after_256_mib),
        SCENE(play_every_way, "slow:0-1", it_is_below_110_mb_per_s),
        SCENE(play_every_way, "no-ipc:0-1", advertised_but_import_fails),
        SCENE(play_every_way, "no-ipc:0-0", import_fails_on_one_gpu),
        SCENE(play_every_way, "no-enable:0-1", enabling_fails),
        SCENE(play_every_way, "no-peer:0-1", not_advertised),
        SCENE(play, "exclusive:1-1", a_second_process_gets_no_context),
        SCENE(play, "time-limit:1-1", kernels_may_wait),
        SCENE(play, "time-limit:0-0", kernels_run_but_never_wait),
        SCENE(play, "", a_ninth_peer_is_refused),
        SCENE(play_every_way, "", a_kernel_needs_peer_access),
        SCENE(play, "", a_kernel_stays_within_its_allocation),
        SCENE(play, "", a_short_argument_ends_in_garbage),
        SCENE(play, "", a_kernel_cannot_use_pageable_memory),
        SCENE(play, "", unmapping_under_a_queued_copy_faults),
        SCENE(play, "", a_stream_of_another_gpu_is_refused),
        SCENE(play_every_way, "", memory_lives_until_its_last_holder_goes),
        SCENE(play, "", a_descriptor_alone_holds_memory),
        SCENE(play_on_one_queue, "", a_parked_wait_blocks_the_queue),
        SCENE(play_on_one_queue, "hang:0-1", only_what_depends_on_a_kernel_blocks_the_queue),
        SCENE(play, "", a_forked_child_has_no_driver),
    };
    exporter_serve_if_asked(argc, argv);
    require_simulator();
    unsetenv("CUDA_VISIBLE_DEVICES");
    unsetenv("CUDA_DEVICE_MAX_CONNECTIONS");
    return cmocka_run_group_tests(tests, NULL, NULL);
}
