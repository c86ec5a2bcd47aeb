#include "base/status.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"

static _Thread_local struct bw_error last_error;

static void set_error(const char *format, va_list args, const char *cause)
{
    char text[BW_ERROR_MAX];
    vsnprintf(text, sizeof text, format, args);
    if (cause)
        bw_text_append(text, sizeof text, ": %s", cause);
    bw_text_copy_printable(last_error.text, sizeof last_error.text, text);
}

void bw_error_set(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    set_error(format, args, NULL);
    va_end(args);
}

void bw_error_set_errno(const char *format, ...)
{
    int saved = errno;
    char buffer[128];
    va_list args;
    va_start(args, format);
    set_error(format, args, strerror_r(saved, buffer, sizeof buffer));
    va_end(args);
    errno = saved;
}

struct bw_error bw_error_save(void)
{
    return last_error;
}

void bw_error_restore(const struct bw_error *saved)
{
    last_error = *saved;
}

const char *byway_last_error(void)
{
    return last_error.text;
}
