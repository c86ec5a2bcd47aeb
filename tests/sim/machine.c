#include "tests/sim/machine.h"

#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"

/* No real machine has this PCI domain, so sysfs and hwloc know nothing of these GPUs. */
#define DOMAIN 0x0b1a

static struct bw_sim_machine machine;

enum shape {
    BOTH_WAYS,
    BACKWARDS,
    PAIR_OR_SELF,
    SELF,
};

static const struct {
    const char *name;
    enum bw_sim_fault fault;
    enum shape shape;
} kinds[] = {
    {"drop", BW_SIM_DROP, BOTH_WAYS},
    {"corrupt", BW_SIM_CORRUPT, BOTH_WAYS},
    {"hang", BW_SIM_HANG, BOTH_WAYS},
    {"one-way", BW_SIM_DROP, BACKWARDS},
    {"slow", BW_SIM_SLOW, BOTH_WAYS},
    {"no-ipc", BW_SIM_NO_IPC, PAIR_OR_SELF},
    {"no-read", BW_SIM_NO_READ, BOTH_WAYS},
    {"no-enable", BW_SIM_NO_ENABLE, BOTH_WAYS},
    {"no-peer", BW_SIM_NO_PEER, BOTH_WAYS},
    {"late-hang", BW_SIM_LATE_HANG, BOTH_WAYS},
    {"exclusive", BW_SIM_EXCLUSIVE, SELF},
    {"no-kernels", BW_SIM_NO_KERNELS, SELF},
    {"incoherent", BW_SIM_INCOHERENT, SELF},
    {"no-memory", BW_SIM_NO_MEMORY, SELF},
    {"no-pinning", BW_SIM_NO_PINNING, SELF},
    {"all-peers", BW_SIM_ALL_PEERS, SELF},
    {"time-limit", BW_SIM_TIME_LIMIT, SELF},
    {"hdp", BW_SIM_HDP, SELF},
    {"mps", BW_SIM_MPS, SELF},
};

/* Reads a number below `limit` and steps past it. Returns -1 if there is none. */
static int read_number(const char **text, int limit)
{
    char *end = NULL;
    if (**text < '0' || **text > '9')
        return -1;
    long number = strtol(*text, &end, 10);
    *text = end;
    return number < limit ? (int)number : -1;
}

static bool add_fault(const char *name, size_t length, int a, int b)
{
    for (size_t i = 0; i < BW_COUNT(kinds); i++) {
        if (strlen(kinds[i].name) != length || strncmp(kinds[i].name, name, length) != 0)
            continue;
        if (kinds[i].shape != PAIR_OR_SELF && (a == b) != (kinds[i].shape == SELF))
            return false;
        machine.faults[b][a] |= kinds[i].fault;
        if (kinds[i].shape != BACKWARDS)
            machine.faults[a][b] |= kinds[i].fault;
        return true;
    }
    return false;
}

static bool parse_faults(const char *text)
{
    while (*text) {
        const char *name = text;
        size_t length = strcspn(name, ":");
        if (!name[length])
            return false;
        text += length + 1;
        int a = read_number(&text, machine.gpu_count);
        if (a < 0 || *text++ != '-')
            return false;
        int b = read_number(&text, machine.gpu_count);
        if (b < 0 || !add_fault(name, length, a, b) || (*text && *text++ != ','))
            return false;
    }
    return true;
}

/* All start with the same two digits, so that a prefix can be ambiguous; the next two differ. */
static void make_uuid(const char *prefix, unsigned seed, struct bw_sim_uuid *uuid)
{
    int at = snprintf(uuid->text, sizeof uuid->text, "%s", prefix);
    for (unsigned i = 0; i < sizeof uuid->bytes; i++) {
        bool dash = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
        uuid->bytes[i] = (unsigned char)(0x51 + i * (0x2d + seed * 0x11));
        at += snprintf(uuid->text + at, sizeof uuid->text - (size_t)at, "%s%02x", dash ? "-" : "",
                       uuid->bytes[i]);
    }
}

static const struct {
    const char *word;
    const char *name;
} vendors[] = {
    [BYWAY_VENDOR_NVIDIA] = {"nvidia:", "NVIDIA"},
    [BYWAY_VENDOR_AMD] = {"amd:", "AMD"},
    [BYWAY_VENDOR_INTEL] = {"intel:", "Intel"},
};

static void describe_gpu(byway_vendor vendor, unsigned index, struct bw_sim_gpu *gpu)
{
    gpu->vendor = vendor;
    gpu->domain = DOMAIN;
    gpu->bus = 0x1a + index * 0x0c;
    snprintf(gpu->bus_id, sizeof gpu->bus_id, "%04x:%02x:00.0", gpu->domain, gpu->bus);
    snprintf(gpu->name, sizeof gpu->name, "Simulated %s GPU", vendors[vendor].name);
    make_uuid("GPU", index, &gpu->uuid);
    make_uuid("MIG", BW_SIM_MAX_GPUS + index, &gpu->mig_uuid);
}

/* Each vendor comes at most once, and in order. */
static bool parse_gpus(const char *text)
{
    for (int vendor = BYWAY_VENDOR_NVIDIA; vendor <= BYWAY_VENDOR_INTEL; vendor++) {
        size_t length = strlen(vendors[vendor].word);
        machine.firsts[vendor] = machine.gpu_count;
        if (strncmp(text, vendors[vendor].word, length) != 0)
            continue;
        text += length;
        int count = read_number(&text, BW_SIM_MAX_GPUS - machine.gpu_count + 1);
        if (count < 0 || (*text && *text++ != ','))
            return false;
        for (machine.counts[vendor] = count; count--; machine.gpu_count++)
            describe_gpu(vendor, machine.gpu_count, &machine.gpus[machine.gpu_count]);
    }
    return !*text;
}

static const char *variable(const char *name, const char *otherwise)
{
    const char *value = getenv(name);
    return value && *value ? value : otherwise;
}

/* The position of a variable's value among `choices`, of which the first is the default; or -1. */
static int choice(const char *name, const char *const *choices)
{
    const char *value = variable(name, choices[0]);
    for (int i = 0; choices[i]; i++)
        if (strcmp(value, choices[i]) == 0)
            return i;
    return -1;
}

/* Or -1. */
static int amount(const char *name, const char *otherwise)
{
    const char *text = variable(name, otherwise);
    int number = read_number(&text, INT_MAX);
    return *text ? -1 : number;
}

/* Returns the name of a variable that is wrong, or NULL. */
static const char *parse(void)
{
    if (!parse_gpus(variable("BWSIM_GPUS", "")))
        return "BWSIM_GPUS";
    int link = choice("BWSIM_LINK", (const char *[]){"pcie", "direct", "nvswitch", NULL});
    if (link < 0)
        return "BWSIM_LINK";
    int order = choice("BWSIM_ORDER", (const char *[]){"pci", "reversed", NULL});
    if (order < 0)
        return "BWSIM_ORDER";
    int mig = choice("BWSIM_MIG", (const char *[]){"0", "1", NULL});
    if (mig < 0)
        return "BWSIM_MIG";
    int partitions = choice("BWSIM_PARTITIONS", (const char *[]){"0", "1", NULL});
    if (partitions < 0 || (partitions && machine.counts[BYWAY_VENDOR_AMD] > 8))
        return "BWSIM_PARTITIONS";
    int age = choice("BWSIM_ROCM", (const char *[]){"7", "6", "5", NULL});
    if (age < 0)
        return "BWSIM_ROCM";
    if ((machine.hang_after = amount("BWSIM_HANG_AFTER", "268435456")) < 0)
        return "BWSIM_HANG_AFTER";
    if ((machine.grants = amount("BWSIM_GRANTS", "0")) < 0)
        return "BWSIM_GRANTS";
    machine.partitions = partitions;
    machine.rocm = 7 - age;
    machine.link = link;
    machine.reversed = order;
    machine.mig = mig;
    return parse_faults(variable("BWSIM_FAULTS", "")) ? NULL : "BWSIM_FAULTS";
}

static void read_machine(void)
{
    const char *wrong = parse();
    if (!wrong)
        return;
    fprintf(stderr, "simulator: cannot understand %s=%s\n", wrong, variable(wrong, ""));
    memset(&machine, 0, sizeof machine);
}

const struct bw_sim_machine *bw_sim_machine(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_machine);
    return &machine;
}

struct bw_sim_amd_identity bw_sim_amd_identity(int gpu)
{
    const struct bw_sim_machine *simulated = bw_sim_machine();
    int whole = simulated->partitions ? simulated->firsts[BYWAY_VENDOR_AMD] : gpu;
    struct bw_sim_amd_identity identity = {simulated->gpus[whole].bus, gpu - whole};
    for (size_t i = 0; i < sizeof identity.unique_id; i++)
        identity.unique_id = identity.unique_id << 8 | simulated->gpus[whole].uuid.bytes[i];
    return identity;
}

bool bw_sim_refuses(int gpu, enum bw_sim_fault fault)
{
    static atomic_long requests[BW_SIM_MAX_GPUS];
    return (bw_sim_machine()->faults[gpu][gpu] & fault) &&
           atomic_fetch_add(&requests[gpu], 1) >= machine.grants;
}

bool bw_sim_advertises_peer(int gpu, int peer)
{
    const struct bw_sim_machine *simulated = bw_sim_machine();
    byway_vendor vendor = simulated->gpus[gpu].vendor;
    return gpu != peer && vendor == simulated->gpus[peer].vendor &&
           !(simulated->mig && vendor == BYWAY_VENDOR_NVIDIA) &&
           !(simulated->faults[gpu][peer] & BW_SIM_NO_PEER);
}
