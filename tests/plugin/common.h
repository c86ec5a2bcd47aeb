/* For tests whose ranks use the test plug-in, which is on their LD_LIBRARY_PATH. */
#ifndef BW_TESTS_PLUGIN_COMMON_H
#define BW_TESTS_PLUGIN_COMMON_H

#include <dlfcn.h>

#include "tests/plugin/net.h"
#include "tests/support/buffer.h"

/* Every pair is remote, and falls back to `tcp` even on a machine with RDMA devices. */
#define REMOTE "BYWAY_PATHS=rdma,tcp NCCL_IB_DISABLE=1 NCCL_NET_GDR_LEVEL=SYS "
#define PLUGIN REMOTE "NCCL_NET_PLUGIN=test "

/* In a rank that has loaded the plug-in. */
static inline struct test_net *net(void)
{
    void *library = dlopen("libnccl-net-test.so", RTLD_NOW | RTLD_NOLOAD);
    CHECK(library);
    return dlsym(library, "test_net");
}

#endif
