/* The one table of settings: every variable, and every single value of the policy file. */
#ifndef BW_CONFIG_SETTINGS_H
#define BW_CONFIG_SETTINGS_H

#include "config/config.h"

struct bw_setting {
    const char *variable;
    const char *key;     /* in the policy file, such as "timeouts.peer"; or NULL */
    const char *initial; /* the default, as a user would write it; or NULL */
    const char *help;
    /* Checks the text and stores it. */
    byway_status (*store)(struct bw_config *config, const struct bw_setting *setting, char *text);
    size_t detail;         /* for `store`: the offset of its field, or a path */
    const char *yields_to; /* a variable, earlier in the table, that wins over this one */
    bool secret;           /* its value is never shown */
};

extern const struct bw_setting bw_settings[];
extern const size_t bw_setting_count;

/* NULL if there is none. */
const struct bw_setting *bw_setting_named(const char *variable);
const struct bw_setting *bw_setting_with_key(const char *key);

/* Sources are offered strongest first: the first value stays, and later ones are only checked.
 * NCCL starts with any value, so a bad one of its variables only gets a remark in its origin. */
byway_status bw_setting_offer(struct bw_config *config, const struct bw_setting *setting,
                              const char *text, const char *source);

/* Frees the fields that settings own. */
void bw_settings_release(struct bw_config *config);

#endif
