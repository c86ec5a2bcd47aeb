/* Validates the arguments that every operation has: options, stream and buffers. */
#ifndef BW_COLLECTIVES_ARGUMENTS_H
#define BW_COLLECTIVES_ARGUMENTS_H

#include "base/sized.h"
#include "transport/group/group.h"

/* What the driver says of a caller's stream. All zero if there is none. */
struct bw_stream_facts {
    const byway_group *group;
    void *handle;
    uint64_t id;
    uint64_t capture;
};

extern const byway_op_options bw_default_options;

byway_status bw_check_stream(const byway_group *group, const byway_op_options *options,
                             struct bw_stream_facts *facts);

/* Points *options to a complete struct: the defaults, the caller's, or a copy in `spare` if the
 * caller was built with another release. */
static inline byway_status bw_check_options(const byway_group *group,
                                            const byway_op_options **options,
                                            byway_op_options *spare, struct bw_stream_facts *stream)
{
    if (!*options) {
        *options = &bw_default_options;
    } else if ((*options)->size != sizeof *spare) {
        BW_TRY(bw_sized_read(&bw_sized_op_options, *options, spare));
        *options = spare;
    }
    *stream = (struct bw_stream_facts){0};
    if ((*options)->stream.vendor == BYWAY_VENDOR_NONE && !(*options)->stream.handle)
        return BYWAY_OK;
    return bw_check_stream(group, *options, stream);
}

/* Gives the size of an element. */
static inline byway_status bw_check_type(byway_type type, size_t *unit)
{
    if ((unsigned)type >= BW_TYPE_COUNT)
        return bw_fail(BYWAY_ERR_ARGUMENT, "%d is not a byway_type", (int)type);
    *unit = BW_TYPE_BYTES(type);
    return BYWAY_OK;
}

/* Asks the GPU driver, if there is one, and otherwise leaves *on_device alone. */
byway_status bw_classify_buffer(byway_group *group, const void *buffer, size_t bytes,
                                bool *on_device);

/* Checks a buffer that is not empty. `name` names the buffer in errors. */
static inline byway_status bw_check_buffer(byway_group *group, const byway_op_options *options,
                                           const char *name, const void *buffer, size_t bytes,
                                           size_t unit, bool *on_device)
{
    if (!buffer)
        return bw_fail(BYWAY_ERR_ARGUMENT, "the %s is NULL, but its size is %zu", name, bytes);
    if ((uintptr_t)buffer & (unit - 1))
        return bw_fail(BYWAY_ERR_ARGUMENT, "the %s, %p, is not aligned to its %zu-byte elements",
                       name, buffer, unit);
    *on_device = false;
    return options->host_memory ? BYWAY_OK : bw_classify_buffer(group, buffer, bytes, on_device);
}

#endif
