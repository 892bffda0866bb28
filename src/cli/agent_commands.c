/* agent: `run`, with the options that put a whole coding agent in a sandbox. */
#include <stdlib.h>
#include <unistd.h>

#include "command.h"
#include "cowfold/base/log.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"
#include "cowfold/base/uuid.h"
#include "cowfold/client/job.h"
#include "job_report.h"

/* What the agent takes for its key. The gateway replaces the header that carries it. */
#define PLACEHOLDER "added-by-cowfold"

/* Each script answers the questions of a first start, some of which need hosts that are closed.
 * It also turns off the agent's own sandbox, which cannot be nested, and its prompts. */
static const char start_claude[] =
    "mkdir -p ~/.claude\n"
    "echo '{\"hasCompletedOnboarding\": true, "
    "\"customApiKeyResponses\": {\"approved\": [\"" PLACEHOLDER "\"]}, "
    "\"projects\": {\"" WORKSPACE "\": {\"hasTrustDialogAccepted\": true}}}' > ~/.claude.json\n"
    "echo '{\"skipDangerousModePermissionPrompt\": true, "
    "\"env\": {\"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC\": \"1\"}}' > ~/.claude/settings.json\n"
    "exec claude --dangerously-skip-permissions \"$@\"";

static const char start_codex[] = "mkdir -p ~/.codex\n"
                                  "echo 'model_provider = \"cowfold\"\n"
                                  "sandbox_mode = \"danger-full-access\"\n"
                                  "approval_policy = \"never\"\n"
                                  "check_for_update_on_startup = false\n"
                                  "analytics.enabled = false\n"
                                  "features.plugins = false\n"
                                  "projects.\"" WORKSPACE "\".trust_level = \"trusted\"\n"
                                  "[model_providers.cowfold]\n"
                                  "name = \"OpenAI\"\n"
                                  "base_url = \"https://api.openai.com/v1\"\n"
                                  "env_key = \"OPENAI_API_KEY\"' > ~/.codex/config.toml\n"
                                  "exec codex \"$@\"";

/* Of an agent's rows, the first whose variable is set is used. */
static const struct agent {
    const char *program;
    const char *variable;
    const char *api;
    const char *header; /* up to the key */
    const char *script;
} agents[] = {
    {"claude", "ANTHROPIC_API_KEY", "https://api.anthropic.com/v1/messages",
     "x-api-key: ", start_claude},
    {"claude", "CLAUDE_CODE_OAUTH_TOKEN", "https://api.anthropic.com/v1/messages",
     "Authorization: Bearer ", start_claude},
    {"codex", "OPENAI_API_KEY", "https://api.openai.com/v1/responses", "Authorization: Bearer ",
     start_codex},
};

static const struct agent *find_agent(const char *name, struct err *err)
{
    AUTO_STRV struct strv known = {0};
    AUTO_STRV struct strv unset = {0};
    for (const struct agent *agent = agents; agent < agents + COUNT(agents); agent++) {
        const char *key = getenv(agent->variable);
        bool named = text_equal(name, agent->program);
        if (named && key && *key)
            return agent;
        if (named)
            strv_add(&unset, agent->variable);
        if (!strv_contains(&known, agent->program))
            strv_add(&known, agent->program);
    }
    AUTO_FREE char *variables = strv_join(&unset, " or ");
    if (unset.count == 0) {
        args_unknown("agent", name, &known, err);
    } else {
        err_set(err, ERR_NOT_FOUND, NULL, "there is no key for %s", name);
        err_hint(err, "Export %s. The sandbox will not see it.", variables);
    }
    return NULL;
}

static void add_unless_given(cJSON *options, const char *name, const char *value)
{
    if (!json_get(options, name))
        json_add_string(options, name, value);
}

static void add_item(cJSON *options, const char *name, char *value)
{
    cJSON *list = json_get(options, name);
    json_add_owned(list ? list : json_add(options, name, json_array()), NULL, value);
}

static int expand(cJSON *options, struct strv *operands, struct err *err)
{
    const struct agent *agent = find_agent(operands->items[0], err);
    if (!agent)
        return -1;
    char id[UUID_SIZE];
    uuid_generate(id);
    AUTO_FREE char *name = string_format("%s-%.6s", agent->program, id);
    add_unless_given(options, "name", name);
    add_unless_given(options, "project", ".");
    add_unless_given(options, "toolchains", "true");
    add_unless_given(options, "keep", json_get(options, "rm") ? "false" : "true");
    add_unless_given(options, "interactive", "true");
    add_unless_given(options, "tty",
                     isatty(STDIN_FILENO) && isatty(STDOUT_FILENO) ? "true" : "false");
    add_unless_given(options, "network", "allowlist");
    add_unless_given(options, "allow-methods", "GET,HEAD,POST");
    add_item(options, "allow", string_copy(agent->api));
    add_item(options, "inject-header",
             string_format("%s %s${%s}", agent->api, agent->header, agent->variable));
    add_item(options, "env", string_format("%s=" PLACEHOLDER, agent->variable));
    /* Without it, Claude Code refuses to run unprompted as root. */
    add_item(options, "env", string_copy("IS_SANDBOX=1"));

    AUTO_STRV struct strv given = *operands;
    *operands = (struct strv){0};
    STRV_ADD(operands, IMAGE_HOST, "/bin/sh", "-ec", agent->script);
    strv_add_all(operands, &given);
    return 0;
}

/* So that no sandbox is kept for an agent that never ran. */
static int check_installed(const struct settings *settings, const char *program, struct err *err)
{
    AUTO_STRV struct strv directories = {0};
    const char *path = strv_lookup(&settings->process.env, "PATH");
    path = path ? path : strv_lookup(&settings->mounts.toolchains.env, "PATH");
    strv_split(&directories, path ? path : IMAGE_PATH, ":");
    STRV_FOREACH (directory, &directories) {
        AUTO_FREE char *file = path_join(directory, program);
        if (access(file, X_OK) == 0)
            return 0;
    }
    return err_set(err, ERR_NOT_FOUND,
                   "Install it with npm or in /usr/local/bin, and put it on PATH: see YOUR OWN "
                   "TOOLCHAINS in cowfold(1).",
                   "a sandbox would have no '%s'", program);
}

static int run_agent(struct invocation *invocation, struct err *err)
{
    const struct settings *settings = &invocation->settings;
    const char *program = invocation->operands.items[4]; /* the script's $0 */
    if (check_installed(settings, program, err) < 0)
        return -1;
    int status = command_find(invocation->families, "run")->run(invocation, err);
    if (status >= 0 && status != EXIT_OURS && settings->run.keep &&
        mount_settings_holds_changes(&settings->mounts))
        log_line(LOG_NOTICE, "`cowfold diff %s` shows the work, and `cowfold apply %s` applies it",
                 settings->life.name, settings->life.name);
    return status;
}

const struct command agent_commands[] = {
    {.name = "agent",
     .operands = "claude|codex [ARGUMENT...]",
     .summary = "Run a coding agent in a sandbox that has this project and can reach only its API.",
     .groups = GROUPS_LAUNCH,
     .flags = job_report_args,
     .flags_size = sizeof(struct job_report_settings),
     .min_operands = 1,
     .max_operands = OPERANDS_ANY,
     .runs_command = true,
     .expand = expand,
     .run = run_agent},
    {0},
};
