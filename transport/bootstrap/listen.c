#include "transport/bootstrap/listen.h"

#include <dirent.h>
#include <errno.h>
#include <sodium.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#include "base/status.h"

/* In a folder on a network file system, the live sockets of other hosts look abandoned too. */
#define ABANDONED_AFTER ((time_t)24 * 3600)

static int listen_on(const struct bw_ip_endpoint *endpoint)
{
    struct bw_address address = bw_ip_endpoint_address(endpoint);
    return bw_socket_listen(&address);
}

/* From a random port on, so that the ranks of a host do not all try the same ones. The lowest is
 * kept for the root of a launcher's job. */
static int listen_within(const struct bw_config *config, struct bw_ip_endpoint *endpoint)
{
    int lowest = config->ports[0] + (config->ports[0] < config->ports[1]);
    uint32_t count = config->ports[1] - lowest + 1;
    uint32_t first = randombytes_uniform(count);
    int fd = -1;
    errno = EADDRINUSE;
    for (uint32_t i = 0; i < count && fd < 0 && errno == EADDRINUSE; i++) {
        endpoint->port = (uint16_t)(lowest + (first + i) % count);
        fd = listen_on(endpoint);
    }
    return fd;
}

byway_status bw_listen_tcp(const struct bw_config *config, struct bw_ip_endpoint *endpoint, int *fd)
{
    char text[BW_IP_ENDPOINT_TEXT];
    bool in_range = !endpoint->port && config->ports[0];
    *fd = in_range ? listen_within(config, endpoint) : listen_on(endpoint);
    if (*fd >= 0) {
        bw_ip_endpoint_of(*fd, endpoint);
        return BYWAY_OK;
    }
    if (errno == EADDRNOTAVAIL || errno == EAFNOSUPPORT)
        return BYWAY_OK;
    if (in_range && errno == EADDRINUSE)
        return bw_fail(BYWAY_ERR_CONFIG,
                       "every port of BYWAY_PORTS=%d-%d is in use; a host needs one for each "
                       "process, one for each id, and one more",
                       config->ports[0], config->ports[1]);
    int error = errno;
    bw_ip_endpoint_text(endpoint, text);
    errno = error;
    return bw_fail_errno("cannot listen at %s%s", text, in_range ? ", a port of BYWAY_PORTS" : "");
}

static const char *path_of(const struct bw_address *address)
{
    return ((const struct sockaddr_un *)&address->storage)->sun_path;
}

static bool is_abandoned(const struct sockaddr_un *address)
{
    struct stat file;
    if (lstat(address->sun_path, &file) || !S_ISSOCK(file.st_mode) || file.st_uid != geteuid() ||
        time(NULL) - file.st_mtime < ABANDONED_AFTER)
        return false;
    /* A listener is not disturbed by a socket of the wrong type, and answers EPROTOTYPE. */
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return false;
    bool refused =
        connect(fd, (const struct sockaddr *)address, sizeof *address) && errno == ECONNREFUSED;
    close(fd);
    return refused;
}

/* A rank that is killed during set-up leaves a file whose name is never used again. */
static void sweep_once(const char *path)
{
    static atomic_flag swept = ATOMIC_FLAG_INIT;
    DIR *folder = atomic_flag_test_and_set(&swept) ? NULL : opendir(path);
    if (!folder)
        return;
    for (struct dirent *entry; (entry = readdir(folder));) {
        struct sockaddr_un address = {AF_UNIX};
        const char *name = entry->d_name;
        if (strncmp(name, "byway-", 6) != 0 || strspn(name + 6, "0123456789abcdef") != 16 ||
            name[22])
            continue;
        snprintf(address.sun_path, sizeof address.sun_path, "%s/%s", path, name);
        if (is_abandoned(&address))
            unlink(address.sun_path);
    }
    closedir(folder);
}

byway_status bw_listen_local(const struct bw_address_list *addresses, const char *folder, int *fd)
{
    struct bw_address address;
    BW_TRY(bw_address_list_local(addresses, folder, &address));
    if (folder)
        sweep_once(folder);
    *fd = bw_socket_listen(&address);
    if (*fd < 0 && errno == EADDRINUSE && folder) {
        /* A job that was killed during set-up leaves its file, with nobody behind it. */
        *fd = bw_socket_connect(&address);
        if (*fd < 0 && errno == ECONNREFUSED)
            unlink(path_of(&address));
        bw_socket_close(fd);
        *fd = bw_socket_listen(&address);
    }
    if (*fd < 0 && folder)
        return bw_fail_errno("cannot listen at %s, in BYWAY_SOCKET_DIR", path_of(&address));
    return *fd < 0 ? bw_fail_errno("cannot listen at a local socket") : BYWAY_OK;
}

void bw_listen_unlink(const struct bw_address_list *addresses, const char *folder)
{
    struct bw_address address;
    if (bw_address_list_local(addresses, folder, &address) == BYWAY_OK)
        unlink(path_of(&address));
}
