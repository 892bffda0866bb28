#include "account.h"

#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "request.h"

#define DRAFT "%s.cowfold-draft"

/* A file of credentials, locked against other logins. */
struct auth_file {
    char *path; /* with links followed, so that they stay links */
    int lock;
    cJSON *content;
    char *draft; /* always the same name, so that one which a kill leaves is found again */
};

#define AUTO_AUTH_FILE(name) AUTO(auth_file_done) struct auth_file name = {.lock = -1}

static void auth_file_done(struct auth_file *file)
{
    free(file->path);
    free(file->draft);
    fd_close(&file->lock);
    json_release(&file->content);
}

/* One that cannot be read is never replaced: it may hold other logins, and Docker's settings. */
static int auth_file_open(struct auth_file *file, const char *path, struct err *err)
{
    AUTO_BUF struct buf text = {0};
    file->path = realpath(path, NULL);
    if (!file->path && err_is_host_failure(errno))
        return err_errno(err, NULL, "cannot examine '%s'", path);
    if (!file->path)
        file->path = string_copy(path);
    file->draft = string_format(DRAFT, file->path);
    AUTO_FREE char *copy = string_copy(file->path);
    const char *dir = dirname(copy);
    if (file_make_dirs(AT_FDCWD, dir, 0700, err) < 0)
        return -1;
    file->lock = open(dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (file->lock < 0 || flock(file->lock, LOCK_EX) < 0)
        return err_errno(err, NULL, "cannot lock '%s'", dir);
    unlink(file->draft);
    if (file_read(AT_FDCWD, path, CREDENTIALS_SIZE_MAX, &text, err) < 0 &&
        err->code != ERR_NOT_FOUND)
        return -1;
    bool is_blank = strspn(buf_text(&text), " \t\r\n") == text.length;
    file->content =
        is_blank ? json_object() : json_read_file(AT_FDCWD, path, CREDENTIALS_SIZE_MAX, err);
    const cJSON *auths = json_get(file->content, "auths");
    if (cJSON_IsObject(file->content) && (!auths || cJSON_IsNull(auths) || cJSON_IsObject(auths)))
        return 0;
    if (file->content)
        err_set(err, ERR_ARGUMENT, NULL, "'%s' is not a file of credentials", path);
    return err_hint(err, "Mend that file, or name another with --auth-file.");
}

static int auth_file_write(const struct auth_file *file, struct err *err)
{
    AUTO_FREE char *json = json_print_utf8(file->content, true);
    AUTO_FREE char *text = string_format("%s\n", json);
    return file_replace_by(AT_FDCWD, file->draft, file->path, text, strlen(text), true, err);
}

/* Removes the registry's entry under each of its spellings. Returns whether there was one. */
static bool drop_entries(cJSON *content, const char *registry)
{
    cJSON *auths = json_get(content, "auths");
    bool found = false;
    for (cJSON *entry; (entry = credentials_match(auths, registry, "")); found = true)
        cJSON_Delete(cJSON_DetachItemViaPointer(auths, entry));
    return found;
}

static void add_place(cJSON *entries, const char *helper, const char *path)
{
    cJSON *place = json_add(entries, NULL, json_object());
    json_add_owned(place, "name",
                   helper ? string_format(HELPER_PREFIX "%s", helper) : string_copy(path));
    json_add_bool(place, "isFile", !helper);
}

static int parse_server(const char *server, struct reference *reference, struct err *err)
{
    AUTO_FREE char *host = credentials_normal_key(server);
    AUTO_FREE char *name = string_format("%sany/name", host);
    if (reference_parse(name, reference, err) == 0 && text_equal(reference->repository, "any/name"))
        return 0;
    return err_set(err, ERR_ARGUMENT, "Write it as HOST[:PORT], such as ghcr.io.",
                   "'%.300s' is not the name of a registry", server);
}

static int verify(struct image_job *job, const struct reference *reference, const char *user,
                  const char *password, struct err *err)
{
    AUTO_REGISTRY(registry);
    AUTO_RESPONSE struct http_response response = {0};
    registry.login.purpose = LOGIN_TO_VERIFY;
    registry.login.searched = true;
    registry.login.credentials.user = string_copy(user);
    registry.login.credentials.password = string_copy(password);
    if (registry_open(&registry, job, reference, NULL, err) < 0 ||
        request_persist(&registry, &(struct request){.address = "/v2/"}, &response, err) < 0)
        return -1;
    return response.status == 200 ? 0 : request_explain(&registry, &response, err);
}

/* The first file that speaks of the registry, since that would hide a later one. Failing that, the
 * one that the user has named, or Docker's, which Podman reads too. */
static char *choose_file(const struct image_job *job, const char *registry, struct err *err)
{
    AUTO_STRV struct strv paths = {0};
    const char *named =
        job->settings.auth_file ? job->settings.auth_file : getenv("REGISTRY_AUTH_FILE");
    if (named && *named)
        return string_copy(named);
    credentials_files(job, &paths);
    STRV_FOREACH (path, &paths) {
        AUTO_JSON cJSON *content = json_read_file(AT_FDCWD, path, CREDENTIALS_SIZE_MAX, err);
        if (!content && err_is_host_failure(err->number))
            return NULL;
        if (credentials_helper(content, registry, "") ||
            credentials_match(json_get(content, "auths"), registry, ""))
            return string_copy(path);
    }
    char *docker = credentials_docker_file();
    if (!docker)
        err_set(err, ERR_ARGUMENT, "Name one with --auth-file.",
                "without HOME, there is no file for credentials");
    return docker;
}

/* What a helper prints may be secret, so none of it is quoted. Returns 0 if it has no such login.
 */
static int tell_helper(const struct image_job *job, const char *helper, const char *verb,
                       const char *input, struct err *err)
{
    AUTO_BUF struct buf output = {0};
    int status = credentials_run_helper(job, helper, verb, input, &output, err);
    if (status <= 0)
        return status < 0 ? -1 : 1;
    if (!text_equal(verb, "store") && strcasestr(buf_text(&output), "not found"))
        return 0;
    return err_set(err, ERR_SYSTEM, "Unlock its keyring, or name another file with --auth-file.",
                   HELPER_PREFIX "%s failed to %s the login, with status %d", helper, verb, status);
}

static int store(const struct image_job *job, const char *registry, const char *user,
                 const char *password, cJSON *entries, struct err *err)
{
    AUTO_AUTH_FILE(file);
    AUTO_FREE char *path = choose_file(job, registry, err);
    if (!path || auth_file_open(&file, path, err) < 0)
        return -1;
    const char *helper = credentials_helper(file.content, registry, "");
    drop_entries(file.content, registry);
    if (!cJSON_IsObject(json_get(file.content, "auths"))) {
        cJSON_DeleteItemFromObjectCaseSensitive(file.content, "auths");
        json_add(file.content, "auths", json_object());
    }
    /* Beside a helper it stays empty, as Docker leaves it. */
    cJSON *entry =
        json_add(json_get(file.content, "auths"), credentials_server(registry), json_object());
    if (helper) {
        AUTO_JSON cJSON *login = json_object();
        json_add_string(login, "ServerURL", credentials_server(registry));
        json_add_string(login, "Username", user);
        json_add_string(login, "Secret", password);
        AUTO_FREE char *input = json_print(login);
        if (tell_helper(job, helper, "store", input, err) < 0)
            return -1;
    } else {
        AUTO_FREE char *pair = string_format("%s:%s", user, password);
        AUTO_BUF struct buf encoded = {0};
        text_base64_encode(&encoded, pair, strlen(pair));
        json_add_string(entry, "auth", encoded.data);
    }
    add_place(entries, helper, path);
    return auth_file_write(&file, err);
}

int account_login(struct image_job *job, const char *server, const char *user, const char *password,
                  cJSON *entries, struct err *err)
{
    AUTO_REFERENCE struct reference reference = {0};
    if (parse_server(server, &reference, err) < 0)
        return -1;
    if (verify(job, &reference, user, password, err) < 0 ||
        store(job, reference.registry, user, password, entries, err) < 0)
        return err_prefix(err, "cannot log in to %s", reference.registry);
    return 0;
}

static int forget(const struct image_job *job, const char *path, const char *registry,
                  cJSON *entries, struct err *err)
{
    AUTO_AUTH_FILE(file);
    AUTO_FREE char *draft = string_format(DRAFT, path);
    int found = file_is_accessible(AT_FDCWD, path, F_OK, err);
    if (found == 0)
        found = file_is_accessible(AT_FDCWD, draft, F_OK, err);
    if (found <= 0)
        return found;
    if (auth_file_open(&file, path, err) < 0)
        return -1;
    const char *helper = credentials_helper(file.content, registry, "");
    /* Helpers agree on how `get` says that there is none, but not on how `erase` does. */
    int erased = helper ? tell_helper(job, helper, "get", credentials_server(registry), err) : 0;
    if (erased > 0)
        erased = tell_helper(job, helper, "erase", credentials_server(registry), err);
    bool dropped = drop_entries(file.content, registry);
    if ((dropped && auth_file_write(&file, err) < 0) || erased < 0)
        return -1;
    if (erased || dropped)
        add_place(entries, erased ? helper : NULL, path);
    return 0;
}

int account_logout(struct image_job *job, const char *server, cJSON *entries, struct err *err)
{
    AUTO_REFERENCE struct reference reference = {0};
    AUTO_STRV struct strv paths = {0};
    int result = parse_server(server, &reference, err);
    if (result == 0)
        credentials_files(job, &paths);
    /* One bad file must not keep the password in the others. */
    STRV_FOREACH (path, &paths) {
        struct err failure;
        if (forget(job, path, reference.registry, entries, &failure) < 0) {
            *err = failure;
            result = err_prefix(err, "cannot log out of %s", reference.registry);
        }
    }
    return result;
}
