#include "policy/pattern_index.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "config/array.h"

struct bw_indexed_pattern {
    const char *pattern;
    const char *start;
    size_t length; /* of the start */
    size_t rule;
};

/* A UUID matches with or without its tag. */
static const char *skip_tags(const char *text)
{
    while (strncasecmp(text, "GPU-", 4) == 0)
        text += 4;
    return text;
}

/* Only in ASCII is a letter's other case one byte. A start of "g" may begin a tag. */
static size_t literal_length(const char *start)
{
    size_t length = 0;
    while (start[length] && (unsigned char)start[length] < 0x80 && !strchr("*?[\\", start[length]))
        length++;
    return strncasecmp(start, "GPU-", length) == 0 ? 0 : length;
}

byway_status bw_pattern_index_add(struct bw_pattern_index *index, size_t rule,
                                  const struct bw_patterns *patterns)
{
    for (size_t i = 0; i < patterns->count; i++) {
        struct bw_indexed_pattern *added = BW_PUSH(index->patterns, index->count);
        const char *start = skip_tags(patterns->items[i]);
        if (!added)
            return BYWAY_ERR_NO_MEMORY;
        *added =
            (struct bw_indexed_pattern){patterns->items[i], start, literal_length(start), rule};
    }
    return BYWAY_OK;
}

static int compare(const void *first, const void *second)
{
    const struct bw_indexed_pattern *a = first, *b = second;
    if (a->length != b->length)
        return a->length < b->length ? -1 : 1;
    return strncasecmp(a->start, b->start, a->length);
}

void bw_pattern_index_sort(struct bw_pattern_index *index)
{
    if (index->count)
        qsort(index->patterns, index->count, sizeof *index->patterns, compare);
}

/* The position of the first pattern that is not below `wanted`, or with `above`, is above it. */
static size_t bound(const struct bw_pattern_index *index, const struct bw_indexed_pattern *wanted,
                    bool above)
{
    size_t low = 0;
    for (size_t high = index->count; low < high;) {
        size_t middle = (low + high) / 2;
        if (compare(&index->patterns[middle], wanted) < above)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

void bw_pattern_index_find(const struct bw_pattern_index *index, const char *name, bool whole,
                           bw_end_test *test, const struct bw_end_facts *end, uint64_t *set)
{
    struct bw_indexed_pattern wanted = {.start = skip_tags(name)};
    size_t most = strlen(wanted.start);
    for (wanted.length = whole ? most : 0; wanted.length <= most; wanted.length++) {
        size_t last = bound(index, &wanted, true);
        for (size_t i = bound(index, &wanted, false); i < last; i++) {
            const struct bw_indexed_pattern *found = &index->patterns[i];
            uint64_t bit = (uint64_t)1 << found->rule % 64;
            if (!(set[found->rule / 64] & bit) && test(found->pattern, end))
                set[found->rule / 64] |= bit;
        }
    }
}
