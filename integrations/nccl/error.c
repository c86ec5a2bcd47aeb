#include "error.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char last[ERROR_MAX];

/* True if the text is new. */
static bool replace(const char *text)
{
    pthread_mutex_lock(&lock);
    bool differs = strcmp(last, text) != 0;
    snprintf(last, sizeof last, "%s", text);
    pthread_mutex_unlock(&lock);
    return differs;
}

void error_set(const char *text)
{
    replace(text);
}

void error_report(const char *format, ...)
{
    char text[ERROR_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (!replace(text))
        return;
    char line[sizeof "nccl: " + ERROR_MAX];
    snprintf(line, sizeof line, "nccl: %s", text);
    byway_log(line);
}

ncclResult_t error_code(byway_status status)
{
    switch (status) {
    case BYWAY_OK:
        return ncclSuccess;
    case BYWAY_ERR_ARGUMENT:
        return ncclInvalidArgument;
    case BYWAY_ERR_NO_DEVICE:
    case BYWAY_ERR_DEVICE:
        return ncclUnhandledCudaError;
    case BYWAY_ERR_NO_MEMORY:
    case BYWAY_ERR_SYSTEM:
    case BYWAY_ERR_NO_PATH:
        return ncclSystemError;
    /* Programs built before 2.30 take ncclTimeout for an unknown code, and drop its text. */
    case BYWAY_ERR_TIMEOUT:
    case BYWAY_ERR_PEER:
        return ncclRemoteError;
    case BYWAY_ERR_CONFIG:
    case BYWAY_ERR_UNSUPPORTED:
    case BYWAY_ERR_MISMATCH:
    case BYWAY_ERR_ABORTED:
    case BYWAY_ERR_VETOED:
    case BYWAY_ERR_CANCELLED:
    case BYWAY_ERR_LENT:
    case BYWAY_ERR_KEY:
    case BYWAY_ERR_NAN:
        return ncclInvalidUsage;
    }
    return ncclInternalError;
}

ncclResult_t error_from(byway_status status)
{
    if (status == BYWAY_OK)
        return ncclSuccess;
    error_report("%s", byway_last_error());
    return error_code(status);
}

const char *error_text(void)
{
    static _Thread_local char copy[ERROR_MAX];
    pthread_mutex_lock(&lock);
    memcpy(copy, last, sizeof copy);
    pthread_mutex_unlock(&lock);
    return copy;
}

NCCL_FUNCTION(const char *, ncclGetErrorString, ncclResult_t result)
{
    static const char *const words[] = {
        [ncclSuccess] = "no error",
        [ncclUnhandledCudaError] = "unhandled cuda error (from Byway; see ncclGetLastError)",
        [ncclSystemError] = "unhandled system error (from Byway; see ncclGetLastError)",
        [ncclInternalError] = "internal error (from Byway; see ncclGetLastError)",
        [ncclInvalidArgument] = "invalid argument (from Byway; see ncclGetLastError)",
        [ncclInvalidUsage] = "invalid usage, or unsupported (from Byway; see ncclGetLastError)",
        [ncclRemoteError] = "another rank failed or is late (from Byway; see ncclGetLastError)",
        [ncclInProgress] = "in progress",
        [ncclTimeout] = "timeout",
    };
    return (unsigned)result < sizeof words / sizeof *words ? words[result] : "unknown result code";
}
