/*
 * A network plug-in that stands in for a NIC between the ranks of one process on one NVIDIA GPU.
 * The sender has the GPU copy each message into the posted receive.
 */
#ifndef BW_BENCH_PLUGIN_NET_H
#define BW_BENCH_PLUGIN_NET_H

#include <stdatomic.h>
#include <stdint.h>

#define COPY_NET_FILE "libnccl-net-copy.so"

/* The plug-in exports these, for the whole process, as `copy_net_counts`. */
struct copy_net_counts {
    _Atomic uint64_t bytes[2]; /* that a CPU has copied, and that the GPU has */
    _Atomic uint64_t messages; /* that the GPU has copied */
    _Atomic uint64_t copies;   /* into which those were merged */
    _Atomic uint64_t driver_ns;
};

#endif
