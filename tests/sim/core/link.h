/* A GPU's access to memory: whether it may, which link it crosses, and what that link does. */
#ifndef BW_TESTS_SIM_CORE_LINK_H
#define BW_TESTS_SIM_CORE_LINK_H

#include "base/deadline.h"
#include "tests/sim/core/context.h"

#define BW_SIM_NEVER INT64_MAX

enum bw_sim_access {
    BW_SIM_READ = 0,
    BW_SIM_WRITE = 1,
    BW_SIM_BY_COPY = 2, /* the driver stages a copy of plain memory that the GPU cannot reach */
};

struct bw_sim_route {
    void *memory; /* where to read or write */
    int owner;    /* the GPU that holds it, or -1 for memory that the CPU can touch */
    bool managed;
    bool cached;
    bool over_link;  /* to another GPU */
    unsigned faults; /* of that link */
};

/* False if any of the range is not mapped for this access. `access` is a set of the flags above. */
bool bw_sim_route(const struct bw_sim_context *context, uint64_t address, uint64_t bytes,
                  unsigned access, struct bw_sim_route *route);

/* The same for work that is running, on the context's engine: a refusal is a sticky error. */
bool bw_sim_route_or_fault(struct bw_sim_context *context, uint64_t address, uint64_t bytes,
                           unsigned access, struct bw_sim_route *route);

/* Counts bytes on the route's link, and says when they will have crossed: 0 for at once, or
 * BW_SIM_NEVER. Only the context's engine calls this. */
bw_time bw_sim_cross(const struct bw_sim_context *context, const struct bw_sim_route *route,
                     uint64_t bytes);

/* Damages a few bytes. Doing it again does not undo it. */
void bw_sim_corrupt(void *memory, uint64_t bytes);

#endif
