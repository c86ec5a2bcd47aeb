/* The helper process in which the library runs its trials. */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "transport/probe/helper.h"

static const char usage[] =
    "byway-probe is started by the Byway library, to try a link between GPUs.\n"
    "To try the links yourself, run `topo-show --probe`.\n";

int main(int argc, char **argv)
{
    const char *option = argc >= 2 ? argv[1] : "";
    if (!strcmp(option, "--serve")) {
        /* If this process is abandoned, it must not hold the application's files and pipes open. */
        int null = open("/dev/null", O_RDWR);
        for (int fd = STDIN_FILENO; null >= 0 && fd <= STDOUT_FILENO; fd++)
            dup2(null, fd);
        syscall(SYS_close_range, BW_HELPER_FD + 1, ~0U, 0);
        if (argc > 2) /* the rank's GPU runtime; if it fails, the usual search follows */
            dlopen(argv[2], RTLD_NOW | RTLD_LOCAL);
        _exit(bw_helper_serve());
    }
    if (!strcmp(option, "--version")) {
        printf("byway-probe %s\n", byway_version());
        return 0;
    }
    bool asked = !strcmp(option, "--help");
    fputs(usage, asked ? stdout : stderr);
    return asked ? 0 : 2;
}
