#include "git.h"

#include "cowfold/base/text.h"
#include "cowfold/tools/policy.h"

#define INSTALL_TIMEOUT 300000
#define NO_MANAGER 97
#define LAST_WORDS 400

static const char install_script[] =
    "if command -v apk >/dev/null; then apk add --no-cache git\n"
    "elif command -v apt-get >/dev/null; then\n"
    "  export DEBIAN_FRONTEND=noninteractive\n"
    "  apt-get update -q && apt-get install -qy --no-install-recommends git ca-certificates\n"
    "elif command -v dnf >/dev/null; then dnf install -y git-core\n"
    "elif command -v microdnf >/dev/null; then microdnf install -y git-core\n"
    "elif command -v zypper >/dev/null; then zypper -n install git-core\n"
    "elif command -v pacman >/dev/null; then pacman -Sy --noconfirm git\n"
    "else exit 97; fi";

static int check_installable(const struct tool_call *call, const char *id, struct err *err)
{
    AUTO_RECORD struct record record = {0};
    if (record_read(&call->session->runtime.store, id, &record, err) < 0)
        return -1;
    if (text_equal(record.image.id, IMAGE_HOST))
        return err_set(err, ERR_NOT_FOUND, "Install git on the host, or use another image.",
                       "git is missing, and nothing can be installed in the host image");
    if (text_equal(record.settings.network.mode, "none") || record.settings.hardening.read_only)
        return err_set(err, ERR_POLICY, "Use an image that has git.",
                       "git is missing from the image, and cannot be installed because %s",
                       record.settings.hardening.read_only ? "its root is read-only"
                                                           : "the network is none");
    return 0;
}

static int install(const struct tool_call *call, const char *id, struct err *err)
{
    /* An image's own user may not install; an operator's --user is policy. */
    AUTO_JOB struct job job = {.user =
                                   call->session->settings->process.user ? NULL : string_copy("0")};
    AUTO_CAPTURE struct capture capture = {0};
    STRV_ADD(&job.argv, "/bin/sh", "-c", install_script);
    if (check_installable(call, id, err) < 0 ||
        policy_timeout(call->session->settings, 0, INSTALL_TIMEOUT, &job.timeout, err) < 0 ||
        capture_run(call, id, &job, &capture, err) < 0)
        return -1;
    if (capture.exit_code == 0)
        return 0;
    if (capture.exit_code == NO_MANAGER)
        return err_set(
            err, ERR_NOT_FOUND, "Use an image that has git.",
            "git is missing from the image, which has no package manager to install it with");
    const cJSON *denial = cJSON_GetArrayItem(capture.result.denials, 0);
    if (denial)
        return err_set(
            err, ERR_POLICY, json_string(denial, "hint"),
            "git is missing from the image, and the network does not allow installing it from %s",
            json_string(denial, "destination"));
    size_t skip = capture.err.length > LAST_WORDS ? capture.err.length - LAST_WORDS : 0;
    return err_set(err, ERR_SYSTEM,
                   "Install it with execute_command, or use an image that has git.",
                   "git is missing from the image, and installing it failed: %s",
                   buf_text(&capture.err) + skip);
}

int git_run(const struct tool_call *call, const char *id, const struct strv *arguments,
            int64_t timeout, struct capture *capture, struct err *err)
{
    AUTO_JOB struct job job = {.workdir = string_copy(WORKSPACE)};
    static const char trust_workspace[] = "safe.directory=" WORKSPACE;
    STRV_ADD(&job.argv, "git", "-c", trust_workspace, "-c", "color.ui=never", "-c",
             "core.quotePath=false");
    strv_add_all(&job.argv, arguments);
    strv_add(&job.env, "GIT_TERMINAL_PROMPT=0");
    if (policy_timeout(call->session->settings, 0, timeout, &job.timeout, err) < 0)
        return -1;
    if (capture_run(call, id, &job, capture, err) == 0)
        return 0;
    if (!capture_lacks_program(capture) || install(call, id, err) < 0)
        return -1;
    capture_done(capture);
    return capture_run(call, id, &job, capture, err);
}
