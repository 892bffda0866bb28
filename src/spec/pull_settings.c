#include "cowfold/pull_settings.h"

const struct arg pull_settings_args[] = {
    {ARG("pull", ARG_STRING, struct pull_settings, policy),
     .choices = CHOICES("missing", "always", "never"), .help = "When to pull; missing unless set."},
    {0},
};
