/* Statuses and the words that every part of the API shares. All calls here are thread-safe. */
#ifndef BYWAY_COMMON_H
#define BYWAY_COMMON_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The release that these headers belong to. byway_version() gives the loaded library's. */
#define BYWAY_VERSION_MAJOR 0
#define BYWAY_VERSION_MINOR 2
#define BYWAY_VERSION_PATCH 0

#ifdef __cplusplus
#define BYWAY_API extern "C" __attribute__((visibility("default")))
#else
#define BYWAY_API __attribute__((visibility("default")))
#endif

/* Only for the _INIT macros. */
/* clang-format off */
#define BYWAY_SIZED_(type, ...) {sizeof(type), __VA_ARGS__}
/* clang-format on */

typedef enum byway_status {
    BYWAY_OK = 0,
    BYWAY_ERR_ARGUMENT = 1,    /* the call was wrong; nothing was done */
    BYWAY_ERR_CONFIG = 2,      /* a variable or a file is wrong */
    BYWAY_ERR_NO_MEMORY = 3,   /* host, pinned or device memory ran out */
    BYWAY_ERR_SYSTEM = 4,      /* the operating system refused something */
    BYWAY_ERR_NO_DEVICE = 5,   /* no driver, or no such GPU is visible */
    BYWAY_ERR_DEVICE = 6,      /* the GPU runtime reported an error */
    BYWAY_ERR_UNSUPPORTED = 7, /* this release, build or device cannot do it */
    BYWAY_ERR_NO_PATH = 8,     /* no allowed path joins two ranks, or a fallback is forbidden */
    BYWAY_ERR_TIMEOUT = 9,     /* a deadline passed */
    BYWAY_ERR_PEER = 10,       /* another rank died, left, froze or aborted */
    BYWAY_ERR_MISMATCH = 11,   /* ranks disagree about a call or about the group */
    BYWAY_ERR_ABORTED = 12,    /* this rank called byway_group_abort() */
    BYWAY_ERR_VETOED = 13,     /* a hook, on some rank, refused an operation */
    BYWAY_ERR_NAN = 14,        /* the NaN check, on some rank, found one */
    BYWAY_ERR_CANCELLED = 15,  /* the caller stopped a one-sided transfer */
    BYWAY_ERR_LENT = 16,       /* a GPU or a peer may still touch the memory; see agent.h */
    BYWAY_ERR_KEY = 17,        /* the key is unknown or withdrawn, or lacks the right */
} byway_status;

/* A few fixed words for a status, such as "timed out". This and each _name function give a static
 * string, which is "unknown" for a value that the library does not have. */
BYWAY_API const char *byway_status_string(byway_status status);

/* Why a call failed; never NULL. Ask on the same thread, straight after the failure: a later call
 * may overwrite the text even if it succeeds. */
BYWAY_API const char *byway_last_error(void);

/* Prints "byway: " and the text as one line on stderr, at every BYWAY_LOG level. Like the library's
 * own lines, it is queued if stderr is full, so a layer over Byway can report without blocking. */
BYWAY_API byway_status byway_log(const char *text);

/* The version of the loaded library, as "major.minor.patch". */
BYWAY_API const char *byway_version(void);

typedef enum byway_vendor {
    BYWAY_VENDOR_NONE = 0,
    BYWAY_VENDOR_NVIDIA = 1,
    BYWAY_VENDOR_AMD = 2,
    BYWAY_VENDOR_INTEL = 3,
} byway_vendor;

/* "none", "nvidia", "amd" or "intel". */
BYWAY_API const char *byway_vendor_name(byway_vendor vendor);

/* The type of a buffer's elements. */
typedef enum byway_type {
    BYWAY_INT8 = 0,
    BYWAY_UINT8 = 1,
    BYWAY_INT32 = 2,
    BYWAY_UINT32 = 3,
    BYWAY_INT64 = 4,
    BYWAY_UINT64 = 5,
    BYWAY_FLOAT16 = 6,
    BYWAY_FLOAT32 = 7,
    BYWAY_FLOAT64 = 8,
    BYWAY_BFLOAT16 = 9,
    BYWAY_FLOAT8_E4M3 = 10, /* OCP's, up to 448 and with no infinities: PyTorch's float8_e4m3fn */
    BYWAY_FLOAT8_E5M2 = 11, /* OCP's, up to 57,344 */
} byway_type;

/* "int8", "uint8", "float16", "bfloat16" and so on. */
BYWAY_API const char *byway_type_name(byway_type type);

/* The size of an element, or 0 if there is no such type. */
BYWAY_API size_t byway_type_bytes(byway_type type);

/* The ways between two ranks, in the default order of preference. */
typedef enum byway_path {
    BYWAY_PATH_P2P = 0,    /* peer GPU memory, mapped over a fabric or PCIe */
    BYWAY_PATH_IPC = 1,    /* ranks on one GPU, by handle or pointer */
    BYWAY_PATH_STAGED = 2, /* shared host memory */
    BYWAY_PATH_RDMA = 3,
    BYWAY_PATH_TCP = 4,
} byway_path;

/* "p2p", "ipc", "staged", "rdma" or "tcp". */
BYWAY_API const char *byway_path_name(byway_path path);

/* What is known about one path between one pair. */
typedef enum byway_verdict {
    BYWAY_VERDICT_ALLOWED = 0,     /* nothing speaks against it; not tried */
    BYWAY_VERDICT_PROVED = 1,      /* real bytes crossed it */
    BYWAY_VERDICT_FAILED = 2,      /* advertised, but its trial failed */
    BYWAY_VERDICT_SLOWER = 3,      /* works, but a later path is clearly faster */
    BYWAY_VERDICT_DENIED = 4,      /* by a rule or a variable */
    BYWAY_VERDICT_UNAVAILABLE = 5, /* the hardware or software for it is absent */
} byway_verdict;

/* "allowed", "proved", "failed", "slower", "denied" or "unavailable". */
BYWAY_API const char *byway_verdict_name(byway_verdict verdict);

/* A verdict with its reason. The call that fills it in says how long the strings last. */
typedef struct byway_reason {
    size_t size;
    byway_verdict verdict;
    const char *code; /* stable, for programs */
    const char *why;  /* for people; the wording may change */
    double gb_per_s;  /* as the probe measured it, or 0 */
} byway_reason;

#define BYWAY_REASON_INIT BYWAY_SIZED_(byway_reason, BYWAY_VERDICT_ALLOWED, NULL, NULL, 0)

#endif
