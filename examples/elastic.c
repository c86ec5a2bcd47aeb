/*
 * A job that loses a rank, recovers, grows back and goes on. Run it with: elastic
 *
 * The first process is the job's supervisor. Rank 0 hands it an id for the other
 * ranks, and later one for a newcomer.
 */
#include <byway/byway.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define RANKS 4
#define STEPS 6

static int to_supervisor[2];

static void check(byway_status status)
{
    if (status != BYWAY_OK) {
        fprintf(stderr, "elastic: %s\n", byway_last_error());
        exit(EXIT_FAILURE);
    }
}

static byway_status reduce(byway_group *group, int *value, byway_reduction reduction)
{
    byway_request request;
    byway_status status =
        byway_all_reduce(group, value, value, 1, BYWAY_INT32, reduction, NULL, &request);
    return status == BYWAY_OK ? byway_wait(request) : status;
}

static void hand_over(const byway_id *id)
{
    if (write(to_supervisor[1], id, sizeof *id) != sizeof *id)
        exit(EXIT_FAILURE);
}

/* A failed group stays failed. The survivors agree on who is lost, and make a new one. */
static byway_group *recover(byway_group *failed)
{
    byway_group *smaller;
    check(byway_group_recover(failed, NULL, &smaller));
    byway_group_destroy(failed);
    for (int rank = 0; byway_group_rank(smaller) == 0 && rank < byway_group_size(smaller); rank++)
        printf("rank %d was rank %d\n", rank, byway_group_parent_rank(smaller, rank));
    return smaller;
}

static byway_group *grow(byway_group *group)
{
    byway_group *larger;
    byway_id id;
    if (byway_group_rank(group) == 0) {
        check(byway_group_grow_id(group, &id));
        hand_over(&id);
    }
    check(byway_group_grow(group, RANKS, NULL, &larger));
    check(byway_group_destroy(group));
    return larger;
}

static int run_rank(byway_id *id, int rank, bool newcomer)
{
    byway_group_options options = BYWAY_GROUP_OPTIONS_INIT;
    byway_group *group;
    if (rank == 0) {
        check(byway_id_create(id));
        hand_over(id);
    }
    options.id = id;
    options.rank = rank;
    options.ranks = RANKS;
    check(byway_group_create(&options, &group));

    /* After a change, the ranks agree on the step: some may have finished one that others have not,
     * and a newcomer has not begun. */
    int step = 0;
    if (newcomer)
        check(reduce(group, &step, BYWAY_MAX));
    while (step < STEPS) {
        int workers = 1;
        if (rank == 1 && step == 2)
            raise(SIGKILL);
        if (reduce(group, &workers, BYWAY_SUM) != BYWAY_OK) {
            int own = step; /* a failed operation's output is undefined */
            do {
                group = recover(group);
                step = own;
            } while (reduce(group, &step, BYWAY_MIN) != BYWAY_OK);
            continue;
        }
        if (byway_group_rank(group) == 0)
            printf("step %d: %d ranks\n", step, workers);
        if (++step == 4) {
            group = grow(group);
            check(reduce(group, &step, BYWAY_MAX));
        }
    }
    check(byway_group_destroy(group));
    return EXIT_SUCCESS;
}

static void start_rank(byway_id *id, int rank, bool newcomer)
{
    if (fork() == 0)
        exit(run_rank(id, rank, newcomer));
}

int main(void)
{
    byway_id id;
    if (pipe(to_supervisor))
        return EXIT_FAILURE;
    start_rank(&id, 0, false);
    close(to_supervisor[1]);
    if (read(to_supervisor[0], &id, sizeof id) != sizeof id)
        return EXIT_FAILURE;
    for (int rank = 1; rank < RANKS; rank++)
        start_rank(&id, rank, false);
    if (read(to_supervisor[0], &id, sizeof id) == sizeof id)
        start_rank(&id, RANKS - 1, true);

    int finished = 0;
    for (int status; wait(&status) > 0;)
        finished += status == 0;
    return finished == RANKS ? EXIT_SUCCESS : EXIT_FAILURE;
}
