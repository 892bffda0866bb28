/* request_access. All that the person reads is ours or a checked rule, apart from the reason. */
#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "access.h"
#include "cowfold/base/text.h"
#include "cowfold/spec/net_rule.h"

/* So that all of a question fits on a screen. */
#define RULES_MOST 8
#define RULE_LONGEST 300
#define REASON_LONGEST 300

struct access_args {
    char *sandbox;
    struct strv allow;
    int64_t memory_mb;
    char *reason;
};

static const struct arg access_args[] = {
    SANDBOX_ARG(struct access_args),
    {ARG("allow", ARG_LIST, struct access_args, allow),
     .help = "Network rules to add, such as a denial's `rule`."},
    {ARG("memoryLimitMb", ARG_INTEGER, struct access_args, memory_mb), .min = 128, .max = 1 << 26,
     .help = "A new memory limit in MiB."},
    {ARG("reason", ARG_STRING, struct access_args, reason), .help = "One sentence for the user."},
    {0},
};

static const struct field access_result[] = {{"granted", FIELD_BOOL, false, NULL},
                                             {"message", FIELD_STRING, false, NULL},
                                             {"command", FIELD_STRING, true, NULL},
                                             {0}};

static void add_option(struct buf *command, const char *name, const char *value)
{
    AUTO_FREE char *word = text_shell_word(value);
    buf_format(command, " --%s %s", name, word);
}

/* The person's shell may have another store than this server. */
static char *update_command(const struct session *session, const char *id,
                            const struct update *update)
{
    struct buf command = {0};
    buf_format(&command, "cowfold update %s", id);
    if (session->settings->general.store)
        add_option(&command, "store", session->runtime.store.path);
    STRV_FOREACH (rule, &update->allow)
        add_option(&command, "allow", rule);
    if (update->memory)
        buf_format(&command, " --memory %" PRId64 "m", update->memory / MIB);
    return buf_take(&command);
}

void access_advise(const struct session *session, const char *id, cJSON *denials)
{
    cJSON *denial;
    cJSON_ArrayForEach (denial, denials) {
        const char *rule = json_string(denial, "rule");
        const char *hint = json_string(denial, "hint");
        /* No update adds a method. */
        if (!rule || !hint || strstr(hint, "--allow-methods"))
            continue;
        AUTO(update_done) struct update update = {0};
        strv_add(&update.allow, rule);
        AUTO_FREE char *command = update_command(session, id, &update);
        const char *stop = text_ends_with(hint, ".") ? "" : ".";
        char *advised =
            session->settings->server.ask
                ? string_format(
                      "%s%s To go on in this sandbox, call request_access with that rule.", hint,
                      stop)
                : string_format("%s%s To go on in this sandbox, ask the user to run `%s`.", hint,
                                stop, command);
        cJSON_DeleteItemFromObjectCaseSensitive(denial, "hint");
        json_add_owned(denial, "hint", advised);
    }
}

/* A rule must mean what it seems to, which https://example.com/docs/../ does not. */
static int check_plain(const char *text, struct err *err)
{
    AUTO_RULES struct net_rules rules = {0};
    if (net_rules_add(&rules, text, err) < 0)
        return -1;
    const char *authority = strstr(text, "://");
    const char *path = authority ? strchr(authority + 3, '/') : NULL;
    bool plain = strlen(text) <= RULE_LONGEST && (!path || text_equal(path, rules.items->path));
    for (const char *at = text; *at; at++)
        plain &= isgraph((unsigned char)*at) != 0;
    if (plain)
        return 0;
    return err_set(err, ERR_ARGUMENT,
                   "Write it in at most 300 characters of ASCII, with no space, dot segment or "
                   "needless escape.",
                   "the user could misread the rule '%.200s'", text);
}

static int check_request(const struct update *update, struct err *err)
{
    if (update_is_empty(update))
        return err_set(err, ERR_ARGUMENT, "Pass allow or memoryLimitMb.", "nothing is asked for");
    if (update->allow.count > RULES_MOST)
        return err_set(err, ERR_ARGUMENT, "Ask for those that you need first.",
                       "one request has at most %d rules", RULES_MOST);
    STRV_FOREACH (rule, &update->allow)
        if (check_plain(rule, err) < 0)
            return -1;
    return 0;
}

/* One short line without markup, which comes last, so that it cannot pass for our words, hide them
 * or push them away. */
static void add_reason(struct buf *message, const char *reason)
{
    AUTO_STRV struct strv words = {0};
    strv_split(&words, reason, " \t\r\n\"`<>[]");
    AUTO_FREE char *joined = strv_join(&words, " ");
    AUTO_FREE char *line = text_printable(joined);
    size_t length = strlen(line);
    buf_format(message, "\n\nThe agent's own words, which nobody has checked: \"%.*s%s\"",
               (int)(length > REASON_LONGEST ? text_whole_length(line, REASON_LONGEST) : length),
               line, length > REASON_LONGEST ? "..." : "");
}

static int ask(const struct tool_call *call, const char *id, const struct update *update,
               const char *reason, bool *yes, struct err *err)
{
    AUTO_STRV struct strv parts = {0};
    AUTO_BUF struct buf message = {0};
    STRV_FOREACH (rule, &update->allow)
        strv_format(&parts, "connections to %s", rule);
    if (update->memory)
        strv_format(&parts, "%" PRId64 " MiB of memory", update->memory / MIB);
    buf_format(&message, "The agent asks you to allow this in sandbox %s:\n", id);
    STRV_FOREACH (part, &parts)
        buf_format(&message, "\n    %s", part);
    if (update->allow.count)
        buf_add_string(&message, "\n\nThe sandbox could then send its files there. A host name may "
                                 "lead to this machine or your private network, and " NET_HOST_NAME
                                 " is this machine.");
    if (reason)
        add_reason(&message, reason);
    AUTO_FREE char *all = strv_join(&parts, ", and ");
    AUTO_FREE char *label = string_format("Allow %s", all);
    return call->ask(call, &(struct tool_question){message.data, label}, yes, err);
}

static int request_access(struct tool_call *call, void *opaque, struct err *err)
{
    const struct access_args *args = opaque;
    struct runtime *runtime = &call->session->runtime;
    struct update update = {.allow = args->allow, .memory = args->memory_mb * MIB, .trial = true};
    bool yes = false;
    AUTO_FREE char *id =
        check_request(&update, err) < 0 ? NULL : session_sandbox(call, args->sandbox, err);
    /* Nobody is troubled for what could not be done. */
    if (!id || sandbox_update(call->task, runtime, id, &update, err) < 0)
        return -1;
    bool asked = ask(call, id, &update, args->reason, &yes, err) == 0;
    if (!asked && err->code != ERR_UNSUPPORTED)
        return -1;
    update.trial = false;
    if (yes && sandbox_update(call->task, runtime, id, &update, err) < 0)
        return -1;
    json_add_bool(call->result, "granted", yes);
    json_add_string(call->result, "message",
                    yes     ? "It holds now in this sandbox, and nothing was restarted."
                    : asked ? "The user did not agree. Go on without it, and do not ask again "
                              "unless they tell you to."
                            : "This client cannot put the question to the user. Ask them to run "
                              "`command` in a terminal.");
    if (!asked)
        json_add_owned(call->result, "command", update_command(call->session, id, &update));
    return 0;
}

const struct tool access_tools[] = {
    {"request_access",
     "Ask the user to let a sandbox reach a denied host or use more memory. Nothing is restarted.",
     TOOL_ASKS, access_args, sizeof(struct access_args), access_result, request_access},
    {0},
};
