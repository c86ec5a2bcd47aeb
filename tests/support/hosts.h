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

enum hosts_place {
    HOSTS_SWITCH,
    HOSTS_ISOLATED, /* on the switch, but cut off from the other isolated hosts */
    HOSTS_SPARE,    /* on a second switch, which is a partition */
};

/* From the test's process. Packets are lost without a word: no host sees its link go down. */
bool hosts_plug(int host, enum hosts_place place);

/* For a job's `before`. */
void hosts_enter(int rank);

/* Runs a shell command on a rank's host, and gives whether it succeeded. */
bool hosts_run(int rank, const char *command);

/* For that: resets the host's TCP connections, at both ends. */
#define HOSTS_RESET "ss --kill --tcp state established >/dev/null 2>&1"

/* Likewise: a firewall that refuses all connections to and from the host, and its removal. */
#define HOSTS_REJECT                                                           \
    "nft 'add table inet t; "                                                  \
    "add chain inet t i {type filter hook input priority 0;}; "                \
    "add chain inet t o {type filter hook output priority 0;}; "               \
    "add rule inet t i iif != lo tcp flags & rst == 0 reject with tcp reset; " \
    "add rule inet t o oif != lo tcp flags & rst == 0 reject with tcp reset'"
#define HOSTS_ADMIT "nft flush ruleset"

/* Not every kernel can. If this one cannot, it says why the test is SKIPPED. */
bool hosts_can_reset(void);

#endif
