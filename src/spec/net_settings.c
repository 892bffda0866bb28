#include "cowfold/net_settings.h"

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
