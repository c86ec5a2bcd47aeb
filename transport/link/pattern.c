#include "transport/link/pattern.h"

#include <sodium.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"

uint64_t bw_pattern_seed(void)
{
    uint64_t seed;
    randombytes_buf(&seed, sizeof seed);
    return seed;
}

static uint64_t word_at(uint64_t seed, size_t index)
{
    uint64_t word = (seed + index) * UINT64_C(0x9e3779b97f4a7c15);
    return word ^ word >> 29;
}

void bw_pattern_fill(void *memory, size_t bytes, uint64_t seed)
{
    uint64_t *words = memory;
    for (size_t i = 0; i < bytes / sizeof *words; i++)
        words[i] = word_at(seed, i);
}

bool bw_pattern_holds(const void *memory, size_t bytes, uint64_t seed)
{
    const uint64_t *words = memory;
    for (size_t i = 0; i < bytes / sizeof *words; i++)
        if (words[i] != word_at(seed, i))
            return false;
    return true;
}

void bw_trial_set(struct bw_trial *trial, enum bw_trial_result result, const char *code,
                  const char *format, ...)
{
    *trial = (struct bw_trial){.result = result};
    bw_text_copy(trial->code, sizeof trial->code, code);
    va_list args;
    va_start(args, format);
    vsnprintf(trial->why, sizeof trial->why, format, args);
    va_end(args);
}

void bw_trial_cannot_map(struct bw_trial *trial, byway_status status, const struct bw_gpu_id *own,
                         const struct bw_gpu_id *peer)
{
    bw_trial_set(trial, status == BYWAY_ERR_NO_MEMORY ? BW_TRIAL_NOT_RUN : BW_TRIAL_FAILED,
                 status == BYWAY_ERR_NO_PATH ? BW_TRIAL_NOT_OFFERED : "cannot-map",
                 "%s could not map the memory of %s: %s", own->bus_id, peer->bus_id,
                 byway_last_error());
}

/* How much a result says against the path. A side that saw the fault itself says the most. */
static int weight(const struct bw_trial *trial)
{
    if (trial->result == BW_TRIAL_PASSED)
        return 0;
    if (!strncmp(trial->code, BW_TRIAL_DESERTED, sizeof trial->code))
        return 1;
    return trial->result == BW_TRIAL_FAILED ? 3 : 2;
}

static double slower(double a, double b)
{
    return a < b ? a : b;
}

void bw_trial_merge(const struct bw_trial *low, const struct bw_trial *high, struct bw_trial *both)
{
    struct bw_trial merged = weight(high) > weight(low) ? *high : *low;
    merged.gb_per_s = slower(low->gb_per_s, high->gb_per_s);
    merged.staged_gb_per_s = slower(low->staged_gb_per_s, high->staged_gb_per_s);
    if (merged.result != BW_TRIAL_PASSED && merged.result != BW_TRIAL_NOT_RUN)
        merged.result = BW_TRIAL_FAILED;
    BW_TERMINATE(merged.code);
    BW_TERMINATE(merged.why);
    *both = merged;
}
