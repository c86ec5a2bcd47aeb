/* What typed values become. */
#include <stdlib.h>

#include "config/config.h"
#include "config/values.h"
#include "tests/topology/testing.h"
#include "transport/create.h"

static void durations(void **state)
{
    (void)state;
    static const char *const half_minutes[] = {"30",      "30s", "0.5min", "30 S",
                                               "30000ms", ".5m", "+30.0"};
    static const char *const wrong[] = {"", "s", "30x", "1,5s", "-1", "0", "1e999", "nan", "9999d"};
    bw_time duration;
    for (size_t i = 0; i < BW_COUNT(half_minutes); i++) {
        assert_int_equal(bw_parse_duration(half_minutes[i], &duration), BYWAY_OK);
        assert_int_equal(duration, 30 * BW_SECOND);
    }
    for (size_t i = 0; i < BW_COUNT(wrong); i++)
        assert_int_equal(bw_parse_duration(wrong[i], &duration), BYWAY_ERR_CONFIG);
}

static void a_groups_options_yield_to_the_environment(void **state)
{
    (void)state;
    byway_group_options options = BYWAY_GROUP_OPTIONS_INIT;
    struct bw_config *config;
    options.traffic_class = 96;
    options.service_level = 3;
    options.max_blocks = 4;
    setenv("NCCL_MAX_CTAS", "8", 1);
    assert_int_equal(bw_options_load(&options, &config), BYWAY_OK);
    unsetenv("NCCL_MAX_CTAS");
    assert_true(config->traffic_class == 96 && config->service_level == 3);
    assert_int_equal(config->max_blocks.value, 8);
    bw_config_free(config);
    options.service_level = 16;
    assert_int_equal(bw_options_read(&options, &(byway_group_options){0}), BYWAY_ERR_ARGUMENT);
}

static void the_environment_fills_the_fields(void **state)
{
    (void)state;
    struct bw_config *config;
    assert_int_equal(bw_config_load(NULL, &config), BYWAY_OK);
    assert_true(config->rank == -1 && config->size == -1 && config->root_port == -1);
    assert_int_equal(config->timeouts.operation, 600 * BW_SECOND);
    bw_config_free(config);

    setenv("BYWAY_RANK", "3", 1);
    setenv("BYWAY_ROOT", "[::1]:29400", 1);
    setenv("BYWAY_PROBE", " Never ", 1);
    setenv("BYWAY_TIMEOUT_STALL", "250ms", 1);
    setenv("BYWAY_SECRET", "sesame", 1);
    setenv("BYWAY_SECRET_FILE", "/nonexistent", 1);
    setenv("BYWAY_CACHE_DIR", "", 1);
    setenv("NCCL_IB_TC", "0x68", 1);
    setenv("TORCH_DIST_NAN_CHECK", "Y", 1);
    setenv("XDG_CACHE_HOME", "/var/cache", 1);
    assert_int_equal(bw_config_load(NULL, &config), BYWAY_OK);
    assert_int_equal(config->rank, 3);
    assert_int_equal(config->traffic_class, 104);
    assert_true(config->nan_check);
    assert_string_equal(config->root_host, "::1");
    assert_int_equal(config->root_port, 29400);
    assert_int_equal(config->probe, BW_PROBE_NEVER);
    assert_int_equal(config->timeouts.stall, 250 * BW_MS);
    assert_string_equal(config->secret, "sesame");
    assert_string_equal(config->cache_dir, "/var/cache/byway");
    bw_config_free(config);
}

static struct bw_config *load_with(const char *variable, const char *value)
{
    struct bw_config *config;
    setenv(variable, value, 1);
    assert_int_equal(bw_config_load(NULL, &config), BYWAY_OK);
    unsetenv(variable);
    return config;
}

#define EXPECT_WITH(variable, value, condition)                \
    do {                                                       \
        struct bw_config *config = load_with(variable, value); \
        assert_true(condition);                                \
        bw_config_free(config);                                \
    } while (0)

static void nccls_numbers_mean_what_they_do_there(void **state)
{
    (void)state;
    EXPECT_WITH("NCCL_IB_TC", "010", config->traffic_class == 8);
    EXPECT_WITH("NCCL_IB_TC", "106;", config->traffic_class == 106);
    EXPECT_WITH("NCCL_IB_GID_INDEX", "-2", !config->has_gid_index);
    EXPECT_WITH("NCCL_IB_DISABLE", "2", config->verbs_disabled);
    EXPECT_WITH("NCCL_IB_DISABLE", "true", !config->verbs_disabled);
    EXPECT_WITH("NCCL_P2P_DISABLE", "2", config->rule_count == 0);
    EXPECT_WITH("NCCL_IB_PCI_RELAXED_ORDERING", "3", config->strict_ordering);
    EXPECT_WITH("NCCL_NET_GDR_LEVEL", "FAR", config->gpudirect_level == BW_LEVEL_PXB);
    EXPECT_WITH("NCCL_NET_GDR_LEVEL", "99999999999", config->gpudirect_level == BW_LEVEL_SYS);
}

static void nccls_lists_mean_what_they_do_there(void **state)
{
    (void)state;
    EXPECT_WITH("NCCL_SOCKET_IFNAME", "^lo,^docker",
                !bw_nic_list_allows(&config->interfaces, "lo", 0) &&
                    bw_nic_list_allows(&config->interfaces, "docker0", 0));
    EXPECT_WITH("NCCL_SOCKET_IFNAME", "eth0:1", bw_nic_list_allows(&config->interfaces, "eth0", 0));
    EXPECT_WITH("NCCL_IB_HCA", "mlx5_0:0,:1,mlx5_1:1x",
                !bw_nic_list_allows(&config->nics, "mlx5_0", 1) &&
                    bw_nic_list_allows(&config->nics, "mlx5_1", 1));
}

int main(void)
{
    clearenv();
    setenv("BYWAY_NCCL_CONF", "0", 1);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(durations),
        cmocka_unit_test(a_groups_options_yield_to_the_environment),
        cmocka_unit_test(the_environment_fills_the_fields),
        cmocka_unit_test(nccls_numbers_mean_what_they_do_there),
        cmocka_unit_test(nccls_lists_mean_what_they_do_there),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
