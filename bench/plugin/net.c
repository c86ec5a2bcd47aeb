#include "bench/plugin/net.h"

#include <dlfcn.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "device/cuda/api.h"
#include "transport/link/plugin/abi.h"

#define EXPORT __attribute__((visibility("default")))
#define TRY(call)     \
    do {              \
        if (call)     \
            return 1; \
    } while (0)

#define REQUESTS 32
#define ENGINES 4

/* A driver call takes as long as many messages do, so those that are posted while this many
 * batches are in flight wait, and are merged. */
#define BATCHES 2

EXPORT struct copy_net_counts copy_net_counts;

static struct bw_cuda_api cuda;
static int (*allocate_pinned)(void *, size_t);

/* A sending thread's stream. The GPU stores the number of each batch that it has finished. */
struct engine {
    _Alignas(128) void *stream;
    _Atomic uint64_t *finished;
    uint64_t issued;
};

static struct engine engines[ENGINES];
static atomic_uint engines_taken;

struct request {
    struct wire *wire;
    uint64_t number;
    bool sends;
    bool on_device;
    char *address;
    size_t bytes;
    uint64_t batch; /* a send is over with this one */
};

/* Both comms of one direction. A handle is its address. */
struct wire {
    struct request receives[REQUESTS];
    struct request sends[REQUESTS];
    atomic_int holders;
    atomic_bool connected;
    _Alignas(128) _Atomic uint64_t receives_posted;
    _Alignas(128) _Atomic uint64_t delivered;
    _Alignas(128) uint64_t sends_posted; /* these are the sender's */
    uint64_t started;
    struct engine *engine;
};

static uint64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * UINT64_C(1000000000) + now.tv_nsec;
}

static int end_batch(struct engine *engine)
{
    struct bw_cu_mem_op store = {BW_CU_STREAM_MEM_OP_WRITE_VALUE_64, (uintptr_t)engine->finished,
                                 ++engine->issued};
    return cuda.cuStreamBatchMemOp(engine->stream, 1, &store, 0);
}

/* Making a stream, and a stream's first copy, can wait for a kernel that spins. */
static int start_engine(struct engine *engine, bw_cu_address scratch)
{
    TRY(allocate_pinned(&engine->finished, 128));
    *engine->finished = 0;
    TRY(cuda.cuStreamCreate(&engine->stream, BW_CU_STREAM_NON_BLOCKING));
    for (size_t bytes = 1; bytes <= 4 << 20; bytes *= 4)
        TRY(cuda.cuMemcpyAsync(scratch, scratch + (4 << 20), bytes, engine->stream));
    TRY(end_batch(engine));
    while (*engine->finished < engine->issued)
        continue;
    return 0;
}

static int init(bw_nccl_logger *logger)
{
    (void)logger;
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    bw_cu_address scratch;
    TRY(!driver);
#define BIND(name, symbol, parameters) cuda.name = dlsym(driver, #symbol);
    BW_CUDA_FUNCTIONS(BIND)
    allocate_pinned = dlsym(driver, "cuMemAllocHost_v2");
    TRY(cuda.cuMemAlloc(&scratch, 8 << 20));
    for (int i = 0; i < ENGINES; i++)
        TRY(start_engine(&engines[i], scratch));
    return 0;
}

static int count_devices(int *count)
{
    *count = 1;
    return 0;
}

static int describe(int device, struct bw_nccl_properties *properties)
{
    (void)device;
    properties->name = "copy0";
    properties->memory_kinds = BW_NCCL_HOST | BW_NCCL_DEVICE;
    properties->v9.port = (struct bw_nccl_port){400000, .most_comms = 1024, .most_receives = 1};
    return 0;
}

static int listen_on(int device, void *handle, void **listener)
{
    (void)device;
    struct wire *wire = aligned_alloc(_Alignof(struct wire), sizeof *wire);
    TRY(!wire);
    *wire = (struct wire){.holders = 3};
    *listener = *(void **)handle = wire;
    return 0;
}

static int connect_to(int device, void *handle, void **comm, void **offload)
{
    (void)device, (void)offload;
    static _Thread_local struct engine *engine;
    if (!engine) {
        unsigned index = engines_taken++;
        TRY(index >= ENGINES);
        engine = &engines[index];
    }
    struct wire *wire = *comm = *(void **)handle;
    wire->engine = engine;
    wire->connected = true;
    return 0;
}

static int accept_from(void *listener, void **comm, void **offload)
{
    (void)offload;
    *comm = ((struct wire *)listener)->connected ? listener : NULL;
    return 0;
}

static int let_go(void *wire)
{
    if (!--((struct wire *)wire)->holders)
        free(wire);
    return 0;
}

/* A key only says that the memory is the GPU's. */
static int register_memory(void *comm, void *address, size_t bytes, int kind, void **key)
{
    (void)address, (void)bytes;
    *key = kind == BW_NCCL_DEVICE ? comm : NULL;
    return 0;
}

static int deregister(void *comm, void *key)
{
    (void)comm, (void)key;
    return 0;
}

static int post_send(void *comm, void *address, size_t bytes, int tag, void *key, void **request)
{
    (void)tag;
    struct wire *wire = comm;
    struct request *send = *request = &wire->sends[wire->sends_posted % REQUESTS];
    *send = (struct request){wire, wire->sends_posted++, true, key, address, bytes};
    return 0;
}

static int post_receive(void *comm, int count, void **addresses, size_t *bytes, int *tags,
                        void **keys, void **request)
{
    (void)count, (void)tags;
    struct wire *wire = comm;
    uint64_t number = wire->receives_posted;
    struct request *receive = *request = &wire->receives[number % REQUESTS];
    *receive = (struct request){wire, number, false, *keys, *addresses, *bytes};
    atomic_store_explicit(&wire->receives_posted, number + 1, memory_order_release);
    return 0;
}

/* Messages that are adjacent at both ends. */
struct run {
    char *to;
    char *from;
    size_t bytes;
};

static int copy_run(struct engine *engine, const struct run *run)
{
    copy_net_counts.copies++;
    copy_net_counts.bytes[1] += run->bytes;
    return cuda.cuMemcpyAsync((uintptr_t)run->to, (uintptr_t)run->from, run->bytes, engine->stream);
}

static int start_sends(struct wire *wire, uint64_t until)
{
    struct engine *engine = wire->engine;
    struct run run = {0};
    uint64_t start = 0;
    for (; wire->started < until; wire->started++) {
        struct request *send = &wire->sends[wire->started % REQUESTS];
        struct request *receive = &wire->receives[wire->started % REQUESTS];
        TRY(send->bytes > receive->bytes);
        if (send->bytes && (send->on_device || receive->on_device)) {
            if (!start && engine->issued - *engine->finished >= BATCHES)
                break;
            start = start ? start : now_ns();
            if (run.to + run.bytes != receive->address || run.from + run.bytes != send->address) {
                TRY(run.bytes && copy_run(engine, &run));
                run = (struct run){receive->address, send->address};
            }
            run.bytes += send->bytes;
            send->batch = engine->issued + 1;
            copy_net_counts.messages++;
        } else {
            memcpy(receive->address, send->address, send->bytes);
            copy_net_counts.bytes[0] += send->bytes;
        }
        receive->bytes = send->bytes;
    }
    if (!start)
        return 0;
    TRY(copy_run(engine, &run) || end_batch(engine));
    copy_net_counts.driver_ns += now_ns() - start;
    return 0;
}

static void deliver(struct wire *wire)
{
    uint64_t earlier = wire->delivered, number = earlier;
    while (number < wire->started &&
           wire->sends[number % REQUESTS].batch <= *wire->engine->finished)
        number++;
    if (number != earlier)
        atomic_store_explicit(&wire->delivered, number, memory_order_release);
}

static int test(void *given, int *done, int *bytes)
{
    struct request *request = given;
    struct wire *wire = request->wire;
    if (request->sends && request->number >= wire->delivered) {
        uint64_t receives = wire->receives_posted;
        deliver(wire);
        TRY(start_sends(wire, receives < wire->sends_posted ? receives : wire->sends_posted));
        deliver(wire);
    }
    *done = request->number < wire->delivered;
    if (*done && bytes)
        *bytes = (int)request->bytes;
    return 0;
}

/* A batch's flag is stored only once its copies are visible to the GPU. */
static int flush(void *comm, int count, void **addresses, int *bytes, void **keys, void **request)
{
    (void)comm, (void)count, (void)addresses, (void)bytes, (void)keys;
    *request = NULL;
    return 0;
}

EXPORT const struct bw_nccl_net ncclNetPlugin_v9 = {
    .name = "copy",
    .init.v6 = init,
    .devices = count_devices,
    .properties = describe,
    .listen.v6 = listen_on,
    .connect.v7 = connect_to,
    .accept.v7 = accept_from,
    .register_memory.v8 = register_memory,
    .deregister = deregister,
    .send.v9 = post_send,
    .receive.v9 = post_receive,
    .flush = flush,
    .test = test,
    .close_send = let_go,
    .close_receive = let_go,
    .close_listener = let_go,
};
