#include "tests/plugin/net.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/util.h"
#include "transport/link/plugin/abi.h"

#define EXPORT __attribute__((visibility("default")))
#define RULE(condition) ((condition) ? (void)0 : broken(#condition))
#define TRY(call)         \
    do {                  \
        if (call)         \
            return ERROR; \
    } while (0)

#define ERROR 2
#define REQUESTS 32
#define RING (512 * BW_KIB)

EXPORT struct test_net test_net;

/* One direction between two comms. A message crosses only once its receive is posted. */
struct wire {
    atomic_bool connected;
    _Atomic uint64_t receives;
    _Atomic uint64_t sends;
    uint64_t sizes[2 * REQUESTS];
    _Atomic uint64_t written;
    _Atomic uint64_t read;
    char ring[RING];
};

struct handle {
    pid_t pid;
    int fd;
    int tries;
};

struct listener {
    int fd;
    struct wire *wire;
};

struct key {
    struct comm *comm;
    char *address;
    size_t bytes;
    char *view; /* of device memory */
};

/* What arrives for device memory waits here for a flush. */
struct late_write {
    struct late_write *next;
    char *to;
    size_t bytes;
    char data[];
};

struct request {
    struct comm *comm;
    bool pending;
    bool on_device;
    char *memory;
    size_t bytes;
    size_t moved;
    struct late_write *late;
};

struct comm {
    struct wire *wire;
    bool sends;
    unsigned keys;
    uint64_t tries;
    uint64_t posted;
    uint64_t crossed;
    unsigned pending;
    struct request requests[REQUESTS];
    struct request flush;
    struct late_write *late, **late_end;
};

static bw_nccl_logger *logger;
static int version = BW_NCCL_NEWEST;
static atomic_bool shut_down;
static char context;
static char pci_paths[8][48];
static int device_count = 1;

static _Noreturn void broken(const char *rule)
{
    fprintf(stderr, "the test plug-in's caller broke a rule: %s\n", rule);
    abort();
}

static void *allocate(size_t bytes)
{
    void *memory = calloc(1, bytes);
    RULE(memory);
    return memory;
}

static bool has_fault(const char *kind, const char *call)
{
    const char *fault = test_net.fault;
    return fault && !strncmp(fault, kind, strlen(kind)) && !strcmp(fault + strlen(kind), call);
}

/* Starts every function. */
static int enter(const char *call)
{
    static _Thread_local char thread[16];
    if (!*thread)
        pthread_getname_np(pthread_self(), thread, sizeof thread);
    RULE(!strcmp(thread, "byway-plugin") && !shut_down);
    test_net.calls++;
    test_net.blocked += has_fault("block:", call);
    while (has_fault("block:", call))
        usleep(10000);
    if (!has_fault("fail:", call))
        return 0;
    logger(BW_NCCL_LOG_WARN, 0, __FILE__, __LINE__, "trying");
    logger(BW_NCCL_LOG_WARN, 0, __FILE__, __LINE__, "told to fail in %s", call);
    logger(BW_NCCL_LOG_WARN, 0, __FILE__, __LINE__, "giving up");
    return ERROR;
}

static void shut(void)
{
    shut_down = true;
}

static int init_v6(bw_nccl_logger *given)
{
    RULE(!logger);
    logger = given;
    atexit(shut);
    const char *list = getenv("TEST_PLUGIN_DEVICES");
    for (int i = 0; list && *list; device_count = ++i) {
        int length = (int)strcspn(list, ",");
        snprintf(pci_paths[i], sizeof *pci_paths, "/sys/devices/pci0000:00/%.*s", length, list);
        list += length + (list[length] != 0);
    }
    return enter("init");
}

static int count_devices(int *count)
{
    *count = has_fault("no-device", "") ? 0 : device_count;
    return enter("devices");
}

static int describe(int device, struct bw_nccl_properties *properties)
{
    struct bw_nccl_port port = {.megabits_per_s = 100000, .offload = has_fault("offload", "")};
    properties->name = "test0";
    properties->pci_path = *pci_paths[device] ? pci_paths[device] : NULL;
    properties->memory_kinds = BW_NCCL_HOST | (has_fault("host-only", "") ? 0 : BW_NCCL_DEVICE) |
                               (has_fault("no-dmabuf", "") ? 0 : BW_NCCL_DMABUF);
    *(version >= 9   ? &properties->v9.port
      : version == 8 ? &properties->v8.port
                     : &properties->v6) = port;
    return enter("getProperties");
}

static void *map(int fd, size_t bytes, off_t offset)
{
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, offset);
    RULE(memory != MAP_FAILED);
    return memory;
}

static int listen_v6(int device, void *handle, void **made)
{
    TRY(enter("listen"));
    struct listener *listener = *made = allocate(sizeof *listener);
    listener->fd = memfd_create("test plug-in", MFD_CLOEXEC);
    RULE(!ftruncate(listener->fd, sizeof(struct wire)));
    listener->wire = map(listener->fd, sizeof(struct wire), 0);
    *(struct handle *)handle = (struct handle){getpid(), listener->fd};
    test_net.device = device;
    return 0;
}

static struct comm *make_comm(struct wire *wire, bool sends)
{
    struct comm *comm = allocate(sizeof *comm);
    *comm = (struct comm){wire, sends, .flush.comm = comm, .late_end = &comm->late};
    test_net.comms++;
    return comm;
}

static int connect_v6(int device, void *given, void **comm)
{
    struct handle *handle = given;
    char path[64];
    RULE(device < device_count);
    TRY(enter("connect"));
    if (!handle->tries++)
        return 0;
    snprintf(path, sizeof path, "/proc/%d/fd/%d", (int)handle->pid, handle->fd);
    char target[64] = "";
    TRY(readlink(path, target, sizeof target - 1) < 0 || !strstr(target, "test plug-in"));
    int fd = open(path, O_RDWR | O_CLOEXEC);
    TRY(fd < 0);
    struct wire *wire = map(fd, sizeof *wire, 0);
    close(fd);
    wire->connected = true;
    *comm = make_comm(wire, true);
    return 0;
}

static int accept_v6(void *given, void **comm)
{
    struct listener *listener = given;
    TRY(enter("accept"));
    if (listener->wire->connected) {
        *comm = make_comm(listener->wire, false);
        listener->wire = NULL;
    }
    return 0;
}

static int close_listener(void *given)
{
    struct listener *listener = given;
    enter("closeListen");
    if (listener->wire)
        munmap(listener->wire, sizeof(struct wire));
    close(listener->fd);
    free(listener);
    return 0;
}

static int make_key(struct comm *comm, void *address, size_t bytes, char *view, void **made)
{
    struct key *key = *made = allocate(sizeof *key);
    *key = (struct key){comm, address, bytes, view};
    comm->keys++;
    test_net.keys++;
    return 0;
}

/* The simulator's descriptor is positioned where its range starts. */
static int register_dmabuf(void *comm, void *address, size_t bytes, int kind, uint64_t offset,
                           int fd, void **key)
{
    RULE(kind == BW_NCCL_DEVICE && ((uintptr_t)address | bytes | offset) % getpagesize() == 0);
    TRY(enter("regMrDmaBuf") || enter("device"));
    return make_key(comm, address, bytes, map(fd, bytes, lseek(fd, 0, SEEK_CUR) + (off_t)offset),
                    key);
}

/* The simulated driver exports only on a thread whose context is current. */
static int register_v8(void *comm, void *address, size_t bytes, int kind, void **key)
{
    TRY(enter("regMr"));
    if (kind == BW_NCCL_HOST)
        return make_key(comm, address, bytes, NULL, key);
    void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    int (*export)(int *, void *, size_t, int, uint64_t) =
        driver ? dlsym(driver, "cuMemGetHandleForAddressRange") : NULL;
    size_t lead = (uintptr_t)address % getpagesize();
    size_t whole = bw_round_up(lead + bytes, getpagesize());
    int fd;
    TRY(!export || export(&fd, (char *)address - lead, whole, 1, 0));
    int result = register_dmabuf(comm, (char *)address - lead, whole, kind, 0, fd, key);
    close(fd);
    return result;
}

static int deregister(void *comm, void *given)
{
    struct key *key = given;
    enter("deregMr");
    RULE(key->comm == comm);
    if (key->view)
        munmap(key->view, key->bytes);
    key->comm->keys--;
    test_net.keys--;
    free(key);
    return 0;
}

static char *reach(const struct comm *comm, const struct key *key, char *address, size_t bytes)
{
    RULE(key->comm == comm);
    RULE(address >= key->address && address + bytes <= key->address + key->bytes);
    return key->view ? key->view + (address - key->address) : address;
}

static struct request *post(struct comm *comm, char *address, size_t bytes, const struct key *key)
{
    RULE(comm->pending < (version == 6 ? 8 : REQUESTS));
    if (++comm->tries % 7 == 0)
        return NULL;
    struct request *request = &comm->requests[comm->posted++ % REQUESTS];
    RULE(!request->pending);
    *request = (struct request){comm, true, key->view, reach(comm, key, address, bytes), bytes};
    comm->pending++;
    return request;
}

static int send_v9(void *given, void *address, size_t bytes, int tag, void *key, void **request)
{
    struct comm *comm = given;
    TRY(enter("isend"));
    RULE(comm->sends && !tag);
    *request = post(comm, address, bytes, key);
    return 0;
}

static int receive_v9(void *given, int count, void **addresses, size_t *bytes, int *tags,
                      void **keys, void **request)
{
    struct comm *comm = given;
    TRY(enter("irecv"));
    RULE(!comm->sends && count == 1 && !*tags && !*request);
    *request = post(comm, *addresses, *bytes, *keys);
    comm->wire->receives = comm->posted;
    if (((struct key *)*keys)->view)
        test_net.most_receives = bw_max(test_net.most_receives, comm->pending);
    return 0;
}

static int flush(void *given, int count, void **addresses, int *bytes, void **keys, void **request)
{
    struct comm *comm = given;
    TRY(enter("iflush"));
    RULE(count == 1 && *bytes > 0 && !comm->flush.pending);
    RULE(comm->pending++ < (version == 6 ? 8 : REQUESTS));
    reach(comm, *keys, *addresses, *bytes);
    comm->flush = (struct request){comm, true, .late = comm->late};
    comm->late = NULL;
    comm->late_end = &comm->late;
    *request = &comm->flush;
    return 0;
}

static void end_late_writes(struct late_write *write, bool land)
{
    for (struct late_write *next; write; write = next) {
        next = write->next;
        if (land)
            memcpy(write->to, write->data, write->bytes);
        free(write);
    }
}

static bool move_out(struct comm *comm, struct request *request)
{
    struct wire *wire = comm->wire;
    if (wire->receives == comm->crossed || has_fault("lose", ""))
        return false;
    if (wire->sends == comm->crossed) {
        wire->sizes[comm->crossed % BW_COUNT(wire->sizes)] = request->bytes;
        wire->sends++;
    }
    size_t bytes;
    while ((bytes =
                bw_min(request->bytes - request->moved,
                       bw_min(RING - (wire->written - wire->read), RING - wire->written % RING)))) {
        memcpy(wire->ring + wire->written % RING, request->memory + request->moved, bytes);
        if (has_fault("corrupt", ""))
            wire->ring[wire->written % RING + bytes / 2] ^= 1;
        request->moved += bytes;
        wire->written += bytes;
        test_net.sent[request->on_device] += bytes;
    }
    return request->moved == request->bytes;
}

/* As NCCL's own verbs do, it cuts a message short that is larger than its receive. */
static bool move_in(struct comm *comm, struct request *request)
{
    struct wire *wire = comm->wire;
    if (wire->sends == comm->crossed || (request->on_device && has_fault("lose-device", "")))
        return false;
    size_t size = wire->sizes[comm->crossed % BW_COUNT(wire->sizes)], bytes;
    request->bytes = bw_min(request->bytes, size);
    if (request->on_device && !request->late) {
        request->late = allocate(sizeof *request->late + request->bytes);
        *request->late = (struct late_write){NULL, request->memory, request->bytes};
        request->memory = request->late->data;
    }
    while ((bytes = bw_min(size - request->moved,
                           bw_min(wire->written - wire->read, RING - wire->read % RING)))) {
        if (request->moved < request->bytes)
            memcpy(request->memory + request->moved, wire->ring + wire->read % RING,
                   bw_min(bytes, request->bytes - request->moved));
        request->moved += bytes;
        wire->read += bytes;
        test_net.received[request->on_device] += bytes;
    }
    return request->moved == size;
}

static bool has_crossed(struct comm *comm, const struct request *request)
{
    while (comm->crossed < comm->posted &&
           (comm->sends ? move_out : move_in)(comm, &comm->requests[comm->crossed % REQUESTS]))
        comm->crossed++;
    for (uint64_t number = comm->crossed; number < comm->posted; number++)
        if (request == &comm->requests[number % REQUESTS])
            return false;
    return true;
}

static int test(void *given, int *done, int *bytes)
{
    struct request *request = given;
    struct comm *comm = request->comm;
    TRY(enter("test"));
    RULE(request->pending);
    if (!(*done = request == &comm->flush ? request->moved++ : has_crossed(comm, request)))
        return 0;
    if (request == &comm->flush) {
        end_late_writes(request->late, !has_fault("astray", ""));
    } else if (request->late && request->bytes) {
        *comm->late_end = request->late;
        comm->late_end = &request->late->next;
    } else {
        free(request->late);
    }
    if (bytes)
        *bytes = (int)request->bytes;
    request->late = NULL;
    request->pending = false;
    comm->pending--;
    return 0;
}

static int close_comm(struct comm *comm, bool sends)
{
    enter(sends ? "closeSend" : "closeRecv");
    RULE(comm->sends == sends && !comm->keys);
    test_net.closed_busy += comm->pending != 0;
    test_net.comms--;
    for (struct request *request = comm->requests; request < comm->requests + REQUESTS; request++)
        free(request->late);
    end_late_writes(comm->flush.late, false);
    end_late_writes(comm->late, false);
    munmap(comm->wire, sizeof(struct wire));
    free(comm);
    return 0;
}

static int close_send(void *comm)
{
    return close_comm(comm, true);
}

static int close_receive(void *comm)
{
    return close_comm(comm, false);
}

/* The other forms of those functions. */

static int init_v10(bw_nccl_logger *given, bw_nccl_profiler *profiler)
{
    RULE(profiler);
    return init_v6(given);
}

static int init_v11(void **made, uint64_t id, struct bw_nccl_config *config, bw_nccl_logger *given,
                    bw_nccl_profiler *profiler)
{
    (void)id;
    RULE(config->traffic_class == -1);
    *made = &context;
    return init_v10(given, profiler);
}

static int listen_v11(void *given, int device, void *handle, void **listener)
{
    RULE(given == &context);
    return listen_v6(device, handle, listener);
}

static int connect_v7(int device, void *handle, void **comm, void **offload)
{
    RULE(!*offload);
    return connect_v6(device, handle, comm);
}

static int connect_v10(int device, struct bw_nccl_config *config, void *handle, void **comm,
                       void **offload)
{
    RULE(config->traffic_class == -1);
    return connect_v7(device, handle, comm, offload);
}

static int connect_v11(void *given, int device, void *handle, void **comm, void **offload)
{
    RULE(given == &context);
    return connect_v7(device, handle, comm, offload);
}

static int accept_v7(void *listener, void **comm, void **offload)
{
    RULE(!*offload);
    return accept_v6(listener, comm);
}

static int register_v6(void *comm, void *address, int bytes, int kind, void **key)
{
    return register_v8(comm, address, bytes, kind, key);
}

static int send_v6(void *comm, void *address, int bytes, int tag, void *key, void **request)
{
    return send_v9(comm, address, bytes, tag, key, request);
}

static int send_v10(void *comm, void *address, size_t bytes, int tag, void *key, void *event,
                    void **request)
{
    RULE(!event);
    return send_v9(comm, address, bytes, tag, key, request);
}

static int receive_v6(void *comm, int count, void **addresses, int *bytes, int *tags, void **keys,
                      void **request)
{
    return receive_v9(comm, count, addresses, &(size_t){*bytes}, tags, keys, request);
}

static int receive_v10(void *comm, int count, void **addresses, size_t *bytes, int *tags,
                       void **keys, void **events, void **request)
{
    RULE(!*events);
    return receive_v9(comm, count, addresses, bytes, tags, keys, request);
}

/* The loader passes over a table without a name. */
#define TABLE(number, INIT, LISTEN, CONNECT, ACCEPT, REGISTER, MOVE)                        \
    EXPORT struct bw_nccl_net ncclNetPlugin_v##number = {NULL,                              \
                                                         {.INIT = init_##INIT},             \
                                                         count_devices,                     \
                                                         describe,                          \
                                                         {.LISTEN = listen_##LISTEN},       \
                                                         {.CONNECT = connect_##CONNECT},    \
                                                         {.ACCEPT = accept_##ACCEPT},       \
                                                         {.REGISTER = register_##REGISTER}, \
                                                         register_dmabuf,                   \
                                                         deregister,                        \
                                                         {.MOVE = send_##MOVE},             \
                                                         {.MOVE = receive_##MOVE},          \
                                                         flush,                             \
                                                         test,                              \
                                                         close_send,                        \
                                                         close_receive,                     \
                                                         close_listener}

TABLE(6, v6, v6, v6, v6, v6, v6);
TABLE(7, v6, v6, v7, v7, v6, v6);
TABLE(8, v6, v6, v7, v7, v8, v6);
TABLE(9, v6, v6, v7, v7, v8, v9);
TABLE(10, v10, v6, v10, v7, v8, v10);
TABLE(11, v11, v11, v11, v7, v8, v10);
TABLE(12, v11, v11, v11, v7, v8, v10);

__attribute__((constructor)) static void read_environment(void)
{
    struct bw_nccl_net *tables[] = {&ncclNetPlugin_v6, &ncclNetPlugin_v7,  &ncclNetPlugin_v8,
                                    &ncclNetPlugin_v9, &ncclNetPlugin_v10, &ncclNetPlugin_v11,
                                    &ncclNetPlugin_v12};
    const char *name = getenv("TEST_PLUGIN_NAME"), *only = getenv("TEST_PLUGIN_VERSION");
    test_net.fault = getenv("TEST_PLUGIN_FAULT");
    if (only)
        version = (int)strtol(only, NULL, 10);
    for (int i = 0; i < (int)BW_COUNT(tables); i++)
        if (!only || BW_NCCL_OLDEST + i == version)
            tables[i]->name = name ? name : "test";
}
