/* Runs byway-status, which TEST_STATUS_TOOL names, and reads what it says. */
#ifndef BW_TESTS_STATUS_ASK_H
#define BW_TESTS_STATUS_ASK_H

#include <jansson.h>

#include "tests/support/job.h"

/* Runs in the tool's process before the tool does, to choose its host or its user; or NULL. */
extern void (*before_asking)(void);

/* Starts it with these words. Its stdout and stderr can then be read from *output. */
pid_t ask_begin(const char *arguments, FILE **output);

/* It must exit with `status`. The text lasts until the next call. */
const char *ask_for_text(int status, const char *arguments);

/* Asks until the diagnosis matches a glob, and unless `states` is NULL, until the first group
 * matches that: its ranks' states and then its `waiting_for`, as in "waiting not-posted [1]". The
 * answer lasts until the next call. */
json_t *await_answer(const char *diagnosis, const char *states);

/* Follows a path such as "groups/0/ranks/2/pid", which must lead somewhere. */
json_t *json_at(json_t *root, const char *path);

void expect_json(json_t *root, const char *path, const char *compact);
void expect_match(const char *glob, const char *text);

#endif
