/* Settings and rules, from the policy files and the environment. */
#ifndef BW_CONFIG_CONFIG_H
#define BW_CONFIG_CONFIG_H

#include <byway/common.h>

#include "base/deadline.h"
#include "base/log.h"
#include "config/launcher.h"
#include "config/nic_list.h"
#include "config/rule.h"

#define BW_SETTINGS_MAX 64
#define BW_POLICY_FILES_MAX 4

struct bw_timeouts {
    bw_time connect;
    bw_time probe;
    bw_time stall;
    bw_time peer;
    _Atomic bw_time operation; /* it can change while a group runs; orders nothing */
    bw_time unnoticed;
};

enum bw_probe_mode {
    BW_PROBE_CACHED,
    BW_PROBE_ALWAYS,
    BW_PROBE_NEVER,
};

enum bw_on_fallback {
    BW_ON_FALLBACK_WARN,
    BW_ON_FALLBACK_FAIL,
};

struct bw_count {
    bool is_set;
    int value;
};

/* What a setting was given, and by whom. Both are NULL if it is unset and has no default. */
struct bw_origin {
    char *value;
    char *source;    /* "environment", "FILE:LINE", "default", or the variable that implies it */
    char *remark;    /* how a doubtful value of one of NCCL's variables was read; or NULL */
    bool ignored;    /* for the reason in `remark` */
    bool overridden; /* by the variable that it yields to */
};

/* Owns its strings. One that is unset is NULL. */
struct bw_config {
    atomic_uint sharers; /* holders, less one */
    struct bw_timeouts timeouts;
    enum bw_probe_mode probe;
    enum bw_on_fallback on_fallback;
    int rank;         /* BYWAY_RANK or the launcher's, or -1 */
    int size;         /* BYWAY_SIZE or the launcher's, or -1 */
    char *root_host;  /* BYWAY_ROOT, without any brackets */
    int root_port;    /* BYWAY_ROOT, or -1 */
    char *secret;     /* BYWAY_SECRET, or what BYWAY_SECRET_FILE holds */
    char *cache_dir;  /* BYWAY_CACHE_DIR, or the user's cache folder for Byway */
    char *socket_dir; /* BYWAY_SOCKET_DIR */

    struct bw_launcher launcher;

    struct bw_nic_list interfaces;      /* BYWAY_IFNAME, or else NCCL_SOCKET_IFNAME */
    int ports[2];                       /* BYWAY_PORTS, or 0 */
    struct bw_count socket_threads;     /* NCCL_SOCKET_NTHREADS */
    struct bw_count sockets_per_thread; /* NCCL_NSOCKS_PERTHREAD */

    struct bw_nic_list nics; /* BYWAY_NICS, or else NCCL_IB_HCA */
    bool has_gid_index;      /* NCCL_IB_GID_INDEX */
    int gid_index;
    int service_level;             /* NCCL_IB_SL */
    int traffic_class;             /* NCCL_IB_TC */
    struct bw_count ib_timeout;    /* NCCL_IB_TIMEOUT */
    struct bw_count ib_retries;    /* NCCL_IB_RETRY_CNT */
    bool strict_ordering;          /* NCCL_IB_PCI_RELAXED_ORDERING=0 */
    enum bw_level gpudirect_level; /* NCCL_NET_GDR_LEVEL */
    bool verbs_disabled;           /* NCCL_IB_DISABLE */
    char *net_plugins;             /* NCCL_NET_PLUGIN */
    char *net_name;                /* NCCL_NET */

    struct bw_count max_blocks; /* NCCL_MAX_CTAS */

    char *policy_file;        /* BYWAY_POLICY */
    char *topology_file;      /* BYWAY_TOPOLOGY */
    char *nccl_topology_file; /* NCCL_TOPO_FILE, unless BYWAY_TOPOLOGY is set */
    enum bw_log_level log_level;
    bool logs_version; /* NCCL_DEBUG is set */
    bool logs_to_file; /* it is above VERSION, so NCCL_DEBUG_FILE counts */
    char *log_file;    /* NCCL_DEBUG_FILE */
    bool nan_check;    /* BYWAY_NAN_CHECK, or else TORCH_DIST_NAN_CHECK */
    char *trace_file;  /* BYWAY_TRACE */

    size_t rule_count;
    struct bw_rule *rules; /* the variables' first, then the files', most specific first */
    size_t file_count;
    char *files[BW_POLICY_FILES_MAX];          /* those that were read, in the same order */
    struct bw_origin origins[BW_SETTINGS_MAX]; /* by position in bw_settings */
};

/* Reads the files, `policy_file` (or NULL) among them, and the environment; sets the log up. */
byway_status bw_config_load(const char *policy_file, struct bw_config **config);
void bw_config_free(struct bw_config *config);

/* For one more holder, who frees it too. Nobody may change it then. */
static inline struct bw_config *bw_config_share(struct bw_config *config)
{
    atomic_fetch_add(&config->sharers, 1);
    return config;
}

struct bw_ignored {
    char variable[128];
    const char *source;
    const char *why;
};

/* NCCL's variables that the table of settings lacks, and the lines of its files that did not count.
 * The caller frees the array. */
byway_status bw_config_list_ignored(struct bw_ignored **list, size_t *count);

/* A caller's value for a setting that has no key in a policy file. It counts unless `variable` is
 * set. */
byway_status bw_config_offer(struct bw_config *config, const char *variable, const char *text);

/* A caller's value for the timeout that `variable` names, which counts unless that is set. */
void bw_config_set_timeout(struct bw_config *config, const char *variable, bw_time duration);

/* The same, where it counts unless a policy file sets it either. */
void bw_config_set_default_timeout(struct bw_config *config, const char *variable,
                                   bw_time duration);

#endif
