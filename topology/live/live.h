/* The machine that this process runs on. Each source works without root and without the others; one
 * that is absent adds nothing, which is no error. */
#ifndef BW_TOPOLOGY_LIVE_LIVE_H
#define BW_TOPOLOGY_LIVE_LIVE_H

#include "config/config.h"
#include "topology/machine.h"

/* Fills a zeroed machine with everything, ordinals included, and finishes it. The caller clears the
 * machine, even after an error. */
byway_status bw_machine_discover(const struct bw_config *config, struct bw_machine *machine);

/* The same, but only the wiring of one vendor's GPUs: no ordinals, and no other vendor's library.
 */
byway_status bw_machine_discover_wiring(const struct bw_config *config, byway_vendor vendor,
                                        struct bw_machine *machine);

byway_status bw_live_nvml(struct bw_machine *machine);
byway_status bw_live_level_zero(struct bw_machine *machine);

/* After bw_live_level_zero(). It starts Sysman, whose mode is then settled for the whole process,
 * so forming a group does without it. */
void bw_live_xelink_ports(struct bw_machine *machine);

/* An older Level Zero tells of its ports only if a variable was set before it started. This sets it
 * where it is needed, so it is for a program to call before it has threads. */
void bw_live_enable_sysman(void);

/* `root` is the folder that holds sys/ and dev/. */
byway_status bw_live_hwloc(const char *root, struct bw_machine *machine);
byway_status bw_live_nics(const char *root, struct bw_machine *machine);
byway_status bw_live_pcie(const char *root, struct bw_machine *machine);

struct bw_xml;

/* Adds the PCI devices and their bridges to the top of a tree of hwloc's objects. */
byway_status bw_live_pci_tree(const char *root, struct bw_xml *top);

/* Asks the device layer which GPUs this process sees. */
byway_status bw_live_runtime(struct bw_machine *machine);

/* Moves the devices that a topology file names to where it puts them, and adds its fabric links
 * where none are known. Gives BYWAY_ERR_CONFIG, with the machine unchanged, for a bad file. */
byway_status bw_live_hints(const char *path, struct bw_machine *machine);

#endif
