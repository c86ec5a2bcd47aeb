#include "collectives/trace_file.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#include "base/deadline.h"
#include "base/descriptor.h"
#include "base/file_limit.h"
#include "base/log.h"

#define ENDING "\n]\n"
#define ENDING_BYTES (sizeof ENDING - 1)
#define LOCK_TIMEOUT (5 * BW_SECOND)

/* Bytes of the file that are locked: by one process while it writes, and by all that have it open.
 */
enum {
    WRITING,
    PRESENT,
};

struct bw_trace_file {
    struct bw_trace_file *next;
    int fd; /* -1 after an I/O error */
    char path[];
};

static pthread_mutex_t files_lock = PTHREAD_MUTEX_INITIALIZER;
static struct bw_trace_file *files;
static struct timespec loaded;

__attribute__((constructor)) static void note_loading(void)
{
    clock_gettime(CLOCK_REALTIME_COARSE, &loaded);
}

static bool set_lock(int fd, int byte, short type)
{
    return fcntl(fd, F_SETLK, &(struct flock){.l_type = type, .l_start = byte, .l_len = 1}) == 0;
}

/* Where the file system has no locks, the write goes ahead unlocked. */
static bool begin_writing(void *fd)
{
    return set_lock(*(int *)fd, WRITING, F_WRLCK) || (errno != EAGAIN && errno != EACCES);
}

/* A rank of this job may have written to it and exited, but not before this one had started. */
static bool is_from_another_job(int fd, const struct stat *facts)
{
    struct timespec changed = facts->st_mtim;
    bool older = changed.tv_sec != loaded.tv_sec ? changed.tv_sec < loaded.tv_sec
                                                 : changed.tv_nsec < loaded.tv_nsec;
    return older && set_lock(fd, PRESENT, F_WRLCK);
}

static bool take_part(int fd)
{
    struct stat facts;
    if (fstat(fd, &facts) != 0 || (is_from_another_job(fd, &facts) && ftruncate(fd, 0) != 0))
        return false;
    set_lock(fd, PRESENT, F_RDLCK);
    return true;
}

static bool append(int fd, const char *elements)
{
    off_t end = lseek(fd, 0, SEEK_END);
    bool first = end <= (off_t)ENDING_BYTES;
    struct iovec parts[] = {
        {first ? "[\n" : ",\n", 2}, {(char *)elements, strlen(elements)}, {ENDING, ENDING_BYTES}};
    if (end < 0)
        return false;
    off_t start = first ? 0 : end - (off_t)ENDING_BYTES;
    size_t bytes = 2 + parts[1].iov_len + ENDING_BYTES;
    errno = EFBIG;
    if (!bw_file_may_reach((uint64_t)start + bytes))
        return false;
    errno = ENOSPC; /* for a write that is cut short */
    if (pwritev(fd, parts, 3, start) == (ssize_t)bytes)
        return true;
    /* What has been traced so far stays valid JSON. */
    int error = errno;
    if (ftruncate(fd, end) == 0 && (first || pwrite(fd, ENDING, ENDING_BYTES, start) > 0))
        errno = error;
    return false;
}

/* Adds the elements, or with none starts this process's use of the file. Needs `files_lock`. */
static void use(struct bw_trace_file *file, const char *elements)
{
    if (file->fd >= 0 && bw_wait_until(begin_writing, &file->fd, bw_after(LOCK_TIMEOUT)) &&
        (elements ? append(file->fd, elements) : take_part(file->fd))) {
        set_lock(file->fd, WRITING, F_UNLCK);
        return;
    }
    char buffer[128];
    bw_log(BW_LOG_WARN, "BYWAY_TRACE: cannot write to %s: %s; going on without a trace", file->path,
           strerror_r(errno, buffer, sizeof buffer));
    if (file->fd >= 0)
        close(file->fd);
    file->fd = -1;
}

struct bw_trace_file *bw_trace_file_open(const char *path)
{
    size_t bytes = strlen(path) + 1;
    pthread_mutex_lock(&files_lock);
    struct bw_trace_file *file = files;
    while (file && strcmp(file->path, path) != 0)
        file = file->next;
    if (!file && (file = malloc(sizeof *file + bytes))) {
        memcpy(file->path, path, bytes);
        file->next = files;
        files = file;
        file->fd =
            bw_fd_above_standard(open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0666));
        use(file, NULL);
    }
    file = file && file->fd >= 0 ? file : NULL;
    pthread_mutex_unlock(&files_lock);
    return file;
}

void bw_trace_file_add(struct bw_trace_file *file, const char *elements)
{
    pthread_mutex_lock(&files_lock);
    if (file->fd >= 0)
        use(file, elements);
    pthread_mutex_unlock(&files_lock);
}
