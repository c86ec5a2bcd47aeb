/* The PCIe tree from sysfs, in the shape of hwloc's XML. */
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "topology/attribute.h"
#include "topology/files/xml.h"
#include "topology/live/live.h"

#define PCI_BRIDGE 0x0604

static unsigned number_in(const char *folder, const char *name)
{
    char text[16];
    bw_attribute_read(AT_FDCWD, text, sizeof text, "%s/%s", folder, name);
    return (unsigned)strtoul(text, NULL, 16);
}

/* Gives the child with the name that `attributes` starts with, and adds it if there is none. NULL
 * if there is no memory, or no parent. */
static struct bw_xml *child_of(struct bw_xml *parent, const char **attributes)
{
    if (!parent)
        return NULL;
    struct bw_xml **link = &parent->children;
    while (*link && strcmp(bw_xml_get(*link, "name"), attributes[1]) != 0)
        link = &(*link)->next;
    if (!*link && (*link = bw_xml_make("object", attributes)))
        (*link)->parent = parent;
    return *link;
}

/* `folder` is that of a device on the bridge's bus, which knows the nearest cores. */
static struct bw_xml *add_host_bridge(struct bw_xml *top, const char *name, const char *folder)
{
    char cores[4096];
    bw_attribute_read(AT_FDCWD, cores, sizeof cores, "%s/local_cpus", folder);
    struct bw_xml *place =
        child_of(top, (const char *[]){"name", name, "type", "Group", "cpuset", cores, NULL});
    return child_of(place,
                    (const char *[]){"name", name, "type", "Bridge", "bridge_type", "0-1", NULL});
}

/* A device's real path names its host bridge, and then each bridge on the way down. */
static struct bw_xml *add_device(struct bw_xml *top, const char *folder)
{
    char bus_id[BW_BUS_ID_MAX], above[BW_BUS_ID_MAX], kind[32];
    const char *slash = strrchr(folder, '/');
    if (!slash || !bw_parse_bus_id(slash + 1, bus_id))
        return top;

    char *parent_folder = strndup(folder, slash - folder);
    const char *last = parent_folder ? strrchr(parent_folder, '/') : NULL;
    struct bw_xml *parent = !last ? NULL
                            : bw_parse_bus_id(last + 1, above)
                                ? add_device(top, parent_folder)
                                : add_host_bridge(top, last + 1, folder);
    free(parent_folder);
    unsigned pci_class = number_in(folder, "class") >> 8;
    snprintf(kind, sizeof kind, "%04x [%04x:%04x]", pci_class, number_in(folder, "vendor"),
             number_in(folder, "device"));
    return child_of(parent, (const char *[]){"name", bus_id, "type",
                                             pci_class == PCI_BRIDGE ? "Bridge" : "PCIDev",
                                             "pci_busid", bus_id, "pci_type", kind, NULL});
}

byway_status bw_live_pci_tree(const char *root, struct bw_xml *top)
{
    char path[PATH_MAX];
    glob_t entries = {0};
    bool added = true;
    snprintf(path, sizeof path, "%s/sys/bus/pci/devices/*", root);
    glob(path, 0, NULL, &entries);
    for (size_t i = 0; i < entries.gl_pathc && added; i++)
        added = !realpath(entries.gl_pathv[i], path) || add_device(top, path);
    globfree(&entries);
    return added ? BYWAY_OK : bw_fail_memory();
}
