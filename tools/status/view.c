#include "tools/status/view.h"

#include <inttypes.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>

const char *const bw_state_words[] = {"dead",    "silent", "unreached", "not-posted", "stream-busy",
                                      "waiting", "moving", "idle",      "left"};

static void *or_exit(void *memory)
{
    if (memory)
        return memory;
    bw_cli_say(&bw_status_cli, "out of memory");
    exit(BW_EXIT_FAILED);
}

void *bw_view_allocate(size_t count, size_t size)
{
    return or_exit(calloc(count ? count : 1, size));
}

static int compare_keys(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct bw_view_key));
}

struct bw_view_process *bw_view_process(struct bw_view *view, struct bw_view_key key)
{
    struct bw_view_process **found = tfind(&key, &view->trees[0], compare_keys);
    if (found)
        return *found;
    struct bw_view_process *process = bw_view_allocate(1, sizeof *process);
    *process = (struct bw_view_process){key, view->processes, .socket.sock.fd = -1};
    or_exit(tsearch(process, &view->trees[0], compare_keys));
    return view->processes = process;
}

struct bw_view_group *bw_view_group(struct bw_view *view, struct bw_view_key key, int size)
{
    struct bw_view_group **found = tfind(&key, &view->trees[1], compare_keys);
    if (found)
        return *found;
    struct bw_view_group **link = &view->groups;
    while (*link && ((*link)->size != size ? (*link)->size > size : (*link)->key.id < key.id))
        link = &(*link)->next;
    struct bw_view_group *group = bw_view_allocate(1, sizeof *group);
    *group = (struct bw_view_group){key, *link, .size = size,
                                    .ranks = bw_view_allocate(size, sizeof *group->ranks)};
    snprintf(group->id, sizeof group->id, "%016" PRIx64, key.id);
    or_exit(tsearch(group, &view->trees[1], compare_keys));
    return *link = group;
}

static int compare_with_record(const void *rank, const void *record)
{
    return *(const int *)rank - (int)((const struct bw_status_peer *)record)->rank;
}

const struct bw_status_peer *bw_view_record(const struct bw_view_rank *rank,
                                            const struct bw_view_rank *peer)
{
    static const struct bw_status_peer none;
    const struct bw_status_peer *found =
        rank->report ? bsearch(&peer->rank, rank->peers, rank->report->peer_count, sizeof none,
                               compare_with_record)
                     : NULL;
    return found ? found : &none;
}

void bw_view_drop_group(struct bw_view_group **link)
{
    struct bw_view_group *group = *link;
    *link = group->next;
    BW_EACH_RANK (rank, group)
        free(rank->tried);
    free(group->ranks);
    free(group->pairs);
    free(group);
}

static void leave(void *entry)
{
    (void)entry;
}

void bw_view_free(struct bw_view *view)
{
    tdestroy(view->trees[0], leave);
    tdestroy(view->trees[1], leave);
    while (view->groups)
        bw_view_drop_group(&view->groups);
    for (struct bw_view_process *process; (process = view->processes); free(process)) {
        view->processes = process->next;
        bw_status_close(&process->socket);
        bw_message_free(process->answer);
    }
}
