#include "transport/bootstrap/dial.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

/* An address has this long to take the connection before the next is tried beside it, and this
 * long to prove itself once it has. */
#define HEAD_START (250 * BW_MS)
#define PROVING_START BW_SECOND

/* Once the host has refused, its other addresses get this long. */
#define SECOND_OPINION (1500 * BW_MS)

/* An overloaded listener drops unauthenticated connections, those of members included. */
#define TRIES 16

#define ATTENTION (200 * BW_MS)

/* A brief dial's limits, before and after an address has taken the connection. The kernel's own
 * tries come ever more slowly, and would miss the end of an outage. */
#define BRIEF_CONNECTING (2500 * BW_MS)
#define BRIEF_PROVING (10 * BW_SECOND)

enum stage {
    WAITING,
    CONNECTING,
    PROVING,
    OVER,
};

struct attempt {
    enum stage stage;
    struct bw_address address;
    const struct bw_ip_endpoint *endpoint; /* NULL for a local socket */
    bool telling; /* this address is known to lead to the listener's host, so a refusal counts */
    int fd;
    int tries;
    bw_time due; /* when to start it, or once it has started, the next one */
    byway_status status;
    char why[96];
    struct bw_handshake handshake;
};

struct bw_dialling {
    const struct bw_access *access;
    const struct bw_address_list *addresses;
    bool maybe_here;    /* in this network namespace */
    bw_time brief_from; /* 0 unless it is a brief dial */
    bw_time refused_at;
    bool closed;
    unsigned count;
    struct attempt attempts[BW_DIAL_FDS];
};

bool bw_limit_is_reached(const struct bw_limit *limit)
{
    return limit->retries ? !bw_timer_look(&limit->retries->timer) : bw_now() >= limit->deadline;
}

byway_status bw_wait_within(const struct bw_limit *limit, struct pollfd *fds, size_t count,
                            bw_time until)
{
    bw_time deadline = limit->retries ? bw_after(limit->retries->timer.left) : limit->deadline;
    fds[count] = (struct pollfd){limit->news, POLLIN};
    int ready =
        bw_wait_fds(fds, count + 1, bw_earlier(bw_earlier(until, deadline), bw_after(ATTENTION)));
    return ready > (fds[count].revents != 0) ? BYWAY_OK : limit->attend(limit->argument);
}

static void add(struct bw_dialling *dialling, struct bw_address address,
                const struct bw_ip_endpoint *endpoint, bool telling)
{
    dialling->attempts[dialling->count++] =
        (struct attempt){.address = address, .endpoint = endpoint, .telling = telling, .fd = -1};
}

static void list_attempts(struct bw_dialling *dialling, unsigned ways)
{
    const struct bw_access *access = dialling->access;
    const struct bw_address_list *addresses = dialling->addresses;
    struct bw_address local;
    uint64_t space = access->space;
    dialling->brief_from = ways & BW_WAY_BRIEFLY ? bw_now() : 0;
    dialling->maybe_here = !space || !addresses->space || space == addresses->space;
    if (ways & BW_WAY_ABSTRACT && bw_address_list_local(addresses, NULL, &local) == BYWAY_OK)
        add(dialling, local, NULL, space && space == addresses->space);
    if (ways & BW_WAY_FOLDER && access->folder &&
        bw_address_list_local(addresses, access->folder, &local) == BYWAY_OK)
        add(dialling, local, NULL, true);
    for (unsigned i = 0; i < addresses->count && ways & BW_WAY_TCP; i++) {
        const struct bw_ip_endpoint *endpoint = &addresses->endpoints[i];
        if (bw_ip_endpoint_is_loopback(endpoint) ? dialling->maybe_here : !access->loopback_only)
            add(dialling, bw_ip_endpoint_address(endpoint), endpoint, true);
    }
}

static void end(struct bw_dialling *dialling, struct attempt *attempt, byway_status status,
                const char *why)
{
    bool is_no = status == BYWAY_ERR_PEER || status == BYWAY_ERR_CONFIG;
    bw_socket_close(&attempt->fd);
    attempt->stage = OVER;
    attempt->status = is_no && !attempt->telling ? BYWAY_ERR_NO_PATH : status;
    bw_text_copy(attempt->why, sizeof attempt->why, why);
    if (is_no && attempt->telling && !dialling->refused_at)
        dialling->refused_at = bw_now();
}

static void try_again(struct bw_dialling *dialling, struct attempt *attempt)
{
    if (attempt->tries >= TRIES) {
        end(dialling, attempt, BYWAY_ERR_NO_PATH, "it keeps closing the connection");
        return;
    }
    bw_socket_close(&attempt->fd);
    attempt->stage = WAITING;
    attempt->due = bw_after(BW_MS * attempt->tries * attempt->tries);
}

static void end_with_errno(struct bw_dialling *dialling, struct attempt *attempt, int error)
{
    char text[64];
    byway_status status = BYWAY_ERR_NO_PATH;
    if (error == EAGAIN || error == ECONNRESET || error == ECONNABORTED) {
        try_again(dialling, attempt);
        return;
    }
    if (error == ECONNREFUSED)
        status = BYWAY_ERR_PEER;
    if (error == EMFILE || error == ENFILE)
        end(dialling, attempt, BYWAY_ERR_SYSTEM, "too many open files; raise `ulimit -n`");
    else
        end(dialling, attempt, status, strerror_r(error, text, sizeof text));
}

static void start(struct bw_dialling *dialling, struct attempt *attempt)
{
    struct bw_ip_endpoint own;
    attempt->tries++;
    attempt->stage = CONNECTING;
    attempt->due = bw_after(HEAD_START);
    attempt->fd = bw_socket_connect(&attempt->address);
    if (attempt->fd < 0) {
        end_with_errno(dialling, attempt, errno);
    } else if (attempt->endpoint && bw_ip_endpoint_of(attempt->fd, &own) &&
               bw_ip_endpoint_same_host(&own, attempt->endpoint)) {
        /* Both hosts have this address, as they often do on docker0. */
        attempt->telling = dialling->maybe_here;
        if (own.port == attempt->endpoint->port) /* by chance, the socket has dialled itself */
            end_with_errno(dialling, attempt, ECONNREFUSED);
    }
}

/* True once the other end has proved itself. */
static bool advance(struct bw_dialling *dialling, struct attempt *attempt)
{
    enum bw_handshake_state state;
    if (attempt->stage == CONNECTING) {
        int error = 0;
        getsockopt(attempt->fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
        if (error) {
            end_with_errno(dialling, attempt, error);
            return false;
        }
        attempt->stage = PROVING;
        /* A local socket is the only kind that can pass descriptors, so it is waited for. */
        attempt->due = attempt->endpoint ? bw_after(PROVING_START) : INT64_MAX;
        attempt->telling |= !attempt->endpoint;
        state = bw_handshake_start(&attempt->handshake, dialling->access, dialling->addresses, true,
                                   attempt->fd);
    } else {
        state = bw_handshake_continue(&attempt->handshake, attempt->fd);
    }
    attempt->telling |= state == BW_CLOSED;
    dialling->closed |= state == BW_CLOSED;
    if (state == BW_STRANGER)
        end(dialling, attempt, BYWAY_ERR_CONFIG, "it has another secret, or is somebody else");
    else if (state == BW_CLOSED)
        end(dialling, attempt, BYWAY_ERR_PEER, "its process has left the group");
    else if (state == BW_OTHER_USER)
        end(dialling, attempt, BYWAY_ERR_CONFIG, "it belongs to another user");
    else if (state == BW_HUNG_UP)
        try_again(dialling, attempt);
    return state == BW_MEMBER;
}

/* Starts the attempts whose turn it is. Returns when to look again, or 0 if all are over. */
static bw_time start_due(struct bw_dialling *dialling)
{
    bw_time next = 0;
    bw_time turn = 0; /* before which no further address is to be tried */
    for (unsigned i = 0; i < dialling->count; i++) {
        struct attempt *attempt = &dialling->attempts[i];
        bw_time now = bw_now();
        bw_time given_up = dialling->refused_at + SECOND_OPINION;
        if (attempt->stage == WAITING && now >= attempt->due && now >= turn)
            start(dialling, attempt);
        if (attempt->stage == CONNECTING && dialling->refused_at && now >= given_up &&
            now >= attempt->due)
            end(dialling, attempt, BYWAY_ERR_NO_PATH, "no answer");
        if (attempt->stage == OVER)
            continue;
        bool blocks = attempt->stage != WAITING || !attempt->endpoint;
        bw_time look = attempt->due > turn ? attempt->due : turn;
        if (blocks)
            turn = attempt->stage == WAITING ? INT64_MAX : look;
        if (look <= now)
            look = attempt->stage == CONNECTING ? now + HEAD_START : INT64_MAX;
        next = next ? bw_earlier(next, look) : look;
    }
    return next;
}

static int gravity(byway_status status)
{
    static const byway_status order[] = {BYWAY_ERR_PEER, BYWAY_ERR_CONFIG, BYWAY_ERR_TIMEOUT,
                                         BYWAY_ERR_SYSTEM};
    for (int i = 0; i < (int)BW_COUNT(order); i++)
        if (order[i] == status)
            return i + 1;
    return 0;
}

static byway_status give_account(struct bw_dialling *dialling)
{
    char account[BW_ERROR_MAX / 2] = "";
    byway_status worst = BYWAY_ERR_NO_PATH;
    bool untried = false;
    for (unsigned i = 0; i < dialling->count; i++) {
        struct attempt *attempt = &dialling->attempts[i];
        char text[BW_IP_ENDPOINT_TEXT];
        if (attempt->stage == CONNECTING)
            end(dialling, attempt, BYWAY_ERR_TIMEOUT, "no answer");
        if (attempt->stage == PROVING)
            end(dialling, attempt, BYWAY_ERR_TIMEOUT, "it took the connection and stayed silent");
        untried |= attempt->stage == WAITING;
        if (attempt->stage == WAITING ||
            (!attempt->endpoint && attempt->status == BYWAY_ERR_NO_PATH && attempt->tries < TRIES))
            continue;
        worst = gravity(attempt->status) > gravity(worst) ? attempt->status : worst;
        bw_text_append(account, sizeof account, "%s%s: %s", *account ? "; " : "",
                       attempt->endpoint ? bw_ip_endpoint_text(attempt->endpoint, text)
                                         : "its local socket",
                       attempt->why);
    }
    if (*account)
        return bw_fail(worst, "%s", account);
    if (untried)
        return bw_fail(BYWAY_ERR_TIMEOUT, "there was no time left to try its addresses");
    return bw_fail(worst, "its local socket is not here, and %s",
                   dialling->access->loopback_only ? "this rank may use only loopback"
                                                   : "it offers no address to other hosts");
}

static bw_time look_next(struct bw_dialling *dialling)
{
    bw_time look = start_due(dialling);
    bw_time end = dialling->brief_from + BRIEF_CONNECTING;
    if (!dialling->brief_from)
        return look;
    for (unsigned i = 0; i < dialling->count; i++)
        if (dialling->attempts[i].stage == PROVING)
            end = dialling->brief_from + BRIEF_PROVING;
    return bw_now() < end ? bw_earlier(look, end) : 0;
}

struct bw_dialling *bw_dial_begin(const struct bw_access *access,
                                  const struct bw_address_list *addresses, unsigned ways)
{
    struct bw_dialling *dialling = malloc(sizeof *dialling);
    if (dialling) {
        *dialling = (struct bw_dialling){.access = access, .addresses = addresses};
        list_attempts(dialling, ways);
    }
    return dialling;
}

static struct pollfd wait_of(const struct attempt *attempt)
{
    return (struct pollfd){attempt->fd, attempt->stage == PROVING ? POLLIN : POLLOUT};
}

bw_time bw_dial_continue(struct bw_dialling *dialling, int *fd)
{
    for (unsigned i = 0; i < dialling->count; i++) {
        struct attempt *attempt = &dialling->attempts[i];
        struct pollfd wait = wait_of(attempt);
        if (attempt->fd >= 0 && bw_wait_fds(&wait, 1, 0) && advance(dialling, attempt)) {
            *fd = attempt->fd;
            attempt->fd = -1;
            return 0;
        }
    }
    return look_next(dialling);
}

unsigned bw_dial_fds(const struct bw_dialling *dialling, struct pollfd *fds)
{
    unsigned count = 0;
    for (unsigned i = 0; i < dialling->count; i++)
        if (dialling->attempts[i].fd >= 0)
            fds[count++] = wait_of(&dialling->attempts[i]);
    return count;
}

/* No firewall stands before a local socket. */
static bool has_surely_gone(const struct bw_dialling *dialling)
{
    bool gone = dialling->closed;
    for (unsigned i = 0; i < dialling->count; i++)
        gone |= !dialling->attempts[i].endpoint && dialling->attempts[i].status == BYWAY_ERR_PEER;
    return gone;
}

struct bw_dial_findings bw_dial_findings(const struct bw_dialling *dialling)
{
    return (struct bw_dial_findings){dialling->refused_at != 0, dialling->closed,
                                     dialling->attempts[0].status == BYWAY_ERR_CONFIG,
                                     has_surely_gone(dialling)};
}

byway_status bw_dial_end(struct bw_dialling *dialling)
{
    byway_status status = give_account(dialling); /* which closes every socket */
    free(dialling);
    return status;
}

static byway_status dial(struct bw_dialling *dialling, const struct bw_limit *limit, int *fd)
{
    int proved = -1;
    for (bw_time look = look_next(dialling); look;) {
        struct pollfd fds[BW_DIAL_FDS + 1];
        BW_TRY(bw_wait_within(limit, fds, bw_dial_fds(dialling, fds), look));
        look = bw_dial_continue(dialling, &proved);
        if (bw_limit_is_reached(limit))
            break;
    }
    if (proved >= 0) {
        *fd = proved;
        return BYWAY_OK;
    }
    byway_status status = give_account(dialling);
    if (limit->retries) {
        limit->retries->unreached = status == BYWAY_ERR_NO_PATH || status == BYWAY_ERR_TIMEOUT;
        limit->retries->refused = status == BYWAY_ERR_PEER && !has_surely_gone(dialling);
    }
    return status;
}

byway_status bw_dial(const struct bw_access *access, const struct bw_address_list *addresses,
                     unsigned ways, const struct bw_limit *limit, int *fd)
{
    struct bw_dialling dialling = {.access = access, .addresses = addresses};
    list_attempts(&dialling, ways | (limit->retries ? BW_WAY_BRIEFLY : 0));
    byway_status status = dial(&dialling, limit, fd);
    for (unsigned i = 0; i < dialling.count; i++)
        bw_socket_close(&dialling.attempts[i].fd);
    return status;
}

byway_status bw_receive_within(struct bw_control_socket *sock, const struct bw_limit *limit,
                               struct bw_message **message)
{
    for (;;) {
        byway_status status = bw_control_socket_receive(sock, 0, message);
        if (status != BYWAY_ERR_TIMEOUT || bw_limit_is_reached(limit))
            return status;
        bool paused = bw_socket_is_paused(sock->fd);
        BW_TRY(bw_wait_within(limit, (struct pollfd[2]){{paused ? -1 : sock->fd, POLLIN}}, 1,
                              paused ? bw_after(BW_SOCKET_PAUSE) : INT64_MAX));
    }
}
