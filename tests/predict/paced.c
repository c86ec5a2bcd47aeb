#include "tests/predict/paced.h"

#include <dlfcn.h>
#include <stdbool.h>
#include <stdlib.h>
#include <time.h>

#include "base/util.h"
#include "transport/link/plugin/abi.h"

#define EXPORT __attribute__((visibility("default")))
#define NICS 8

EXPORT struct paced paced;
EXPORT struct bw_nccl_net ncclNetPlugin_v9;

struct request {
    struct request *next;
    void *comm;
    void *inner;
    uint64_t due;
    enum {
        HELD,
        SENT,
        AWAITED,
        ARRIVED,
        FLUSH
    } state;
    void *address; /* these two are for a send */
    void *key;
    size_t bytes;
};

static const struct bw_nccl_net *inner;
static struct request *requests; /* the oldest first */
static uint64_t mbit, latency;
static uint64_t out_free_at, in_free_at;

static uint64_t now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * UINT64_C(1000000000) + time.tv_nsec;
}

static uint64_t time_for(size_t bytes)
{
    return bytes * 8000 / mbit;
}

static int add(struct request request, void **made)
{
    struct request **end = &requests;
    while (*end)
        end = &(*end)->next;
    if (!(*made = *end = malloc(sizeof request)))
        abort();
    **end = request;
    return 0;
}

/* Frees one request, or all of a comm's. */
static void drop(const void *what)
{
    for (struct request **link = &requests, *request; (request = *link);) {
        if (request != what && request->comm != what) {
            link = &request->next;
            continue;
        }
        *link = request->next;
        free(request);
    }
}

static int count_devices(int *count)
{
    *count = NICS;
    return 0;
}

static int connect_first(int device, void *handle, void **comm, void **offload)
{
    (void)device;
    return inner->connect.v7(0, handle, comm, offload);
}

static int describe(int device, struct bw_nccl_properties *properties)
{
    (void)device;
    int result = inner->properties(0, properties);
    properties->v9.port.megabits_per_s = (int)mbit;
    return result;
}

static int hold_send(void *comm, void *address, size_t bytes, int tag, void *key, void **made)
{
    (void)tag;
    uint64_t tick = paced.tick;
    out_free_at = bw_max(out_free_at, now()) + time_for(bytes);
    uint64_t due = tick ? (now() / tick + 1) * tick : out_free_at + latency;
    paced.last_departure = due;
    return add((struct request){NULL, comm, NULL, due, HELD, address, key, bytes}, made);
}

static int receive(void *comm, int count, void **addresses, size_t *bytes, int *tags, void **keys,
                   void **made)
{
    int result = inner->receive.v9(comm, count, addresses, bytes, tags, keys, made);
    return *made ? add((struct request){NULL, comm, *made, .state = AWAITED}, made) : result;
}

static int flush(void *comm, int count, void **addresses, int *bytes, void **keys, void **made)
{
    int result = inner->flush(comm, count, addresses, bytes, keys, made);
    return *made ? add((struct request){NULL, comm, *made, .state = FLUSH}, made) : result;
}

static int release_sends(void)
{
    uint64_t time = now();
    for (struct request *request = requests; request; request = request->next) {
        if (request->state != HELD)
            continue;
        if (request->due > time)
            break;
        while (!request->inner)
            if (inner->send.v9(request->comm, request->address, request->bytes, 0, request->key,
                               &request->inner))
                return 1;
        request->state = SENT;
    }
    return 0;
}

/* Messages from several senders take turns at the receiver's NIC. */
static int test(void *given, int *done, int *bytes)
{
    struct request *request = given;
    int size = 0;
    *done = false;
    if (release_sends() || (request->state != HELD && request->state != ARRIVED &&
                            inner->test(request->inner, done, &size)))
        return 1;
    if (*done && request->state == AWAITED) {
        request->state = ARRIVED;
        request->bytes = size;
        request->due = in_free_at = bw_max(in_free_at + time_for(size), now());
    }
    if (request->state == ARRIVED)
        *done = request->due <= now();
    if (*done && bytes)
        *bytes = (int)request->bytes;
    if (*done)
        drop(request);
    return 0;
}

static int close_send(void *comm)
{
    drop(comm);
    return inner->close_send(comm);
}

static int close_receive(void *comm)
{
    drop(comm);
    return inner->close_receive(comm);
}

static uint64_t setting(const char *name, uint64_t otherwise)
{
    const char *text = getenv(name);
    return text ? strtoull(text, NULL, 10) : otherwise;
}

__attribute__((constructor)) static void wrap(void)
{
    void *library = dlopen(TEST_PLUGIN_FILE, RTLD_NOW);
    if (!library || !(inner = dlsym(library, "ncclNetPlugin_v9")))
        abort();
    mbit = bw_max(setting("PACED_MBIT", PACED_MBIT), 1);
    latency = 1000 * setting("PACED_LATENCY_US", 0);

    struct bw_nccl_net *table = &ncclNetPlugin_v9;
    *table = *inner;
    table->name = "paced";
    table->devices = count_devices;
    table->connect.v7 = connect_first;
    table->properties = describe;
    table->send.v9 = hold_send;
    table->receive.v9 = receive;
    table->flush = flush;
    table->test = test;
    table->close_send = close_send;
    table->close_receive = close_receive;
}
