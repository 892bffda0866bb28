/* A file of credentials, and in a second part what its helper prints, through a search, a login and
 * a logout. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "../../rootfs-tools/registry/account.h"
#include "../../rootfs-tools/registry/request.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/spawn.h"
#include "fuzz.h"

#define HOST "registry.test"
#define PATH SCRATCH "/auth.json"

pid_t __wrap_spawn_program(const char *const *argv, const char *const *environment, const int *fds,
                           size_t count, struct err *err);
int __wrap_spawn_wait(pid_t pid);
int __wrap_kill(pid_t pid, int signal);
int __wrap_registry_open(struct registry *registry, struct image_job *job,
                         const struct reference *reference, const char *mirror, struct err *err);
int __wrap_request_persist(struct registry *registry, const struct request *request,
                           struct http_response *response, struct err *err);

static struct input printed;
static bool has_helper;

pid_t __wrap_spawn_program(const char *const *argv, const char *const *environment, const int *fds,
                           size_t count, struct err *err)
{
    (void)environment, (void)count, (void)err;
    REQUIRE(text_after(argv[0], HELPER_PREFIX) && !strchr(argv[0], '/') && !argv[2]);
    REQUIRE(fd_write_all(fds[1], printed.data, printed.length) == 0);
    has_helper = true;
    return INT32_MAX;
}

int __wrap_spawn_wait(pid_t pid)
{
    (void)pid;
    return !printed.length || *printed.data != '{';
}

int __wrap_kill(pid_t pid, int signal)
{
    (void)pid, (void)signal;
    return 0;
}

/* The registry takes any password. */
int __wrap_registry_open(struct registry *registry, struct image_job *job,
                         const struct reference *reference, const char *mirror, struct err *err)
{
    (void)registry, (void)job, (void)reference, (void)mirror, (void)err;
    return 0;
}

int __wrap_request_persist(struct registry *registry, const struct request *request,
                           struct http_response *response, struct err *err)
{
    (void)registry, (void)request, (void)err;
    response->status = 200;
    return 0;
}

/* USER:PASSWORD, or NULL. */
static char *find(struct image_job *job, const char *registry)
{
    AUTO_CREDENTIALS struct credentials found = {0};
    struct err err = {0};
    if (credentials_find(job, registry, "", &found, &err) < 0)
        fuzz_check_error(&err);
    return found.user && found.password ? string_format("%s:%s", found.user, found.password) : NULL;
}

static void require_login(struct image_job *job, const char *registry, const char *expected)
{
    AUTO_FREE char *found = find(job, registry);
    REQUIRE(has_helper || text_equal(found, expected));
}

void fuzz_prepare(void)
{
    REQUIRE(freopen("/dev/null", "w", stdout));
}

void fuzz_one(struct input *input)
{
    struct image_job job = {.settings.auth_file = (char[]){PATH},
                            .events = {.lock = PTHREAD_MUTEX_INITIALIZER, .shared = -1}};
    struct input content = input_part(input);
    AUTO_JSON cJSON *entries = json_array();
    AUTO_BUF struct buf after = {0};
    struct err err = {0};
    printed = *input;
    has_helper = false;
    fuzz_write(PATH, content);
    AUTO_FREE char *others = find(&job, REFERENCE_HUB);
    if (account_login(&job, HOST, "me", "pass:word", entries, &err) < 0) {
        fuzz_check_error(&err);
        REQUIRE(file_read(AT_FDCWD, PATH, MIB, &after, &err) == 0);
        REQUIRE(after.length == content.length &&
                memcmp(buf_text(&after), content.data, content.length) == 0);
        return;
    }
    require_login(&job, HOST, "me:pass:word");
    REQUIRE(account_logout(&job, HOST, entries, &err) == 0 || has_helper);
    require_login(&job, HOST, NULL);
    require_login(&job, REFERENCE_HUB, others);
}
