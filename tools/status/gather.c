/*
 * Asks this host's processes, and then, breadth first, every process to which one that has answered
 * has a control link. So a stopped process is never a relay. Whenever answers stop coming, the rest
 * are asked again over other links, in case the first was cut.
 */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"
#include "tools/status/view.h"
#include "transport/bootstrap/config.h"

#define RETRY (100 * BW_MS)
#define LINKS_PER_RETRY 4

/* A process is silent after this, unless others are still answering. */
#define TIMEOUT (700 * BW_MS)
#define STILL_ANSWERING (3 * RETRY)
#define LONGEST (10 * BW_SECOND)

#define ANSWERS_PER_TURN 64

/* A question for `to`, by way of a process that has answered, and then over `hop` if there is one.
 */
static void ask(const struct bw_view_process *near, const struct bw_status_hop *hop,
                const struct bw_view_process *to, uint64_t members_of)
{
    size_t bytes = bw_status_route_bytes(near->answer);
    struct bw_status_route *route = bw_view_allocate(1, bytes + sizeof *hop);
    memcpy(route, near->answer->body, bytes);
    *route = (struct bw_status_route){0, to->key.id, members_of, route->hop_count + (hop != NULL)};
    if (hop)
        memcpy((char *)route + bytes, hop, sizeof *hop);
    bw_status_send(&near->via->socket, route, bytes + (hop ? sizeof *hop : 0));
    free(route);
}

/* Asks the rank's peers, each up to `most` times in a round. True if it asked any. */
static bool ask_peers(const struct bw_view_rank *rank, unsigned most)
{
    bool any = false;
    BW_EACH_RECORD (record, rank) {
        struct bw_view_process *process = rank->group->ranks[record->rank].process;
        bool *tried = &rank->tried[record - rank->peers];
        if ((record->link != BW_LINK_UP && record->link != BW_LINK_UNHEARD) || *tried ||
            process->answer || process->questions >= most)
            continue;
        process->questions++;
        any = *tried = process->asked = true;
        ask(rank->process, &(struct bw_status_hop){rank->group->key.id, {rank->rank, record->rank}},
            process, 0);
    }
    return any;
}

static void ask_again(struct bw_view *view)
{
    bool any = false;
    for (struct bw_view_process *process = view->processes; process; process = process->next)
        process->questions = 0;
    BW_EACH_GROUP (group, view) {
        unsigned for_members = group->has_members ? 0 : LINKS_PER_RETRY;
        BW_EACH_RANK (rank, group) {
            if (group->has_members) {
                any |= ask_peers(rank, LINKS_PER_RETRY);
            } else if (rank->report && for_members) {
                for_members--;
                ask(rank->process, NULL, rank->process, group->key.id);
            }
        }
    }
    BW_EACH_GROUP (group, view)
        BW_EACH_RANK (rank, group)
            if (!any && rank->report)
                memset(rank->tried, 0, rank->report->peer_count);
}

/* The length of a rank's part of an answer; 0 if it is not sound. */
static size_t check_report(const struct bw_status_rank *report, size_t room)
{
    if (room < sizeof *report || !report->group || report->rank >= report->ranks ||
        report->ranks > BW_RANKS_MAX ||
        (report->error_bytes && report->error_bytes != BW_ERROR_MAX))
        return 0;
    size_t start = sizeof *report + report->error_bytes;
    size_t bytes = start + report->peer_count * sizeof(struct bw_status_peer);
    if (bytes > room)
        return 0;
    const struct bw_status_peer *peers = (const void *)((const char *)report + start);
    for (uint32_t i = 0; i < report->peer_count; i++)
        if (peers[i].rank >= report->ranks)
            return 0;
    return bytes;
}

static void take_report(struct bw_view *view, struct bw_view_process *process,
                        struct bw_status_rank *report)
{
    struct bw_view_group *group = bw_view_group(
        view, (struct bw_view_key){report->group, process->key.uid}, (int)report->ranks);
    char *error = (char *)(report + 1);
    if (group->size != (int)report->ranks || group->ranks[report->rank].report)
        return;
    struct bw_view_rank *rank = &group->ranks[report->rank];
    if (group->has_members && rank->process != process)
        return;
    rank->process = process;
    rank->report = report;
    rank->peers = (const void *)(error + report->error_bytes);
    rank->tried = bw_view_allocate(report->peer_count, sizeof *rank->tried);
    if (report->error_bytes && !*group->error) {
        error[BW_ERROR_MAX - 1] = 0;
        bw_text_copy_printable(group->error, sizeof group->error, error);
    }
    if (group->has_members)
        ask_peers(rank, 1);
    else if (!group->asked)
        ask(process, NULL, process, group->key.id);
    group->asked = true;
}

static bool take_members(struct bw_view *view, struct bw_view_key key,
                         struct bw_status_member *members, size_t bytes)
{
    struct bw_view_group *group = bw_view_group(view, key, 0);
    if (group->has_members || !bytes || bytes != group->size * sizeof *members)
        return false;
    group->has_members = true;
    BW_EACH_RANK (rank, group) {
        struct bw_status_member *member = &members[rank - group->ranks];
        if (!rank->process)
            rank->process = bw_view_process(view, (struct bw_view_key){member->process, key.uid});
        rank->group = group;
        rank->rank = (int)(rank - group->ranks);
        rank->label = member->label;
        rank->pid = member->pid;
        BW_TERMINATE(member->host);
        bw_text_copy_printable(rank->host, sizeof rank->host, member->host);
        rank->next = rank->process->ranks;
        rank->process->ranks = rank;
    }
    BW_EACH_RANK (rank, group)
        ask_peers(rank, 1);
    return true;
}

/* True if it is news. It keeps the message or frees it. */
static bool take_answer(struct bw_view *view, struct bw_view_process *via,
                        struct bw_message *message)
{
    const struct bw_status_route *route = message->body;
    char *body = message->body;
    size_t at = bw_status_route_bytes(message);
    struct bw_view_process *process =
        at ? bw_view_process(view, (struct bw_view_key){route->process, via->key.uid}) : NULL;
    if (!process || process->answer || route->members_of) {
        bool is_news = process && route->members_of &&
                       take_members(view, (struct bw_view_key){route->members_of, via->key.uid},
                                    (void *)(body + at), message->bytes - at);
        bw_message_free(message);
        return is_news;
    }
    process->answer = message;
    process->via = via;
    for (size_t bytes; (bytes = check_report((void *)(body + at), message->bytes - at));
         at += bytes)
        take_report(view, process, (void *)(body + at));
    return true;
}

static bool is_or_descends_from(pid_t pid, pid_t ancestor)
{
    while (pid > 0 && pid != ancestor) {
        char text[256];
        snprintf(text, sizeof text, "/proc/%d/status", (int)pid);
        FILE *file = fopen(text, "re");
        for (pid = 0; file && !pid && fgets(text, sizeof text, file);)
            if (!strncmp(text, "PPid:", strlen("PPid:")))
                pid = (pid_t)strtol(text + strlen("PPid:"), NULL, 10);
        if (file)
            fclose(file);
    }
    return pid == ancestor;
}

/* Root hears from another user only by naming a process of that user's, or one above it. */
static bool is_trusted(const struct ucred *owner, pid_t pid)
{
    char path[32];
    struct stat named;
    if (owner->uid == geteuid() || geteuid() || !pid)
        return owner->uid == geteuid();
    snprintf(path, sizeof path, "/proc/%d", (int)pid);
    return is_or_descends_from(owner->pid, pid) ||
           (!stat(path, &named) && named.st_uid == owner->uid);
}

/* Anybody can listen at such a name, so nothing is read or written before the owner is known. */
static byway_status call(struct bw_view *view, const char *name, pid_t pid)
{
    char *rest;
    struct ucred owner;
    unsigned long format = strtoul(name + strlen(BW_STATUS_PREFIX), &rest, 16);
    uint64_t id = *rest == '-' ? strtoull(rest + 1, NULL, 16) : 0;
    struct bw_address address = bw_status_address(name);
    int fd = bw_socket_connect(&address);
    if (fd < 0 && (errno == EMFILE || errno == ENFILE))
        return bw_fail_errno("cannot connect to each process of this host; raise `ulimit -n`");
    if (fd < 0 || !bw_socket_peer(fd, &owner) || !is_trusted(&owner, pid)) {
        bw_socket_close(&fd);
        return BYWAY_OK;
    }
    struct bw_view_process *process = bw_view_process(view, (struct bw_view_key){id, owner.uid});
    bool chosen = !pid || is_or_descends_from(owner.pid, pid);
    if (format != BW_STATUS_FORMAT && chosen)
        bw_cli_say(&bw_status_cli, "process %d runs another release of Byway; use its byway-status",
                   (int)owner.pid);
    if (format != BW_STATUS_FORMAT || process->asked) {
        bw_socket_close(&fd);
        return BYWAY_OK;
    }
    process->socket.sock = BW_CONTROL_SOCKET(fd);
    process->local_pid = owner.pid;
    process->chosen = chosen;
    process->asked = true;
    process->questions = 1;
    bw_status_send(&process->socket, &(struct bw_status_route){.process = id},
                   sizeof(struct bw_status_route));
    return BYWAY_OK;
}

/* A listening socket's line has the flag __SO_ACCEPTCON; its connections have its name too. */
static byway_status call_all(struct bw_view *view, pid_t pid)
{
    FILE *sockets = fopen("/proc/net/unix", "re");
    byway_status status = sockets ? BYWAY_OK : bw_fail_errno("cannot read /proc/net/unix");
    for (char line[512]; status == BYWAY_OK && fgets(line, sizeof line, sockets);) {
        char *name = strstr(line, " @" BW_STATUS_PREFIX);
        line[strcspn(line, "\n")] = 0;
        if (name && strstr(line, " 00010000 "))
            status = call(view, name + 2, pid);
    }
    if (sockets)
        fclose(sockets);
    return status;
}

static bool is_complete(const struct bw_view *view, const struct bw_view_process *locals)
{
    while (locals && locals->socket.sock.fd < 0)
        locals = locals->next;
    if (!locals)
        return true;
    BW_EACH_GROUP (group, view)
        if (!group->has_members)
            return false;
    for (const struct bw_view_process *process = view->processes; process; process = process->next)
        if (process->asked && !process->answer && (process->ranks || process->socket.sock.fd >= 0))
            return false;
    return true;
}

/* Waits until the deadline at most. `locals` is the list as it was before any answer. */
static bool exchange(struct bw_view *view, struct bw_view_process *locals, struct pollfd *fds,
                     bw_time deadline)
{
    bool news = false;
    size_t count = 0;
    for (const struct bw_view_process *local = locals; local; local = local->next)
        fds[count++] = (struct pollfd){local->socket.sock.fd,
                                       POLLIN | (local->socket.unsent.first ? POLLOUT : 0)};
    bw_wait_fds(fds, count, deadline);
    for (struct bw_view_process *local = locals; local; local = local->next) {
        struct bw_message *message;
        if (!fds++->revents)
            continue;
        bw_status_flush(&local->socket);
        for (int turn = 0; turn < ANSWERS_PER_TURN && (message = bw_status_receive(&local->socket));
             turn++)
            news |= take_answer(view, local, message);
    }
    return news;
}

static void collect(struct bw_view *view, bw_time start)
{
    struct bw_view_process *locals = view->processes;
    size_t count = 0;
    for (const struct bw_view_process *local = locals; local; local = local->next)
        count++;
    struct pollfd *fds = bw_view_allocate(count, sizeof *fds);
    bw_time news_at = bw_now();
    bw_time retry_at = news_at + RETRY;
    for (bw_time end = news_at + TIMEOUT; !is_complete(view, locals) && bw_now() < end;) {
        if (exchange(view, locals, fds, bw_earlier(retry_at, end))) {
            news_at = bw_now();
            retry_at = news_at + RETRY;
            end = bw_earlier((bw_time)bw_max(end, news_at + STILL_ANSWERING), start + LONGEST);
        } else if (bw_now() >= retry_at) {
            ask_again(view);
            retry_at = bw_after(RETRY);
        }
    }
    view->span = bw_seconds(news_at - start);
    free(fds);
}

static bool has_chosen_rank(const struct bw_view_group *group)
{
    BW_EACH_RANK (rank, group)
        if (group->has_members && rank->process->chosen)
            return true;
    return false;
}

/* A job is the processes that groups join. */
static void keep_chosen_jobs(struct bw_view *view)
{
    for (bool grew = true; grew;) {
        grew = false;
        BW_EACH_GROUP (group, view) {
            if (!has_chosen_rank(group))
                continue;
            BW_EACH_RANK (rank, group) {
                grew |= !rank->process->chosen;
                rank->process->chosen = true;
            }
        }
    }
    for (struct bw_view_process *process = view->processes; process; process = process->next)
        process->ranks = process->chosen ? process->ranks : NULL;
    for (struct bw_view_group **link = &view->groups; *link;)
        if (has_chosen_rank(*link))
            link = &(*link)->next;
        else
            bw_view_drop_group(link);
}

byway_status bw_view_gather(struct bw_view *view, pid_t pid)
{
    bw_time start = bw_now();
    BW_TRY(call_all(view, pid));
    collect(view, start);
    keep_chosen_jobs(view);
    return BYWAY_OK;
}
