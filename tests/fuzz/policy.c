/* The input is a policy file. If it is accepted, its rules are applied to a machine. */
#include "tests/fuzz/fuzz.h"
#include "tools/topo-show/views.h"

void fuzz_policy(struct input input)
{
    static struct bw_survey survey;
    bw_survey_clear(&survey);
    byway_status status = bw_survey_open(fuzz_machine(), fuzz_file(input), &survey);
    REQUIRE(status == BYWAY_OK || status == BYWAY_ERR_CONFIG);
    if (status != BYWAY_OK)
        return;
    REQUIRE(bw_survey_assess(&survey, NULL) == BYWAY_OK);
    bw_show_findings(&survey, BW_NOTE);
    bw_show_explanation(&survey, 0, 1);
    REQUIRE(bw_show_json(&survey, (int[]){0, 1}) == BYWAY_OK);
    REQUIRE(bw_show_settings_json(survey.config, NULL, 0) == BYWAY_OK);
}
