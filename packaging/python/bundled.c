/* scripts/wheel links the distribution's static libraries into Byway, after renaming some of the
 * symbols that they import. These are what they get instead. */
#include <errno.h>
#include <stdio.h>

/* Their code was compiled for programs, and cannot refer to another library's data. */
FILE *bw_bundled_stdin, *bw_bundled_stdout, *bw_bundled_stderr;
char *bw_bundled_program_invocation_name;

__attribute__((constructor)) static void copy_from_libc(void)
{
    bw_bundled_stdin = stdin;
    bw_bundled_stdout = stdout;
    bw_bundled_stderr = stderr;
    bw_bundled_program_invocation_name = program_invocation_name;
}

/* hwloc's dlopen() and udev_new() fail, which it allows for. The system's plug-ins belong to the
 * system's hwloc, and udev only describes disks. */
void *bw_bundled_nothing(void)
{
    return NULL;
}
