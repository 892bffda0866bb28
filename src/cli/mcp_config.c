/* The entry that makes a client start `cowfold mcp`. */
#include "mcp_config.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "config.h"
#include "cowfold/base/file.h"
#include "cowfold/base/log.h"
#include "cowfold/base/text.h"
#include "cowfold/store/net_secret.h"
#include "output.h"

#define LONGEST_COMMAND 3600000 /* that a call may ask for, unless --timeout is given */
#define BESIDES_COMMAND 300000  /* a call may also have to pull an image */
#define STAND_INS "%^~!|#+"
#define NAME_LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"

struct client {
    const char *name;
    const char *file;
    const char *key; /* of its servers; NULL for Codex's TOML */
    bool typed;
    bool defers; /* unless told otherwise, it shows a model its own shell, and hides our tools */
    const char *max_result;   /* a little under the size at which it cuts a result itself */
    const char *reference[2]; /* what goes before and after a variable's name, to pass it on */
    const char *timeout_key;  /* in milliseconds */
};

static const struct client clients[] = {
    {"claude-desktop", "~/.config/Claude/claude_desktop_config.json", .key = "mcpServers"},
    {"claude-code", "the project's .mcp.json", .key = "mcpServers", .typed = true,
     .max_result = "40k", .reference = {"${", ":-}"}, .timeout_key = "timeout", .defers = true},
    {"cursor", "~/.cursor/mcp.json, or the project's .cursor/mcp.json", .key = "mcpServers",
     .reference = {"${env:", "}"}},
    {"vscode", "the project's .vscode/mcp.json", .key = "servers", .typed = true,
     .reference = {"${env:", "}"}},
    {"codex", "~/.codex/config.toml", .max_result = "9k"},
    {"gemini", "~/.gemini/settings.json, or the project's .gemini/settings.json",
     .key = "mcpServers", .max_result = "36k", .reference = {"${", "}"}, .timeout_key = "timeout"},
};

static const struct client *find_client(const char *name, struct err *err)
{
    AUTO_STRV struct strv known = {0};
    for (size_t i = 0; i < COUNT(clients); i++) {
        if (strcasecmp(clients[i].name, name) == 0)
            return &clients[i];
        strv_add(&known, clients[i].name);
    }
    args_unknown("client", name, &known, err);
    return NULL;
}

static void replace_all(char *text, char from, char to)
{
    for (char *at = text; (at = strchr(at, from)); at++)
        *at = to;
}

int mcp_config_restore_dollars(cJSON *options, struct strv *operands, struct err *err)
{
    (void)operands;
    const char *given = json_string(options, "dollar");
    if (given && strlen(given) != 1)
        return err_set(err, ERR_ARGUMENT, "Write it as --dollar=%.",
                       "--dollar must be one ASCII character");
    if (!given)
        return 0;
    char stand_in = *given;
    cJSON_DeleteItemFromObjectCaseSensitive(options, "dollar");
    cJSON *option;
    cJSON_ArrayForEach (option, options) {
        cJSON *value = cJSON_IsArray(option) ? option->child : option;
        for (; value; value = value == option ? NULL : value->next)
            replace_all(value->valuestring, stand_in, '$');
    }
    return 0;
}

/* Clients expand $NAME or ${NAME} in arguments, where every user of the host could then read the
 * value, and have no way to quote it. */
static int hide_dollars(struct strv *arguments, struct err *err)
{
    AUTO_FREE char *all = strv_join(arguments, "");
    const char *stand_in = STAND_INS;
    if (!strchr(all, '$'))
        return 0;
    while (*stand_in && strchr(all, *stand_in))
        stand_in++;
    if (!*stand_in)
        return err_set(err, ERR_ARGUMENT, "Put the option that has it in the configuration file.",
                       "a client would expand the '$' in these options, and they use every "
                       "character that could stand for it");
    STRV_FOREACH (argument, arguments)
        replace_all(argument, '$', *stand_in);
    strv_format(arguments, "--dollar=%c", *stand_in);
    return 0;
}

static void warn_of_value(const char *name, const char *value)
{
    const char *header = text_equal(name, "inject-header") ? strstr(value, ": ") : NULL;
    if (header && !strstr(header, "${") && !text_after(header, ": @"))
        log_line(LOG_WARNING, "the entry holds a header's value, which `ps` will show: write "
                              "${VARIABLE} between single quotes, or @FILE");
    if (text_equal(name, "env") && strstr(value, "=${"))
        log_line(LOG_WARNING, "nothing expands the value of -e %.*s: a bare -e KEY passes one on",
                 (int)strcspn(value, "="), value);
}

/* A client starts the server in a directory of its own choosing. */
static int add_option(struct strv *arguments, const char *name, const char *value, struct err *err)
{
    AUTO_STRV struct strv paths = {0};
    strv_split(&paths,
               "project git-dir volume store config log-file env-file auth-file certs-dir runsc",
               " ");
    AUTO_FREE char *absolute =
        strv_contains(&paths, name) ? file_absolute(value, err) : string_copy(value);
    if (!absolute)
        return -1;
    warn_of_value(name, value);
    strv_format(arguments, "--%s=%s", name, absolute);
    return 0;
}

/* What a new user is better off with, and an older entry did not have. */
static void add_advised(const struct invocation *invocation, const struct client *client,
                        struct strv *arguments)
{
    const struct settings *settings = &invocation->settings;
    bool holds_changes = mount_settings_holds_changes(&settings->mounts);
    if (holds_changes && !json_get(invocation->options, "resume"))
        strv_add(arguments, "--resume");
    if (holds_changes && !json_get(invocation->options, "skip-ignored"))
        strv_add(arguments, "--skip-ignored");
    if (text_equal(settings->network.mode, "allowlist") && !json_get(invocation->options, "ask"))
        strv_add(arguments, "--ask");
    if (client->max_result && !settings->server.max_result)
        strv_format(arguments, "--max-result=%s", client->max_result);
}

static int list_arguments(const struct invocation *invocation, const struct client *client,
                          struct strv *arguments, struct err *err)
{
    const char *store = getenv("COWFOLD_STORE");
    const cJSON *option;
    strv_add(arguments, "mcp");
    if (store && *store && !json_get(invocation->options, "store") &&
        add_option(arguments, "store", store, err) < 0)
        return -1;
    cJSON_ArrayForEach (option, invocation->options) {
        const cJSON *value = cJSON_IsArray(option) ? option->child : option;
        bool worked_out = text_after(option->string, "toolchain") &&
                          mount_settings_has_toolchains(&invocation->settings.mounts);
        for (; value && !worked_out; value = value == option ? NULL : value->next)
            if (add_option(arguments, option->string, value->valuestring, err) < 0)
                return -1;
    }
    /* The server's PATH will not be ours. */
    STRV_FOREACH (directory, &invocation->settings.mounts.toolchains.dirs)
        strv_format(arguments, "--toolchain=%s", directory);
    add_advised(invocation, client, arguments);
    return hide_dollars(arguments, err);
}

/* Those that the options name, and those of cowfold's own that are set here. */
static void list_variables(const struct invocation *invocation, struct strv *variables)
{
    const struct pull_settings *pull = &invocation->settings.pull;
    AUTO_STRV struct strv names = {0};
    AUTO_STRV struct strv own = {0};
    AUTO_STRV struct strv matching = {0};
    const cJSON *pair;
    cJSON_ArrayForEach (pair, json_get(invocation->options, "env"))
        if (!strchr(pair->valuestring, '=') && !text_ends_with(pair->valuestring, "*"))
            strv_add(&names, pair->valuestring);
    config_inherit_matching(invocation->options, &invocation->settings.network, &matching);
    STRV_FOREACH (each, &matching)
        strv_add_owned(&names, string_copy_n(each, strcspn(each, "=")));
    net_secret_variables(&invocation->settings.network, &names);
    STRV_ADD(&own, "XDG_CONFIG_HOME", "XDG_DATA_HOME", "SSL_CERT_FILE");
    if (!pull->proxy)
        STRV_ADD(&own, "https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY");
    if (!pull->no_proxy)
        STRV_ADD(&own, "no_proxy", "NO_PROXY");
    STRV_FOREACH (name, &own)
        if (getenv(name))
            strv_add(&names, name);
    STRV_FOREACH (name, &names)
        if (!text_after(name, NET_SECRET_LITERAL) && !strv_contains(variables, name))
            strv_add(variables, name);
}

static void pass_variables(const struct client *client, const struct strv *variables, cJSON *entry)
{
    AUTO_STRV struct strv passed = {0};
    STRV_FOREACH (name, variables)
        if ((client->reference[0] || !client->key) && !name[strspn(name, NAME_LETTERS)])
            strv_add(&passed, name);
        else
            log_line(LOG_WARNING, "the client must give the server %s: add it to the entry's `env`",
                     name);
    if (passed.count == 0)
        return;
    AUTO_FREE char *list = strv_join(&passed, ", ");
    log_line(LOG_NOTICE, "the entry passes on %s from where the client is started", list);
    if (!client->key) {
        json_add_strings(entry, "env_vars", &passed);
        return;
    }
    cJSON *env = json_add(entry, "env", json_object());
    STRV_FOREACH (name, &passed)
        json_add_owned(env, name,
                       string_format("%s%s%s", client->reference[0], name, client->reference[1]));
}

static int64_t longest_call(const struct settings *settings)
{
    return (settings->process.timeout ? settings->process.timeout : LONGEST_COMMAND) +
           BESIDES_COMMAND;
}

/* `codex exec` cancels each call that it would have to ask about. Those that can write to the host
 * are still asked about. */
static void add_codex_settings(const struct settings *settings, cJSON *entry)
{
    json_add_integer(entry, "tool_timeout_sec", longest_call(settings) / 1000);
    if (mount_settings_writable(&settings->mounts))
        return;
    json_add_string(entry, "default_tools_approval_mode", "approve");
    json_add_string(entry, "tools.apply_changes.approval_mode", "prompt");
}

/* JSON's strings and arrays are TOML's too, except that TOML has no bare DEL. */
static void print_toml(const cJSON *entry)
{
    const cJSON *member;
    puts("[mcp_servers.cowfold]");
    cJSON_ArrayForEach (member, entry) {
        AUTO_FREE char *value = json_print_utf8(member, false);
        printf("%s = ", member->string);
        for (char *rest = value, *piece; (piece = strsep(&rest, "\x7f"));)
            printf("%s%s", piece, rest ? "\\u007f" : "\n");
    }
}

int mcp_config_print(struct invocation *invocation, struct err *err)
{
    char self[PATH_MAX];
    AUTO_STRV struct strv arguments = {0};
    AUTO_STRV struct strv variables = {0};
    AUTO_JSON cJSON *document = json_object();
    const struct client *client = find_client(invocation->operands.items[0], err);
    if (!client || list_arguments(invocation, client, &arguments, err) < 0)
        return -1;
    if (!realpath("/proc/self/exe", self))
        return err_errno(err, "Mount /proc.", "cannot find this executable");
    /* The server is given only the toolchains that were found, and will not repeat these. */
    STRV_FOREACH (warning, &invocation->warnings)
        if (strstr(warning, "toolchain"))
            log_line(LOG_WARNING, "%s", warning);
    cJSON *entry = json_add(json_add(document, client->key ? client->key : "", json_object()),
                            "cowfold", json_object());
    json_add_string(entry, "type", client->typed ? "stdio" : NULL);
    json_add_string(entry, "command", self);
    json_add_strings(entry, "args", &arguments);
    list_variables(invocation, &variables);
    pass_variables(client, &variables, entry);
    if (client->timeout_key)
        json_add_integer(entry, client->timeout_key, longest_call(&invocation->settings));
    if (client->defers)
        json_add_bool(entry, "alwaysLoad", true);
    log_line(LOG_NOTICE, "merge this into %s", client->file);
    if (client->key) {
        output_json(document);
    } else {
        add_codex_settings(&invocation->settings, entry);
        print_toml(entry);
    }
    return 0;
}
