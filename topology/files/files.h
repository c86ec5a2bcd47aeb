/* Topology files. Each reader adds to a machine, and leaves finishing it to the caller. */
#ifndef BW_TOPOLOGY_FILES_FILES_H
#define BW_TOPOLOGY_FILES_FILES_H

#include "topology/files/xml.h"

#define BW_TOPOLOGY_BYTES_MAX (128 * BW_MIB)

#define BW_PCI_INFINIBAND 0x0207 /* a class */

/* Reads every host of any of the formats, told apart by content, and finishes them. Only a
 * snapshot has ordinals. The caller clears the zeroed `hosts`, even after an error. */
byway_status bw_machines_read(const char *path, struct bw_machines *hosts);

/* The first host alone, where a file stands for a kind of machine. */
byway_status bw_machine_read(const char *path, struct bw_machine *machine);

/* These take the tree apart. */
byway_status bw_hwloc_read_hosts(struct bw_xml *root, struct bw_machines *hosts);
byway_status bw_nccl_read_hosts(struct bw_xml *root, struct bw_machines *hosts);

byway_status bw_hwloc_read(struct bw_xml *root, struct bw_machine *machine);
byway_status bw_nccl_read(struct bw_xml *root, struct bw_machine *machine);

/* `folder` is KFD's topology folder, its parent or its nodes folder. `render_folder` is /dev/dri on
 * a live machine, where a GPU whose render node cannot be used is unreachable; else NULL. */
byway_status bw_kfd_read(const char *folder, const char *render_folder, struct bw_machine *machine);

byway_status bw_snapshot_read(const char *text, size_t length, struct bw_machine *machine);
byway_status bw_snapshot_write(const struct bw_machine *machine, const char *path);

#endif
