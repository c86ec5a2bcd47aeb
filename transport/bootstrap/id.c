#include "transport/bootstrap/id.h"

#include <sodium.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "config/values.h"
#include "transport/bootstrap/interfaces.h"
#include "transport/bootstrap/listener.h"

static const char id_magic[4] = "BYW1";
static const char address_magic[4] = "BYWa"; /* an address follows, as text */
static const char failure_magic[4] = "BYWx";

struct id_fields {
    char magic[sizeof id_magic];
    unsigned char secret[BW_SECRET_BYTES];
    unsigned char token[BW_TOKEN_BYTES];
    unsigned char tag[8];
    unsigned char space[8];
    unsigned char endpoints[76]; /* each is its length, its port and its address */
};

/* In a store, in place of the id. */
struct id_failure {
    char magic[sizeof failure_magic];
    char text[sizeof(byway_id) - sizeof failure_magic];
};

_Static_assert(sizeof(struct id_fields) == sizeof(byway_id), "an id must fit its public form");

void bw_id_write(const struct bw_id_contents *contents, byway_id *id)
{
    const struct bw_address_list *addresses = &contents->addresses;
    struct id_fields fields = {0};
    memcpy(fields.magic, id_magic, sizeof id_magic);
    memcpy(fields.secret, contents->secret, sizeof fields.secret);
    memcpy(fields.token, addresses->token, sizeof fields.token);
    memcpy(fields.tag, &contents->tag, sizeof fields.tag);
    memcpy(fields.space, &addresses->space, sizeof fields.space);
    for (size_t i = 0, at = 0; i < addresses->count; i++) {
        const struct bw_ip_endpoint *endpoint = &addresses->endpoints[i];
        if (at + 3 + endpoint->length > sizeof fields.endpoints)
            continue;
        fields.endpoints[at] = endpoint->length;
        memcpy(&fields.endpoints[at + 1], &endpoint->port, 2);
        memcpy(&fields.endpoints[at + 3], endpoint->address, endpoint->length);
        at += 3 + endpoint->length;
    }
    memcpy(id, &fields, sizeof fields);
}

byway_status bw_id_read(const byway_id *id, struct bw_id_contents *contents)
{
    struct id_fields fields;
    struct bw_address_list *addresses = &contents->addresses;
    memcpy(&fields, id, sizeof fields);
    if (memcmp(fields.magic, id_magic, sizeof id_magic) != 0)
        return bw_fail(BYWAY_ERR_ARGUMENT, "the id did not come from byway_id_create()");
    memset(contents, 0, sizeof *contents);
    memcpy(contents->secret, fields.secret, sizeof fields.secret);
    memcpy(addresses->token, fields.token, sizeof fields.token);
    memcpy(&contents->tag, fields.tag, sizeof fields.tag);
    memcpy(&addresses->space, fields.space, sizeof fields.space);
    for (size_t at = 0; at < sizeof fields.endpoints && fields.endpoints[at];) {
        struct bw_ip_endpoint endpoint = {.length = fields.endpoints[at]};
        if ((endpoint.length != 4 && endpoint.length != 16) ||
            at + 3 + endpoint.length > sizeof fields.endpoints)
            return bw_fail(BYWAY_ERR_ARGUMENT, "the id has been damaged since byway_id_create()");
        memcpy(&endpoint.port, &fields.endpoints[at + 1], 2);
        memcpy(endpoint.address, &fields.endpoints[at + 3], endpoint.length);
        bw_address_list_add(addresses, &endpoint);
        at += 3 + endpoint.length;
    }
    return BYWAY_OK;
}

byway_status bw_id_create(const struct bw_config *config, struct bw_listener **own, byway_id *id)
{
    bool loopback_only = own != NULL;
    struct bw_id_contents contents = {0};
    struct bw_access access = {.folder = config->socket_dir};
    BW_TRY(bw_crypto_start());
    randombytes_buf(access.secret, sizeof access.secret);
    memcpy(contents.secret, access.secret, sizeof access.secret);
    bw_address_list_make(&contents.addresses);
    BW_TRY(bw_interfaces_offer(&config->interfaces, NULL, &loopback_only, &contents.addresses));
    BW_TRY(bw_listener_open(&(struct bw_listener_options){&access, config, .serves_once = true},
                            &contents.addresses, own));
    bw_id_write(&contents, id);
    return BYWAY_OK;
}

byway_status byway_id_create(byway_id *id)
{
    struct bw_config *config;
    if (!id)
        return bw_fail(BYWAY_ERR_ARGUMENT, "byway_id_create: `id` is NULL");
    BW_TRY(bw_config_load(NULL, &config));
    byway_status status = bw_id_create(config, NULL, id);
    bw_config_free(config);
    return status;
}

byway_status byway_id_at(const char *address, byway_id *id)
{
    char *host;
    int port;
    if (!address || !id)
        return bw_fail(BYWAY_ERR_ARGUMENT, "byway_id_at: `%s` is NULL", id ? "address" : "id");
    size_t room = sizeof id->bytes - sizeof address_magic;
    if (strlen(address) >= room)
        return bw_fail(BYWAY_ERR_ARGUMENT, "an id holds an address of at most %zu bytes", room - 1);
    if (bw_parse_address(address, &host, &port) != BYWAY_OK)
        return bw_fail(BYWAY_ERR_ARGUMENT, "'%s' is not an address: %s", address,
                       byway_last_error());
    free(host);
    memset(id, 0, sizeof *id);
    memcpy(id->bytes, address_magic, sizeof address_magic);
    bw_text_copy((char *)id->bytes + sizeof address_magic, room, address);
    return BYWAY_OK;
}

const char *bw_id_address(const byway_id *id)
{
    if (memcmp(id->bytes, address_magic, sizeof address_magic) != 0 ||
        id->bytes[sizeof id->bytes - 1])
        return NULL;
    return (const char *)id->bytes + sizeof address_magic;
}

static byway_status gather_id(const byway_store *store, int ranks, byway_id *id)
{
    byway_id *all = calloc(ranks, sizeof *all);
    if (!all)
        return bw_fail_memory();
    int result = store->all_gather(store->context, id, all, sizeof *id);
    *id = all[0];
    free(all);
    return result ? bw_fail(BYWAY_ERR_PEER, "the store's `all_gather` returned %d", result)
                  : BYWAY_OK;
}

static byway_status pass_id(const byway_store *store, const struct bw_config *config, int rank,
                            int ranks, byway_id *id)
{
    const char *key = store->key ? store->key : "byway";
    if (store->all_gather)
        return gather_id(store, ranks, id);
    if (rank && !config)
        return BYWAY_OK;
    int result =
        rank ? store->get(store->context, key, id, sizeof *id, bw_seconds(config->timeouts.connect))
             : store->set(store->context, key, id, sizeof *id);
    if (result)
        return bw_fail(BYWAY_ERR_PEER, "rank %d: the store's `%s` of '%.200s' returned %d", rank,
                       rank ? "get" : "set", key, result);
    return BYWAY_OK;
}

byway_status bw_id_share(const byway_store *store, const struct bw_config *config, int rank,
                         int ranks, byway_status so_far, byway_id *id)
{
    struct bw_notice own;
    struct id_failure id_failure = {0};
    memset(id, 0, sizeof *id);
    bw_notice_fill(&own, so_far == BYWAY_OK && !rank ? bw_id_create(config, NULL, id) : so_far);
    if (own.status != BYWAY_OK) {
        memcpy(id_failure.magic, failure_magic, sizeof failure_magic);
        bw_text_copy(id_failure.text, sizeof id_failure.text, own.text);
        memcpy(id, &id_failure, sizeof id_failure);
    }
    byway_status passed = pass_id(store, config, rank, ranks, id);
    BW_TRY(bw_notice_raise(&own));
    BW_TRY(passed);
    memcpy(&id_failure, id, sizeof id_failure);
    if (!memcmp(id_failure.magic, failure_magic, sizeof failure_magic))
        return bw_fail(BYWAY_ERR_PEER, "rank 0 could not start the group: %.*s",
                       (int)sizeof id_failure.text, id_failure.text);
    return BYWAY_OK;
}
