#include "base/descriptor.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

void bw_fd_reserve_standard(void)
{
    int error = errno;
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        /* Not dup2(), which could replace what another thread has just opened. */
        int null = fcntl(fd, F_GETFD) < 0 ? open("/dev/null", O_RDWR | O_CLOEXEC) : -1;
        if (null > STDERR_FILENO)
            close(null);
    }
    errno = error;
}

int bw_fd_above_standard(int fd)
{
    if (fd < 0 || fd > STDERR_FILENO)
        return fd;
    int moved = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    close(fd);
    bw_fd_reserve_standard();
    return moved;
}
