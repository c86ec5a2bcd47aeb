#include "transport/bootstrap/door.h"

#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/log.h"
#include "transport/bootstrap/acceptor.h"

/* The acceptor tries ten times a second. */
#define REFUSALS_MAX 10

#define ID_LIFE (24 * 3600 * BW_SECOND)

enum stage {
    ADMITTED, /* its first message has yet to come */
    ASKING,
    POSTING,
    ARRIVED, /* it waits for the meeting */
    STAGES,
};

struct posted {
    struct posted *next;
    struct bw_post post;
};

/* Under bw_acceptor_lock(). */
struct bw_door {
    struct bw_binding binding;
    bw_greet_fn *greet;
    void *owner;
    bool serves_once;
    bool frees_itself;
    int bell; /* an eventfd, until the meeting ends */
    struct bw_visitors visitors[STAGES];
    struct posted *posts;
};

static struct posted **find_post(struct bw_door *door, uint64_t tag)
{
    struct posted **link = &door->posts;
    while (*link && (*link)->post.tag != tag)
        link = &(*link)->next;
    return link;
}

/* One that cannot be written to has gone, and is dropped when that is read. */
static void answer(struct bw_visitor *visitor, const struct posted *posted)
{
    if (posted && posted->post.tag == visitor->tag)
        bw_wire_send(&visitor->wire, &BW_PARCEL(POST, &posted->post), 0);
}

static byway_status put_up(struct bw_door *door, const struct bw_post *post)
{
    struct posted **link = find_post(door, post->tag);
    if (!*link && !(*link = calloc(1, sizeof **link)))
        return bw_fail_memory();
    (*link)->post = *post;
    struct bw_visitor *visitor;
    TAILQ_FOREACH (visitor, &door->visitors[ASKING], entry)
        answer(visitor, *link);
    return BYWAY_OK;
}

/* False if the door has no more to do with the visitor. */
static bool serve(struct bw_door *door, struct bw_visitor *visitor)
{
    const struct bw_message *message = visitor->message;
    if (message->step == BW_STEP_ASK && message->bytes == sizeof visitor->tag) {
        memcpy(&visitor->tag, message->body, sizeof visitor->tag);
        bw_visitor_move(visitor, &door->visitors[ASKING]);
        answer(visitor, *find_post(door, visitor->tag));
        return true;
    }
    if (message->step == BW_STEP_POST && message->bytes == sizeof(struct bw_post) &&
        door->serves_once && !door->posts) {
        bw_visitor_move(visitor, &door->visitors[POSTING]);
        return put_up(door, message->body) == BYWAY_OK;
    }
    bw_visitor_ignore(visitor);
    if (message->step == BW_STEP_HELLO && door->greet)
        door->greet(door->owner, message, &visitor->wire);
    if (!door->binding.meeting || (message->step != BW_STEP_CARD && message->step != BW_STEP_CARDS))
        return false;
    bw_visitor_move(visitor, &door->visitors[ARRIVED]);
    eventfd_write(door->bell, 1);
    return true;
}

void bw_door_admit(struct bw_visitor *visitor)
{
    bw_visitor_move(visitor, &visitor->door->visitors[ADMITTED]);
}

void bw_door_read(struct bw_visitor *visitor)
{
    struct bw_door *door = visitor->door;
    /* After its first message it has nothing more to say, so input means that it has left. */
    if (visitor->queue == &door->visitors[ADMITTED]) {
        byway_status status = bw_wire_receive(&visitor->wire, 0, &visitor->message);
        if (status == BYWAY_OK ? serve(door, visitor) : status == BYWAY_ERR_TIMEOUT)
            return;
    }
    if (visitor->queue == &door->visitors[POSTING])
        bw_door_expire(door);
    else
        bw_visitor_drop(visitor);
}

static void shut(struct bw_door *door)
{
    for (int stage = 0; stage < STAGES; stage++)
        bw_visitors_drop(&door->visitors[stage]);
    bw_acceptor_unbind(&door->binding);
}

static void free_door(struct bw_door *door)
{
    for (struct posted *posted = door->posts, *next; posted; posted = next) {
        next = posted->next;
        free(posted);
    }
    if (door->bell >= 0)
        close(door->bell);
    free(door);
}

void bw_door_expire(struct bw_door *door)
{
    shut(door);
    if (door->frees_itself)
        free_door(door);
}

byway_status bw_door_open(const struct bw_door_options *options, struct bw_place *place,
                          struct bw_door **opened)
{
    struct bw_door *door = malloc(sizeof *door);
    if (!door)
        return bw_fail_memory();
    *door = (struct bw_door){
        .binding = {.door = door,
                    .meeting = options->greet != NULL,
                    .file_holds = 1,
                    .expires = options->serves_once ? bw_after(ID_LIFE) : 0},
        .greet = options->greet,
        .owner = options->owner,
        .serves_once = options->serves_once,
        .frees_itself = !opened,
        .bell = options->greet ? eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK) : -1,
    };
    for (int stage = 0; stage < STAGES; stage++)
        TAILQ_INIT(&door->visitors[stage]);
    byway_status status = options->greet && door->bell < 0
                              ? bw_fail_errno("cannot make a descriptor to listen with")
                              : BYWAY_OK;
    bw_acceptor_lock();
    if (status == BYWAY_OK)
        status = bw_acceptor_bind(&door->binding, options, place);
    if (status != BYWAY_OK) {
        shut(door);
        free_door(door);
    } else if (opened) {
        *opened = door;
    }
    bw_acceptor_unlock();
    return status;
}

byway_status bw_door_check(const struct bw_door *door, int rank)
{
    if (!door || door->binding.refusals <= REFUSALS_MAX)
        return BYWAY_OK;
    return bw_fail(BYWAY_ERR_SYSTEM,
                   "rank %d cannot accept a connection: too many open files; raise `ulimit -n`",
                   rank);
}

void bw_door_shut(struct bw_door *door)
{
    bw_acceptor_lock();
    shut(door);
    bw_acceptor_unlock();
}

void bw_door_close(struct bw_door *door)
{
    if (!door)
        return;
    bw_door_shut(door);
    free_door(door);
}

static void change_file_holds(struct bw_door *door, int change)
{
    struct bw_binding *binding = &door->binding;
    bw_acceptor_lock();
    binding->file_holds += change;
    byway_status status = binding->acceptor && (change > 0 || !binding->file_holds)
                              ? bw_acceptor_update_file(binding->acceptor)
                              : BYWAY_OK;
    bw_acceptor_unlock();
    if (status != BYWAY_OK)
        bw_log(BW_LOG_WARN, "%s", byway_last_error());
}

void bw_door_hold_file(struct bw_door *door)
{
    change_file_holds(door, 1);
}

void bw_door_release_file(struct bw_door *door)
{
    change_file_holds(door, -1);
}

byway_status bw_door_post(struct bw_door *door, const struct bw_post *post)
{
    bw_acceptor_lock();
    byway_status status = put_up(door, post);
    bw_acceptor_unlock();
    return status;
}

void bw_door_withdraw(struct bw_door *door, uint64_t tag)
{
    bw_acceptor_lock();
    struct posted **link = find_post(door, tag);
    struct posted *posted = *link;
    if (posted)
        *link = posted->next;
    free(posted);
    bw_acceptor_unlock();
}

int bw_door_bell(const struct bw_door *door)
{
    return door->bell;
}

bool bw_door_take(struct bw_door *door, struct bw_message **message, struct bw_wire *wire)
{
    bw_acceptor_lock();
    struct bw_visitor *visitor = TAILQ_FIRST(&door->visitors[ARRIVED]);
    bool came = visitor != NULL;
    if (came) {
        *message = visitor->message;
        *wire = visitor->wire;
        bw_visitor_move(visitor, NULL);
        free(visitor);
    } else {
        eventfd_read(door->bell, &(eventfd_t){0});
    }
    bw_acceptor_unlock();
    return came;
}

void bw_door_end_meeting(struct bw_door *door)
{
    bw_acceptor_lock();
    door->binding.meeting = false;
    bw_visitors_drop(&door->visitors[ARRIVED]);
    close(door->bell);
    door->bell = -1;
    bw_acceptor_unlock();
}
