#include "config/config.h"

#include <errno.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "config/array.h"
#include "config/nccl_conf.h"
#include "config/policy_file.h"
#include "config/settings.h"
#include "config/words.h"

#define SYSTEM_POLICY "/etc/byway/policy.yaml"

/* Job scripts export empty variables to mean "not set". */
static const char *variable_value(const char *name)
{
    const char *value = getenv(name);
    return value && value[strspn(value, " \t\r\n")] ? value : NULL;
}

static byway_status read_environment(struct bw_config *config)
{
    bw_nccl_conf_load(NULL);
    for (size_t i = 0; i < bw_setting_count; i++) {
        const struct bw_setting *setting = &bw_settings[i];
        const char *value = variable_value(setting->variable);
        if (!value)
            continue;
        byway_status status =
            bw_setting_offer(config, setting, value, bw_nccl_conf_source(setting->variable, value));
        if (status != BYWAY_OK)
            return bw_fail(status, "%s=%.200s: %s", setting->variable,
                           setting->secret ? "(hidden)" : value, byway_last_error());
    }
    return BYWAY_OK;
}

static void warn_of_unknown_variables(void)
{
    const char *names[BW_SETTINGS_MAX + 1] = {0};
    for (size_t i = 0; i < bw_setting_count; i++)
        names[i] = bw_settings[i].variable;
    for (char **entry = environ; entry && *entry; entry++) {
        char name[128];
        snprintf(name, sizeof name, "%.*s", (int)strcspn(*entry, "="), *entry);
        if (strncmp(name, "BYWAY_", 6) == 0 && !bw_setting_named(name))
            bw_log(BW_LOG_WARN, "ignoring the unknown variable %s; did you mean %s?", name,
                   bw_word_nearest(names, name));
    }
}

/* Each of these is said once, however many groups the process makes. */
static void start_log(const struct bw_config *config)
{
    /* These only pick the one caller that speaks; they order nothing. */
    static atomic_bool started, remarked[BW_SETTINGS_MAX];
    bw_log_set_level(config->log_level);
    if (config->logs_to_file && config->log_file)
        bw_log_open_file(config->log_file);
    if (!atomic_exchange_explicit(&started, true, memory_order_relaxed)) {
        if (config->logs_version && config->rank <= 0)
            bw_log(BW_LOG_WARN, "version %s", byway_version());
        warn_of_unknown_variables();
    }
    for (size_t i = 0; i < bw_setting_count; i++) {
        const struct bw_origin *origin = &config->origins[i];
        if (origin->remark && !atomic_exchange_explicit(&remarked[i], true, memory_order_relaxed))
            bw_log(BW_LOG_WARN, "%s=%.200s (%s): %s", bw_settings[i].variable, origin->value,
                   origin->source, origin->remark);
    }
}

/* `leaf` in an XDG folder, or NULL for a user without a home. */
static byway_status user_path(const char *variable, const char *in_home, const char *leaf,
                              char **path)
{
    const char *folder = variable_value(variable);
    const char *home = variable_value("HOME");
    int length = 0;
    char *made = NULL;
    if (folder && *folder == '/')
        length = asprintf(&made, "%s/%s", folder, leaf);
    else if (home)
        length = asprintf(&made, "%s/%s/%s", home, in_home, leaf);
    if (length < 0)
        return bw_fail_memory();
    *path = made;
    return BYWAY_OK;
}

static bool already_read(const struct bw_config *config, const struct stat *file)
{
    struct stat other;
    for (size_t i = 0; i < config->file_count; i++)
        if (stat(config->files[i], &other) == 0 && other.st_dev == file->st_dev &&
            other.st_ino == file->st_ino)
            return true;
    return false;
}

/* For a file in a standard place. A broken link, or a closed `byway` folder, hides rules that must
 * be obeyed. A closed folder above that is somebody else's home, as often in a container. */
static bool is_absent(const char *path)
{
    struct stat file;
    char other[PATH_MAX];
    if (lstat(path, &file) == 0)
        return false;
    bool closed = errno == EACCES;
    int folder = (int)(strrchr(path, '/') - path);
    snprintf(other, sizeof other, "%.*s", folder, path);
    if (closed && stat(other, &file) == 0)
        return false;
    snprintf(other, sizeof other, "%.*s/policy.yml", folder, path);
    if (access(other, F_OK) == 0)
        bw_log(BW_LOG_WARN, "ignoring %s; name it policy.yaml", other);
    return true;
}

static byway_status read_file(struct bw_config *config, const char *path, bool required)
{
    struct stat file;
    if (!path || (!required && is_absent(path)) ||
        (stat(path, &file) == 0 && already_read(config, &file)))
        return BYWAY_OK;
    config->files[config->file_count] = strdup(path);
    if (!config->files[config->file_count])
        return bw_fail_memory();
    config->file_count++;
    return bw_policy_file_read(config, path);
}

static byway_status read_files(struct bw_config *config, const char *named)
{
    BW_TRY(read_file(config, named, true));
    byway_status status = read_file(config, config->policy_file, true);
    if (status != BYWAY_OK)
        return bw_fail(status, "%s (the file that BYWAY_POLICY names)", byway_last_error());
    char *users;
    BW_TRY(user_path("XDG_CONFIG_HOME", ".config", "byway/policy.yaml", &users));
    status = read_file(config, users, false);
    free(users);
    return status == BYWAY_OK ? read_file(config, SYSTEM_POLICY, false) : status;
}

static byway_status fill(struct bw_config *config, const char *policy_file)
{
    bw_fd_reserve_standard();
    BW_TRY(read_environment(config));
    bw_launcher_detect(&config->launcher, &config->rank, &config->size);
    BW_TRY(read_files(config, policy_file));
    for (size_t i = 0; i < bw_setting_count; i++)
        if (bw_settings[i].initial)
            BW_TRY(bw_setting_offer(config, &bw_settings[i], bw_settings[i].initial, "default"));
    if (config->cache_dir)
        return BYWAY_OK;
    return user_path("XDG_CACHE_HOME", ".cache", "byway", &config->cache_dir);
}

byway_status bw_config_load(const char *policy_file, struct bw_config **config)
{
    struct bw_config *loaded = malloc(sizeof *loaded);
    if (!loaded)
        return bw_fail_memory();
    *loaded = (struct bw_config){.rank = -1, .size = -1, .root_port = -1};
    byway_status status = fill(loaded, policy_file);
    if (status != BYWAY_OK) {
        bw_config_free(loaded);
        return status;
    }
    start_log(loaded);
    *config = loaded;
    return BYWAY_OK;
}

static byway_status add_ignored(struct bw_ignored **list, size_t *count,
                                const struct bw_ignored *ignored)
{
    struct bw_ignored *added = BW_PUSH(*list, *count);
    if (!added)
        return BYWAY_ERR_NO_MEMORY;
    *added = *ignored;
    return BYWAY_OK;
}

byway_status bw_config_list_ignored(struct bw_ignored **list, size_t *count)
{
    size_t line_count;
    const struct bw_nccl_line *lines = bw_nccl_conf_load(&line_count);
    *list = NULL;
    *count = 0;
    for (char **entry = environ; entry && *entry; entry++) {
        struct bw_ignored ignored = {.why = "Byway does not read it, though a network plug-in may"};
        snprintf(ignored.variable, sizeof ignored.variable, "%.*s", (int)strcspn(*entry, "="),
                 *entry);
        const char *value = variable_value(ignored.variable);
        if (!value || bw_setting_named(ignored.variable))
            continue;
        ignored.source = bw_nccl_conf_source(ignored.variable, value);
        if (!strncmp(*entry, "NCCL_", 5) || strcmp(ignored.source, "environment") != 0)
            BW_TRY(add_ignored(list, count, &ignored));
    }
    for (size_t i = 0; i < line_count; i++) {
        struct bw_ignored ignored = {.source = lines[i].source, .why = lines[i].ignored};
        snprintf(ignored.variable, sizeof ignored.variable, "%s", lines[i].name);
        if (ignored.why)
            BW_TRY(add_ignored(list, count, &ignored));
    }
    return BYWAY_OK;
}

byway_status bw_config_offer(struct bw_config *config, const char *variable, const char *text)
{
    const struct bw_setting *setting = bw_setting_named(variable);
    struct bw_origin *origin = &config->origins[setting - bw_settings];
    if (variable_value(variable))
        return BYWAY_OK;
    free(origin->value);
    free(origin->source);
    *origin = (struct bw_origin){0};
    return bw_setting_offer(config, setting, text, "the group's options");
}

void bw_config_set_timeout(struct bw_config *config, const char *variable, bw_time duration)
{
    bw_time *timeout = (void *)((char *)config + bw_setting_named(variable)->detail);
    if (!variable_value(variable))
        __atomic_store_n(timeout, duration, __ATOMIC_RELAXED);
}

void bw_config_set_default_timeout(struct bw_config *config, const char *variable, bw_time duration)
{
    if (!strcmp(config->origins[bw_setting_named(variable) - bw_settings].source, "default"))
        bw_config_set_timeout(config, variable, duration);
}

void bw_config_free(struct bw_config *config)
{
    if (!config || atomic_fetch_sub(&config->sharers, 1))
        return;
    bw_settings_release(config);
    for (size_t i = 0; i < config->file_count; i++)
        free(config->files[i]);
    free(config);
}
