/* Writing to registries: push, login and logout. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "command.h"
#include "cowfold/base/file.h"
#include "cowfold/base/log.h"
#include "cowfold/base/text.h"
#include "cowfold/client/pull.h"
#include "cowfold/spec/reference.h"
#include "cowfold/store/snapshot.h"
#include "outgoing_image.h"
#include "output.h"
#include "progress_bar.h"

#define PASSWORD_SIZE_MAX (32 * KIB)
#define PIPE_HINT "Use `cowfold login -u USER --password-stdin REGISTRY < FILE`."

struct registry_flags {
    bool quiet;
    char *user;
    char *password;
    bool password_stdin;
};

#define FLAG(key, kind, field) ARG(key, kind, struct registry_flags, field)

static const struct arg push_args[] = {
    {FLAG("quiet", ARG_BOOL, quiet), .letter = 'q', .help = "Show no progress."},
    {0},
};

static const struct arg login_args[] = {
    {FLAG("username", ARG_STRING, user), .letter = 'u', .value = "USER",
     .help = "The user's name, which is otherwise asked for."},
    {FLAG("password-stdin", ARG_BOOL, password_stdin),
     .help = "Read the password or token from standard input."},
    {FLAG("password", ARG_STRING, password), .letter = 'p', .value = "PASSWORD",
     .help = "The password, where other users of this machine can see it."},
    {0},
};

static int push(struct invocation *invocation, struct err *err)
{
    const struct registry_flags *flags = invocation->flags;
    const char *key = invocation->operands.items[0];
    const char *target = invocation->operands.items[1];
    AUTO_STORE(store);
    if (store_open(invocation->settings.general.store, &store, err) < 0)
        return -1;
    AUTO_JSON cJSON *image = outgoing_image_find(&store, key, err);
    AUTO_REFERENCE struct reference name = {0};
    if (!image)
        return -1;
    /* An id must not go to wherever one of its names happens to point. */
    if (!target && (reference_parse_name(key, &name, err) < 0 ||
                    !text_equal(name.name, json_string(image, "name"))))
        return err_set(err, ERR_ARGUMENT, "Add where it goes, as REGISTRY/NAME:TAG.",
                       "'%.400s' is not a name in a registry", key);
    const struct pull_request request = {.reference = target ? target : key,
                                         .settings = &invocation->settings.pull,
                                         .progress = flags->quiet ? NULL : progress_bar_show,
                                         .listener = &(struct progress_bar){0}};
    AUTO_JSON cJSON *pushed = pull_push(&store, &request, image, err);
    if (pushed)
        output_line("%s", json_string(pushed->child, "name"));
    return pushed ? 0 : -1;
}

static int read_password(struct registry_flags *flags, struct err *err)
{
    AUTO_BUF struct buf text = {0};
    if (file_read_fd(STDIN_FILENO, "the password", PASSWORD_SIZE_MAX, &text, err) < 0 ||
        text_strip_bom(&text, err) < 0)
        return -1;
    while (text.length && strchr("\r\n", text.data[text.length - 1]))
        buf_truncate(&text, text.length - 1);
    flags->password = buf_take(&text);
    return 0;
}

static void ask_for_the_rest(struct registry_flags *flags)
{
    char line[1024];
    if (!flags->user) {
        fputs("Username: ", stderr);
        if (!fgets(line, sizeof line, stdin))
            return;
        flags->user = string_copy_n(line, strcspn(line, "\r\n"));
    }
    if (!flags->password)
        flags->password = string_copy(getpass("Password: "));
}

static int gather(struct registry_flags *flags, struct err *err)
{
    if (flags->password && flags->password_stdin)
        return err_set(err, ERR_ARGUMENT, "Leave out --password.", "the password is given twice");
    if (flags->password)
        log_line(LOG_WARNING, "other users can see --password; prefer --password-stdin");
    if (flags->password_stdin && flags->user && read_password(flags, err) < 0)
        return -1;
    if (!flags->password_stdin && isatty(STDIN_FILENO))
        ask_for_the_rest(flags);
    if (!flags->user || !*flags->user)
        return err_set(err, ERR_ARGUMENT, PIPE_HINT, "no user is given");
    if (!flags->password || !*flags->password)
        return err_set(err, ERR_ARGUMENT, PIPE_HINT, "no password is given");
    if (strchr(flags->user, ':'))
        return err_set(err, ERR_ARGUMENT, PIPE_HINT, "a user's name cannot have a colon");
    return 0;
}

static cJSON *change_login(const struct invocation *invocation, const char *user,
                           const char *password, struct err *err)
{
    const struct pull_request request = {
        .reference = invocation->operands.count ? invocation->operands.items[0] : REFERENCE_HUB,
        .settings = &invocation->settings.pull};
    return pull_login(&request, user, password, err);
}

static int login(struct invocation *invocation, struct err *err)
{
    struct registry_flags *flags = invocation->flags;
    AUTO_JSON cJSON *places =
        gather(flags, err) < 0 ? NULL : change_login(invocation, flags->user, flags->password, err);
    if (!places)
        return -1;
    if (json_bool(places->child, "isFile"))
        log_line(LOG_WARNING, "the password is stored unencrypted in '%s'",
                 json_string(places->child, "name"));
    output_line("Login Succeeded");
    return 0;
}

static int logout(struct invocation *invocation, struct err *err)
{
    AUTO_JSON cJSON *places = change_login(invocation, NULL, NULL, err);
    const cJSON *place;
    cJSON_ArrayForEach (place, places)
        output_line("Removed the login from %s", json_string(place, "name"));
    if (places && !places->child)
        output_line("Not logged in");
    return places ? 0 : -1;
}

const struct command registry_commands[] = {
    {.name = "image push",
     .alias = "push",
     .operands = "IMAGE [NAME]",
     .summary = "Send an image or a snapshot to the registry that its name, or NAME, says.",
     .groups = GROUP_PULL,
     .flags = push_args,
     .flags_size = sizeof(struct registry_flags),
     .min_operands = 1,
     .max_operands = 2,
     .run = push},
    {.name = "login",
     .operands = "[REGISTRY]",
     .summary = "Check a password with a registry, and store it where Docker and Podman do.",
     .groups = GROUP_PULL,
     .flags = login_args,
     .flags_size = sizeof(struct registry_flags),
     .max_operands = 1,
     .run = login},
    {.name = "logout",
     .operands = "[REGISTRY]",
     .summary = "Remove the stored password for a registry.",
     .groups = GROUP_PULL,
     .max_operands = 1,
     .run = logout},
    {0},
};
