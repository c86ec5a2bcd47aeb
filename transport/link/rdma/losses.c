/*
 * Logs lost rails and their return. The lower rank does so, once for all the pair's endpoints. Of
 * a pair's losses of one kind, the first, the tenth, the hundredth and so on are warnings; and of
 * those, which a port with many peers has many of, the first few and then likewise.
 */
#include <stdio.h>

#include "base/log.h"
#include "base/text.h"
#include "config/array.h"
#include "transport/link/rdma/conn.h"

#define FIRST_FEW 3

struct bw_loss {
    int peer;
    unsigned kind;
    unsigned times;
    unsigned endpoints; /* that are without it now */
};

/* Counts an endpoint in or out. Gives how often the pair has had such a loss, if this is the first
 * endpoint in or the last one out; else 0. What cannot be stored is only told once more. */
static unsigned count_loss(const struct bw_rdma_conn *conn, unsigned kind, bool begins)
{
    struct bw_verbs *verbs = conn->verbs;
    struct bw_loss *loss = NULL;
    unsigned times = 1;
    if (verbs->rank > conn->terms.peer)
        return 0;
    pthread_mutex_lock(&verbs->lock);
    for (size_t i = 0; i < verbs->loss_count && !loss; i++)
        if (verbs->losses[i].peer == conn->terms.peer && verbs->losses[i].kind == kind)
            loss = &verbs->losses[i];
    if (!loss && begins && (loss = BW_PUSH(verbs->losses, verbs->loss_count)))
        *loss = (struct bw_loss){conn->terms.peer, kind};
    if (loss && begins)
        times = loss->endpoints++ ? 0 : ++loss->times;
    else if (loss && loss->endpoints)
        times = --loss->endpoints ? 0 : loss->times;
    pthread_mutex_unlock(&verbs->lock);
    return times;
}

static bool is_power_of_ten(unsigned number)
{
    while (number >= 10 && number % 10 == 0)
        number /= 10;
    return number == 1;
}

static void tell(const struct bw_rdma_conn *conn, unsigned kind, unsigned times, const char *text)
{
    struct bw_verbs *verbs = conn->verbs;
    char more[160] = "";
    pthread_mutex_lock(&verbs->lock);
    unsigned due = is_power_of_ten(times) ? ++verbs->warnings[kind] : 0;
    pthread_mutex_unlock(&verbs->lock);
    bool warns = due && (due <= FIRST_FEW || is_power_of_ten(due));
    if (times > 1)
        bw_text_append(more, sizeof more, " This has happened to the pair %u times.", times);
    if (warns && due >= FIRST_FEW)
        bw_text_append(more, sizeof more, " Of %u such warnings, BYWAY_LOG=info shows all.", due);
    bw_log(warns ? BW_LOG_WARN : BW_LOG_INFO, "rank %d <-> rank %d: %s.%s", verbs->label,
           conn->terms.peer_label, text, more);
}

static void report_rails(struct bw_rdma_conn *conn)
{
    char text[BW_WHY_MAX];
    char *why = conn->loss;
    unsigned kind = 0;
    unsigned times = 0;
    why[0] = 0;
    for (unsigned i = 0; i < conn->rail_count; i++) {
        const struct bw_rdma_rail *rail = &conn->rails[i];
        if (!((conn->stopped & ~conn->reported) >> i & 1))
            continue;
        bw_text_append(why, sizeof conn->loss, "%s rail %s was lost (%s)", *why ? ", the" : "the",
                       rail->name, bw_fault_text(rail->qp.fault));
        unsigned of_rail = count_loss(conn, rail->qp.port->index, true);
        if (of_rail && (!times || of_rail < times)) {
            kind = rail->qp.port->index;
            times = of_rail;
        }
    }
    conn->reported = conn->stopped;
    if (!times || bw_has_no_rail(conn))
        return;
    text[0] = 0;
    bw_text_append(text, sizeof text, "%s; going on over %s until it is back. Check its link", why,
                   conn->rails[conn->stripes[0]].name);
    tell(conn, kind, times, text);
}

static void report_outage(struct bw_rdma_conn *conn)
{
    char text[BW_WHY_MAX];
    unsigned outage = !bw_has_no_rail(conn) ? 0
                      : conn->stripe_count  ? BW_LOSS_TO_TCP
                                            : BW_LOSS_TO_WAIT;
    if (outage == conn->outage)
        return;
    if (conn->outage)
        count_loss(conn, conn->outage, false);
    conn->outage = outage;
    unsigned times = outage ? count_loss(conn, outage, true) : 0;
    if (!times)
        return;
    snprintf(text, sizeof text, "%s: %s, and no rail is left until one is back. Check their links",
             conn->stripe_count ? "using tcp, not rdma" : "waiting for the link", conn->loss);
    tell(conn, outage, times, text);
}

void bw_rdma_report_losses(struct bw_rdma_conn *conn)
{
    if (conn->reported != conn->stopped)
        report_rails(conn);
    report_outage(conn);
}

void bw_rdma_report_return(struct bw_rdma_conn *conn, unsigned rail)
{
    if (count_loss(conn, conn->rails[rail].qp.port->index, false))
        bw_log(BW_LOG_INFO, "rank %d <-> rank %d: the rail %s is back", conn->verbs->label,
               conn->terms.peer_label, conn->rails[rail].name);
    report_outage(conn);
}
