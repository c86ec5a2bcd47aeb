#include "transport/link/plugin/library.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"
#include "config/values.h"

#define DEFAULT_FILE "libnccl-net.so"

/* Before version 11 a plug-in may be initialised only once. The lock is held meanwhile. */
static pthread_mutex_t libraries_lock = PTHREAD_MUTEX_INITIALIZER;
static struct bw_library *libraries;
static atomic_uint library_count; /* orders nothing */

/* The longest warning of this thread's latest call. The first may be about something that was
 * merely tried, and the last often says only that the call has failed. */
static _Thread_local char warning[160];

static void start_afresh(void)
{
    libraries_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, start_afresh);
}

unsigned bw_plugins_loaded(void)
{
    return atomic_load(&library_count);
}

/* A warning that matters comes with a failed call, whose error repeats it. */
static BW_PRINTF(5, 6) void take_log(int level, unsigned long subsystems, const char *file,
                                     int line, const char *format, ...)
{
    (void)subsystems, (void)file, (void)line;
    char text[BW_ERROR_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    text[strcspn(text, "\n")] = 0;
    if (level == BW_NCCL_LOG_WARN && strlen(text) > strlen(warning))
        bw_text_copy_printable(warning, sizeof warning, text);
    bw_log(level == BW_NCCL_LOG_WARN ? BW_LOG_INFO : BW_LOG_DEBUG, "plug-in: %s", text);
}

static int take_event(void **event, int type, void *parent, int64_t id, void *data)
{
    (void)event, (void)type, (void)parent, (void)id, (void)data;
    return 0;
}

static void count_call(struct bw_session *session)
{
    uint64_t calls = atomic_load_explicit(&session->calls, memory_order_relaxed);
    atomic_store_explicit(&session->calls, calls + 1, memory_order_release);
}

static void begin(struct bw_session *session, const char *call)
{
    *warning = 0;
    atomic_store_explicit(&session->call, call, memory_order_relaxed);
    count_call(session);
}

static byway_status end(struct bw_session *session, int result)
{
    count_call(session);
    if (!result)
        return BYWAY_OK;
    return bw_fail(BYWAY_ERR_SYSTEM, "%s() of the plug-in %s failed with error %d%s%s",
                   atomic_load(&session->call), session->library->name, result,
                   *warning ? ": " : "", warning);
}

/* `name` is what NCCL's interface calls the function. */
#define CALL(name, call) (begin(session, name), end(session, call))

static byway_status describe(struct bw_session *session, int index, struct bw_plugin_device *device)
{
    int version = session->library->version;
    struct bw_nccl_properties given;
    memset(&given, 0, sizeof given);
    BW_TRY(CALL("getProperties", session->library->net->properties(index, &given)));
    const struct bw_nccl_port *port = version >= 9   ? &given.v9.port
                                      : version == 8 ? &given.v8.port
                                                     : &given.v6;
    if (port->offload)
        return bw_fail(BYWAY_ERR_UNSUPPORTED,
                       "the plug-in %s needs NCCL's kernels to unpack what it receives",
                       session->library->name);
    *device = (struct bw_plugin_device){
        .memory_kinds = given.memory_kinds,
        .mb_per_s = port->megabits_per_s > 0 ? port->megabits_per_s / 8 : 0,
        .always_flush = version >= 9 && given.v9.always_flush,
    };
    bw_text_copy_printable(device->name, sizeof device->name, given.name ? given.name : "");
    char real[PATH_MAX];
    if (given.pci_path) {
        const char *path = realpath(given.pci_path, real) ? real : given.pci_path;
        if (!bw_parse_bus_id(basename(path), device->bus_id))
            *device->bus_id = 0;
    }
    return BYWAY_OK;
}

static byway_status initialise(struct bw_session *session, struct bw_library *library)
{
    static struct bw_nccl_config config = {-1};
    const struct bw_nccl_net *net = library->net;
    BW_TRY(CALL("init", library->version >= 11
                            ? net->init.v11(&library->context, 0, &config, take_log, take_event)
                        : library->version == 10 ? net->init.v10(take_log, take_event)
                                                 : net->init.v6(take_log)));
    BW_TRY(CALL("devices", net->devices(&library->device_count)));
    if (library->device_count <= 0)
        return bw_fail(BYWAY_ERR_NO_DEVICE, "the plug-in %s has no device", library->name);
    library->devices = calloc(library->device_count, sizeof *library->devices);
    if (!library->devices)
        return bw_fail_memory();
    for (int i = 0; i < library->device_count; i++)
        BW_TRY(describe(session, i, &library->devices[i]));
    return BYWAY_OK;
}

/* With the list's lock. */
static byway_status take(struct bw_session *session, const struct bw_nccl_net *net, int version)
{
    struct bw_library *library = libraries;
    while (library && library->net != net)
        library = library->next;
    if (!library) {
        if (!(library = malloc(sizeof *library)))
            return bw_fail_memory();
        *library =
            (struct bw_library){libraries, net, version, .most_requests = version == 6 ? 8 : 32};
        bw_text_copy_printable(library->name, sizeof library->name, net->name);
        session->library = libraries = library;
        library->status = initialise(session, library);
        bw_text_copy(library->failure, sizeof library->failure, byway_last_error());
        atomic_fetch_add(&library_count, 1);
    }
    session->library = library;
    return library->status == BYWAY_OK ? BYWAY_OK
                                       : bw_fail(library->status, "%s", library->failure);
}

/* BYWAY_ERR_NO_DEVICE: the file is not there, as against one that it needs. */
static byway_status open_file(struct bw_session *session, const char *file, void **handle)
{
    begin(session, "dlopen");
    *handle = dlopen(strcasecmp(file, "STATIC_PLUGIN") ? file : NULL, RTLD_NOW | RTLD_LOCAL);
    count_call(session);
    if (*handle)
        return BYWAY_OK;
    const char *error = dlerror();
    bool absent = !strncmp(error, file, strlen(file)) && strstr(error, strerror(ENOENT));
    return bw_fail(absent ? BYWAY_ERR_NO_DEVICE : BYWAY_ERR_SYSTEM,
                   "the plug-in cannot be loaded: %s", error);
}

static byway_status open_one(struct bw_session *session, const char *name, const char *wanted)
{
    char text[PATH_MAX];
    void *handle;
    byway_status status = open_file(session, name, &handle);
    if (status == BYWAY_ERR_NO_DEVICE && !strchr(name, '/') && !strstr(name, ".so")) {
        snprintf(text, sizeof text, "libnccl-net-%s.so", name);
        status = open_file(session, text, &handle);
    }
    BW_TRY(status);
    for (int version = BW_NCCL_NEWEST; version >= BW_NCCL_OLDEST; version--) {
        snprintf(text, sizeof text, "ncclNetPlugin_v%d", version);
        const struct bw_nccl_net *net = dlsym(handle, text);
        if (!net || !net->name)
            continue;
        if (wanted && strcasecmp(wanted, net->name) != 0)
            return bw_fail(BYWAY_ERR_CONFIG, "NCCL_NET is %s, but the plug-in is named %s", wanted,
                           net->name);
        begin(session, "init"); /* which another thread may be in */
        pthread_mutex_lock(&libraries_lock);
        count_call(session);
        status = take(session, net, version);
        pthread_mutex_unlock(&libraries_lock);
        return status;
    }
    return bw_fail(BYWAY_ERR_UNSUPPORTED,
                   "the plug-in %s has none of versions %d to %d of NCCL's interface", name,
                   BW_NCCL_OLDEST, BW_NCCL_NEWEST);
}

byway_status bw_session_open(struct bw_session *session, const char *list, const char *wanted)
{
    if (!list)
        return open_one(session, DEFAULT_FILE, wanted);
    char name[PATH_MAX];
    bw_error_set("NCCL_NET_PLUGIN names no plug-in");
    for (size_t length; *list; list += length + (list[length] == ',')) {
        length = strcspn(list, ",");
        snprintf(name, sizeof name, "%.*s", (int)length, list);
        if (length && open_one(session, name, wanted) == BYWAY_OK)
            return BYWAY_OK;
    }
    return BYWAY_ERR_CONFIG;
}

byway_status bw_session_listen(struct bw_session *session, void *handle, void **listener)
{
    const struct bw_library *library = session->library;
    const struct bw_nccl_net *net = library->net;
    return CALL("listen", library->version >= 11
                              ? net->listen.v11(library->context, session->device, handle, listener)
                              : net->listen.v6(session->device, handle, listener));
}

byway_status bw_session_connect(struct bw_session *session, void *handle, void **comm)
{
    const struct bw_nccl_net *net = session->library->net;
    int version = session->library->version, device = session->device;
    void *offload = NULL;
    return CALL("connect",
                version >= 11
                    ? net->connect.v11(session->library->context, device, handle, comm, &offload)
                : version == 10
                    ? net->connect.v10(device, &(struct bw_nccl_config){-1}, handle, comm, &offload)
                : version >= 7 ? net->connect.v7(device, handle, comm, &offload)
                               : net->connect.v6(device, handle, comm));
}

byway_status bw_session_accept(struct bw_session *session, void *listener, void **comm)
{
    const struct bw_nccl_net *net = session->library->net;
    void *offload = NULL;
    return CALL("accept", session->library->version >= 7 ? net->accept.v7(listener, comm, &offload)
                                                         : net->accept.v6(listener, comm));
}

/* Plug-ins round the address down to a page, but not the offset. */
byway_status bw_session_register(struct bw_session *session, void *comm,
                                 const struct bw_region *region, const struct bw_dmabuf *dmabuf,
                                 void **key)
{
    const struct bw_nccl_net *net = session->library->net;
    int kind = region->on_device ? BW_NCCL_DEVICE : BW_NCCL_HOST;
    size_t page = sysconf(_SC_PAGESIZE), lead = (uintptr_t)region->address % page;
    if (dmabuf)
        return CALL("regMrDmaBuf",
                    net->register_dmabuf(comm, region->address - lead,
                                         bw_round_up(lead + region->bytes, page), kind,
                                         dmabuf->offset - lead, dmabuf->fd, key));
    if (session->library->version >= 8)
        return CALL("regMr",
                    net->register_memory.v8(comm, region->address, region->bytes, kind, key));
    if (region->bytes > INT_MAX)
        return bw_fail(BYWAY_ERR_UNSUPPORTED, "the plug-in %s registers less than 2 GiB at once",
                       session->library->name);
    return CALL("regMr",
                net->register_memory.v6(comm, region->address, (int)region->bytes, kind, key));
}

void bw_session_deregister(struct bw_session *session, void *comm, void *key)
{
    CALL("deregMr", session->library->net->deregister(comm, key));
}

byway_status bw_session_send(struct bw_session *session, void *comm, void *address, int bytes,
                             void *key, void **request)
{
    const struct bw_nccl_net *net = session->library->net;
    int version = session->library->version;
    *request = NULL;
    return CALL("isend", version >= 10  ? net->send.v10(comm, address, bytes, 0, key, NULL, request)
                         : version == 9 ? net->send.v9(comm, address, bytes, 0, key, request)
                                        : net->send.v6(comm, address, bytes, 0, key, request));
}

byway_status bw_session_receive(struct bw_session *session, void *comm, void *address, int bytes,
                                void *key, void **request)
{
    const struct bw_nccl_net *net = session->library->net;
    int version = session->library->version, tag = 0;
    size_t wide = bytes;
    void *event = NULL;
    *request = NULL; /* 1 would allow the plug-in to report the bytes before they are there */
    return CALL("irecv",
                version >= 10
                    ? net->receive.v10(comm, 1, &address, &wide, &tag, &key, &event, request)
                : version == 9 ? net->receive.v9(comm, 1, &address, &wide, &tag, &key, request)
                               : net->receive.v6(comm, 1, &address, &bytes, &tag, &key, request));
}

byway_status bw_session_flush(struct bw_session *session, void *comm, void *address, int bytes,
                              void *key, void **request)
{
    *request = NULL;
    return CALL("iflush", session->library->net->flush(comm, 1, &address, &bytes, &key, request));
}

byway_status bw_session_test(struct bw_session *session, void *request, bool *done, int *bytes)
{
    int flag = 0;
    byway_status status = CALL("test", session->library->net->test(request, &flag, bytes));
    *done = flag;
    return status;
}

void bw_session_close(struct bw_session *session, void *comm, bool sends)
{
    const struct bw_nccl_net *net = session->library->net;
    CALL(sends ? "closeSend" : "closeRecv", (sends ? net->close_send : net->close_receive)(comm));
}

void bw_session_close_listener(struct bw_session *session, void *listener)
{
    CALL("closeListen", session->library->net->close_listener(listener));
}
