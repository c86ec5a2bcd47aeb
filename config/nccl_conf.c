#include "config/nccl_conf.h"

#include <byway/group.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/status.h"
#include "base/text.h"
#include "config/array.h"
#include "config/file.h"
#include "config/values.h"

#define SYSTEM_FILE "/etc/nccl.conf"
#define NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz_" BW_DIGITS

static struct bw_nccl_line *lines;
static size_t line_count;

/* Other variables stay out of the environment. A GPU mask that came after the driver had started
 * would make the probe's helper number the GPUs differently from its rank. */
static bool is_for_networks(const char *name)
{
    static const char *const prefixes[] = {"NCCL_", "RCCL_", "OFI_", "FI_", "UCX_", "SHARP_"};
    for (size_t i = 0; i < BW_COUNT(prefixes); i++)
        if (!strncmp(name, prefixes[i], strlen(prefixes[i])))
            return true;
    return false;
}

static const char *export_line(const struct bw_nccl_line *line)
{
    if (!is_for_networks(line->name))
        return "it is neither NCCL's nor a network plug-in's";
    if (getenv(line->name))
        return "the environment or an earlier line wins";
    return setenv(line->name, line->value, 0) ? "there was no memory to set it" : NULL;
}

static byway_status read_line(const char *text, const char *path, unsigned number)
{
    char first = text[strspn(text, " \t\r")];
    size_t name_length = strspn(text, NAME_CHARACTERS);
    if (!first || first == '#')
        return BYWAY_OK;
    if (!name_length || text[name_length] != '=') {
        bw_log(BW_LOG_WARN,
               "%s:%u: ignoring this line, as NCCL does: write NAME=VALUE, with no `export`, space "
               "or byte-order mark around the name",
               path, number);
        return BYWAY_OK;
    }
    const char *value = text + name_length + 1;
    struct bw_nccl_line line = {strndup(text, name_length), strndup(value, strcspn(value, "\r"))};
    if (asprintf(&line.source, "%s:%u", path, number) < 0)
        line.source = NULL;
    struct bw_nccl_line *added =
        line.name && line.value && line.source ? BW_PUSH(lines, line_count) : NULL;
    if (!added) {
        free(line.name);
        free(line.value);
        free(line.source);
        return bw_fail_memory();
    }
    *added = line;
    added->ignored = export_line(added);
    return BYWAY_OK;
}

static byway_status read_lines(const char *path)
{
    char *text;
    size_t length;
    BW_TRY(bw_file_read(path, BW_MIB, &text, &length));
    byway_status status = BYWAY_OK;
    if (strlen(text) != length)
        status = bw_fail(BYWAY_ERR_CONFIG, "%s: it holds a zero byte; save it as UTF-8", path);
    char *rest = text;
    for (unsigned number = 1; rest && status == BYWAY_OK; number++) {
        char *line = strsep(&rest, "\n");
        const char *carriage_return = strchr(line, '\r');
        if (carriage_return && carriage_return[strspn(carriage_return, "\r")])
            bw_log(BW_LOG_WARN, "%s:%u: ignoring what follows a lone carriage return", path,
                   number);
        status = read_line(line, path, number);
    }
    free(text);
    return status;
}

static void read_file(const char *path, bool named)
{
    if ((named || !access(path, F_OK)) && read_lines(path) != BYWAY_OK)
        bw_log(BW_LOG_WARN, "ignoring %s %s", named ? "NCCL_CONF_FILE," : "NCCL's file",
               byway_last_error());
}

static void read_files(void)
{
    const char *wanted = getenv("BYWAY_NCCL_CONF");
    const char *named = getenv("NCCL_CONF_FILE");
    const char *home = getenv("HOME");
    char text[PATH_MAX];
    bool reads = true;
    bw_text_copy(text, sizeof text, wanted ? wanted : "");
    /* The table of settings refuses a bad value. */
    if (*bw_trim(text) && (bw_parse_flag(bw_trim(text), &reads) != BYWAY_OK || !reads))
        return;
    if (named && *named) {
        read_file(named, true);
    } else if (home) {
        snprintf(text, sizeof text, "%s/.nccl.conf", home);
        read_file(text, false);
    }
    read_file(SYSTEM_FILE, false);
}

const struct bw_nccl_line *bw_nccl_conf_load(size_t *count)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_files);
    if (count)
        *count = line_count;
    return lines;
}

const char *bw_nccl_conf_source(const char *name, const char *value)
{
    for (size_t i = 0; i < line_count; i++)
        if (!lines[i].ignored && !strcmp(lines[i].name, name) && !strcmp(lines[i].value, value))
            return lines[i].source;
    return "environment";
}

const char *byway_getenv(const char *name)
{
    bw_nccl_conf_load(NULL);
    return name ? getenv(name) : NULL;
}
