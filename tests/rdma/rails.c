#include "tests/rdma/rails.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "topology/attribute.h"

static bool changed;

void take_rail_ends(int rank)
{
    setenv("BYWAY_NICS", rank % 2 ? "rxe1,rxe3" : "rxe0,rxe2", 1);
}

void in_guest(const char *format, ...)
{
    char command[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(command, sizeof command, format, args);
    va_end(args);
    if (!getenv("SOFTROCE_VM_RESET"))
        fail_msg("this test changes the network, so it runs only under scripts/softroce-vm");
    changed = true;
    if (system(command) != 0)
        fail_msg("failed: %s", command);
}

void rail_cut(int rail, enum cut cut)
{
    if (cut == NO_CARRIER)
        in_guest("ip link set veth%d down", 2 * rail + 1);
    else
        in_guest("tc qdisc add dev veth%d root netem loss 100%%", 2 * rail);
}

void rail_mend(int rail, enum cut cut)
{
    if (cut == NO_CARRIER)
        in_guest("ip link set veth%d up", 2 * rail + 1);
    else
        in_guest("tc qdisc del dev veth%d root", 2 * rail);
}

uint64_t rail_bytes(int rail)
{
    char text[32];
    assert_true(bw_attribute_read(AT_FDCWD, text, sizeof text,
                                  "/sys/class/net/veth%d/statistics/tx_bytes", 2 * rail));
    return strtoull(text, NULL, 10);
}

void rails_mend(void)
{
    if (changed)
        in_guest("$SOFTROCE_VM_RESET");
    changed = false;
}

int rails_teardown(void **state)
{
    rails_mend();
    return job_teardown(state);
}

void limit_memlock(size_t bytes)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[2];
    CHECK(!setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){bytes, bytes}));
    CHECK(!syscall(SYS_capget, &header, sets));
    sets[0].effective &= ~(1U << CAP_IPC_LOCK);
    CHECK(!syscall(SYS_capset, &header, sets));
}

void pause_note(struct pause *pause, bool moved)
{
    bw_time now = bw_now();
    pause->current += pause->looked ? bw_earlier(now - pause->looked, 50 * BW_MS) : 0;
    pause->looked = now;
    pause->longest = (bw_time)bw_max(pause->longest, pause->current);
    pause->current = moved ? 0 : pause->current;
}
