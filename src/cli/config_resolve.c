/* What the settings mean together, once every source has been read. */
#include <stdlib.h>
#include <strings.h>

#include "config.h"
#include "cowfold/base/file.h"
#include "cowfold/base/text.h"
#include "cowfold/client/mount_policy.h"
#include "cowfold/client/toolchains.h"
#include "cowfold/store/limits.h"
#include "cowfold/store/net_secret.h"
#include "cowfold/store/private_network.h"

/* MCP clients strip these variables, and keepers read them for their gateways. */
static void export_proxy(const struct pull_settings *pull)
{
    if (pull->proxy) {
        setenv("http_proxy", pull->proxy, true);
        setenv("https_proxy", pull->proxy, true);
    }
    if (pull->no_proxy)
        setenv("no_proxy", pull->no_proxy, true);
}

/* A keeper starts in the store, and a stopped sandbox starts again from anywhere. */
static int make_absolute(char **path, struct err *err)
{
    AUTO_FREE char *absolute = *path ? file_absolute(*path, err) : NULL;
    if (*path && !absolute)
        return -1;
    string_set(path, absolute);
    return 0;
}

/* Here, so that a mistyped mode is refused before a pull, or as a server starts. */
static int find_private_network(struct settings *settings, struct err *err)
{
    struct net_settings *own = &settings->network;
    struct private_network network = {0};
    AUTO_STORE(store);
    if (!own->private_network)
        return 0;
    if (store_open(settings->general.store, &store, err) < 0 ||
        private_network_read(&store, own->private_network, &network, err) < 0)
        return -1;
    if (network.internal)
        string_set(&own->mode, "none");
    return 0;
}

int config_resolve(struct settings *settings, struct strv *warnings, struct err *err)
{
    char **workdir = &settings->process.workdir;
    if (*workdir && **workdir != '/') {
        AUTO_FREE char *absolute = string_format(WORKSPACE "/%s", *workdir);
        string_set(workdir, absolute);
    }
    limits_expand_size(&settings->limits);
    if (settings->server.tools && strcasecmp(settings->server.tools, "bash") == 0 &&
        !settings->mounts.project)
        settings->mounts.project = string_copy(".");
    export_proxy(&settings->pull);
    if ((settings->life.name && settings_check_name("sandbox", settings->life.name, err) < 0) ||
        make_absolute(&settings->hardening.runsc, err) < 0 ||
        config_read_env_files(&settings->process, err) < 0 ||
        mount_policy_resolve(settings, warnings, err) < 0 ||
        toolchains_resolve(settings, warnings, err) < 0 ||
        system_settings_check(&settings->system, &settings->mounts, err) < 0 ||
        limits_capabilities(settings, &(uint64_t){0}, err) < 0 ||
        limits_for_commands(&settings->hardening, &(struct process_extras){0}, warnings, err) < 0 ||
        find_private_network(settings, err) < 0 ||
        net_settings_resolve(&settings->network, mount_settings_any(&settings->mounts), warnings,
                             err) < 0)
        return -1;
    return net_secret_withhold(&settings->network, warnings, err);
}
