/* A peer reaches only what it has a key for. A refusal writes nothing and notifies nobody. */
#include <string.h>

#include "tests/agent/cases.h"
#include "transport/agent/region.h"

/* The next notification would not be the first if the refused one had been sent. */
static void expect_refusal(const struct trial *trial, enum verb verb, byway_status status,
                           const char *text)
{
    byway_transfer_options options = notifying("refused", 0);
    byway_transfer *transfer;
    uint64_t seed = trial_begin(trial);
    CHECK_FAILS(trial_try(trial, verb, &options), status, text);
    CHECK_OK(byway_peer_status(trial->peer));
    options = notifying("it still works", 0);
    CHECK_OK(byway_put(trial->peer, NULL, NULL, 0, &options, &transfer));
    CHECK_OK(finish(transfer));
    expect_notification(trial->rank, "it still works");
    trial_end(trial, verb, seed, UNTOUCHED);
}

static void expect_success(const struct trial *trial, enum verb verb)
{
    uint64_t seed = trial_begin(trial);
    CHECK_OK(trial_try(trial, verb, NULL));
    trial_end(trial, verb, seed, ARRIVED);
}

/* Registers the area again, and returns the peer's new key. */
static byway_key register_again(struct area *area, unsigned rights)
{
    if (area->region)
        CHECK_OK(byway_region_withdraw(area->region, 0));
    area->region = region_of(&area->buffer, rights);
    return swap_keys(area->buffer.rank, key_of(area->region));
}

static void give_rights(struct area *area, unsigned rights)
{
    byway_key key = register_again(area, rights);
    CHECK_OK(byway_region_release(area->imported));
    CHECK_OK(byway_region_import(peers[area->buffer.rank->rank], &key, &area->imported));
}

/* One region of two lacks the right. A local region needs none. */
void rights_are_enforced(struct rank *rank)
{
    const char *lacking[] = {[GET] = "without BYWAY_READ", [PUT] = "without BYWAY_WRITE"};
    struct trial trial = trial_make(rank, "d", "dd", 20011);
    give_rights(&trial.areas[LOCAL][0], 0);
    trial_scatter(&trial, 1, 1000, false);
    for (enum verb verb = GET; verb <= PUT; verb++) {
        give_rights(&trial.areas[REMOTE][1], verb == PUT ? BYWAY_READ : BYWAY_WRITE);
        for (enum form form = PIECES; form < FORMS; form++) {
            trial.forms[REMOTE] = form;
            expect_refusal(&trial, verb, BYWAY_ERR_KEY, lacking[verb]);
            expect_success(&trial, !verb);
        }
    }
    give_rights(&trial.areas[REMOTE][1], 0);
    for (enum verb verb = GET; verb <= PUT; verb++)
        expect_refusal(&trial, verb, BYWAY_ERR_KEY, lacking[verb]);
    trial_free(&trial);
}

static void expect_unknown(byway_peer *peer, byway_key key)
{
    byway_region *region = NULL;
    CHECK_FAILS(byway_region_import(peer, &key, &region), BYWAY_ERR_KEY, "key");
    CHECK(!region);
}

void wrong_and_foreign_keys_are_refused(struct rank *rank)
{
    struct trial trial = trial_make(rank, "d", "d", 5000);
    struct area *area = &trial.areas[REMOTE][0];
    byway_key right = swap_keys(rank, key_of(area->region));
    byway_key wrong = {{0}};
    expect_unknown(trial.peer, wrong);
    memset(&wrong, 0xff, sizeof wrong);
    expect_unknown(trial.peer, wrong);
    for (size_t i = 0; i < sizeof wrong; i++) {
        wrong = right;
        wrong.bytes[i] ^= 1 << i % 8;
        expect_unknown(trial.peer, wrong);
    }
    if (rank->peer != rank->rank)
        expect_unknown(trial.peer, key_of(area->region));
    /* Another agent of the peer's process has registered the same memory. */
    byway_agent *other = agent_make(rank, "other");
    byway_region *foreign;
    CHECK_OK(byway_region_register(other, area->buffer.data, 5000, READ_WRITE, &foreign));
    expect_unknown(trial.peer, swap_keys(rank, key_of(foreign)));
    rank_barrier(rank);
    CHECK_OK(byway_agent_destroy(other));
    trial_run(&trial);
    trial_free(&trial);
}

/* The key stays dead when the same memory is registered again, perhaps in the old one's place. */
void withdrawn_keys_are_refused(struct rank *rank)
{
    for (int host = 0; host < 2; host++) {
        struct trial trial = trial_make(rank, "d", host ? "h" : "d", 20011);
        struct area *area = &trial.areas[REMOTE][0];
        trial_scatter(&trial, 1, 1000, true);
        trial_run(&trial);
        byway_key old = swap_keys(rank, key_of(area->region));
        CHECK_OK(byway_region_withdraw(area->region, 0));
        area->region = NULL;
        for (int again = 0; again < 2; again++) {
            if (again)
                register_again(area, READ_WRITE);
            rank_barrier(rank);
            expect_unknown(trial.peer, old);
            trial.forms[REMOTE] = again ? INDICES : PIECES;
            expect_refusal(&trial, GET, BYWAY_ERR_KEY, "withdrawn");
            expect_refusal(&trial, PUT, BYWAY_ERR_KEY, "withdrawn");
        }
        give_rights(area, READ_WRITE);
        trial_run(&trial);
        trial_free(&trial);
    }
}

/* A table outlives its region's handle, and must not reach the memory any more. */
void withdrawn_local_regions_are_refused(struct rank *rank)
{
    struct trial trial = trial_make(rank, "d", "d", 5000);
    struct area *area = &trial.areas[LOCAL][0];
    byway_list local = {0};
    byway_list remote = {&(byway_piece){trial.areas[REMOTE][0].imported, 0, 5000}};
    byway_transfer_options options = notifying("refused", 0);
    CHECK_OK(byway_table_create(&(byway_piece){area->region, 0, 5000}, 1, &local.table));
    give_rights(area, READ_WRITE);
    for (enum verb verb = GET; verb <= PUT; verb++) {
        byway_transfer *transfer;
        uint64_t seed = trial_begin(&trial);
        byway_status status = (verb == PUT ? byway_put : byway_get)(trial.peer, &local, &remote, 1,
                                                                    &options, &transfer);
        CHECK_FAILS(status == BYWAY_OK ? finish(transfer) : status, BYWAY_ERR_KEY, "withdrawn");
        trial_end(&trial, verb, seed, UNTOUCHED);
    }
    byway_table_destroy(local.table);
    trial_run(&trial);
    expect_no_notification(rank);
    trial_free(&trial);
}

/* The bad piece is the last of its list, and the others are not copied either. */
void bounds_are_enforced(struct rank *rank)
{
    enum {
        BYTES = 4000
    };
    static const size_t bad[][2] = {
        {BYTES - 9, 10},   {BYTES, 1},           {BYTES + 1, 0},
        {0, BYTES + 1},    {SIZE_MAX, 2},        {SIZE_MAX - 7, 8},
        {8, SIZE_MAX - 3}, {(size_t)1 << 32, 1}, {0, ((size_t)1 << 32) + 1},
    };
    struct trial trial = trial_make(rank, "d", "d", BYTES);
    for (size_t i = 0; i < 2 * BW_COUNT(bad); i++) {
        enum side side = i % 2;
        struct span *spans = trial_spans(&trial, 2);
        spans[0].bytes = 100;
        spans[1].at[side] = bad[i / 2][0];
        spans[1].bytes = bad[i / 2][1];
        trial.forms[side] = i / 2 % FORMS;
        expect_refusal(&trial, i / 2 % 2, BYWAY_ERR_ARGUMENT, "past the end of its region");
    }
    trial_free(&trial);
}

/* The initiator's own checks would stop these requests, so its idea of the region is changed. */
void the_target_checks_each_request(struct rank *rank)
{
    const size_t bytes = 4000;
    struct trial trial = trial_make(rank, "h", "d", bytes);
    struct area *area = &trial.areas[REMOTE][0];
    for (enum verb verb = GET; verb <= PUT; verb++) {
        give_rights(area, verb == PUT ? BYWAY_READ : BYWAY_WRITE);
        area->imported->rights = READ_WRITE;
        area->imported->bytes = BW_GIB;
        trial.spans[0] = (struct span){.bytes = bytes};
        expect_refusal(&trial, verb, BYWAY_ERR_KEY, "does not cover 4000 bytes at offset 0");
        trial.spans[0].at[REMOTE] = 1;
        expect_refusal(&trial, !verb, BYWAY_ERR_KEY, "does not cover 4000 bytes at offset 1");
        trial.spans[0].at[REMOTE] = BW_GIB / 2;
        expect_refusal(&trial, !verb, BYWAY_ERR_KEY, "does not cover");
    }
    trial_free(&trial);
}
