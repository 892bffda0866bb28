#include "cowfold/net_settings.h"

#include <string.h>

const struct arg net_settings_args[] = {
    {ARG("network", ARG_STRING, struct net_settings, mode), .choices = CHOICES("none"),
     .help = "What the sandbox can reach."},
    {0},
};

int net_settings_resolve(struct net_settings *settings, bool has_host_dirs, struct strv *warnings,
                         struct err *err)
{
    (void)has_host_dirs, (void)warnings, (void)err;
    string_set(&settings->mode, "none");
    return 0;
}

int net_settings_narrow(struct net_settings *settings, const char *mode, const struct strv *allow,
                        const struct strv *ports, struct err *err)
{
    if (allow->count || ports->count || (mode && strcmp(mode, settings->mode) != 0))
        return err_set(err, ERR_POLICY, "Leave out network, allow and ports.",
                       "there is no network");
    return 0;
}

bool net_settings_within(const struct net_settings *settings, const struct net_settings *policy)
{
    return strcmp(settings->mode, policy->mode) == 0;
}

void net_settings_describe(const struct net_settings *settings, cJSON *object)
{
    json_add_string(object, "mode", settings->mode);
}
