#include "tests/sim/core/streams.h"

#include <stdlib.h>

#include "tests/sim/core/locked.h"

#define STREAM_ENTRIES 1024

/* All guarded by bw_sim_engine_lock. */
static struct bw_sim_stream *streams;
static struct bw_sim_stream *legacy_streams[BW_SIM_MAX_GPUS];
static uint64_t last_id;
static unsigned drains[BW_SIM_MAX_GPUS];
static pthread_cond_t drained = PTHREAD_COND_INITIALIZER;

static _Thread_local struct bw_sim_stream *thread_streams[BW_SIM_MAX_GPUS];
static pthread_key_t thread_end;

static bool is_idle(struct bw_sim_stream *stream)
{
    return bw_sim_reached(bw_sim_end_of(stream));
}

struct bw_sim_stream *bw_sim_stream_make(struct bw_sim_context *context, bool blocking)
{
    struct bw_sim_stream *stream = streams;
    while (stream &&
           (stream->live || stream->capture || stream->context != context || !is_idle(stream)))
        stream = stream->next;
    if (!stream) {
        stream = malloc(sizeof *stream);
        if (!stream)
            return NULL;
        *stream = (struct bw_sim_stream){.next = streams, .context = context};
        streams = stream;
    }
    stream->id = ++last_id;
    stream->live = true;
    stream->blocking = blocking;
    stream->queue = -1;
    return stream;
}

void bw_sim_stream_end(struct bw_sim_stream *stream)
{
    stream->live = false;
    bw_sim_engine_leave(stream);
}

static void destroy_thread_streams(void *unused)
{
    (void)unused;
    pthread_mutex_lock(&bw_sim_engine_lock);
    for (int gpu = 0; gpu < BW_SIM_MAX_GPUS; gpu++)
        if (thread_streams[gpu])
            bw_sim_stream_end(thread_streams[gpu]);
    pthread_mutex_unlock(&bw_sim_engine_lock);
}

static void create_key(void)
{
    pthread_key_create(&thread_end, destroy_thread_streams);
}

static struct bw_sim_stream *thread_stream(struct bw_sim_context *context)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!thread_streams[context->gpu]) {
        pthread_once(&once, create_key);
        pthread_setspecific(thread_end, thread_streams);
        thread_streams[context->gpu] = bw_sim_stream_make(context, true);
    }
    return thread_streams[context->gpu];
}

static struct bw_sim_stream *find_stream(struct bw_sim_context *context, const void *handle)
{
    if (handle == BW_SIM_STREAM_PER_THREAD)
        return thread_stream(context);
    if (!handle || handle == BW_SIM_STREAM_LEGACY) {
        if (!legacy_streams[context->gpu])
            legacy_streams[context->gpu] = bw_sim_stream_make(context, true);
        return legacy_streams[context->gpu];
    }
    struct bw_sim_stream *stream = streams;
    while (stream && stream != handle)
        stream = stream->next;
    return stream && stream->live ? stream : NULL;
}

int bw_sim_lock_stream(struct bw_sim_context *context, const void *handle,
                       struct bw_sim_stream **stream)
{
    pthread_mutex_lock(&bw_sim_engine_lock);
    *stream = find_stream(context, handle);
    return *stream ? BW_SIM_OK : bw_sim_unlock(BW_SIM_INVALID_HANDLE);
}

/* The legacy stream and the context's other blocking streams wait for each other. */
static bool is_tied_to(const struct bw_sim_stream *stream, const struct bw_sim_stream *other)
{
    const struct bw_sim_stream *legacy = legacy_streams[stream->context->gpu];
    return other != stream && other->context == stream->context && stream->blocking &&
           other->blocking && (stream == legacy || other == legacy);
}

bool bw_sim_is_legacy(const struct bw_sim_stream *stream)
{
    return stream == legacy_streams[stream->context->gpu];
}

/* The legacy stream cannot wait for work that is only being captured. */
static int check_ties(const struct bw_sim_stream *stream)
{
    for (struct bw_sim_stream *other = streams; other && bw_sim_is_legacy(stream);
         other = other->next)
        if (other->capture && is_tied_to(stream, other))
            return bw_sim_capture_spoil(other, BW_SIM_CAPTURE_IMPLICIT);
    return BW_SIM_OK;
}

int bw_sim_lock_own_stream(struct bw_sim_context *context, const void *handle,
                           struct bw_sim_stream **stream)
{
    BW_SIM_TRY(bw_sim_lock_stream(context, handle, stream));
    int result = (*stream)->context == context ? check_ties(*stream) : BW_SIM_INVALID_HANDLE;
    return result == BW_SIM_OK ? result : bw_sim_unlock(result);
}

static int follow_tied_streams(struct bw_sim_stream *stream)
{
    for (struct bw_sim_stream *other = streams; other && stream->blocking; other = other->next) {
        struct bw_sim_work mark = {.kind = BW_SIM_MARK, .after = bw_sim_end_of(other)};
        if (is_tied_to(stream, other) && !is_idle(other))
            BW_SIM_TRY(bw_sim_engine_add(stream, &mark, NULL, 0));
    }
    return BW_SIM_OK;
}

static int wait_for_admission(struct bw_sim_stream *stream, enum bw_sim_work_kind kind)
{
    unsigned entries = stream->context->entries ? stream->context->entries : STREAM_ENTRIES;
    for (;;) {
        if (kind >= BW_SIM_COPY && drains[stream->context->gpu])
            pthread_cond_wait(&drained, &bw_sim_engine_lock);
        else if (stream->submitted - stream->finished >= entries)
            BW_SIM_TRY(bw_sim_engine_wait((struct bw_sim_point){stream, stream->finished + 1}));
        else
            return BW_SIM_OK;
    }
}

/* Makes a copy the next in the context's ring, behind the last one, on whatever stream that is. */
static int join_ring(struct bw_sim_stream *stream)
{
    static struct bw_sim_point ends[BW_SIM_MAX_GPUS];
    struct bw_sim_point *end = &ends[stream->context->gpu];
    struct bw_sim_work mark = {.kind = BW_SIM_MARK, .after = *end};
    if (end->stream != stream && !bw_sim_reached(*end))
        BW_SIM_TRY(bw_sim_engine_add(stream, &mark, NULL, 0));
    *end = (struct bw_sim_point){stream, stream->submitted + 1};
    return BW_SIM_OK;
}

int bw_sim_enqueue(struct bw_sim_stream *stream, const struct bw_sim_work *work, const void *data,
                   size_t bytes)
{
    if (stream->capture)
        return bw_sim_capture_work(stream, work, data, bytes);
    BW_SIM_TRY(wait_for_admission(stream, work->kind));
    BW_SIM_TRY(follow_tied_streams(stream));
    if (stream->context->one_ring && work->kind == BW_SIM_COPY && work->copy.pinned)
        BW_SIM_TRY(join_ring(stream));
    BW_SIM_TRY(bw_sim_engine_add(stream, work, data, bytes));
    if ((work->kind == BW_SIM_COPY && work->copy.synchronous) ||
        (work->kind >= BW_SIM_COPY && stream->context->synchronous))
        return bw_sim_engine_wait(bw_sim_end_of(stream));
    return BW_SIM_OK;
}

int bw_sim_submit(struct bw_sim_context *context, void *handle, const struct bw_sim_work *work,
                  const void *data, size_t bytes)
{
    struct bw_sim_stream *stream = NULL;
    BW_SIM_TRY(bw_sim_lock_own_stream(context, handle, &stream));
    return bw_sim_unlock(bw_sim_enqueue(stream, work, data, bytes));
}

static int wait_for_context(struct bw_sim_context *context)
{
    for (struct bw_sim_stream *stream = streams; stream; stream = stream->next)
        if (stream->context == context)
            BW_SIM_TRY(bw_sim_engine_wait(bw_sim_end_of(stream)));
    return BW_SIM_OK;
}

int bw_sim_drain(struct bw_sim_context *context)
{
    pthread_mutex_lock(&bw_sim_engine_lock);
    drains[context->gpu]++;
    int result = wait_for_context(context);
    drains[context->gpu]--;
    pthread_cond_broadcast(&drained);
    return bw_sim_unlock(result);
}

int bw_sim_context_wait(struct bw_sim_context *context)
{
    pthread_mutex_lock(&bw_sim_engine_lock);
    for (struct bw_sim_stream *stream = streams; stream; stream = stream->next)
        if (stream->context == context && stream->capture)
            return bw_sim_unlock(bw_sim_capture_spoil(stream, BW_SIM_CAPTURE_UNSUPPORTED));
    return bw_sim_unlock(wait_for_context(context));
}

void bw_sim_streams_end(const struct bw_sim_context *context)
{
    pthread_mutex_lock(&bw_sim_engine_lock);
    for (struct bw_sim_stream *stream = streams; stream; stream = stream->next)
        if (stream->context == context && stream->live && !stream->blocking)
            bw_sim_stream_end(stream);
    pthread_mutex_unlock(&bw_sim_engine_lock);
}

int bw_sim_stream_create(struct bw_sim_context *context, bool blocking, void **handle)
{
    pthread_mutex_lock(&bw_sim_engine_lock);
    *handle = bw_sim_stream_make(context, blocking);
    return bw_sim_unlock(*handle ? BW_SIM_OK : BW_SIM_OUT_OF_MEMORY);
}

int bw_sim_stream_place(struct bw_sim_context *context, void *handle, int first, int count)
{
    struct bw_sim_stream *stream = NULL;
    BW_SIM_TRY(bw_sim_lock_stream(context, handle, &stream));
    if (stream->queue < 0)
        bw_sim_engine_join(stream, first, count);
    return bw_sim_unlock(BW_SIM_OK);
}

int bw_sim_stream_destroy(struct bw_sim_context *context, void *handle)
{
    struct bw_sim_stream *stream = NULL;
    BW_SIM_TRY(bw_sim_lock_stream(context, handle, &stream));
    if (stream != handle)
        return bw_sim_unlock(BW_SIM_INVALID_HANDLE);
    bw_sim_stream_end(stream);
    return bw_sim_unlock(BW_SIM_OK);
}

/* Work that a sticky error has ended is not a success. */
int bw_sim_query(struct bw_sim_point point)
{
    return bw_sim_reached(point) ? bw_sim_engine_wait(point) : BW_SIM_NOT_READY;
}

/* Applies `check` to the end of a stream, and for the legacy stream to those tied to it. */
static int check_stream(struct bw_sim_context *context, void *handle,
                        int (*check)(struct bw_sim_point))
{
    struct bw_sim_stream *stream = NULL;
    BW_SIM_TRY(bw_sim_lock_stream(context, handle, &stream));
    if (stream->capture)
        return bw_sim_unlock(bw_sim_capture_spoil(stream, BW_SIM_CAPTURE_UNSUPPORTED));
    bool legacy = bw_sim_is_legacy(stream);
    int result = check_ties(stream);
    if (result == BW_SIM_OK)
        result = bw_sim_check_unsafe();
    if (result == BW_SIM_OK)
        result = check(bw_sim_end_of(stream));
    for (struct bw_sim_stream *other = streams; other && legacy; other = other->next)
        if (result == BW_SIM_OK && is_tied_to(stream, other))
            result = check(bw_sim_end_of(other));
    return bw_sim_unlock(result);
}

int bw_sim_stream_query(struct bw_sim_context *context, void *handle)
{
    return check_stream(context, handle, bw_sim_query);
}

int bw_sim_stream_wait(struct bw_sim_context *context, void *handle)
{
    return check_stream(context, handle, bw_sim_engine_wait);
}

int bw_sim_stream_describe(struct bw_sim_context *context, void *handle,
                           struct bw_sim_stream_facts *facts)
{
    struct bw_sim_stream *stream = NULL;
    BW_SIM_TRY(bw_sim_lock_stream(context, handle, &stream));
    *facts = (struct bw_sim_stream_facts){stream->context, stream->id};
    return bw_sim_unlock(BW_SIM_OK);
}
