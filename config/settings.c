#include "config/settings.h"

#include <ctype.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"
#include "config/array.h"
#include "config/file.h"
#include "config/values.h"
#include "config/words.h"

#define SECRET_FILE_MAX (4 * BW_KIB)
#define FIELD(name) offsetof(struct bw_config, name)

static void *field_of(struct bw_config *config, const struct bw_setting *setting)
{
    return (char *)config + setting->detail;
}

static bool is_nccls(const struct bw_setting *setting)
{
    return !strncmp(setting->variable, "NCCL_", 5);
}

BW_PRINTF(3, 4)
static byway_status remark(struct bw_config *config, const struct bw_setting *setting,
                           const char *format, ...)
{
    char **text = &config->origins[setting - bw_settings].remark;
    va_list args;
    free(*text);
    va_start(args, format);
    if (vasprintf(text, format, args) < 0)
        *text = NULL;
    va_end(args);
    return *text ? BYWAY_OK : bw_fail_memory();
}

/* NCCL takes the number with which the text starts, in C's notation, or else 0. A negative one
 * stands for "unset", and gives -1. */
static byway_status parse_nccl_number(struct bw_config *config, const struct bw_setting *setting,
                                      const char *text, int most, int *number)
{
    char *end;
    long long value = strtoll(text, &end, 0);
    if (value > most)
        return bw_fail(BYWAY_ERR_CONFIG, "it is above %d", most);
    *number = value < 0 ? -1 : (int)value;
    bool is_octal = *text == '0' && isdigit((unsigned char)text[1]) && value > 7;
    return *end || is_octal ? remark(config, setting, "read as %lld, as NCCL reads it", value)
                            : BYWAY_OK;
}

/* For a variable that is read elsewhere, by byway_getenv() or before this table. */
static byway_status store_nothing(struct bw_config *config, const struct bw_setting *setting,
                                  char *text)
{
    (void)config, (void)setting, (void)text;
    return BYWAY_OK;
}

static byway_status check_flag(struct bw_config *config, const struct bw_setting *setting,
                               char *text)
{
    (void)config, (void)setting;
    return bw_parse_flag(text, &(bool){false});
}

static byway_status store_duration(struct bw_config *config, const struct bw_setting *setting,
                                   char *text)
{
    return bw_parse_duration(text, field_of(config, setting));
}

static byway_status store_text(struct bw_config *config, const struct bw_setting *setting,
                               char *text)
{
    char **field = field_of(config, setting);
    *field = strdup(text);
    return *field ? BYWAY_OK : bw_fail_memory();
}

static byway_status store_flag(struct bw_config *config, const struct bw_setting *setting,
                               char *text)
{
    return bw_parse_flag(text, field_of(config, setting));
}

static byway_status store_probe(struct bw_config *config, const struct bw_setting *setting,
                                char *text)
{
    static const char *const words[] = {"cached", "always", "never", NULL};
    return bw_word_parse(words, "probe mode", text, field_of(config, setting));
}

static byway_status store_on_fallback(struct bw_config *config, const struct bw_setting *setting,
                                      char *text)
{
    static const char *const words[] = {"warn", "fail", NULL};
    return bw_word_parse(words, "action", text, field_of(config, setting));
}

static byway_status store_log(struct bw_config *config, const struct bw_setting *setting,
                              char *text)
{
    static const char *const words[] = {"error", "warn", "info", "debug", NULL};
    const char *word = strcasecmp(text, "warning") == 0 ? "warn" : text;
    return bw_word_parse(words, "log level", word, field_of(config, setting));
}

/* BYWAY_LOG is earlier in the table, so it keeps a value of its own. */
static byway_status store_debug(struct bw_config *config, const struct bw_setting *setting,
                                char *text)
{
    static const char *const words[] = {"VERSION", "WARN", "INFO", "ABORT", "TRACE", NULL};
    static const char *const levels[] = {"warn", "warn", "info", "info", "debug"};
    int position;
    BW_TRY(bw_word_parse(words, "level", text, &position));
    config->logs_version = true;
    config->logs_to_file = position > 0;
    return bw_setting_offer(config, bw_setting_named("BYWAY_LOG"), levels[position],
                            setting->variable);
}

static byway_status store_rank(struct bw_config *config, const struct bw_setting *setting,
                               char *text)
{
    return bw_parse_integer(text, 0, INT_MAX, field_of(config, setting));
}

static byway_status store_size(struct bw_config *config, const struct bw_setting *setting,
                               char *text)
{
    return bw_parse_integer(text, 1, INT_MAX, field_of(config, setting));
}

static byway_status store_root(struct bw_config *config, const struct bw_setting *setting,
                               char *text)
{
    return bw_parse_address(text, field_of(config, setting), &config->root_port);
}

static byway_status store_secret_file(struct bw_config *config, const struct bw_setting *setting,
                                      char *text)
{
    char *contents;
    size_t length;
    BW_TRY(bw_file_read(text, SECRET_FILE_MAX, &contents, &length));
    byway_status status;
    if (strlen(contents) != length)
        status = bw_fail(BYWAY_ERR_CONFIG, "the file holds a zero byte; write the secret as text");
    else if (!*bw_trim(contents))
        status = bw_fail(BYWAY_ERR_CONFIG, "the file is empty");
    else
        status = store_text(config, setting, bw_trim(contents));
    explicit_bzero(contents, length);
    free(contents);
    return status;
}

static byway_status add_rule(struct bw_config *config, const struct bw_setting *setting,
                             const char *text, struct bw_rule **added)
{
    struct bw_rule *rule = BW_PUSH(config->rules, config->rule_count);
    if (!rule)
        return BYWAY_ERR_NO_MEMORY;
    snprintf(rule->label, sizeof rule->label, "%s=%s", setting->variable, text);
    const char *source = config->origins[setting - bw_settings].source;
    if (source && strcmp(source, "environment") != 0)
        bw_text_append(rule->label, sizeof rule->label, " (%s)", source);
    *added = rule;
    return BYWAY_OK;
}

static byway_status store_paths(struct bw_config *config, const struct bw_setting *setting,
                                char *text)
{
    struct bw_rule *rule;
    BW_TRY(add_rule(config, setting, text, &rule));
    char *rest;
    for (char *name = strtok_r(text, ", ", &rest); name; name = strtok_r(NULL, ", ", &rest))
        BW_TRY(bw_rule_add_path(rule, name));
    return rule->path_count ? BYWAY_OK : bw_fail(BYWAY_ERR_CONFIG, "it names no path");
}

static byway_status store_denial(struct bw_config *config, const struct bw_setting *setting,
                                 char *text)
{
    int number;
    BW_TRY(parse_nccl_number(config, setting, text, 1, &number));
    if (number != 1)
        return BYWAY_OK;
    struct bw_rule *rule;
    BW_TRY(add_rule(config, setting, text, &rule));
    rule->deny = 1U << setting->detail;
    return BYWAY_OK;
}

static byway_status store_ib_disable(struct bw_config *config, const struct bw_setting *setting,
                                     char *text)
{
    int number;
    BW_TRY(parse_nccl_number(config, setting, text, INT_MAX, &number));
    config->verbs_disabled = number != 0;
    return BYWAY_OK;
}

static byway_status store_net(struct bw_config *config, const struct bw_setting *setting,
                              char *text)
{
    struct bw_rule *rule;
    BW_TRY(add_rule(config, setting, text, &rule));
    rule->deny = 1U << (strcasecmp(text, "Socket") == 0 ? BYWAY_PATH_RDMA : BYWAY_PATH_TCP);
    return store_text(config, setting, text);
}

/* NCCL also takes the numbers of its early releases, and names that fall between our levels. */
static byway_status parse_level(const char *text, int *level)
{
    static const int by_number[] = {BW_LEVEL_LOC, BW_LEVEL_PIX, BW_LEVEL_PXB, BW_LEVEL_PHB,
                                    BW_LEVEL_SYS};
    static const char *const others[] = {"XGMI", "C2C", "P2C", "PXN", "NODE", NULL};
    static const int by_other[] = {BW_LEVEL_NVL, BW_LEVEL_NVB, BW_LEVEL_PXB, BW_LEVEL_PXB,
                                   BW_LEVEL_PHB};
    int position = bw_word_find(others, text);
    if (position >= 0) {
        *level = by_other[position];
        return BYWAY_OK;
    }
    if (!isdigit((unsigned char)*text))
        return bw_word_parse(bw_level_words, "level", text, level);
    *level = by_number[bw_min(strtoull(text, NULL, 0), BW_COUNT(by_number) - 1)];
    return BYWAY_OK;
}

static byway_status store_level(struct bw_config *config, const struct bw_setting *setting,
                                char *text)
{
    int level;
    struct bw_rule *rule;
    BW_TRY(parse_level(text, &level));
    BW_TRY(add_rule(config, setting, text, &rule));
    rule->match.has_level = true;
    rule->match.level = (enum bw_level)level;
    rule->deny = 1U << BYWAY_PATH_P2P;
    return BYWAY_OK;
}

static byway_status store_list(struct bw_config *config, const struct bw_setting *setting,
                               char *text, struct bw_nic_list *list)
{
    bool flawed = false;
    list->variable = setting->variable;
    byway_status status = bw_nic_list_parse(text, list, is_nccls(setting) ? &flawed : NULL);
    if (!list->count)
        *list = (struct bw_nic_list){.names = list->names};
    if (status != BYWAY_OK || !flawed)
        return status;
    return remark(config, setting,
                  "an entry matches nothing, as in NCCL: `^` and `=` go only before the whole "
                  "list, a port is a number, and quotes and comments count as names");
}

static byway_status store_nics(struct bw_config *config, const struct bw_setting *setting,
                               char *text)
{
    config->nics.exact = setting->detail;
    return store_list(config, setting, text, &config->nics);
}

static byway_status store_interfaces(struct bw_config *config, const struct bw_setting *setting,
                                     char *text)
{
    return store_list(config, setting, text, &config->interfaces);
}

static byway_status store_ports(struct bw_config *config, const struct bw_setting *setting,
                                char *text)
{
    (void)setting;
    char *dash = strchr(text, '-');
    if (!dash)
        return bw_fail(BYWAY_ERR_CONFIG, "expected a range, such as 40000-40999");
    *dash = '\0';
    BW_TRY(bw_parse_integer(bw_trim(text), 1, 65535, &config->ports[0]));
    return bw_parse_integer(bw_trim(dash + 1), config->ports[0], 65535, &config->ports[1]);
}

static byway_status store_gid_index(struct bw_config *config, const struct bw_setting *setting,
                                    char *text)
{
    BW_TRY(parse_nccl_number(config, setting, text, 255, &config->gid_index));
    config->has_gid_index = config->gid_index >= 0;
    return BYWAY_OK;
}

static byway_status store_ordering(struct bw_config *config, const struct bw_setting *setting,
                                   char *text)
{
    int mode;
    BW_TRY(parse_nccl_number(config, setting, text, INT_MAX, &mode));
    config->strict_ordering = mode != 1 && mode != 2;
    return BYWAY_OK;
}

static byway_status store_service_level(struct bw_config *config, const struct bw_setting *setting,
                                        char *text)
{
    int level;
    BW_TRY(parse_nccl_number(config, setting, text, 15, &level));
    config->service_level = level < 0 ? 0 : level;
    return BYWAY_OK;
}

static byway_status store_traffic_class(struct bw_config *config, const struct bw_setting *setting,
                                        char *text)
{
    int number;
    BW_TRY(parse_nccl_number(config, setting, text, 255, &number));
    config->traffic_class = number < 0 ? 0 : number;
    return BYWAY_OK;
}

static byway_status store_count(struct bw_config *config, const struct bw_setting *setting,
                                char *text)
{
    struct bw_count *count = field_of(config, setting);
    BW_TRY(parse_nccl_number(config, setting, text, INT_MAX, &count->value));
    count->is_set = count->value >= 0;
    return BYWAY_OK;
}

static byway_status store_gdr_level(struct bw_config *config, const struct bw_setting *setting,
                                    char *text)
{
    (void)setting;
    int level;
    BW_TRY(parse_level(text, &level));
    config->gpudirect_level = (enum bw_level)level;
    return BYWAY_OK;
}

const struct bw_setting bw_settings[] = {
    {"BYWAY_TIMEOUT_CONNECT", "timeouts.connect", "120s",
     "How long the ranks of a group wait for each other to arrive", store_duration,
     FIELD(timeouts.connect)},
    {"BYWAY_TIMEOUT_PROBE", "timeouts.probe", "5s", "How long one trial of a path may take",
     store_duration, FIELD(timeouts.probe)},
    {"BYWAY_TIMEOUT_STALL", "timeouts.stall", "10s",
     "How long a transfer that both ends have started may make no progress", store_duration,
     FIELD(timeouts.stall)},
    {"BYWAY_TIMEOUT_PEER", "timeouts.peer", "30s", "How long a peer may send no heartbeat",
     store_duration, FIELD(timeouts.peer)},
    {"BYWAY_TIMEOUT_OPERATION", "timeouts.operation", "10min",
     "How long an operation waits for a peer that is alive but late", store_duration,
     FIELD(timeouts.operation)},
    {"BYWAY_TIMEOUT_UNNOTICED", "timeouts.unnoticed", "10min",
     "How long a failure holds GPU streams for a program that does not ask, before the process is "
     "ended",
     store_duration, FIELD(timeouts.unnoticed)},
    {"BYWAY_PROBE", "probe", "cached", "When to try `p2p` first: `cached`, `always` or `never`",
     store_probe, FIELD(probe)},
    {"BYWAY_ON_FALLBACK", "on_fallback", "warn", "What a fallback does: `warn` or `fail`",
     store_on_fallback, FIELD(on_fallback)},
    {"BYWAY_PATHS", NULL, NULL, "Allow only these paths, in this order, such as `staged,tcp`",
     store_paths},
    {"BYWAY_POLICY", NULL, NULL, "A policy file, applied with the system's and the user's",
     store_text, FIELD(policy_file)},
    {"BYWAY_TOPOLOGY", NULL, NULL, "A topology file of hints, for a VM that hides its wiring",
     store_text, FIELD(topology_file)},
    {"BYWAY_LOG", NULL, "warn",
     "What goes to stderr: `error`, `warn`, `info` or `debug`. `info` adds paths, and each rank's "
     "traffic",
     store_log, FIELD(log_level)},
    {"BYWAY_NAN_CHECK", NULL, NULL, "`1` fails a group when a floating-point input holds a NaN",
     store_flag, FIELD(nan_check)},
    {"BYWAY_TRACE", NULL, NULL,
     "A file to write every operation to, as a trace that Perfetto opens", store_text,
     FIELD(trace_file)},
    {"BYWAY_RANK", NULL, NULL, "This process's rank", store_rank, FIELD(rank)},
    {"BYWAY_SIZE", NULL, NULL, "The number of ranks", store_size, FIELD(size)},
    {"BYWAY_ROOT", NULL, NULL, "Where the ranks meet: `host:port` or `[address]:port`", store_root,
     FIELD(root_host)},
    {"BYWAY_SECRET", NULL, NULL, "The secret that admits a rank to the job", store_text,
     FIELD(secret), .secret = true},
    {"BYWAY_SECRET_FILE", NULL, NULL, "A file that holds the secret", store_secret_file,
     FIELD(secret), "BYWAY_SECRET"},
    {"BYWAY_CACHE_DIR", NULL, NULL,
     "The folder of the probe cache, instead of `$XDG_CACHE_HOME/byway` or `~/.cache/byway`",
     store_text, FIELD(cache_dir)},
    {"BYWAY_SOCKET_DIR", NULL, NULL, "A folder that the containers of one host share", store_text,
     FIELD(socket_dir)},
    {"BYWAY_IFNAME", NULL, NULL,
     "Listen only on the interfaces whose names start so, such as `eth,ib0`; after `=`, whole "
     "names; after `^`, all but these",
     store_interfaces},
    {"BYWAY_PORTS", NULL, NULL, "The TCP ports to listen on, such as `40000-40999`", store_ports},
    {"BYWAY_NICS", NULL, NULL,
     "Use only these RDMA devices, such as `mlx5_0,mlx5_1:1`; after `^`, all but these", store_nics,
     true},
    {"BYWAY_NCCL_CONF", NULL, "1", "`0` leaves NCCL's configuration files unread", check_flag},
    {"NCCL_CONF_FILE", NULL, NULL, "A file of NCCL's variables, read instead of `~/.nccl.conf`",
     store_nothing},
    {"NCCL_DEBUG", NULL, NULL,
     "`VERSION` and `WARN` log Byway's version; `INFO` and `TRACE` also stand for `BYWAY_LOG`'s "
     "`info` and `debug`",
     store_debug},
    {"NCCL_DEBUG_FILE", NULL, NULL,
     "With `NCCL_DEBUG` above `VERSION`, a file for the log; `%h` is the host and `%p` the process",
     store_text, FIELD(log_file)},
    {"NCCL_COMM_ID", NULL, NULL,
     "In the NCCL library, where rank 0 listens, so that each rank can ask for the id itself: "
     "`host:port`",
     store_nothing},
    {"NCCL_COMM_BLOCKING", NULL, NULL,
     "In the NCCL library, `0` or `1` overrides each communicator's `blocking`", store_nothing},
    {"NCCL_MAX_CTAS", NULL, NULL,
     "The most thread blocks for a collective, or for a batch of sends and receives beyond one for "
     "each",
     store_count, FIELD(max_blocks)},
    {"NCCL_P2P_DISABLE", NULL, NULL, "`1` denies `p2p`", store_denial, BYWAY_PATH_P2P},
    {"NCCL_P2P_LEVEL", NULL, NULL,
     "Denies `p2p` unless a pair is known to be within `LOC`, `NVL`, `NVB`, `PIX`, `PXB`, `PHB` or "
     "`SYS`",
     store_level},
    {"NCCL_SHM_DISABLE", NULL, NULL, "`1` denies `staged`", store_denial, BYWAY_PATH_STAGED},
    {"NCCL_IB_DISABLE", NULL, NULL, "`1` denies `rdma`, except through a plug-in",
     store_ib_disable},
    {"NCCL_NET_PLUGIN", NULL, NULL,
     "The network plug-ins to try, instead of `libnccl-net.so`: files, names such as `ofi`, or "
     "`none`",
     store_text, FIELD(net_plugins)},
    {"NCCL_NET", NULL, NULL,
     "The only network to use: `Socket`, `IB`, or the name that a plug-in gives itself", store_net,
     FIELD(net_name)},
    {"NCCL_IB_HCA", NULL, NULL, "As `BYWAY_NICS`, but the names are prefixes unless `=` leads them",
     store_nics, false, "BYWAY_NICS"},
    {"NCCL_IB_GID_INDEX", NULL, NULL, "Use only this GID of each RoCE port", store_gid_index},
    {"NCCL_IB_SL", NULL, "0", "The service level of RDMA traffic", store_service_level},
    {"NCCL_IB_TC", NULL, "0", "Its traffic class, which on RoCE selects the lossless queue",
     store_traffic_class},
    {"NCCL_IB_TIMEOUT", NULL, NULL,
     "A pair with no other way waits for its link at least as long as NCCL would: 4.096 us times 2 "
     "to this power, for each try",
     store_count, FIELD(ib_timeout)},
    {"NCCL_IB_RETRY_CNT", NULL, NULL, "How many of those tries follow the first, up to 7",
     store_count, FIELD(ib_retries)},
    {"NCCL_IB_PCI_RELAXED_ORDERING", NULL, "2",
     "`0` keeps a NIC's PCIe writes in order; `1` and `2` relax that where the NIC can",
     store_ordering},
    {"NCCL_NET_GDR_LEVEL", NULL, "PXB",
     "Try GPUDirect if a NIC is known to be within `PIX`, `PXB` or `PHB` of the GPU; `SYS` always "
     "does, `LOC` never",
     store_gdr_level},
    {"NCCL_SOCKET_IFNAME", NULL, NULL, "As `BYWAY_IFNAME`", store_interfaces, 0, "BYWAY_IFNAME"},
    {"NCCL_SOCKET_NTHREADS", NULL, NULL,
     "The threads that serve a busy `tcp` pair, up to 16; `0` keeps every pair on one socket",
     store_count, FIELD(socket_threads)},
    {"NCCL_NSOCKS_PERTHREAD", NULL, NULL,
     "That pair's extra sockets in each direction, for each of those threads; up to 64 in all",
     store_count, FIELD(sockets_per_thread)},
    {"NCCL_TOPO_FILE", NULL, NULL, "As `BYWAY_TOPOLOGY`, but a bad file is only a warning",
     store_text, FIELD(nccl_topology_file), "BYWAY_TOPOLOGY"},
    {"TORCH_DIST_NAN_CHECK", NULL, NULL, "As `BYWAY_NAN_CHECK`", store_flag, FIELD(nan_check),
     "BYWAY_NAN_CHECK"},
};

const size_t bw_setting_count = BW_COUNT(bw_settings);

_Static_assert(BW_COUNT(bw_settings) <= BW_SETTINGS_MAX, "raise BW_SETTINGS_MAX");

const struct bw_setting *bw_setting_named(const char *variable)
{
    for (size_t i = 0; i < bw_setting_count; i++)
        if (strcmp(bw_settings[i].variable, variable) == 0)
            return &bw_settings[i];
    return NULL;
}

const struct bw_setting *bw_setting_with_key(const char *key)
{
    for (size_t i = 0; i < bw_setting_count; i++)
        if (bw_settings[i].key && strcmp(bw_settings[i].key, key) == 0)
            return &bw_settings[i];
    return NULL;
}

static byway_status store_copy(struct bw_config *config, const struct bw_setting *setting,
                               const char *text)
{
    char *copy = strdup(text);
    if (!copy)
        return bw_fail_memory();
    byway_status status = setting->store(config, setting, bw_trim(copy));
    explicit_bzero(copy, strlen(text));
    free(copy);
    return status;
}

byway_status bw_setting_offer(struct bw_config *config, const struct bw_setting *setting,
                              const char *text, const char *source)
{
    struct bw_origin *origin = &config->origins[setting - bw_settings];
    if (origin->source) {
        struct bw_config scratch = {0};
        byway_status status = store_copy(&scratch, setting, text);
        bw_settings_release(&scratch);
        return status;
    }
    origin->value = strdup(setting->secret ? "(hidden)" : text);
    origin->source = strdup(source);
    if (!origin->value || !origin->source)
        return bw_fail_memory();
    origin->overridden = setting->yields_to &&
                         config->origins[bw_setting_named(setting->yields_to) - bw_settings].source;
    if (origin->overridden)
        return BYWAY_OK;
    byway_status status = store_copy(config, setting, text);
    if (status != BYWAY_ERR_CONFIG || !is_nccls(setting))
        return status;
    origin->ignored = true;
    BW_TRY(remark(config, setting, "ignored: %s", byway_last_error()));
    return setting->initial ? store_copy(config, setting, setting->initial) : BYWAY_OK;
}

void bw_settings_release(struct bw_config *config)
{
    for (size_t i = 0; i < bw_setting_count; i++) {
        free(config->origins[i].value);
        free(config->origins[i].source);
        free(config->origins[i].remark);
    }
    for (size_t i = 0; i < config->rule_count; i++)
        bw_rule_clear(&config->rules[i]);
    if (config->secret)
        explicit_bzero(config->secret, strlen(config->secret));
    free(config->rules);
    free(config->nics.names);
    free(config->net_plugins);
    free(config->net_name);
    free(config->secret);
    free(config->root_host);
    free(config->interfaces.names);
    free(config->cache_dir);
    free(config->socket_dir);
    free(config->log_file);
    free(config->trace_file);
    free(config->policy_file);
    free(config->topology_file);
    free(config->nccl_topology_file);
}
