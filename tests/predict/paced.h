/*
 * A network plug-in named "paced", which slows the tests' plug-in to a known speed. It has several
 * NICs, of which a process uses one, from one thread.
 *
 *   PACED_MBIT        the NIC's speed each way, which it also reports
 *   PACED_LATENCY_US  from a message's last byte at the sender to its arrival
 */
#ifndef BW_TESTS_PREDICT_PACED_H
#define BW_TESTS_PREDICT_PACED_H

#include <stdatomic.h>
#include <stdint.h>

#define PACED_MBIT 100000 /* unless the variable is set */

/* The plug-in exports this as `paced`. Times are nanoseconds of CLOCK_MONOTONIC. */
struct paced {
    /* If a test sets it, a message leaves at the next multiple of it. So no chain of messages gets
     * further than one step in a tick. */
    _Atomic uint64_t tick;
    _Atomic uint64_t last_departure;
};

#endif
