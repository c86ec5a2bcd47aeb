#include "base/sized.h"

#include <byway/byway.h>
#include <string.h>

/* Beyond this, a `size` is taken for garbage. */
#define LARGEST 4096

/* `last` is the field with which the struct first ended, and never changes. */
#define SIZED(type, last, initialiser)                                                             \
    const struct bw_sized bw_sized_##type = {"byway_" #type, #initialiser,                         \
                                             offsetof(byway_##type, last) +                        \
                                                 sizeof(__typeof__(((byway_##type *)NULL)->last)), \
                                             sizeof(byway_##type)}

SIZED(agent_options, timeouts, BYWAY_AGENT_OPTIONS_INIT);
SIZED(counters, bytes_in_place, BYWAY_COUNTERS_INIT);
SIZED(footprint, pinned, BYWAY_FOOTPRINT_INIT);
SIZED(gpu_info, name, BYWAY_GPU_INFO_INIT);
SIZED(group_options, gpu_context, BYWAY_GROUP_OPTIONS_INIT);
SIZED(hook_options, context, BYWAY_HOOK_OPTIONS_INIT);
SIZED(op_options, factor, BYWAY_OP_OPTIONS_INIT);
SIZED(pair_info, paths, BYWAY_PAIR_INFO_INIT);
SIZED(reason, gb_per_s, BYWAY_REASON_INIT);
SIZED(store, all_gather, BYWAY_STORE_INIT);
SIZED(topology_options, policy_file, BYWAY_TOPOLOGY_OPTIONS_INIT);
SIZED(transfer_options, notification_bytes, BYWAY_TRANSFER_OPTIONS_INIT);

static byway_status size_of(const struct bw_sized *type, const void *given, size_t *size)
{
    if (!given)
        return bw_fail(BYWAY_ERR_ARGUMENT, "the %s is NULL", type->name);
    memcpy(size, given, sizeof *size);
    if (*size < type->first || *size > LARGEST)
        return bw_fail(BYWAY_ERR_ARGUMENT, "the `size` of the %s is %zu: start from %s", type->name,
                       *size, type->initialiser);
    return BYWAY_OK;
}

byway_status bw_sized_read(const struct bw_sized *type, const void *given, void *copy)
{
    size_t size;
    BW_TRY(size_of(type, given, &size));
    for (size_t at = type->now; at < size; at++)
        if (((const unsigned char *)given)[at])
            return bw_fail(BYWAY_ERR_UNSUPPORTED,
                           "the %s sets a field, at byte %zu, that Byway %s does not have: use the "
                           "release that the program was built with",
                           type->name, at, byway_version());
    memset(copy, 0, type->now);
    memcpy(copy, given, bw_min(size, type->now));
    memcpy(copy, &type->now, sizeof type->now);
    return BYWAY_OK;
}

byway_status bw_sized_write(const struct bw_sized *type, const void *whole, void *output)
{
    size_t size;
    BW_TRY(size_of(type, output, &size));
    memcpy(output, whole, bw_min(size, type->now));
    memcpy(output, &size, sizeof size);
    return BYWAY_OK;
}
