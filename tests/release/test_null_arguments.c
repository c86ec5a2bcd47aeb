/* Every public call, given NULL for a handle or an output, says so and does not crash. */
#include <byway/byway.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

static const char *snapshot;

static bool blames_null(byway_status status)
{
    bool blames = status == BYWAY_ERR_ARGUMENT && strstr(byway_last_error(), "NULL");
    /* Leaves another text behind, so that the next call cannot pass on this one's. */
    byway_group *none;
    return blames && byway_group_create_all(NULL, 0, NULL, &none) != BYWAY_OK;
}

#define REFUSED(call) assert_true(blames_null(call))
#define WORKS(call) assert_int_equal(call, BYWAY_OK)

/* The calls on a group that have an output. Either the group is NULL, or all the rest are. */
static void ask(byway_group *group, byway_group **made, byway_id *id, byway_path *path, bool *done,
                byway_memory **memory)
{
    REFUSED(byway_group_split(group, 0, 0, NULL, made));
    REFUSED(byway_group_shrink(group, NULL, 0, NULL, made));
    REFUSED(byway_group_recover(group, NULL, made));
    REFUSED(byway_group_grow(group, 1, NULL, made));
    REFUSED(byway_group_grow_id(group, id));
    REFUSED(byway_group_path(group, 0, path));
    REFUSED(byway_group_test(group, done));
    REFUSED(byway_memory_register(group, &group, 1, memory, NULL));
    REFUSED(byway_group_reason(group, 0, BYWAY_PATH_TCP, NULL));
    REFUSED(byway_group_counters(group, 0, NULL));
    REFUSED(byway_group_footprint(group, NULL));
    REFUSED(byway_hook_add(group, NULL, NULL));
}

static void post_without_buffers(byway_group *group)
{
    const size_t one = 1;
    REFUSED(byway_send(group, NULL, 1, 0, NULL, NULL));
    REFUSED(byway_recv(group, NULL, 1, 0, NULL, NULL));
    REFUSED(byway_all_reduce(group, NULL, NULL, 1, BYWAY_INT8, BYWAY_SUM, NULL, NULL));
    REFUSED(byway_reduce(group, NULL, NULL, 1, BYWAY_INT8, BYWAY_SUM, 0, NULL, NULL));
    REFUSED(byway_reduce_scatter(group, NULL, NULL, 1, BYWAY_INT8, BYWAY_SUM, NULL, NULL));
    REFUSED(byway_broadcast(group, NULL, NULL, 1, BYWAY_INT8, 0, NULL, NULL));
    REFUSED(byway_gather(group, NULL, NULL, 1, BYWAY_INT8, 0, NULL, NULL));
    REFUSED(byway_scatter(group, NULL, NULL, 1, BYWAY_INT8, 0, NULL, NULL));
    REFUSED(byway_all_gather(group, NULL, NULL, 1, BYWAY_INT8, NULL, NULL));
    REFUSED(byway_all_to_all(group, NULL, NULL, 1, BYWAY_INT8, NULL, NULL));
    REFUSED(
        byway_all_to_all_uneven(group, NULL, &one, NULL, NULL, &one, NULL, BYWAY_INT8, NULL, NULL));
    REFUSED(
        byway_all_to_all_uneven(group, NULL, NULL, NULL, NULL, NULL, NULL, BYWAY_INT8, NULL, NULL));
}

static void without_a_handle(void **state)
{
    (void)state;
    ask(NULL, &(byway_group *){NULL}, &(byway_id){{0}}, &(byway_path){0}, &(bool){false},
        &(byway_memory *){NULL});
    post_without_buffers(NULL);
    REFUSED(byway_barrier(NULL, NULL, NULL));
    REFUSED(byway_group_abort(NULL));
    REFUSED(byway_group_wait(NULL));
    REFUSED(byway_group_status(NULL));
    REFUSED(byway_group_acknowledge(NULL));
    REFUSED(byway_group_extend_hold(NULL));
    REFUSED(byway_group_set_nan_check(NULL, true));
    REFUSED(byway_hook_remove(NULL));
    REFUSED(byway_memory_deregister(NULL, NULL));
    REFUSED(byway_batch_post(NULL));
    REFUSED(byway_batch_wait(NULL));
    REFUSED(byway_topology_gpu(NULL, 0, &(byway_gpu_info)BYWAY_GPU_INFO_INIT));
    REFUSED(byway_topology_pair(NULL, 0, 0, &(byway_pair_info)BYWAY_PAIR_INFO_INIT));
    REFUSED(byway_topology_reason(NULL, 0, 0, BYWAY_PATH_TCP, &(byway_reason)BYWAY_REASON_INIT));
    REFUSED(byway_topology_find(NULL, "0", &(int){0}));
    REFUSED(byway_topology_probe(NULL, 0, 0));
    assert_true(byway_group_rank(NULL) == -1 && byway_group_size(NULL) == -1);
    assert_true(byway_group_gpu(NULL) == -1 && byway_group_lost_rank(NULL) == -1);
    assert_true(byway_topology_gpu_count(NULL) == -1 && byway_topology_host_count(NULL) == -1);
    WORKS(byway_group_destroy(NULL));
    WORKS(byway_group_discard(NULL));
    byway_batch_destroy(NULL);
    byway_topology_close(NULL);
}

static void without_an_output(void **state)
{
    (void)state;
    REFUSED(byway_id_create(NULL));
    REFUSED(byway_id_at(NULL, &(byway_id){0}));
    REFUSED(byway_id_at("localhost:1", NULL));
    assert_null(byway_getenv(NULL));
    REFUSED(byway_gpu_count(NULL));
    REFUSED(byway_gpu_index(BYWAY_VENDOR_AMD, 0, NULL));
    REFUSED(byway_log(NULL));
    REFUSED(byway_group_create(NULL, NULL));
    REFUSED(byway_group_create_all(NULL, 1, NULL, NULL));
    REFUSED(byway_batch_create(NULL));
    REFUSED(byway_test((byway_request){{0}}, NULL));
    REFUSED(byway_topology_open(NULL, NULL));

    byway_group *group;
    WORKS(byway_group_create_all(NULL, 1, NULL, &group));
    ask(group, NULL, NULL, NULL, NULL, NULL);
    post_without_buffers(group);
    WORKS(byway_group_destroy(group));

    byway_topology *topology;
    byway_topology_options options = BYWAY_TOPOLOGY_OPTIONS_INIT;
    options.input = snapshot;
    WORKS(byway_topology_open(&options, &topology));
    REFUSED(byway_topology_gpu(topology, 0, NULL));
    REFUSED(byway_topology_pair(topology, 0, 1, NULL));
    REFUSED(byway_topology_reason(topology, 0, 1, BYWAY_PATH_TCP, NULL));
    REFUSED(byway_topology_find(topology, "0", NULL));
    REFUSED(byway_topology_find(topology, NULL, &(int){0}));
    byway_topology_close(topology);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(without_a_handle),
        cmocka_unit_test(without_an_output),
    };
    snapshot = argv[argc - 1];
    return cmocka_run_group_tests(tests, NULL, NULL);
}
