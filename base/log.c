#include "base/log.h"

#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/status.h"
#include "base/stderr.h"
#include "base/text.h"

/* Relaxed: they order nothing. */
static atomic_int threshold = BW_LOG_WARN;
static atomic_int log_file = -1;

void bw_log_set_level(enum bw_log_level level)
{
    atomic_store_explicit(&threshold, (int)level, memory_order_relaxed);
}

static void expand(const char *pattern, char *path, size_t size)
{
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host - 1);
    for (const char *at = pattern; *at; at++) {
        bool escaped = *at == '%' && at[1] && strchr("hp%", at[1]);
        at += escaped;
        if (escaped && *at == 'h')
            bw_text_append(path, size, "%.*s", (int)strcspn(host, "."), host);
        else if (escaped && *at == 'p')
            bw_text_append(path, size, "%d", (int)getpid());
        else
            bw_text_append(path, size, "%c", *at);
    }
}

static bool is_stderr(const char *path)
{
    struct stat file, own;
    return !stat(path, &file) && !fstat(STDERR_FILENO, &own) && file.st_dev == own.st_dev &&
           file.st_ino == own.st_ino;
}

/* It appends, since other ranks, or NCCL itself in this process, may be writing to the file. */
void bw_log_open_file(const char *pattern)
{
    static atomic_int opener; /* a forked rank opens a file of its own */
    char path[PATH_MAX] = "";
    if (atomic_exchange_explicit(&opener, getpid(), memory_order_relaxed) == getpid())
        return;
    expand(pattern, path, sizeof path);
    if (is_stderr(path))
        return;
    int fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NONBLOCK | O_NOCTTY, 0666);
    if (fd < 0) {
        bw_error_set_errno("cannot open the log file %s", path);
        bw_log(BW_LOG_WARN, "%s", byway_last_error());
    }
    atomic_store_explicit(&log_file, fd, memory_order_relaxed);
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
    int file = atomic_load_explicit(&log_file, memory_order_relaxed);
    if (file >= 0)
        bw_stderr_write_to(file, line, length + 1, level == BW_LOG_ERROR);
    if (file < 0 || level <= BW_LOG_WARN)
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
