#include "tests/status/ask.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/text.h"

#define PATIENCE (120 * BW_SECOND)

void (*before_asking)(void);

/* The file is opened first, since another user may not be able to reach it. */
static _Noreturn void be_tool(const char *arguments)
{
    char words[128];
    char *argv[8] = {"byway-status"};
    const char *path = getenv("TEST_STATUS_TOOL");
    int tool = path ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    bw_text_copy(words, sizeof words, arguments);
    char *rest = words;
    for (size_t i = 1; i + 1 < BW_COUNT(argv); i++)
        argv[i] = strtok_r(rest, " ", &rest);
    if (before_asking)
        before_asking();
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (tool >= 0)
        fexecve(tool, argv, environ);
    rank_fail(__FILE__, __LINE__, "TEST_STATUS_TOOL names byway-status");
}

pid_t ask_begin(const char *arguments, FILE **output)
{
    int ends[2];
    assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
    fflush(NULL);
    pid_t pid = fork();
    if (!pid) {
        dup2(ends[1], STDOUT_FILENO);
        dup2(ends[1], STDERR_FILENO);
        be_tool(arguments);
    }
    assert_true(pid > 0);
    close(ends[1]);
    *output = fdopen(ends[0], "r");
    return pid;
}

const char *ask_for_text(int status, const char *arguments)
{
    static char text[1 << 18];
    FILE *output;
    int outcome;
    pid_t pid = ask_begin(arguments, &output);
    text[fread(text, 1, sizeof text - 1, output)] = 0;
    fclose(output);
    assert_int_equal(waitpid(pid, &outcome, 0), pid);
    if (!WIFEXITED(outcome) || WEXITSTATUS(outcome) != status)
        fail_msg("byway-status %s ended with wait status 0x%x: %s", arguments, outcome, text);
    return text;
}

json_t *json_at(json_t *root, const char *path)
{
    char steps[128];
    bw_text_copy(steps, sizeof steps, path);
    for (char *rest = steps, *step; (step = strtok_r(rest, "/", &rest));)
        root = json_is_array(root) ? json_array_get(root, strtoul(step, NULL, 10))
                                   : json_object_get(root, step);
    if (!root)
        fail_msg("the answer has no %s", path);
    return root;
}

static const char *compact_text(const json_t *value)
{
    static char text[4096];
    text[bw_min(json_dumpb(value, text, sizeof text - 1, JSON_COMPACT | JSON_ENCODE_ANY),
                sizeof text - 1)] = 0;
    return text;
}

void expect_json(json_t *root, const char *path, const char *compact)
{
    assert_string_equal(compact_text(json_at(root, path)), compact);
}

void expect_match(const char *glob, const char *text)
{
    if (fnmatch(glob, text, FNM_NOESCAPE | FNM_EXTMATCH))
        fail_msg("'%s' does not match:\n%s", glob, text);
}

static bool has_states(const json_t *group, const char *states)
{
    char text[4096] = "";
    const json_t *ranks = json_object_get(group, "ranks");
    for (size_t i = 0; i < json_array_size(ranks); i++)
        bw_text_append(text, sizeof text, "%s ",
                       json_string_value(json_object_get(json_array_get(ranks, i), "state")));
    bw_text_append(text, sizeof text, "%s", compact_text(json_object_get(group, "waiting_for")));
    return !strcmp(text, states);
}

json_t *await_answer(const char *diagnosis, const char *states)
{
    static json_t *answer;
    for (bw_time deadline = bw_after(PATIENCE);; bw_wait_fds(NULL, 0, bw_after(50 * BW_MS))) {
        const char *text = ask_for_text(0, "--json");
        json_decref(answer);
        answer = json_loads(text, 0, NULL);
        if (answer &&
            !fnmatch(diagnosis, json_string_value(json_at(answer, "diagnosis")), FNM_EXTMATCH) &&
            (!states || has_states(json_array_get(json_at(answer, "groups"), 0), states)))
            return answer;
        if (!answer || bw_now() > deadline)
            fail_msg("'%s' was awaited, but the answer is %s", diagnosis, text);
    }
}
