/* The entry that makes a client start `cowfold mcp`. */
#include "mcp_config.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "cowfold/base/file.h"
#include "cowfold/base/log.h"
#include "cowfold/base/text.h"
#include "output.h"

struct client {
    const char *name;
    const char *key; /* of its servers; NULL for TOML */
    bool typed;
    const char *file;
};

static const struct client clients[] = {
    {"claude-desktop", "mcpServers", false, "~/.config/Claude/claude_desktop_config.json"},
    {"claude-code", "mcpServers", true, "the project's .mcp.json"},
    {"cursor", "mcpServers", false, "~/.cursor/mcp.json, or the project's .cursor/mcp.json"},
    {"vscode", "servers", true, "the project's .vscode/mcp.json"},
    {"codex", NULL, false, "~/.codex/config.toml"},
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

/* A client starts the server in a directory of its own choosing, and with few of our variables. */
static int add_option(cJSON *arguments, const char *name, const char *value, struct err *err)
{
    AUTO_STRV struct strv paths = {0};
    strv_split(&paths, "project git-dir volume store config log-file env-file auth-file certs-dir",
               " ");
    AUTO_FREE char *absolute =
        strv_contains(&paths, name) ? file_absolute(value, err) : string_copy(value);
    if (!absolute)
        return -1;
    if (text_equal(name, "env") && !strchr(value, '='))
        log_line(LOG_WARNING, "the client must give the server %s: add it to the entry's `env`",
                 value);
    json_add_owned(arguments, NULL, string_format("--%s=%s", name, absolute));
    return 0;
}

static cJSON *server_arguments(const struct invocation *invocation, struct err *err)
{
    AUTO_JSON cJSON *arguments = json_array();
    const char *store = getenv("COWFOLD_STORE");
    const cJSON *option;
    json_add_string(arguments, NULL, "mcp");
    if (store && *store && !json_get(invocation->options, "store") &&
        add_option(arguments, "store", store, err) < 0)
        return NULL;
    cJSON_ArrayForEach (option, invocation->options) {
        const cJSON *value = cJSON_IsArray(option) ? option->child : option;
        for (; value; value = value == option ? NULL : value->next)
            if (add_option(arguments, option->string, value->valuestring, err) < 0)
                return NULL;
    }
    if (mount_settings_holds_changes(&invocation->settings.mounts) &&
        !json_get(invocation->options, "resume"))
        json_add_string(arguments, NULL, "--resume");
    if (mount_settings_holds_changes(&invocation->settings.mounts) &&
        !json_get(invocation->options, "skip-ignored"))
        json_add_string(arguments, NULL, "--skip-ignored");
    return TAKE(arguments);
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
    const struct client *client = find_client(invocation->operands.items[0], err);
    if (!client)
        return -1;
    if (!realpath("/proc/self/exe", self))
        return err_errno(err, "Mount /proc.", "cannot find this executable");
    AUTO_JSON cJSON *arguments = server_arguments(invocation, err);
    AUTO_JSON cJSON *document = json_object();
    if (!arguments)
        return -1;
    cJSON *entry = json_add(json_add(document, client->key ? client->key : "", json_object()),
                            "cowfold", json_object());
    json_add_string(entry, "type", client->typed ? "stdio" : NULL);
    json_add_string(entry, "command", self);
    json_add(entry, "args", TAKE(arguments));
    log_line(LOG_NOTICE, "merge this into %s", client->file);
    if (client->key)
        output_json(document);
    else
        print_toml(entry);
    return 0;
}
