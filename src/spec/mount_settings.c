#include "cowfold/mount_settings.h"

const struct arg mount_settings_args[] = {
    {0},
};

bool mount_settings_any(const struct mount_settings *settings)
{
    return settings->project;
}

bool mount_settings_writable(const struct mount_settings *settings)
{
    (void)settings;
    return false;
}

bool mount_settings_within(const struct mount_settings *settings,
                           const struct mount_settings *policy)
{
    return settings->project == policy->project;
}

void mount_settings_describe(const struct mount_settings *settings, cJSON *object)
{
    json_add_string(object, "project", settings->project);
}
