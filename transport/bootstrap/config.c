#include "transport/bootstrap/config.h"

#include <arpa/inet.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "config/values.h"
#include "transport/bootstrap/dial.h"
#include "transport/bootstrap/id.h"
#include "transport/bootstrap/interfaces.h"

/* For a launcher's job: below the ports that the kernel hands out, and clear of torchrun's. */
#define FIRST_PORT 20000
#define PORTS 9000

byway_status bw_bootstrap_config_check(int rank, int ranks)
{
    if (ranks < 1 || ranks > BW_RANKS_MAX)
        return bw_fail(BYWAY_ERR_ARGUMENT, "`ranks` is %d, but a group has 1 to %d", ranks,
                       BW_RANKS_MAX);
    if (rank < 0 || rank >= ranks)
        return bw_fail(BYWAY_ERR_ARGUMENT, "`rank` is %d, but a group of %d has ranks 0 to %d",
                       rank, ranks, ranks - 1);
    return BYWAY_OK;
}

static byway_status begin(int rank, int ranks, const struct bw_config *config,
                          struct bw_bootstrap_config *bootstrap)
{
    /* The launcher's local rank is the process's, so it is of use only if its rank is too. */
    bool is_launched = config->launcher.local_rank >= 0 && rank == config->rank;
    *bootstrap = (struct bw_bootstrap_config){
        .rank = rank,
        .ranks = ranks,
        .local_rank = is_launched ? config->launcher.local_rank : rank,
        .access = {.folder = config->socket_dir, .loopback_only = true},
    };
    BW_TRY(bw_crypto_start());
    bootstrap->access.space = bw_space_hash();
    return BYWAY_OK;
}

/* A host's own name often resolves to loopback there, and to something else on the other hosts. */
static bool means_loopback(const char *host, const struct bw_address_list *addresses)
{
    unsigned char address[16];
    return bw_address_list_is_local(addresses) &&
           (!strcmp(host, "localhost") || inet_pton(AF_INET, host, address) == 1 ||
            inet_pton(AF_INET6, host, address) == 1);
}

static bool is_here(const struct bw_address_list *addresses)
{
    for (unsigned i = 0; i < addresses->count; i++) {
        struct bw_address address = bw_ip_endpoint_address(&addresses->endpoints[i]);
        if (bw_socket_can_bind(&address) && !bw_interfaces_lack(&addresses->endpoints[i]))
            return true;
    }
    return false;
}

static byway_status add_own_addresses(const struct bw_config *config, int port,
                                      struct bw_bootstrap_config *bootstrap)
{
    bool loopback_only = false;
    BW_TRY(bw_interfaces_offer(&config->interfaces, NULL, &loopback_only, &bootstrap->addresses));
    for (unsigned i = 0; i < bootstrap->addresses.count; i++)
        bootstrap->addresses.endpoints[i].port = (uint16_t)port;
    return BYWAY_OK;
}

static byway_status fail_secret(const struct bw_bootstrap_config *bootstrap)
{
    return bw_fail(BYWAY_ERR_CONFIG,
                   "the ranks are to meet at %s from several hosts, which needs a secret: give "
                   "every rank the same BYWAY_SECRET or BYWAY_SECRET_FILE",
                   bootstrap->name);
}

/* With only a port to tell it from another job, a rank may use a local socket only where that leads
 * to the host which it names: another job's rank 0 may be on this host, or in the next container.
 */
static unsigned ways_to_other_roots(const struct bw_config *config, bool here, bool loopback)
{
    if (config->launcher.scope == BW_SCOPE_ALL || (config->root_host && loopback))
        return 0;
    return here ? BW_WAY_FOLDER : BW_WAY_FOLDER | BW_WAY_ABSTRACT;
}

static byway_status find_root(const struct bw_config *config, const char *host, int port,
                              struct bw_bootstrap_config *bootstrap)
{
    if (!host)
        return bw_fail(BYWAY_ERR_CONFIG, "BYWAY_ROOT is not set: give every rank the host:port at "
                                         "which rank 0 is to listen, or start with byway-run");
    snprintf(bootstrap->name, sizeof bootstrap->name, strchr(host, ':') ? "[%s]:%d" : "%s:%d", host,
             port);
    const char *comm_id = getenv("NCCL_COMM_ID");
    if (comm_id && !strcmp(comm_id, bootstrap->name))
        bw_text_append(bootstrap->name, sizeof bootstrap->name, " (NCCL_COMM_ID)");
    if (!config->secret && config->launcher.hosts == BW_HOSTS_SEVERAL)
        return fail_secret(bootstrap);
    BW_TRY(bw_address_list_resolve(&bootstrap->addresses, host, port,
                                   bw_after(config->timeouts.connect)));
    bool here = is_here(&bootstrap->addresses);
    bool loopback = means_loopback(host, &bootstrap->addresses);
    bootstrap->barred_ways = ways_to_other_roots(config, here, loopback);
    if (!config->secret) { /* no port is opened: its number only names a local socket */
        bootstrap->addresses.count = 0;
        return here ? BYWAY_OK : fail_secret(bootstrap);
    }
    bootstrap->access.loopback_only = loopback;
    if (bootstrap->rank || bootstrap->access.loopback_only)
        return BYWAY_OK;
    return add_own_addresses(config, port, bootstrap);
}

static byway_status choose_root(const struct bw_config *config,
                                struct bw_bootstrap_config *bootstrap)
{
    const struct bw_launcher *launcher = &config->launcher;
    uint64_t job = bw_hash(&launcher->job, sizeof launcher->job);
    int port = config->ports[0] ? config->ports[0] : FIRST_PORT + (int)(job / 2 % PORTS);
    port = config->root_host ? config->root_port : port;
    memcpy(bootstrap->addresses.token, &job, sizeof job);
    memcpy(bootstrap->addresses.token + sizeof job, &port, sizeof port);
    bootstrap->root = BW_ROOT_LAUNCHER;
    bootstrap->same_user_only = !config->secret;
    if (launcher->name && launcher->scope == BW_SCOPE_NONE && !config->root_host)
        return bw_fail(
            BYWAY_ERR_CONFIG,
            "BYWAY_ROOT is not set, and nothing that %s gave this rank tells its job from another: "
            "give every rank a host:port for rank 0 that no other job uses",
            launcher->name);
    if (config->root_host || launcher->hosts != BW_HOSTS_ONE)
        return find_root(config,
                         config->root_host ? config->root_host
                         : *launcher->root ? launcher->root
                                           : NULL,
                         port, bootstrap);
    bootstrap->barred_ways = ways_to_other_roots(config, true, false);
    snprintf(bootstrap->name, sizeof bootstrap->name, "the local socket of this %s job",
             launcher->name);
    return BYWAY_OK;
}

static byway_status meet_at_root(int rank, int ranks, const struct bw_config *config,
                                 struct bw_bootstrap_config *bootstrap)
{
    BW_TRY(begin(rank, ranks, config, bootstrap));
    if (config->secret)
        crypto_generichash(bootstrap->access.secret, sizeof bootstrap->access.secret,
                           (const unsigned char *)config->secret, strlen(config->secret), NULL, 0);
    return ranks == 1 ? BYWAY_OK : choose_root(config, bootstrap);
}

byway_status bw_bootstrap_config_from_environment(const struct bw_config *config,
                                                  struct bw_bootstrap_config *bootstrap)
{
    BW_TRY(bw_launcher_check(&config->launcher));
    if (config->rank < 0 || config->size < 0)
        return bw_fail(BYWAY_ERR_CONFIG,
                       "%s is not set: start the program with `byway-run -n N`, torchrun, mpirun "
                       "or srun, or pass an id or a store",
                       config->rank < 0 ? "BYWAY_RANK" : "BYWAY_SIZE");
    if (config->size > BW_RANKS_MAX)
        return bw_fail(BYWAY_ERR_CONFIG, "%s is %d, but a group has 1 to %d ranks",
                       config->launcher.size_variable, config->size, BW_RANKS_MAX);
    if (config->rank >= config->size)
        return bw_fail(BYWAY_ERR_CONFIG, "%s is %d, but must be below %s, %d",
                       config->launcher.rank_variable, config->rank, config->launcher.size_variable,
                       config->size);
    return meet_at_root(config->rank, config->size, config, bootstrap);
}

/* The address alone tells the job: its ranks may come from several launchers, or from none. */
static byway_status meet_at_address(const char *address, int rank, int ranks,
                                    const struct bw_config *config,
                                    struct bw_bootstrap_config *bootstrap)
{
    struct bw_config named = *config;
    named.launcher.job = 0;
    named.launcher.scope = BW_SCOPE_NONE;
    named.launcher.hosts = ranks == config->size ? config->launcher.hosts : BW_HOSTS_UNKNOWN;
    BW_TRY(bw_bootstrap_config_check(rank, ranks));
    BW_TRY(bw_parse_address(address, &named.root_host, &named.root_port));
    byway_status status = meet_at_root(rank, ranks, &named, bootstrap);
    free(named.root_host);
    return status;
}

byway_status bw_bootstrap_config_from_id(const byway_id *id, int rank, int ranks,
                                         const struct bw_config *config,
                                         struct bw_bootstrap_config *bootstrap)
{
    struct bw_id_contents contents;
    if (bw_id_address(id))
        return meet_at_address(bw_id_address(id), rank, ranks, config, bootstrap);
    BW_TRY(bw_id_read(id, &contents));
    BW_TRY(bw_bootstrap_config_check(rank, ranks));
    if (contents.tag && !rank)
        return bw_fail(BYWAY_ERR_ARGUMENT, "`rank` is 0, but the id is that of a group that is to "
                                           "grow, whose newcomers take the new numbers");
    BW_TRY(begin(rank, ranks, config, bootstrap));
    memcpy(bootstrap->access.secret, contents.secret, sizeof contents.secret);
    bootstrap->access.loopback_only = bw_address_list_is_local(&contents.addresses);
    bootstrap->root = contents.tag ? BW_ROOT_PARENT : BW_ROOT_ID;
    bootstrap->addresses = contents.addresses;
    bootstrap->tag = contents.tag;
    snprintf(bootstrap->name, sizeof bootstrap->name, "the id's address");
    return BYWAY_OK;
}
