#include "tools/run/nccl.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/folder.h"
#include "base/text.h"
#include "transport/layout.h"

#define NCCL "libnccl.so.2"
#define RCCL "librccl.so.1"

/* Paths are relative, so that an installation can be moved. The second is that of a build. */
static byway_status find_library(const char *name, char library[PATH_MAX])
{
    static const char *const places[] = {BW_HELPER_FROM_BINDIR, "../integrations/nccl"};
    char folder[PATH_MAX];
    char path[PATH_MAX];
    BW_TRY(bw_own_folder(folder));
    for (size_t i = 0; i < BW_COUNT(places); i++)
        if (snprintf(path, sizeof path, "%s/%s/%s", folder, places[i], name) < PATH_MAX &&
            realpath(path, library))
            return BYWAY_OK;
    return bw_fail(BYWAY_ERR_SYSTEM, "there is no %s/%s/%s", folder, places[0], name);
}

/* Builds of PyTorch call ROCm's SMI library without linking it, and count on RCCL to bring it. So
 * the RCCL of an installed ROCm has to load, though none of its functions is then used. Wheels
 * load theirs by another name or by its path. */
static bool rocm_has_rccl(void)
{
    const char *home = getenv("ROCM_PATH");
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/lib/" RCCL, home && *home ? home : "/opt/rocm");
    return access(path, F_OK) == 0;
}

static bool starts_with(const char *text, const char *start)
{
    return !strncmp(text, start, strlen(start));
}

/* Appends either the RCCLs of a list, or all that is neither that nor an NCCL. Says if any were. */
static bool append_some(char *list, size_t room, const char *others, bool rccls)
{
    bool any = false;
    for (size_t length; *others; others += length + (others[length] != '\0')) {
        length = strcspn(others, " :");
        const char *slash = memrchr(others, '/', length);
        const char *name = slash ? slash + 1 : others;
        if (!length || starts_with(name, "libnccl.so") || starts_with(name, "librccl.so") != rccls)
            continue;
        bw_text_append(list, room, rccls ? ":%.*s" : "%.*s:", (int)length, others);
        any = true;
    }
    return any;
}

/* Other libraries stay in front: a sanitizer must, and a profiler wraps NCCL's calls. But another
 * NCCL or RCCL there would win, so the first is left out and the second goes behind. */
static char *extend_list(const char *others, const char *nccl, const char *rccl)
{
    others = others ? others : "";
    size_t room = strlen(others) + strlen(nccl) + strlen(rccl) + 3;
    char *list = calloc(1, room);
    if (!list)
        return NULL;
    append_some(list, room, others, false);
    bw_text_append(list, room, "%s", nccl);
    if (!append_some(list, room, others, true) && !rocm_has_rccl())
        bw_text_append(list, room, ":%s", rccl);
    return list;
}

/* The loader then takes our functions before any others, and our libraries for any of their names,
 * whatever a program's own paths say. */
byway_status bw_preload_nccl(void)
{
    char nccl[PATH_MAX];
    char rccl[PATH_MAX];
    BW_TRY(find_library(NCCL, nccl));
    BW_TRY(find_library(RCCL, rccl));
    /* The loader would only warn, and the job would run on the real NCCL. */
    if (strpbrk(nccl, " :$"))
        return bw_fail(BYWAY_ERR_SYSTEM,
                       "cannot preload '%s': LD_PRELOAD takes no space, colon or $ in a path",
                       nccl);
    char *list = extend_list(getenv("LD_PRELOAD"), nccl, rccl);
    if (!list)
        return bw_fail_memory();
    bool done = !setenv("LD_PRELOAD", list, 1) && !setenv("VLLM_NCCL_SO_PATH", nccl, 1) &&
                !setenv("SGLANG_NCCL_SO_PATH", nccl, 1);
    free(list);
    return done ? BYWAY_OK : bw_fail_memory();
}
