#include "policy/hostlist.h"
#include "base/text.h"
#include "base/util.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define HOST_MAX 256
#define NUMBER_MAX 18

/* Whether the brackets at `open` hold only numbers and ranges, between commas. */
static bool holds_numbers(const char *open)
{
    const char *at = open;
    do {
        size_t low = strspn(++at, BW_DIGITS), high = 1;
        at += low;
        if (*at == '-') {
            high = strspn(++at, BW_DIGITS);
            at += high;
        }
        if (low == 0 || high == 0)
            return false;
    } while (*at == ',');
    /* [123] is the glob's set of characters. */
    return *at == ']' && at != open + 1 + strspn(open + 1, BW_DIGITS);
}

static const char *find_list(const char *pattern)
{
    const char *open = strchr(pattern, '[');
    while (open && !holds_numbers(open))
        open = strchr(open + 1, '[');
    return open;
}

/* The low end of a range gives the width to which its numbers are padded with zeros. */
static bool list_holds(const char *open, const char *digits, size_t length)
{
    unsigned long long number = 0;
    for (size_t i = 0; i < length; i++)
        number = 10 * number + (unsigned)(digits[i] - '0');
    for (const char *at = open; *at != ']';) {
        char *end;
        unsigned long long low = strtoull(at + 1, &end, 10), high = low;
        size_t width = (size_t)(end - at - 1);
        if (*end == '-')
            high = strtoull(end + 1, &end, 10);
        if (number >= low && number <= high &&
            (length == width || (length > width && *digits != '0')))
            return true;
        at = end;
    }
    return false;
}

/* Marks each place in `host` that the glob and then the list lead to from `start`. */
static void advance(const char *glob, const char *list, const char *host, size_t start, bool *next)
{
    for (size_t at = start; host[at]; at++) {
        char before[HOST_MAX];
        size_t digits = bw_min(strspn(host + at, BW_DIGITS), NUMBER_MAX);
        if (digits == 0)
            continue;
        memcpy(before, host + start, at - start);
        before[at - start] = '\0';
        if (fnmatch(glob, before, FNM_CASEFOLD) != 0)
            continue;
        for (size_t length = 1; length <= digits; length++)
            next[at + length] |= list_holds(list, host + at, length);
    }
}

bool bw_hostlist_matches(const char *pattern, const char *host)
{
    size_t length = strlen(host);
    bool reached[HOST_MAX] = {true};
    if (length == 0 || length >= HOST_MAX)
        return false;
    for (const char *list; (list = find_list(pattern)); pattern = strchr(list, ']') + 1) {
        char glob[4 * HOST_MAX];
        bool next[HOST_MAX] = {0};
        if (snprintf(glob, sizeof glob, "%.*s", (int)(list - pattern), pattern) >= (int)sizeof glob)
            return false;
        for (size_t start = 0; start < length; start++)
            if (reached[start])
                advance(glob, list, host, start, next);
        if (!memchr(next, true, length + 1))
            return false;
        memcpy(reached, next, sizeof reached);
    }
    for (size_t start = 0; start <= length; start++)
        if (reached[start] && fnmatch(pattern, host + start, FNM_CASEFOLD) == 0)
            return true;
    return false;
}
