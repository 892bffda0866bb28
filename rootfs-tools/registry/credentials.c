#include "credentials.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/spawn.h"
#include "cowfold/base/task.h"
#include "cowfold/base/text.h"
#include "cowfold/spec/reference.h"
#include "transport.h"

#define HELPER_TIMEOUT 60000 /* it may be asking for a passphrase */
#define HELPER_OUTPUT_MAX (256 * KIB)

void credentials_done(struct credentials *credentials)
{
    string_set(&credentials->user, NULL);
    string_set(&credentials->password, NULL);
    string_set(&credentials->identity_token, NULL);
    string_set(&credentials->origin, NULL);
}

static char *copy_unless_empty(const char *text)
{
    return text && *text ? string_copy(text) : NULL;
}

char *credentials_normal_key(const char *key)
{
    const char *scheme_end = strstr(key, "://");
    const char *host = scheme_end ? scheme_end + 3 : key;
    AUTO_FREE char *name = string_copy_n(host, strcspn(host, "/"));
    const char *path = scheme_end ? "" : host + strlen(name);
    if (text_equal(path, "/v1/") || text_equal(path, "/v2/"))
        path = "";
    bool is_hub = text_equal(name, "index.docker.io") || text_equal(name, "registry-1.docker.io");
    return string_format("%s%s%s", is_hub ? REFERENCE_HUB : name, path,
                         text_ends_with(path, "/") ? "" : "/");
}

cJSON *credentials_match(const cJSON *object, const char *registry, const char *repository)
{
    AUTO_FREE char *wanted = string_format("%s/%s/", registry, repository);
    cJSON *best = NULL;
    cJSON *member;
    size_t best_length = 0;
    if (!cJSON_IsObject(object))
        return NULL;
    cJSON_ArrayForEach (member, object) {
        AUTO_FREE char *key = credentials_normal_key(member->string);
        if (strlen(key) > best_length && strncasecmp(wanted, key, strlen(key)) == 0) {
            best = member;
            best_length = strlen(key);
        }
    }
    return best;
}

static int read_entry(const cJSON *entry, struct credentials *found, struct err *err)
{
    const char *encoded = json_string(entry, "auth");
    found->identity_token = copy_unless_empty(json_string(entry, "identitytoken"));
    if (!encoded || !*encoded) {
        found->user = copy_unless_empty(json_string(entry, "username"));
        found->password = copy_unless_empty(json_string(entry, "password"));
        return 0;
    }
    AUTO_BUF struct buf pair = {0};
    const char *colon =
        text_base64_decode(&pair, encoded, strlen(encoded)) ? strchr(buf_text(&pair), ':') : NULL;
    if (!colon)
        return err_set(err, ERR_ARGUMENT, "Log in again with `cowfold login`.",
                       "its \"auth\" is not USER:PASSWORD in base64");
    found->user = string_copy_n(pair.data, (size_t)(colon - pair.data));
    /* `echo USER:PASSWORD | base64` leaves a line break, in which no password ends. */
    size_t length = strlen(colon + 1);
    while (length > 0 && strchr("\r\n", colon[length]))
        length--;
    found->password = string_copy_n(colon + 1, length);
    return 0;
}

const char *credentials_server(const char *registry)
{
    return text_equal(registry, REFERENCE_HUB) ? HUB_SERVER : registry;
}

const char *credentials_helper(const cJSON *file, const char *registry, const char *repository)
{
    const char *helper = cJSON_GetStringValue(
        credentials_match(json_get(file, "credHelpers"), registry, repository));
    if (!helper)
        helper = json_string(file, "credsStore");
    return helper && *helper ? helper : NULL;
}

int credentials_run_helper(const struct image_job *job, const char *helper, const char *verb,
                           const char *input, struct buf *output, struct err *err)
{
    AUTO_FREE char *program = string_format(HELPER_PREFIX "%s", helper);
    AUTO_CLOSE int question = -1, asking = -1, answer = -1, answering = -1;
    if (strchr(helper, '/'))
        return err_set(err, ERR_ARGUMENT, "Mend the file of credentials.",
                       "'%.100s' is not the name of a helper", helper);
    if (fd_pipe(&question, &asking) < 0 || fd_pipe(&answer, &answering) < 0 ||
        fd_set_nonblocking(answer) < 0 || fd_set_nonblocking(asking) < 0)
        return err_errno(err, NULL, "cannot make a pipe");
    if (write(asking, input, strlen(input)) != (ssize_t)strlen(input))
        return err_set(err, ERR_ARGUMENT, "Check the password.", "the login is too long for %.100s",
                       program);
    fd_close(&asking);
    pid_t pid = spawn_program((const char *const[]){program, verb, NULL}, NULL,
                              (int[]){question, answering, -1}, 3, err);
    if (pid < 0)
        return -1;
    fd_close(&answering);
    int64_t deadline = clock_deadline(job->deadline ? HELPER_TIMEOUT / 12 : HELPER_TIMEOUT);
    ssize_t got;
    while ((got = task_read(NULL, answer, buf_reserve(output, 4096), 4096, deadline)) > 0 &&
           output->length < HELPER_OUTPUT_MAX)
        buf_commit(output, (size_t)got);
    if (got != 0)
        kill(pid, SIGKILL);
    return spawn_wait(pid);
}

/* What a helper prints may be secret, so none of it is quoted. */
static int ask_helper(const struct image_job *job, const char *helper, const char *registry,
                      struct credentials *found, struct err *err)
{
    AUTO_FREE char *program = string_format(HELPER_PREFIX "%s", helper);
    AUTO_BUF struct buf output = {0};
    int status =
        credentials_run_helper(job, helper, "get", credentials_server(registry), &output, err);
    if (status < 0 || (status == 1 && strcasestr(buf_text(&output), "not found")))
        return status < 0 ? -1 : 0;
    AUTO_JSON cJSON *answer = json_parse(buf_text(&output), output.length, err);
    if (status != 0 || !answer)
        return err_set(err, ERR_SYSTEM, NULL, "%s failed, with status %d", program, status);
    char *secret = copy_unless_empty(json_string(answer, "Secret"));
    if (text_equal(json_string(answer, "Username"), "<token>")) {
        found->identity_token = secret;
    } else {
        found->user = copy_unless_empty(json_string(answer, "Username"));
        found->password = secret;
    }
    found->origin = TAKE(program);
    return 0;
}

static bool are_usable(const struct credentials *credentials)
{
    return credentials->identity_token || (credentials->user && credentials->password);
}

static int search_file(struct image_job *job, const char *path, const char *registry,
                       const char *repository, struct credentials *found, struct err *err)
{
    AUTO_JSON cJSON *file = json_read_file(AT_FDCWD, path, CREDENTIALS_SIZE_MAX, err);
    if (!file)
        return -1;
    const char *helper = credentials_helper(file, registry, repository);
    if (helper && ask_helper(job, helper, registry, found, err) < 0)
        events_log(&job->events, LOG_WARNING, "no credentials from the helper: %s", err->cause);
    if (are_usable(found))
        return 0;
    credentials_done(found);
    found->origin = string_copy(path);
    if (read_entry(credentials_match(json_get(file, "auths"), registry, repository), found, err) <
        0)
        return err_prefix(err, "'%s' has a damaged entry for %s", path, registry);
    return 0;
}

char *credentials_docker_file(void)
{
    return transport_user_path("DOCKER_CONFIG", ".docker", "config.json");
}

void credentials_files(const struct image_job *job, struct strv *paths)
{
    AUTO_FREE char *runtime = transport_user_path("XDG_RUNTIME_DIR", NULL, "containers/auth.json");
    AUTO_FREE char *config =
        transport_user_path("XDG_CONFIG_HOME", ".config", "containers/auth.json");
    AUTO_FREE char *docker = credentials_docker_file();
    STRV_ADD(paths, job->settings.auth_file);
    if (!job->settings.auth_file) {
        STRV_ADD(paths, getenv("REGISTRY_AUTH_FILE"));
        /* MCP clients do not pass XDG_RUNTIME_DIR on. */
        if (runtime)
            strv_add(paths, runtime);
        else if (geteuid() != 0)
            strv_format(paths, "/run/user/%u/containers/auth.json", geteuid());
        else
            strv_add(paths, "/run/containers/0/auth.json");
        STRV_ADD(paths, config);
        STRV_ADD(paths, docker);
    }
}

int credentials_find(struct image_job *job, const char *registry, const char *repository,
                     struct credentials *credentials, struct err *err)
{
    AUTO_STRV struct strv paths = {0};
    credentials_files(job, &paths);
    STRV_FOREACH (path, &paths) {
        bool failed = search_file(job, path, registry, repository, credentials, err) < 0;
        if (failed && job->settings.auth_file)
            return -1;
        if (failed && err->code != ERR_NOT_FOUND)
            events_log(&job->events, LOG_WARNING, "ignoring a file of credentials: %s", err->cause);
        if (are_usable(credentials))
            break;
        credentials_done(credentials);
    }
    return 0;
}
