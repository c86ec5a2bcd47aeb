/*
 * A network plug-in for the tests, named "test". It carries messages through shared memory, also
 * between network namespaces, and reaches the memory of simulated GPUs. It is as strict as real
 * ones are together, and ends the process if its caller breaks a rule.
 *
 *   TEST_PLUGIN_VERSION   the one version that it exports, instead of all
 *   TEST_PLUGIN_NAME      instead of "test"
 *   TEST_PLUGIN_DEVICES   their PCI addresses, with commas; else it has one device, without any
 *   TEST_PLUGIN_FAULT     one of these:
 *       fail:CALL, block:CALL   that function of NCCL's interface fails, or does not return
 *       lose, corrupt           messages never arrive, or arrive damaged
 *       astray, lose-device     writes to device memory go elsewhere, or never end
 *       block:device            registering device memory does not return
 *       host-only, no-dmabuf    it lacks that
 *       no-device               it starts, but finds none
 *       offload                 it needs NCCL's kernels
 */
#ifndef BW_TESTS_PLUGIN_NET_H
#define BW_TESTS_PLUGIN_NET_H

#include <stdatomic.h>
#include <stdint.h>

/* The plug-in exports this as `test_net`. All but `fault` count for the process. */
struct test_net {
    const char *_Atomic fault; /* a test may change it; NULL or another one ends a blocked call */
    _Atomic uint64_t blocked;  /* calls */
    _Atomic uint64_t calls;
    _Atomic uint64_t sent[2]; /* bytes of host and of device memory */
    _Atomic uint64_t received[2];
    _Atomic uint64_t most_receives; /* pending on one comm, into device memory */
    _Atomic uint64_t comms;         /* these two are open now */
    _Atomic uint64_t keys;
    _Atomic uint64_t closed_busy; /* comms that were closed with a request pending */
    _Atomic int device;           /* of the latest listener */
};

#endif
