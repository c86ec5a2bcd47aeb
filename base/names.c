/* The fixed words for the public enumerations. */
#include "base/names.h"

#include <byway/collective.h>

#include "base/status.h"

#define NAME_OF(names, value) \
    ((unsigned)(value) < BW_COUNT(names) && (names)[value] ? (names)[value] : "unknown")

const char *const bw_path_words[] = {"p2p", "ipc", "staged", "rdma", "tcp", NULL};
const char *const bw_vendor_words[] = {"", "nvidia", "amd", "intel", NULL};

_Static_assert(BW_COUNT(bw_path_words) == BW_PATH_COUNT + 1, "every path needs a name");

const char *byway_status_string(byway_status status)
{
    static const char *const names[] = {
        [BYWAY_OK] = "success",
        [BYWAY_ERR_ARGUMENT] = "bad argument",
        [BYWAY_ERR_CONFIG] = "bad configuration",
        [BYWAY_ERR_NO_MEMORY] = "out of memory",
        [BYWAY_ERR_SYSTEM] = "system error",
        [BYWAY_ERR_NO_DEVICE] = "no such GPU",
        [BYWAY_ERR_DEVICE] = "GPU error",
        [BYWAY_ERR_UNSUPPORTED] = "unsupported",
        [BYWAY_ERR_NO_PATH] = "no path",
        [BYWAY_ERR_TIMEOUT] = "timed out",
        [BYWAY_ERR_PEER] = "peer lost",
        [BYWAY_ERR_MISMATCH] = "ranks disagree",
        [BYWAY_ERR_ABORTED] = "aborted",
        [BYWAY_ERR_VETOED] = "vetoed",
        [BYWAY_ERR_NAN] = "NaN found",
        [BYWAY_ERR_CANCELLED] = "cancelled",
        [BYWAY_ERR_LENT] = "memory still lent",
        [BYWAY_ERR_KEY] = "key refused",
    };
    return NAME_OF(names, status);
}

const char *byway_vendor_name(byway_vendor vendor)
{
    return vendor == BYWAY_VENDOR_NONE ? "none" : NAME_OF(bw_vendor_words, vendor);
}

const char *byway_path_name(byway_path path)
{
    return NAME_OF(bw_path_words, path);
}

const char *byway_verdict_name(byway_verdict verdict)
{
    static const char *const names[] = {"allowed", "proved", "failed",
                                        "slower",  "denied", "unavailable"};
    return NAME_OF(names, verdict);
}

const char *byway_type_name(byway_type type)
{
    static const char *const names[BW_TYPE_COUNT] = {
        "int8",    "uint8",   "int32",   "uint32",   "int64",       "uint64",
        "float16", "float32", "float64", "bfloat16", "float8_e4m3", "float8_e5m2"};
    return NAME_OF(names, type);
}

size_t byway_type_bytes(byway_type type)
{
    static const unsigned char bytes[BW_TYPE_COUNT] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};
    return (unsigned)type < BW_TYPE_COUNT ? bytes[type] : 0;
}

const char *byway_reduction_name(byway_reduction reduction)
{
    static const char *const names[BW_REDUCTION_COUNT] = {"sum", "product", "max",
                                                          "min", "average", "premultiplied-sum"};
    return NAME_OF(names, reduction);
}

const char *byway_operation_name(byway_operation operation)
{
    static const char *const names[BW_OPERATION_COUNT] = {
        [BYWAY_SEND] = "send",
        [BYWAY_RECV] = "receive",
        [BYWAY_ALL_REDUCE] = "all-reduce",
        [BYWAY_REDUCE] = "reduce",
        [BYWAY_BROADCAST] = "broadcast",
        [BYWAY_ALL_GATHER] = "all-gather",
        [BYWAY_REDUCE_SCATTER] = "reduce-scatter",
        [BYWAY_ALL_TO_ALL] = "all-to-all",
        [BYWAY_ALL_TO_ALL_UNEVEN] = "uneven all-to-all",
        [BYWAY_GATHER] = "gather",
        [BYWAY_SCATTER] = "scatter",
        [BYWAY_BARRIER] = "barrier",
    };
    return NAME_OF(names, operation);
}

const char *byway_version(void)
{
    return BW_VERSION;
}
