/*
 * Byway moves buffers between the ranks of a multi-GPU job, over a path that it has proved.
 *
 * The library never exits, aborts, installs a signal handler or writes to stdout, and it leaves the
 * caller's current device as it was. Outputs come last and are set only on success.
 *
 * Start each struct that begins with `size` from its _INIT macro, whether it is an input or an
 * output. Later releases may append fields to those structs, and add values to any enumeration.
 */
#ifndef BYWAY_BYWAY_H
#define BYWAY_BYWAY_H

#include <byway/agent.h>
#include <byway/collective.h>
#include <byway/common.h>
#include <byway/group.h>
#include <byway/topology.h>
#include <byway/transfer.h>

#endif
