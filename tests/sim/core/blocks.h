/* What a running block can ask of the simulator. host/target.h renames these for kernels.cl. */
#ifndef BW_TESTS_SIM_CORE_BLOCKS_H
#define BW_TESTS_SIM_CORE_BLOCKS_H

#include <stdint.h>

unsigned bw_sim_block_index(void);
unsigned bw_sim_block_count(void);
void bw_sim_block_relax(void);
void bw_sim_block_trap(void); /* a sticky error; it does not return */

/* These do not return from an illegal access, or from a link that hangs. */
uint64_t bw_sim_block_load(uint64_t address);
void bw_sim_block_store(uint64_t address, uint64_t value);
void bw_sim_block_show(uint64_t address, uint64_t value);
const void *bw_sim_block_readable(uint64_t address, uint64_t bytes);
void *bw_sim_block_writable(uint64_t address, uint64_t bytes);
void bw_sim_block_written(uint64_t address, uint64_t bytes);

#endif
