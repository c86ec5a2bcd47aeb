/* Hosts for a job's ranks: network namespaces on a switch of the test's own, which nothing leaves.
 * Ranks of one host share memory, and reach the others over `tcp`. */
#ifndef BW_TESTS_SUPPORT_HOSTS_H
#define BW_TESTS_SUPPORT_HOSTS_H

#include <stdbool.h>

/* Moves the test's process, which must have one thread, to the switch. Each host takes `size` ranks
 * in turn. If the machine does not allow that, it says why the test is SKIPPED. */
bool hosts_make(int size);

/* The first step of that: makes the process root in a user namespace of its own. */
bool become_root(void);

/* For a job's `before`. */
void hosts_enter(int rank);

#endif
