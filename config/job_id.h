/* What tells one job from another, for each launcher. */
#ifndef BW_CONFIG_JOB_ID_H
#define BW_CONFIG_JOB_ID_H

#include "config/launcher.h"

/* Each sets `job` and `scope`, given `hosts`. */
void bw_identify_torchrun(struct bw_launcher *launcher);
void bw_identify_open_mpi(struct bw_launcher *launcher);
void bw_identify_hydra(struct bw_launcher *launcher);
void bw_identify_srun(struct bw_launcher *launcher);

#endif
