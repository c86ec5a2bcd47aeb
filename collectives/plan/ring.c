#include "collectives/plan/ring.h"

#include <stdbool.h>
#include <stdint.h>

#define TRIES 20000

struct search {
    int size;
    uint64_t good[BW_RING_RANKS_MAX]; /* the neighbours of each */
    bool closed;
    unsigned tries;
    int *order;
};

static uint64_t bit(int position)
{
    return UINT64_C(1) << position;
}

static bool extend(struct search *search, int length, uint64_t used)
{
    uint64_t near = search->good[search->order[length - 1]];
    if (length == search->size)
        return !search->closed || near & bit(search->order[0]);
    for (uint64_t left = near & ~used; left && search->tries; left &= left - 1) {
        search->tries--;
        search->order[length] = __builtin_ctzll(left);
        if (extend(search, length + 1, used | bit(search->order[length])))
            return true;
    }
    return false;
}

/* The search starts where there is least choice, which is where a line has to end. */
static bool find(const double *weights, int size, double least, bool closed, int *order)
{
    struct search search = {.size = size, .closed = closed, .tries = TRIES, .order = order};
    int fewest = size;
    for (int a = 0; a < size; a++) {
        for (int b = 0; b < size; b++)
            search.good[a] |= a != b && weights[a * size + b] >= least ? bit(b) : 0;
        if (__builtin_popcountll(search.good[a]) < fewest) {
            fewest = __builtin_popcountll(search.good[a]);
            order[0] = a;
        }
    }
    return fewest >= (closed ? 2 : 1) && extend(&search, 1, bit(order[0]));
}

void bw_ring_find(const double *weights, int size, int *order)
{
    double best = 0;
    double worst = 0;
    for (int a = 0; a < size; a++) {
        for (int b = 0; b < a; b++) {
            double weight = weights[a * size + b];
            best = weight > best ? weight : best;
            worst = weight < worst || !worst ? weight : worst;
        }
    }
    double least = best * BW_ALIKE;
    while (least > worst) {
        if (find(weights, size, least, true, order) ||
            find(weights, size, least * BW_ALIKE, true, order) ||
            find(weights, size, least, false, order))
            return;
        least *= BW_ALIKE;
    }
    for (int position = 0; position < size; position++)
        order[position] = position;
}
