/* Notifications. That a refused transfer sends none is checked with each refusal, in keys.c. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/agent/cases.h"

/* The target goes by the notification alone: it reads what was put, or overwrites what was got. */
void notifications_come_after_their_data(struct rank *rank)
{
    static const char *const mixes[][2] = {{"d", "d"}, {"h", "d"}, {"dh", "hd"}};
    byway_transfer_options options = notifying("it has crossed", 0);
    for (size_t i = 0; i < BW_COUNT(mixes); i++) {
        struct trial trial = trial_make(rank, mixes[i][0], mixes[i][1], 3 * BW_MIB / 2 + 5);
        trial_scatter(&trial, i, 50021, false);
        for (enum verb verb = GET; verb <= PUT; verb++) {
            byway_transfer *transfer;
            uint64_t seed = trial_begin(&trial);
            CHECK_OK(trial_post(&trial, verb, &options, &transfer));
            expect_notification(rank, "it has crossed");
            if (verb == PUT)
                trial_check(&trial, REMOTE, seed + rank->peer, ARRIVED);
            else
                trial_poison(&trial, REMOTE);
            CHECK_OK(finish(transfer));
            trial_check(&trial, LOCAL, seed + rank->rank, verb == GET ? ARRIVED : UNTOUCHED);
            rank_barrier(rank);
        }
        trial_free(&trial);
    }
}

static void fill(unsigned char *data, size_t bytes, uint64_t seed)
{
    for (size_t i = 0; i < bytes; i++)
        data[i] = (unsigned char)draw(&seed, 256);
}

/* Once the transfer has ended, the peer's agent has it. The bytes are read only during the post. */
void notifications_of_every_size(struct rank *rank)
{
    static const size_t sizes[] = {0, 1, 4097, BYWAY_NOTIFICATION_MAX};
    struct trial trial = trial_make(rank, "d", "d", 1000);
    unsigned char *data = malloc(BYWAY_NOTIFICATION_MAX);
    CHECK(data);
    for (size_t i = 0; i < 4 * BW_COUNT(sizes); i++) {
        byway_transfer_options options = {sizeof options, 0, data, sizes[i / 4]};
        byway_notification *notification;
        byway_transfer *transfer;
        enum verb verb = i % 2;
        fill(data, options.notification_bytes, i * JOB_RANKS + rank->rank);
        if (i & 2)
            CHECK_OK(trial_post(&trial, verb, &options, &transfer));
        else
            CHECK_OK((verb == PUT ? byway_put : byway_get)(trial.peer, NULL, NULL, 0, &options,
                                                           &transfer));
        fill(data, options.notification_bytes, i * JOB_RANKS + rank->peer);
        CHECK_OK(finish(transfer));
        rank_barrier(rank);
        CHECK_OK(byway_notification_take(agents[rank->rank], 0, &notification));
        CHECK(notification && notification->bytes == options.notification_bytes);
        CHECK(!notification->bytes || !memcmp(notification->data, data, notification->bytes));
        byway_notification_free(notification);
        expect_no_notification(rank);
        rank_barrier(rank);
    }
    free(data);
    trial_free(&trial);
}

/* Nobody takes them meanwhile. A transfer that has none, and no pieces, sends nothing. */
void notifications_wait_in_order(struct rank *rank)
{
    const int count = 200;
    byway_notification *none = &(byway_notification){0};
    byway_transfer *transfer;
    char text[16];
    CHECK_OK(byway_put(peers[rank->rank], NULL, NULL, 0, NULL, &transfer));
    CHECK_OK(finish(transfer));
    for (int i = 0; i < count; i++) {
        snprintf(text, sizeof text, "%d", i);
        byway_transfer_options options = notifying(text, 0);
        CHECK_OK(byway_put(peers[rank->rank], NULL, NULL, 0, &options, &transfer));
        CHECK_OK(finish(transfer));
    }
    rank_barrier(rank);
    for (int i = 0; i < count; i++) {
        snprintf(text, sizeof text, "%d", i);
        expect_notification(rank, text);
    }
    bw_time end = bw_after(20 * BW_MS);
    CHECK_OK(byway_notification_take(agents[rank->rank], 0.02, &none));
    CHECK(!none && bw_now() >= end);
}
