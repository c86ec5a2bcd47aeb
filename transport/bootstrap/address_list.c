#include "transport/bootstrap/address_list.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <inttypes.h>
#include <netdb.h>
#include <sodium.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/log.h"
#include "base/status.h"

/* A mistyped name looks like a late one, so the user is told of it after this long. */
#define NAME_IS_LATE (5 * BW_SECOND)

uint64_t bw_hash(const void *bytes, size_t count)
{
    uint64_t digest[2];
    crypto_generichash((unsigned char *)digest, sizeof digest, bytes, count, NULL, 0);
    return digest[0] | 1;
}

uint64_t bw_boot_hash(void)
{
    char id[64];
    int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return 0;
    ssize_t length = read(fd, id, sizeof id);
    close(fd);
    return length > 0 ? bw_hash(id, length) : 0;
}

uint64_t bw_space_hash(void)
{
    struct stat space;
    uint64_t boot = bw_boot_hash();
    if (!boot || stat("/proc/thread-self/ns/net", &space))
        return 0;
    return bw_hash((uint64_t[]){boot, space.st_ino}, 2 * sizeof(uint64_t));
}

void bw_address_list_make(struct bw_address_list *addresses)
{
    memset(addresses, 0, sizeof *addresses);
    randombytes_buf(addresses->token, BW_TOKEN_PREFIX);
    addresses->space = bw_space_hash();
}

void bw_address_list_sanitize(struct bw_address_list *addresses)
{
    addresses->count = bw_min(addresses->count, BW_IP_ENDPOINTS);
    for (unsigned i = 0; i < addresses->count; i++)
        addresses->endpoints[i].length = addresses->endpoints[i].length == 4 ? 4 : 16;
}

bool bw_address_list_is_local(const struct bw_address_list *addresses)
{
    for (unsigned i = 0; i < addresses->count; i++)
        if (!bw_ip_endpoint_is_loopback(&addresses->endpoints[i]))
            return false;
    return true;
}

void bw_address_list_add(struct bw_address_list *addresses, const struct bw_ip_endpoint *endpoint)
{
    for (unsigned i = 0; i < addresses->count; i++)
        if (bw_ip_endpoint_same_host(&addresses->endpoints[i], endpoint))
            return;
    if (addresses->count < BW_IP_ENDPOINTS)
        addresses->endpoints[addresses->count++] = *endpoint;
}

static byway_status look_up(const char *host, bw_time deadline, struct addrinfo **found)
{
    bw_time warn_at = bw_after(NAME_IS_LATE);
    for (bw_time pause = 20 * BW_MS;; pause = bw_earlier(2 * pause, BW_SECOND)) {
        int error = getaddrinfo(host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, found);
        if (!error)
            return BYWAY_OK;
        if (bw_now() >= deadline)
            return bw_fail(BYWAY_ERR_CONFIG,
                           "cannot find the host '%s' before the `connect` deadline: %s", host,
                           gai_strerror(error));
        bool warns = bw_now() >= warn_at;
        warn_at = warns ? INT64_MAX : warn_at;
        bw_log(warns ? BW_LOG_WARN : BW_LOG_DEBUG,
               "cannot find rank 0's host '%s' yet, and will keep trying: %s", host,
               gai_strerror(error));
        bw_wait_fds(NULL, 0, bw_earlier(bw_after(pause), deadline));
    }
}

byway_status bw_address_list_resolve(struct bw_address_list *addresses, const char *host, int port,
                                     bw_time deadline)
{
    struct addrinfo *found;
    BW_TRY(look_up(host, deadline, &found));
    for (const struct addrinfo *at = found; at; at = at->ai_next) {
        struct bw_ip_endpoint endpoint;
        if (!bw_ip_endpoint_from(at->ai_addr, &endpoint))
            continue;
        endpoint.port = (uint16_t)port;
        bw_address_list_add(addresses, &endpoint);
    }
    freeaddrinfo(found);
    return BYWAY_OK;
}

byway_status bw_address_list_local(const struct bw_address_list *addresses, const char *folder,
                                   struct bw_address *address)
{
    struct sockaddr_un *local = (struct sockaddr_un *)&address->storage;
    unsigned char prefix[BW_TOKEN_BYTES] = {0};
    memcpy(prefix, addresses->token, BW_TOKEN_PREFIX);
    /* Anybody can list these names, and the token may be the job's only secret. */
    uint64_t name = bw_hash(prefix, sizeof prefix);
    *address = (struct bw_address){.length = sizeof *local};
    local->sun_family = AF_UNIX;
    if (!folder) {
        int length =
            snprintf(local->sun_path + 1, sizeof local->sun_path - 1, "byway-%016" PRIx64, name);
        address->length = offsetof(struct sockaddr_un, sun_path) + 1 + length;
        return BYWAY_OK;
    }
    size_t length =
        snprintf(local->sun_path, sizeof local->sun_path, "%s/byway-%016" PRIx64, folder, name);
    if (length >= sizeof local->sun_path)
        return bw_fail(BYWAY_ERR_CONFIG,
                       "BYWAY_SOCKET_DIR=%s is %zu bytes too long for a socket's address", folder,
                       length + 1 - sizeof local->sun_path);
    return BYWAY_OK;
}

bool bw_ip_endpoint_from(const struct sockaddr *address, struct bw_ip_endpoint *endpoint)
{
    memset(endpoint, 0, sizeof *endpoint);
    if (address->sa_family == AF_INET) {
        const struct sockaddr_in *four = (const struct sockaddr_in *)address;
        endpoint->length = sizeof four->sin_addr;
        endpoint->port = ntohs(four->sin_port);
        memcpy(endpoint->address, &four->sin_addr, endpoint->length);
        return true;
    }
    const struct sockaddr_in6 *six = (const struct sockaddr_in6 *)address;
    if (address->sa_family != AF_INET6 || IN6_IS_ADDR_LINKLOCAL(&six->sin6_addr))
        return false;
    endpoint->length = sizeof six->sin6_addr;
    endpoint->port = ntohs(six->sin6_port);
    memcpy(endpoint->address, &six->sin6_addr, endpoint->length);
    return true;
}

struct bw_address bw_ip_endpoint_address(const struct bw_ip_endpoint *endpoint)
{
    struct sockaddr_in four = {.sin_family = AF_INET, .sin_port = htons(endpoint->port)};
    struct sockaddr_in6 six = {.sin6_family = AF_INET6, .sin6_port = htons(endpoint->port)};
    bool is_four = endpoint->length == sizeof four.sin_addr;
    struct bw_address address = {.length = is_four ? sizeof four : sizeof six};
    memcpy(&four.sin_addr, endpoint->address, sizeof four.sin_addr);
    memcpy(&six.sin6_addr, endpoint->address, sizeof six.sin6_addr);
    memcpy(&address.storage, is_four ? (void *)&four : (void *)&six, address.length);
    return address;
}

bool bw_ip_endpoint_is_loopback(const struct bw_ip_endpoint *endpoint)
{
    if (endpoint->length == 4)
        return endpoint->address[0] == IN_LOOPBACKNET;
    return !memcmp(endpoint->address, &in6addr_loopback, sizeof in6addr_loopback);
}

bool bw_ip_endpoint_same_host(const struct bw_ip_endpoint *a, const struct bw_ip_endpoint *b)
{
    return a->length == b->length && !memcmp(a->address, b->address, a->length);
}

const char *bw_ip_endpoint_text(const struct bw_ip_endpoint *endpoint,
                                char text[BW_IP_ENDPOINT_TEXT])
{
    char host[INET6_ADDRSTRLEN] = "";
    bool is_four = endpoint->length == 4;
    inet_ntop(is_four ? AF_INET : AF_INET6, endpoint->address, host, sizeof host);
    snprintf(text, BW_IP_ENDPOINT_TEXT, is_four ? "%s:%d" : "[%s]:%d", host, endpoint->port);
    return text;
}

bool bw_ip_endpoint_of(int fd, struct bw_ip_endpoint *endpoint)
{
    struct bw_address own = {.length = sizeof own.storage};
    return getsockname(fd, (struct sockaddr *)&own.storage, &own.length) == 0 &&
           bw_ip_endpoint_from((const struct sockaddr *)&own.storage, endpoint);
}
