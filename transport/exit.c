/*
 * Many programs exit without destroying their groups. If such a program has succeeded, and has
 * nothing unfinished, it says goodbye: otherwise the ranks that are still in their last operation
 * would take it for dead.
 */
#include "transport/exit.h"

#include <stdlib.h>

#include "transport/destroy.h"
#include "transport/group/live.h"

static pthread_once_t once = PTHREAD_ONCE_INIT;
static bool succeeded; /* only the thread that exits uses it */

static void note_status(int status, void *unused)
{
    (void)unused;
    succeeded = status == EXIT_SUCCESS;
}

static void register_handler(void)
{
    on_exit(note_status, NULL);
}

void bw_exit_watch(void)
{
    pthread_once(&once, register_handler);
}

/* A destructor runs after the program's own exit handlers, which may still use a group. */
__attribute__((destructor)) static void leave_groups(void)
{
    if (!succeeded)
        return;
    for (byway_group *group = bw_live_lock(); group; group = group->next_live)
        bw_group_leave_if_finished(group);
    bw_live_unlock();
}
