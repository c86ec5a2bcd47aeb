#include "base/stderr.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "base/thread.h"

#define QUEUE_BYTES (256 * BW_KIB)
#define LOOK_INTERVAL (10 * BW_MS)
/* How long a caller waits for a stderr that claims to have room, as a file on a lost server does.
 */
#define WRITE_TIME BW_SECOND
#define EXIT_TIME (2 * BW_SECOND)
/* In the queue, this byte precedes a line for the log file. No line starts with it. */
#define FOR_FILE '\f'

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* never held across a write */
static char text[QUEUE_BYTES];                           /* the lines that are not out yet */
static struct queue {
    size_t bytes;
    int file; /* the log file, once a line for it has been queued */
    unsigned dropped;
    uint32_t added; /* lines, ever */
    _Atomic uint32_t written;
    bool has_writer;
    bool is_behind; /* a caller gave up waiting, so none waits until the queue is empty */
} queue;

/* A program that has closed stderr may since have opened a file of its own as descriptor 2.
 * Close-on-exec shows that, as neither exec() nor dup2() leaves it set, and so does fclose(). */
static bool is_stderr(void)
{
    return fcntl(STDERR_FILENO, F_GETFD) == 0 && fileno(stderr) >= 0;
}

static bool is_full(bw_time deadline)
{
    return !bw_wait_fds(&(struct pollfd){STDERR_FILENO, POLLOUT}, 1, deadline);
}

/* In one write where it can, so that the lines of several ranks do not interleave. */
static void write_line(const char *line, size_t length)
{
    while (length) {
        /* The program may replace a full stderr, which a blocked write would not notice. */
        bool full = is_full(bw_after(10 * LOOK_INTERVAL));
        if (!is_stderr())
            return;
        if (full)
            continue;
        ssize_t wrote = write(STDERR_FILENO, line, length);
        if (wrote < 0 && (errno == EAGAIN || errno == EINTR))
            continue;
        if (wrote <= 0)
            return;
        line += wrote;
        length -= wrote;
    }
}

static void add(const char *line, size_t length)
{
    memcpy(text + queue.bytes, line, length);
    queue.bytes += length;
    queue.added++;
}

/* Its signals are blocked, so a reader that has gone raises no SIGPIPE in the program. */
static void *write_queue(void *unused)
{
    pthread_mutex_lock(&lock);
    while (queue.bytes) {
        /* Callers only append, so the first line stays as it is without the lock. */
        size_t length = (char *)memchr(text, '\n', queue.bytes) - text + 1;
        int file = queue.file;
        pthread_mutex_unlock(&lock);
        bool lost = *text == FOR_FILE && write(file, text + 1, length - 1) < 0;
        if (*text != FOR_FILE)
            write_line(text, length);
        else if (lost)
            write_line(text + 1, length - 1);
        pthread_mutex_lock(&lock);
        queue.bytes -= length;
        memmove(text, text + length, queue.bytes);
        if (!queue.bytes && queue.dropped) {
            char line[80];
            add(line, snprintf(line, sizeof line, "byway: stderr was full; lines dropped: %u\n",
                               queue.dropped));
            queue.dropped = 0;
        }
        bw_wake_word(&queue.written);
    }
    queue.has_writer = queue.is_behind = false;
    pthread_mutex_unlock(&lock);
    return unused;
}

/* Under the lock. If no thread can start, the lines wait for the next call. */
static bool start_writer(void)
{
    pthread_t thread;
    if (queue.bytes && !queue.has_writer &&
        !bw_thread_create(&thread, write_queue, NULL, "byway-stderr")) {
        pthread_detach(thread);
        queue.has_writer = true;
    }
    return queue.has_writer;
}

/* Waits for the first `lines` to be written, and says whether they are. */
static bool await_lines(uint32_t lines, bw_time patience, bool while_full)
{
    struct bw_timer timer = bw_timer_for(patience);
    for (uint32_t written; (int32_t)(lines - (written = queue.written)) > 0;) {
        bw_time left = bw_timer_look(&timer);
        if (left <= 0 || (!while_full && is_full(0)))
            return false;
        bw_wait_word(&queue.written, written, bw_after(bw_earlier(left, LOOK_INTERVAL)));
    }
    return true;
}

static _Thread_local bool never_waits;

void bw_stderr_never_wait(void)
{
    never_waits = true;
}

void bw_stderr_catch_up(void)
{
    int error = errno;
    pthread_mutex_lock(&lock);
    uint32_t lines = queue.added;
    bool waits = start_writer() && !queue.is_behind && !never_waits;
    pthread_mutex_unlock(&lock);
    if (waits && !await_lines(lines, WRITE_TIME, false)) {
        pthread_mutex_lock(&lock);
        queue.is_behind = queue.has_writer;
        pthread_mutex_unlock(&lock);
    }
    errno = error;
}

void bw_stderr_write_to(int fd, const char *line, size_t length, bool urgent)
{
    int error = errno;
    bw_fd_reserve_standard();
    pthread_mutex_lock(&lock);
    bool for_file = fd != STDERR_FILENO;
    if (queue.bytes + for_file + length <= (urgent ? QUEUE_BYTES : QUEUE_BYTES / 2)) {
        if (for_file) {
            queue.file = fd;
            text[queue.bytes++] = FOR_FILE;
        }
        add(line, length);
    } else {
        queue.dropped++;
    }
    pthread_mutex_unlock(&lock);
    bw_stderr_catch_up();
    errno = error;
}

void bw_stderr_write(const char *line, size_t length, bool urgent)
{
    bw_stderr_write_to(STDERR_FILENO, line, length, urgent);
}

void bw_stderr_flush(bw_time patience)
{
    bw_time deadline = bw_after(patience);
    /* Again, for the count of dropped lines, which the writer adds last. */
    for (bool waits = true; waits;) {
        pthread_mutex_lock(&lock);
        uint32_t lines = queue.added;
        waits = start_writer();
        pthread_mutex_unlock(&lock);
        waits = waits && bw_now() < deadline && await_lines(lines, deadline - bw_now(), true);
    }
}

/* The parent's lines are the parent's to write, and its threads are gone. */
static void forget_in_child(void)
{
    pthread_mutex_init(&lock, NULL);
    queue = (struct queue){0};
}

/* A program that starts without stderr must not get descriptor 2 for its first file. */
__attribute__((constructor)) static void begin(void)
{
    pthread_atfork(NULL, NULL, forget_in_child);
    if (fcntl(STDERR_FILENO, F_GETFD) < 0)
        bw_fd_reserve_standard();
}

__attribute__((destructor)) static void end(void)
{
    bw_stderr_flush(EXIT_TIME);
}
