/*
 * Many programs exit without destroying their groups. If such a program has succeeded, and has
 * nothing unfinished, it says goodbye: otherwise the ranks that are still in their last operation
 * would take it for dead.
 */
#include "transport/exit.h"

#include <stdlib.h>

#include "transport/destroy.h"
#include "transport/group/live.h"
#include "transport/link/plugin/plugin.h"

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

/* A plug-in's own exit handlers and destructors take away what its groups need. */
static void leave_before_plugins(int status, void *unused)
{
    (void)unused;
    if (status == EXIT_SUCCESS) {
        for (byway_group *group = bw_live_lock(); group; group = group->next_live)
            if (group->progress.plugin)
                bw_group_leave_if_finished(group);
        bw_live_unlock();
    }
    bw_plugins_stop();
}

/* Exit handlers run in reverse, and a plug-in has registered its own by now. */
void bw_exit_watch(void)
{
    static atomic_uint watched; /* plug-ins; orders nothing */
    unsigned loaded = bw_plugins_loaded();
    pthread_once(&once, register_handler);
    if (atomic_exchange(&watched, loaded) < loaded)
        on_exit(leave_before_plugins, NULL);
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
