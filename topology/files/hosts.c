/* XML that describes several hosts, which repeat the same addresses. Each is read apart. */
#include <string.h>

#include "topology/files/files.h"

typedef byway_status reader(struct bw_xml *root, struct bw_machine *machine);

/* Moves the next host's elements from `root` to `part`, and gives its name. */
typedef const char *taker(struct bw_xml *root, struct bw_xml *part);

/* Moves the element at *from to *to, the end of the children of `part`, and gives their new end. */
static struct bw_xml **move(struct bw_xml **from, struct bw_xml *part, struct bw_xml **to)
{
    struct bw_xml *element = *to = *from;
    *from = element->next;
    element->parent = part;
    element->next = NULL;
    return &element->next;
}

/* What has no host hash goes with the first host. */
static const char *take_nccl_host(struct bw_xml *root, struct bw_xml *part)
{
    const char *name = "";
    for (struct bw_xml **from = &root->children, **to = &part->children; *from;) {
        const char *hash = bw_xml_get(*from, "host_hash");
        name = *name ? name : hash;
        if (!*hash || strcmp(name, hash) == 0)
            to = move(from, part, to);
        else
            from = &(*from)->next;
    }
    return name;
}

static struct bw_xml *machine_from(struct bw_xml *element)
{
    while (element && !(element->parent && bw_xml_is(element, "object") &&
                        strcmp(bw_xml_get(element, "type"), "Machine") == 0))
        element = bw_xml_following(element);
    return element;
}

/* A Machine's link matrices follow it. Its reader finds its name. */
static const char *take_hwloc_host(struct bw_xml *root, struct bw_xml *part)
{
    struct bw_xml *machine = machine_from(root);
    struct bw_xml **from = &machine->parent->children, **to = &part->children;
    while (*from && *from != machine)
        from = &(*from)->next;
    while (*from && (*from == machine || !bw_xml_is(*from, "object")))
        to = move(from, part, to);
    return "";
}

static byway_status read_part(struct bw_xml *root, taker *take, reader *read,
                              struct bw_machines *hosts)
{
    struct bw_machine *machine;
    BW_TRY(bw_machines_add(hosts, &machine));
    struct bw_xml *part =
        bw_xml_make(root->name, (const char *[]){"version", bw_xml_get(root, "version"), NULL});
    if (!part)
        return bw_fail_memory();
    BW_SET_TEXT(machine->host, take(root, part));
    byway_status status = read(part, machine);
    bw_xml_free(part);
    return status;
}

byway_status bw_nccl_read_hosts(struct bw_xml *root, struct bw_machines *hosts)
{
    do
        BW_TRY(read_part(root, take_nccl_host, bw_nccl_read, hosts));
    while (root->children);
    /* A hash is no name, and serves only to tell hosts apart. */
    if (hosts->count == 1)
        hosts->items[0].host[0] = '\0';
    return BYWAY_OK;
}

/* hwloc 1 assembles several Machines under one System. */
byway_status bw_hwloc_read_hosts(struct bw_xml *root, struct bw_machines *hosts)
{
    struct bw_xml *first = machine_from(root);
    if (!first || !machine_from(bw_xml_following(first))) {
        struct bw_machine *machine;
        BW_TRY(bw_machines_add(hosts, &machine));
        return bw_hwloc_read(root, machine);
    }
    while (machine_from(root))
        BW_TRY(read_part(root, take_hwloc_host, bw_hwloc_read, hosts));
    return BYWAY_OK;
}
