/* Transfers that are in flight together, from one thread or from many. */
#include <pthread.h>
#include <stdio.h>

#include "tests/agent/cases.h"

#define THREADS 6

/* The trial with only the nth of `parts` of its spans. */
static struct trial part_of(const struct trial *trial, size_t nth, size_t parts)
{
    struct trial part = *trial;
    size_t first = trial->count * nth / parts;
    part.spans += first;
    part.count = trial->count * (nth + 1) / parts - first;
    part.forms[LOCAL] = nth % FORMS;
    part.forms[REMOTE] = nth / FORMS % FORMS;
    return part;
}

/* While its peer works, each rank is in a barrier of the test's. The initiator does not poll
 * either: it waits for the peer to say that it has the data. */
void the_target_makes_no_call(struct rank *rank)
{
    struct trial trial = trial_make(rank, "dh", "dh", 700001);
    trial_scatter(&trial, 1, 30011, true);
    for (enum verb verb = GET; verb <= PUT; verb++) {
        uint64_t seed = trial_begin(&trial);
        for (int turn = 0; turn < 2; turn++) {
            if (rank->rank % 2 == turn)
                CHECK_OK(trial_try(&trial, verb, NULL));
            rank_barrier(rank);
        }
        trial_end(&trial, verb, seed, ARRIVED);
    }
    byway_transfer_options options = notifying("unpolled", 0);
    byway_transfer *transfer;
    uint64_t seed = trial_begin(&trial);
    CHECK_OK(trial_post(&trial, PUT, &options, &transfer));
    expect_notification(rank, "unpolled");
    trial_end(&trial, PUT, seed, ARRIVED);
    CHECK_OK(finish(transfer));
    trial_free(&trial);
}

/* Puts and gets are mixed, and are waited for or polled in the reverse order. */
void many_in_flight(struct rank *rank)
{
    enum {
        EACH = 150
    };
    struct trial trials[2] = {[GET] = trial_make(rank, "dh", "dd", 3 * BW_MIB / 2),
                              [PUT] = trial_make(rank, "dd", "dd", 3 * BW_MIB / 2)};
    byway_transfer *transfers[2 * EACH];
    uint64_t seeds[2];
    for (enum verb verb = GET; verb <= PUT; verb++) {
        trial_scatter(&trials[verb], verb, verb == GET ? 9001 : 4001, verb == GET);
        seeds[verb] = trial_begin(&trials[verb]);
    }
    for (size_t i = 0; i < 2 * EACH; i++) {
        struct trial part = part_of(&trials[i % 2], i / 2, EACH);
        CHECK_OK(trial_post(&part, i % 2, NULL, &transfers[i]));
    }
    for (size_t i = 2 * EACH; i--;) {
        for (bool done = i % 3 == 0; !done; pass_time(done ? 0 : BW_MS))
            CHECK_OK(byway_transfer_test(transfers[i], &done));
        CHECK_OK(finish(transfers[i]));
    }
    for (enum verb verb = GET; verb <= PUT; verb++) {
        trial_end(&trials[verb], verb, seeds[verb], ARRIVED);
        trial_free(&trials[verb]);
    }
}

struct worker {
    pthread_t thread;
    struct trial part;
    enum verb verb;
    byway_key key; /* of the peer's first remote area */
};

/* It has never used the GPU, and Byway must leave it without a current device. */
static void *work(void *argument)
{
    struct worker *worker = argument;
    struct rank *rank = worker->part.rank;
    uintptr_t (*current)(void) = rank->device ? application_of(rank)->current : NULL;
    uintptr_t before = current ? current() : 0;
    byway_transfer_options options = notifying("a thread", 0);
    for (size_t i = 0; i < 8; i++) {
        struct trial part = part_of(&worker->part, i, 8);
        struct area *local = &part.areas[LOCAL][0];
        struct area *remote = &part.areas[REMOTE][0];
        local->region = region_of(&local->buffer, 0);
        CHECK_OK(byway_region_import(part.peer, &worker->key, &remote->imported));
        CHECK_OK(trial_try(&part, worker->verb, &options));
        CHECK_OK(byway_region_release(remote->imported));
        CHECK_OK(byway_region_withdraw(local->region, 0));
        expect_notification(rank, "a thread");
    }
    CHECK(!current || current() == before);
    return NULL;
}

/* They share one connection, and also register, import, withdraw and take notifications. */
void many_threads(struct rank *rank)
{
    struct trial trial = trial_make(rank, "dh", "dd", BW_MIB);
    byway_key key = swap_keys(rank, key_of(trial.areas[REMOTE][0].region));
    trial_scatter(&trial, 1, 8191, true);
    for (enum verb verb = GET; verb <= PUT; verb++) {
        struct worker workers[THREADS];
        uint64_t seed = trial_begin(&trial);
        for (size_t i = 0; i < THREADS; i++) {
            workers[i] = (struct worker){0, part_of(&trial, i, THREADS), verb, key};
            CHECK(!pthread_create(&workers[i].thread, NULL, work, &workers[i]));
        }
        for (size_t i = 0; i < THREADS; i++)
            pthread_join(workers[i].thread, NULL);
        trial_end(&trial, verb, seed, ARRIVED);
    }
    trial_free(&trial);
}

/* A get is cancelled or freed at any moment, with another behind it. Its buffer is overwritten at
 * once, and stays so. A cancel after the end changes nothing. */
void a_cancel_comes_early_or_late(struct rank *rank)
{
    struct trial trial = trial_make(rank, "d", "d", 300007);
    struct trial behind = trial_make(rank, "d", "d", 5003);
    trial.repeats = 50;
    for (int round = 0; round < 8; round++) {
        byway_transfer *transfer;
        byway_transfer *next;
        trial_scatter(&trial, round, round & 2 ? 10007 : 4001, round & 2);
        uint64_t seed = trial_begin(&trial) + rank->rank;
        uint64_t next_seed = trial_begin(&behind);
        CHECK_OK(trial_post(&trial, GET, NULL, &transfer));
        CHECK_OK(trial_post(&behind, GET, NULL, &next));
        pass_time(round * round * 100 * BW_US);
        if (round == 7)
            CHECK_OK(byway_transfer_wait(transfer));
        if (round % 2) {
            byway_status status = byway_transfer_cancel(transfer);
            CHECK(status == BYWAY_OK || (status == BYWAY_ERR_CANCELLED && round != 7));
            CHECK(byway_transfer_wait(transfer) == status);
            CHECK(byway_transfer_cancel(transfer) == status);
            trial_check(&trial, LOCAL, seed, status == BYWAY_OK ? ARRIVED : PARTLY);
        }
        CHECK_OK(byway_transfer_free(transfer));
        trial_poison(&trial, LOCAL);
        CHECK_OK(finish(next));
        trial_end(&behind, GET, next_seed, ARRIVED);
        trial_check(&trial, LOCAL, 0, POISONED);
    }
    trial_free(&behind);
    trial_free(&trial);
}
