#include "transport/probe/cache.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file_limit.h"
#include "base/log.h"
#include "base/text.h"
#include "transport/bootstrap/address_list.h"

struct entry {
    unsigned char digest[16]; /* of the trial, so that a damaged file is a miss */
    struct bw_trial trial;
};

struct name {
    char pair[48]; /* the start of the file's name, which leaves out the masks */
    char path[PATH_MAX];
};

static bool name_entry(const struct bw_config *config, const struct bw_cache_key *key,
                       struct name *name)
{
    uint64_t boot = bw_boot_hash();
    char ends[2][128];
    if (!config->cache_dir || !boot)
        return false;
    for (int i = 0; i < 2; i++)
        snprintf(ends[i], sizeof ends[i], "%d %d %s %d %s", key->gpus[i]->vendor,
                 key->gpus[i]->driver, key->gpus[i]->bus_id, key->gpus[i]->partition,
                 key->gpus[i]->uuid);
    int first = strcmp(ends[0], ends[1]) > 0;
    char text[512];
    uint64_t digest[2];
    snprintf(text, sizeof text, "%s|%" PRIx64 "|%s|%s", byway_version(), boot, ends[first],
             ends[!first]);
    crypto_generichash((unsigned char *)digest, sizeof digest, (const unsigned char *)text,
                       strlen(text), NULL, 0);
    snprintf(name->pair, sizeof name->pair, "probe-%016" PRIx64 "%016" PRIx64, digest[0],
             digest[1]);
    return snprintf(name->path, sizeof name->path, "%s/%s-%016" PRIx64 "%016" PRIx64,
                    config->cache_dir, name->pair, key->masks[first],
                    key->masks[!first]) < (int)sizeof name->path;
}

static void digest_trial(const struct entry *entry, unsigned char digest[16])
{
    crypto_generichash(digest, 16, (const unsigned char *)&entry->trial, sizeof entry->trial, NULL,
                       0);
}

static bool is_verdict(const struct bw_trial *trial)
{
    return trial->result == BW_TRIAL_PASSED || trial->result == BW_TRIAL_FAILED;
}

bool bw_cache_recall(const struct bw_config *config, const struct bw_cache_key *key,
                     struct bw_trial *trial)
{
    struct name name;
    if (!name_entry(config, key, &name))
        return false;
    int fd = open(name.path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return false;
    struct entry entry;
    struct stat file;
    bool whole = !fstat(fd, &file) && file.st_uid == geteuid() &&
                 read(fd, &entry, sizeof entry) == sizeof entry;
    close(fd);
    if (!whole)
        return false;
    unsigned char digest[sizeof entry.digest];
    digest_trial(&entry, digest);
    if (memcmp(digest, entry.digest, sizeof digest) != 0 || !is_verdict(&entry.trial))
        return false;
    BW_TERMINATE(entry.trial.code);
    BW_TERMINATE(entry.trial.why);
    *trial = entry.trial;
    return true;
}

static void make_folders(const char *folder)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/", folder);
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
}

void bw_cache_store(const struct bw_config *config, const struct bw_cache_key *key,
                    const struct bw_trial *trial)
{
    struct name name;
    if (!is_verdict(trial) || !name_entry(config, key, &name))
        return;
    struct entry entry;
    memcpy(&entry.trial, trial, sizeof *trial);
    digest_trial(&entry, entry.digest);
    make_folders(config->cache_dir);
    /* Written aside and renamed, so that another rank reads all of it or none. */
    char draft[PATH_MAX + 8];
    snprintf(draft, sizeof draft, "%s.XXXXXX", name.path);
    int fd = bw_file_may_reach(sizeof entry) ? mkostemp(draft, O_CLOEXEC) : -1;
    if (fd < 0) {
        bw_log(BW_LOG_INFO, "the probe cache %s is not writable", config->cache_dir);
        return;
    }
    bool written = write(fd, &entry, sizeof entry) == sizeof entry;
    if (close(fd) || !written || rename(draft, name.path))
        unlink(draft);
}

void bw_cache_forget(const struct bw_config *config, const struct bw_cache_key *key)
{
    struct name name;
    DIR *folder = name_entry(config, key, &name) ? opendir(config->cache_dir) : NULL;
    if (!folder)
        return;
    for (struct dirent *file; (file = readdir(folder));)
        if (!strncmp(file->d_name, name.pair, strlen(name.pair)))
            unlinkat(dirfd(folder), file->d_name, 0);
    closedir(folder);
}
