#include "base/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/status.h"
#include "base/stderr.h"
#include "base/text.h"

/* Relaxed: it orders nothing. */
static atomic_int threshold = BW_LOG_WARN;

void bw_log_set_level(enum bw_log_level level)
{
    atomic_store_explicit(&threshold, (int)level, memory_order_relaxed);
}

static void say(const char *program, enum bw_log_level level, const char *format, va_list args)
{
    char text[2048];
    char line[sizeof text];
    size_t length = (size_t)snprintf(text, sizeof text, "%.64s: ", program);
    vsnprintf(text + length, sizeof text - length, format, args);
    bw_text_copy_printable(line, sizeof line, text);
    length = strlen(line);
    line[length] = '\n';
    bw_stderr_write(line, length + 1, level == BW_LOG_ERROR);
}

void bw_log(enum bw_log_level level, const char *format, ...)
{
    if ((int)level > atomic_load_explicit(&threshold, memory_order_relaxed))
        return;
    va_list args;
    va_start(args, format);
    say("byway", level, format, args);
    va_end(args);
}

void bw_log_as(const char *program, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    say(program, BW_LOG_ERROR, format, args);
    va_end(args);
}

void bw_log_flush(bw_time patience)
{
    bw_stderr_flush(patience);
}

byway_status byway_log(const char *text)
{
    if (!text)
        return bw_fail(BYWAY_ERR_ARGUMENT, "`text` is NULL");
    bw_log(BW_LOG_ERROR, "%s", text);
    return BYWAY_OK;
}
