/* Telling the formats apart. */
#include <iconv.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "config/file.h"
#include "topology/files/files.h"

#define FORMATS "hwloc XML, NCCL or RCCL topology XML, a KFD topology folder or a Byway snapshot"

static byway_status read_xml(const char *text, size_t length, struct bw_machines *hosts)
{
    struct bw_xml *root;
    BW_TRY(bw_xml_parse(text, length, &root));
    byway_status status;
    if (bw_xml_is(root, "topology")) {
        status = bw_hwloc_read_hosts(root, hosts);
    } else if (bw_xml_is(root, "system")) {
        status = bw_nccl_read_hosts(root, hosts);
    } else if (bw_xml_is(root, "graphs")) {
        status = bw_fail(BYWAY_ERR_CONFIG, "this is NCCL's graph file; NCCL_TOPO_DUMP_FILE makes "
                                           "the topology file");
    } else {
        status = bw_fail(BYWAY_ERR_CONFIG, "its root is <%.40s>; expected " FORMATS, root->name);
    }
    for (size_t i = 0; i < hosts->count; i++)
        BW_SET_TEXT(hosts->items[i].source, bw_xml_is(root, "system") ? "nccl" : "hwloc");
    bw_xml_free(root);
    return status;
}

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static byway_status read_text(const char *text, size_t length, struct bw_machines *hosts)
{
    if (starts_with(text, "\x1f\x8b") || starts_with(text, "PK\x03") ||
        (length > 262 && starts_with(text + 257, "ustar")))
        return bw_fail(BYWAY_ERR_CONFIG, "it is compressed or an archive; unpack it first");
    const char *end = text + length;
    const char *start = text + (starts_with(text, "\xef\xbb\xbf") ? 3 : 0);
    const char *first = start + strspn(start, " \t\r\n");
    if (first == end)
        return bw_fail(BYWAY_ERR_CONFIG, "it is empty");
    if (*first == '{') {
        struct bw_machine *machine;
        BW_TRY(bw_machines_add(hosts, &machine));
        return bw_snapshot_read(start, (size_t)(end - start), machine);
    }
    if (*first != '<')
        return bw_fail(BYWAY_ERR_CONFIG, "it is not " FORMATS);
    /* XML allows nothing before its declaration, but a pasted file often has a blank line. */
    if (starts_with(first, "<?xml"))
        start = first;
    return read_xml(start, (size_t)(end - start), hosts);
}

/* Windows writes UTF-16 when output is redirected to a file. */
static byway_status read_utf16(char *text, size_t length, struct bw_machines *hosts)
{
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if (converter == (iconv_t)-1)
        return bw_fail(BYWAY_ERR_CONFIG, "it is UTF-16; save it as UTF-8");
    size_t room = 2 * length;
    char *converted = calloc(room + 1, 1), *end = converted;
    byway_status status;
    if (!converted)
        status = bw_fail_memory();
    else if (iconv(converter, &text, &length, &end, &room) == (size_t)-1)
        status = bw_fail(BYWAY_ERR_CONFIG, "it starts as UTF-16, but does not go on so");
    else
        status = read_text(converted, (size_t)(end - converted), hosts);
    iconv_close(converter);
    free(converted);
    return status;
}

static byway_status finish(struct bw_machines *hosts)
{
    size_t gpus = 0;
    for (size_t i = 0; i < hosts->count; i++) {
        gpus += hosts->items[i].gpu_count;
        if (gpus > BW_GPUS_MAX)
            return bw_fail(BYWAY_ERR_CONFIG, "its hosts have more than %d GPUs", BW_GPUS_MAX);
        BW_TRY(bw_machine_finish(&hosts->items[i]));
    }
    return BYWAY_OK;
}

byway_status bw_machines_read(const char *path, struct bw_machines *hosts)
{
    struct stat file;
    byway_status status;
    if (stat(path, &file) == 0 && S_ISDIR(file.st_mode)) {
        struct bw_machine *machine;
        BW_TRY(bw_machines_add(hosts, &machine));
        BW_SET_TEXT(machine->source, "kfd");
        status = bw_kfd_read(path, NULL, machine);
    } else {
        char *text;
        size_t length;
        BW_TRY(bw_file_read(path, BW_TOPOLOGY_BYTES_MAX, &text, &length));
        bool utf16 = starts_with(text, "\xff\xfe") || starts_with(text, "\xfe\xff");
        status = utf16 ? read_utf16(text, length, hosts) : read_text(text, length, hosts);
        free(text);
    }
    if (status == BYWAY_OK)
        status = finish(hosts);
    return status == BYWAY_OK ? status : bw_fail(status, "%s: %s", path, byway_last_error());
}

byway_status bw_machine_read(const char *path, struct bw_machine *machine)
{
    struct bw_machines hosts = {0};
    byway_status status = bw_machines_read(path, &hosts);
    if (status == BYWAY_OK && hosts.count) {
        *machine = hosts.items[0];
        hosts.items[0] = (struct bw_machine){0};
    }
    bw_machines_clear(&hosts);
    return status;
}
