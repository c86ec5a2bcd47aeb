/* Running kernels. Each block is one fibre on its context's engine, and yields when it spins. */
#include "tests/sim/core/blocks.h"

#include <stdio.h>

#include "tests/sim/core/fibre.h"
#include "tests/sim/core/work.h"

#define MAX_RESIDENT 128 /* further blocks of a launch start as others end */

struct bw_sim_block {
    struct bw_sim_block *next;
    struct bw_sim_fibre *fibre;
    struct bw_sim_context *context;
    struct bw_sim_launch *launch;
    const void *args;
    unsigned index;
    bw_time asleep_until;
    bool moved;
    bool ended;
    bool read_damage; /* it read over a corrupting link, which shows in what it writes next */
    bool used_cache;  /* it has read or written another GPU's cached memory */
};

static _Thread_local struct bw_sim_block *running;
static _Thread_local struct bw_sim_block *spare;

static void run_blocks(void *memory)
{
    struct bw_sim_block *block = memory;
    for (;;) {
        block->launch->kernel(block->args);
        block->ended = true;
        bw_sim_fibre_yield();
    }
}

static struct bw_sim_block *take_block(void)
{
    struct bw_sim_block *block = spare;
    if (block) {
        spare = block->next;
        return block;
    }
    struct bw_sim_fibre *fibre = bw_sim_fibre_create(run_blocks, sizeof *block);
    if (!fibre)
        return NULL;
    block = bw_sim_fibre_memory(fibre);
    block->fibre = fibre;
    return block;
}

/* Gives a block a turn. True if it has ended. */
static bool step_block(struct bw_sim_block *block, struct bw_sim_pulse *pulse)
{
    if (block->asleep_until && bw_now() >= block->asleep_until)
        block->asleep_until = 0;
    if (!block->asleep_until) {
        running = block;
        block->moved = false;
        bw_sim_fibre_resume(block->fibre);
        pulse->moved |= block->moved || block->ended;
    }
    if (block->asleep_until)
        pulse->wake_at = bw_earlier(pulse->wake_at, block->asleep_until);
    else
        pulse->polling |= !block->ended;
    return block->ended;
}

static struct bw_sim_block *start_block(struct bw_sim_context *context,
                                        struct bw_sim_launch *launch, const void *args)
{
    if (launch->started == launch->blocks || launch->resident == MAX_RESIDENT)
        return NULL;
    struct bw_sim_block *block = take_block();
    if (!block) {
        atomic_store(&context->error, BW_SIM_OUT_OF_MEMORY);
        return NULL;
    }
    *block = (struct bw_sim_block){.fibre = block->fibre,
                                   .context = context,
                                   .launch = launch,
                                   .args = args,
                                   .index = launch->started++};
    launch->resident++;
    return block;
}

bool bw_sim_step_launch(struct bw_sim_context *context, struct bw_sim_launch *launch,
                        const void *args, struct bw_sim_pulse *pulse)
{
    for (struct bw_sim_block **link = &launch->running;;) {
        if (!*link)
            *link = start_block(context, launch, args);
        struct bw_sim_block *block = *link;
        if (!block)
            break;
        if (!step_block(block, pulse)) {
            link = &block->next;
            continue;
        }
        *link = block->next;
        block->next = spare;
        spare = block;
        launch->resident--;
    }
    /* After a sticky error nothing runs on this engine again, so its blocks are abandoned. */
    return !launch->running || atomic_load(&context->error) != BW_SIM_OK;
}

unsigned bw_sim_block_index(void)
{
    return running->index;
}

unsigned bw_sim_block_count(void)
{
    return running->launch->blocks;
}

void bw_sim_block_relax(void)
{
    bw_sim_fibre_yield();
}

static void sleep_until(bw_time time)
{
    if (time == 0 || bw_now() >= time)
        return;
    running->asleep_until = time;
    bw_sim_fibre_yield();
}

void bw_sim_block_trap(void)
{
    fputs("simulator: a kernel has trapped\n", stderr);
    atomic_store(&running->context->error, BW_SIM_ILLEGAL_ADDRESS);
    sleep_until(BW_SIM_NEVER);
}

static struct bw_sim_route route_or_stop(uint64_t address, uint64_t bytes, unsigned access)
{
    struct bw_sim_route route = {0};
    if (!bw_sim_route_or_fault(running->context, address, bytes, access, &route))
        sleep_until(BW_SIM_NEVER);
    return route;
}

static void refuse(const char *what)
{
    fprintf(stderr, "simulator: a kernel %s\n", what);
    atomic_store(&running->context->error, BW_SIM_ILLEGAL_ADDRESS);
    sleep_until(BW_SIM_NEVER);
}

/* A flag takes no time on a slow link. It pairs with whoever else uses it, as on a GPU. */
static _Atomic uint64_t *flag_at(uint64_t address, unsigned access)
{
    struct bw_sim_route route = route_or_stop(address, sizeof(uint64_t), access);
    bool far = route.owner >= 0 && route.owner != running->context->gpu;
    if (far && route.cached)
        refuse("uses a flag in another GPU's cached memory");
    if (far && bw_sim_machine()->faults[route.owner][route.owner] & BW_SIM_HDP)
        refuse("uses a flag in another GPU's memory, and does not flush its host data path");
    if (bw_sim_cross(running->context, &route, 0) == BW_SIM_NEVER)
        sleep_until(BW_SIM_NEVER);
    return route.memory;
}

uint64_t bw_sim_block_load(uint64_t address)
{
    return atomic_load(flag_at(address, BW_SIM_READ));
}

/* Storing what is there already is not progress, so a spin that does it still backs off. */
void bw_sim_block_show(uint64_t address, uint64_t value)
{
    if (atomic_exchange(flag_at(address, BW_SIM_WRITE), value) != value)
        running->moved = true;
}

void bw_sim_block_store(uint64_t address, uint64_t value)
{
    if (running->used_cache)
        refuse("signals after using another GPU's cached memory, which is not coherent yet");
    bw_sim_block_show(address, value);
}

static void *data_at(uint64_t address, uint64_t bytes, unsigned access)
{
    if (bytes == 0)
        return (void *)(uintptr_t)address;
    struct bw_sim_route route = route_or_stop(address, bytes, access);
    sleep_until(bw_sim_cross(running->context, &route, bytes));
    running->used_cache |= route.cached && route.owner != running->context->gpu;
    if (access == BW_SIM_READ && (route.faults & BW_SIM_CORRUPT))
        running->read_damage = true;
    return route.memory;
}

const void *bw_sim_block_readable(uint64_t address, uint64_t bytes)
{
    return data_at(address, bytes, BW_SIM_READ);
}

void *bw_sim_block_writable(uint64_t address, uint64_t bytes)
{
    return data_at(address, bytes, BW_SIM_WRITE);
}

void bw_sim_block_written(uint64_t address, uint64_t bytes)
{
    if (bytes == 0)
        return;
    struct bw_sim_route route = route_or_stop(address, bytes, BW_SIM_WRITE);
    if (running->read_damage || (route.faults & BW_SIM_CORRUPT))
        bw_sim_corrupt(route.memory, bytes);
    running->read_damage = false;
    running->moved = true;
}
