#include "transport/bootstrap/interfaces.h"

#include <glob.h>
#include <ifaddrs.h>
#include <limits.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/status.h"
#include "base/text.h"

/* Bridges to a host's own containers and virtual machines, which seldom lead to another host. */
#define BRIDGES "docker,virbr,br-,cni,podman,lxcbr,lxdbr,flannel,cali,cilium,kube-,nodelocaldns"

enum kind {
    PLAIN,
    RAIL,   /* control links and the fallback socket should not share the fate of an RDMA rail */
    ROUTED, /* on `lo`: the host's own where routes lead to it, or else a service's, which hosts
               share */
    BRIDGE,
    KINDS,
};

struct candidate {
    const struct ifaddrs *interface;
    int doubt; /* 0 unless there are too many to offer */
    int order;
    int index; /* as the kernel listed it */
    struct bw_ip_endpoint endpoint;
};

/* Does `name` start with an item of the list, or with `exact`, is it one? */
static bool is_in(const char *list, bool exact, const char *name)
{
    while (*(list += strspn(list, ", "))) {
        size_t length = strcspn(list, ", ");
        if (!strncmp(list, name, length) && (!exact || !name[length]))
            return true;
        list += length;
    }
    return false;
}

/* Lower is better; -1 if the choice rules the interface out. */
static int preference_for(const struct bw_nic_list *choice, const char *name)
{
    if (!bw_nic_list_allows(choice, name, 0))
        return -1;
    struct bw_nic_list head = *choice;
    head.count = 1;
    while (head.count < choice->count && !bw_nic_list_allows(&head, name, 0))
        head.count++;
    return (int)head.count;
}

/* Software RDMA devices name their interface; the others share a parent with it. */
static void list_software_rails(char *list, size_t size)
{
    glob_t found = {0};
    glob("/sys/class/infiniband/*/parent", 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        char name[IF_NAMESIZE + 1];
        FILE *file = fopen(found.gl_pathv[i], "re");
        if (file && fgets(name, sizeof name, file))
            bw_text_append(list, size, "%.*s,", (int)strcspn(name, "\n"), name);
        if (file)
            fclose(file);
    }
    globfree(&found);
}

static enum kind kind_of(const struct ifaddrs *interface, const char *software_rails)
{
    const char *name = interface->ifa_name;
    char path[PATH_MAX];
    if (interface->ifa_flags & IFF_LOOPBACK)
        return ROUTED;
    snprintf(path, sizeof path, "/sys/class/net/%s/device/infiniband", name);
    if (!access(path, F_OK) || is_in(software_rails, true, name))
        return RAIL;
    return is_in(BRIDGES, false, name) ? BRIDGE : PLAIN;
}

static int compare(const void *first, const void *second)
{
    const struct candidate *a = first;
    const struct candidate *b = second;
    if (a->doubt != b->doubt)
        return a->doubt - b->doubt;
    return a->order != b->order ? a->order - b->order : a->index - b->index;
}

static bool is_usable(const struct ifaddrs *interface, struct bw_ip_endpoint *endpoint)
{
    return interface->ifa_addr && interface->ifa_flags & IFF_UP &&
           bw_ip_endpoint_from(interface->ifa_addr, endpoint);
}

static byway_status fail_unmatched(const struct ifaddrs *all, const struct bw_nic_list *choice)
{
    char names[256] = "";
    struct bw_ip_endpoint endpoint;
    for (const struct ifaddrs *at = all; at; at = at->ifa_next)
        if (is_usable(at, &endpoint) && !is_in(names, true, at->ifa_name))
            bw_text_append(names, sizeof names, "%s%s", *names ? ", " : "", at->ifa_name);
    return bw_fail(BYWAY_ERR_CONFIG,
                   "%s leaves no interface that is up and has an address; this host has: %s",
                   choice->variable, *names ? names : "none");
}

static size_t list_candidates(const struct ifaddrs *all, const struct bw_nic_list *choice,
                              struct candidate *candidates)
{
    char rails[512] = "";
    size_t count = 0;
    /* A user who names only `lo` means to keep the job on this host. */
    bool offers_lo = choice->excludes || choice->count != 1;
    list_software_rails(rails, sizeof rails);
    for (const struct ifaddrs *at = all; at; at = at->ifa_next) {
        struct candidate *candidate = &candidates[count];
        int preference = preference_for(choice, at->ifa_name);
        if (preference < 0 || (at->ifa_flags & IFF_LOOPBACK && !offers_lo) ||
            !is_usable(at, &candidate->endpoint) ||
            bw_ip_endpoint_is_loopback(&candidate->endpoint))
            continue;
        candidate->interface = at;
        candidate->order =
            (preference * KINDS + (int)kind_of(at, rails)) * 2 + (candidate->endpoint.length > 4);
        candidate->index = (int)count++;
    }
    qsort(candidates, count, sizeof *candidates, compare);
    return count;
}

/* The addresses from which this host would reach those of `root`. Connecting a datagram socket
 * only asks the routing table, and sends nothing. */
static struct bw_address_list sources_towards(const struct bw_address_list *root)
{
    struct bw_address_list sources = {0};
    for (unsigned i = 0; root && i < root->count; i++) {
        struct bw_address address = bw_ip_endpoint_address(&root->endpoints[i]);
        struct bw_ip_endpoint source;
        int fd = socket(address.storage.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
        if (fd < 0)
            continue;
        if (!connect(fd, (struct sockaddr *)&address.storage, address.length) &&
            bw_ip_endpoint_of(fd, &source))
            bw_address_list_add(&sources, &source);
        close(fd);
    }
    return sources;
}

/* The interfaces through which a route with an empty mask leads. */
static void list_default_routes(char *list, size_t size)
{
    static const char *const tables[] = {"/proc/thread-self/net/route",
                                         "/proc/thread-self/net/ipv6_route"};
    for (int six = 0; six < 2; six++) {
        FILE *file = fopen(tables[six], "re");
        char line[256], name[IF_NAMESIZE + 1], mask[9];
        while (file && fgets(line, sizeof line, file)) {
            int fields = six ? sscanf(line, "%*s %8s %*s %*s %*s %*s %*s %*s %*s %16s", mask, name)
                             : sscanf(line, "%16s %*s %*s %*s %*s %*s %*s %8s", name, mask);
            /* IPv6 lists "no route" as a default route through `lo`. */
            if (fields == 2 && !mask[strspn(mask, "0")] && strcmp(name, "lo") != 0)
                bw_text_append(list, size, "%s,", name);
        }
        if (file)
            fclose(file);
    }
}

/* For a host with more addresses than it can offer. First come those that lead to the root. Then
 * each interface has a turn before any has another, led by those with a default route. Interfaces
 * without a carrier come last. */
static void sort_by_doubt(struct candidate *candidates, size_t count,
                          const struct bw_address_list *root)
{
    struct bw_address_list sources = sources_towards(root);
    char defaults[512] = "";
    list_default_routes(defaults, sizeof defaults);
    for (size_t i = 0; i < count; i++) {
        struct candidate *candidate = &candidates[i];
        const struct ifaddrs *interface = candidate->interface;
        int turn = interface->ifa_flags & IFF_RUNNING ? 0 : BW_IP_ENDPOINTS;
        for (size_t j = i; j-- > 0 && turn < BW_IP_ENDPOINTS;)
            turn += !strcmp(candidates[j].interface->ifa_name, interface->ifa_name) &&
                    candidates[j].endpoint.length == candidate->endpoint.length;
        candidate->doubt = BW_IP_ENDPOINTS + 2 * turn + !is_in(defaults, true, interface->ifa_name);
        for (unsigned j = 0; j < sources.count; j++)
            if (bw_ip_endpoint_same_host(&sources.endpoints[j], &candidate->endpoint))
                candidate->doubt = (int)j;
    }
    qsort(candidates, count, sizeof *candidates, compare);
}

/* IPv4's if there is one, since the kernel lists those first. */
static void offer_loopback(const struct ifaddrs *all, struct bw_address_list *addresses)
{
    struct bw_ip_endpoint endpoint;
    for (const struct ifaddrs *at = all; at; at = at->ifa_next) {
        if (is_usable(at, &endpoint) && bw_ip_endpoint_is_loopback(&endpoint)) {
            bw_address_list_add(addresses, &endpoint);
            return;
        }
    }
}

static byway_status offer(const struct ifaddrs *all, const struct bw_nic_list *choice,
                          const struct bw_address_list *root, bool *loopback_only,
                          struct bw_address_list *addresses)
{
    offer_loopback(all, addresses);
    if (*loopback_only)
        return BYWAY_OK;
    size_t count = 1;
    for (const struct ifaddrs *at = all; at; at = at->ifa_next)
        count++;
    struct candidate *candidates = calloc(count, sizeof *candidates);
    if (!candidates)
        return bw_fail_memory();
    count = list_candidates(all, choice, candidates);
    if (addresses->count + count > BW_IP_ENDPOINTS)
        sort_by_doubt(candidates, count, root);
    for (size_t i = 0; i < count; i++)
        bw_address_list_add(addresses, &candidates[i].endpoint);
    free(candidates);
    *loopback_only = choice->count && !count;
    if (*loopback_only && preference_for(choice, "lo") < 0)
        return fail_unmatched(all, choice);
    return BYWAY_OK;
}

byway_status bw_interfaces_offer(const struct bw_nic_list *choice,
                                 const struct bw_address_list *root, bool *loopback_only,
                                 struct bw_address_list *addresses)
{
    struct ifaddrs *all;
    if (getifaddrs(&all)) { /* a sandbox may forbid asking; one host needs no interface */
        bw_address_list_add(addresses,
                            &(struct bw_ip_endpoint){.length = 4, .address = {127, 0, 0, 1}});
        *loopback_only = true;
        return BYWAY_OK;
    }
    byway_status status = offer(all, choice, root, loopback_only, addresses);
    freeifaddrs(all);
    return status;
}

bool bw_interfaces_lack(const struct bw_ip_endpoint *endpoint)
{
    static const unsigned char any[sizeof endpoint->address];
    struct bw_ip_endpoint own;
    struct ifaddrs *all;
    if (bw_ip_endpoint_is_loopback(endpoint) || !memcmp(endpoint->address, any, endpoint->length) ||
        getifaddrs(&all))
        return false;
    bool found = false;
    for (const struct ifaddrs *at = all; at && !found; at = at->ifa_next)
        found = at->ifa_addr && bw_ip_endpoint_from(at->ifa_addr, &own) &&
                bw_ip_endpoint_same_host(&own, endpoint);
    freeifaddrs(all);
    return !found;
}
