#include "config/nic_list.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "config/array.h"
#include "config/values.h"

/* NCCL allows more fields after the port, which mean nothing here. */
static byway_status add_name(char *text, struct bw_nic_list *list, bool *flawed)
{
    const char *name = strsep(&text, ":");
    const char *port = strsep(&text, ":");
    if (flawed && !*name)
        return BYWAY_OK;
    if (flawed)
        *flawed |= strpbrk(name, "^=\"'#;") != NULL;
    else if (!*name || strpbrk(name, "^="))
        return bw_fail(BYWAY_ERR_CONFIG, "expected a list such as mlx5_0,mlx5_1:1 or ^=mlx5_2");
    struct bw_nic_name *added = BW_PUSH(list->names, list->count);
    if (!added)
        return BYWAY_ERR_NO_MEMORY;
    bw_text_copy(added->name, sizeof added->name, name);
    if (!port || !*port || bw_parse_integer(port, 1, 255, &added->port) == BYWAY_OK)
        return BYWAY_OK;
    if (!flawed)
        return bw_fail(BYWAY_ERR_CONFIG, "the port of %s: %s", name, byway_last_error());
    long number = strtol(port, NULL, 10);
    added->port = number == -1 ? 0 : number >= 1 && number <= 255 ? (int)number : -1;
    *flawed |= added->port < 0;
    return BYWAY_OK;
}

byway_status bw_nic_list_parse(char *text, struct bw_nic_list *list, bool *flawed)
{
    list->excludes = *text == '^';
    text += list->excludes;
    list->exact |= *text == '=';
    text += *text == '=';
    char *rest;
    for (char *name = strtok_r(text, ", ", &rest); name; name = strtok_r(NULL, ", ", &rest))
        BW_TRY(add_name(name, list, flawed));
    return list->count ? BYWAY_OK : bw_fail(BYWAY_ERR_CONFIG, "it names no device");
}

bool bw_nic_list_allows(const struct bw_nic_list *list, const char *name, int port)
{
    for (size_t i = 0; i < list->count; i++) {
        const struct bw_nic_name *listed = &list->names[i];
        if (!strncmp(listed->name, name, strlen(listed->name) + list->exact) &&
            (!port || !listed->port || listed->port == port))
            return !list->excludes;
    }
    return !list->count || list->excludes;
}
