/* mcp; mcp-config, which prints a client's entry for it; and api. */
#include "command.h"
#include "config.h"
#include "cowfold/api/server.h"
#include "cowfold/mcp/server.h"
#include "mcp_config.h"

struct mcp_flags {
    char *dollar;
};

static const struct arg mcp_args[] = {
    {ARG("dollar", ARG_STRING, struct mcp_flags, dollar), .value = "CHARACTER",
     .help = "Read this character as $ in the other options, which a client then cannot expand."},
    {0},
};

static int mcp(struct invocation *invocation, struct err *err)
{
    cli_warn(&invocation->warnings);
    return server_run(&invocation->settings, &invocation->warnings, err);
}

static int load_for_api(const char *file, unsigned groups, struct settings *settings,
                        struct err *err)
{
    return config_load(file, &(struct config_target){groups, settings, NULL}, err);
}

static int api(struct invocation *invocation, struct err *err)
{
    return api_serve(&(struct api_config){invocation->options, load_for_api, config_resolve}, err);
}

const struct command server_commands[] = {
    {.name = "mcp",
     .summary = "Serve the Model Context Protocol on standard input and output.",
     .groups = GROUPS_LAUNCH | GROUP_SERVER,
     .flags = mcp_args,
     .flags_size = sizeof(struct mcp_flags),
     .expand = mcp_config_restore_dollars,
     .run = mcp},
    {.name = "mcp-config",
     .operands = "CLIENT",
     .summary = "Print the entry that makes claude-desktop, claude-code, cursor, vscode, codex or "
                "gemini run `cowfold mcp` with these options.",
     .groups = GROUPS_LAUNCH | GROUP_SERVER,
     .min_operands = 1,
     .max_operands = 1,
     .run = mcp_config_print},
    {.name = "api",
     .summary = "Serve JSON-RPC on standard input and output, for the libraries: see "
                "cowfold-api(7).",
     .run = api},
    {0},
};
