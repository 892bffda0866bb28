/* Which of /etc the host image has. Nothing comes that some user of the host may not read, nothing
 * that is the machine's identity, and no private key. Of the rest:
 *
 *   - a file comes if its bytes are those of a file that a package ships. Nobody on this machine
 *     has put anything into it, so it is as public as /usr;
 *   - a file that is made on each machine comes if its format has no place for a secret;
 *   - OpenSSL's settings have places for passwords, but its commands fail without the file. Unless
 *     it is as shipped, plain settings of our own stand in for it;
 *   - directories come, and links that lead into /usr or /etc. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "cowfold/base/clock.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/glob.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"
#include "cowfold/spec/host_files.h"
#include "host_etc.h"
#include "host_packages.h"

#define FILE_MOST (16 * MIB)
#define PATH_MOST 256

static const char *const made_here[] = {
    /* The linker, the system's name, the time zone and the names of things. */
    "ld.so.cache", "ld.so.conf*", "ld-musl-*", "os-release", "debian_version", "localtime",
    "timezone", "locale.alias", "mime.types", "networks", "protocols", "services", "shells",
    "papersize",
    /* Whom to trust, and how. */
    "ca-certificates", "crypto-policies", "pki/ca-trust", "pki/tls/cert.pem", "pki/tls/certs/*.crt",
    "pki/tls/certs/*.pem", "ssl/cert.pem", "ssl/certs/*.crt", "ssl/certs/*.pem",
    "ssl/certs/*.[0-9]", "ssl/certs/java/cacerts", "java*/security/java.security",
    /* Lists of what is installed. */
    "fonts", "terminfo", "sgml/*.cat", "xml/catalog", "xml/*.xml", "texmf/web2c/texmf.cnf",
    "fpc-*.cfg", "perl/XML/SAX/ParserDetails.ini", "python3/debian_config", NULL};

/* Where packages cannot be asked, the commonest runtimes still have their settings. */
static const char *const without_packages[] = {"java*", "perl", "python3*", NULL};

static const char *const openssl_files[] = {"ssl/openssl.cnf", "pki/tls/openssl.cnf", NULL};

static const char openssl_stand_in[] =
    "# This stands in for the host's file, which may hold a password: see THE HOST IMAGE\n"
    "# in cowfold(1).\n"
    "[req]\n"
    "distinguished_name = req_distinguished_name\n"
    "x509_extensions = v3_ca\n"
    "[req_distinguished_name]\n"
    "commonName = Common Name\n"
    "[v3_req]\n"
    "basicConstraints = CA:false\n"
    "[v3_ca]\n"
    "basicConstraints = critical, CA:true\n"
    "subjectKeyIdentifier = hash\n"
    "authorityKeyIdentifier = keyid:always, issuer\n";

/* A file of /etc that may come. */
struct candidate {
    char *path; /* relative to /etc */
    struct stat status;
    bool listed;
};

struct copying {
    const struct store *store;
    struct host_etc_sources *sources;
    int from;
    int to;
    bool has_packages;
    struct candidate *files;
    size_t count;
};

static void copying_done(struct copying *copying)
{
    while (copying->count > 0)
        free(copying->files[--copying->count].path);
    free(copying->files);
    fd_close(&copying->from);
    fd_close(&copying->to);
}

static uint64_t add_status(uint64_t stamp, const struct stat *status)
{
    const uint64_t facts[] = {status->st_dev, status->st_ino, (uint64_t)clock_file_changed(status)};
    for (size_t i = 0; i < COUNT(facts); i++)
        stamp = (stamp ^ stamp >> 32 ^ facts[i]) * 0x9e3779b97f4a7c15U;
    return stamp;
}

uint64_t host_etc_stamp(uint64_t stamp, int etc, const char *path)
{
    struct stat status = {0};
    /* What could not be examined must not pass for still absent. */
    if (fstatat(etc, path, &status, AT_SYMLINK_NOFOLLOW) < 0 && err_is_host_failure(errno))
        return ~stamp;
    return add_status(stamp, &status);
}

static void watch(const struct copying *copying, const char *path, const struct stat *status)
{
    buf_add(copying->sources->paths, path, strlen(path) + 1);
    copying->sources->stamp = add_status(copying->sources->stamp, status);
}

/* After this, any change to `path` shows in its status, which is all zeros if it cannot be seen. */
static int examine(const struct copying *copying, const char *path, struct stat *status,
                   struct err *err)
{
    *status = (struct stat){0};
    if (fstatat(copying->from, path, status, AT_SYMLINK_NOFOLLOW) < 0 && err_is_host_failure(errno))
        return err_errno(err, NULL, "cannot examine '%s' in /etc", path);
    if (clock_file_changed(status) <= clock_file_now())
        clock_file_wait_past(clock_file_changed(status));
    return 0;
}

static bool is_among(const char *const *patterns, const char *path)
{
    for (; *patterns; patterns++)
        if (glob_covers(*patterns, path))
            return true;
    return false;
}

static int give(const struct copying *copying, int made, const char *path, struct err *err)
{
    if (made < 0 || idmap_give(&copying->store->map, copying->to, path) < 0)
        return err_errno(err, NULL, "cannot copy '/etc/%s' into the store", path);
    return 0;
}

static int copy_link(const struct copying *copying, const char *path, struct err *err)
{
    static const char *const shown[] = {"etc", "usr", "bin", "sbin", "lib*", NULL};
    char text[PATH_MAX] = "";
    if (readlinkat(copying->from, path, text, sizeof text - 1) < 0)
        return err_is_host_failure(errno) ? err_errno(err, NULL, "cannot read '/etc/%s'", path) : 0;
    AUTO_FREE char *whole =
        *text == '/' ? string_copy(text) : string_format("/etc/%s/../%s", path, text);
    AUTO_FREE char *destination = path_tidy(whole);
    if (!is_among(shown, destination + 1))
        return 0;
    return give(copying, symlinkat(text, copying->to, path), path, err);
}

static int visit(struct copying *copying, const char *path, struct err *err);

static int copy_directory(struct copying *copying, const char *path, struct err *err)
{
    AUTO_STRV struct strv names = {0};
    bool top = text_equal(path, ".");
    if (file_list(copying->from, path, &names, err) < 0)
        return path_is_absent(err->number) ? 0 : -1;
    if (give(copying, top ? 0 : mkdirat(copying->to, path, 0755), path, err) < 0)
        return -1;
    STRV_FOREACH (name, &names) {
        AUTO_FREE char *child = path_join(top ? "" : path, name);
        AUTO_FREE char *whole = path_join("/etc", child);
        if (strlen(child) < PATH_MOST && !host_file_is_identity(whole) &&
            visit(copying, child, err) < 0)
            return -1;
    }
    return 0;
}

/* Makes the directories and links, and lists the files. */
static int visit(struct copying *copying, const char *path, struct err *err)
{
    struct stat status;
    if (examine(copying, path, &status, err) < 0)
        return -1;
    if (S_ISLNK(status.st_mode))
        return copy_link(copying, path, err);
    int readable =
        S_ISREG(status.st_mode) && (status.st_mode & S_IROTH) && status.st_size <= FILE_MOST
            ? file_is_accessible(copying->from, path, R_OK, err)
            : 0;
    if (readable < 0)
        return err_prefix(err, "in /etc");
    if (!readable) {
        watch(copying, path, &status);
        bool open =
            S_ISDIR(status.st_mode) && (status.st_mode & S_IROTH) && (status.st_mode & S_IXOTH);
        return open ? copy_directory(copying, path, err) : 0;
    }
    copying->files = memory_resize(copying->files, copying->count + 1, sizeof *copying->files);
    copying->files[copying->count++] = (struct candidate){
        string_copy(path), status,
        is_among(made_here, path) || (!copying->has_packages && is_among(without_packages, path))};
    return 0;
}

static int copy_file(const struct copying *copying, const struct candidate *file, struct err *err)
{
    static const char key[] = "PRIVATE KEY-----";
    struct stat status;
    AUTO_BUF struct buf bytes = {0};
    AUTO_CLOSE int from = fd_open_beneath(copying->from, file->path, O_RDONLY | O_NONBLOCK, 0);
    if (from < 0 && err_is_host_failure(errno))
        return err_errno(err, NULL, "cannot open '/etc/%s'", file->path);
    if (from >= 0 && file_read_fd(from, file->path, FILE_MOST, &bytes, err) < 0)
        return -1;
    /* The bytes that were judged must be the ones that are copied. */
    if (from < 0 || fstat(from, &status) < 0 ||
        add_status(0, &status) != add_status(0, &file->status))
        return err_set(err, ERR_SYSTEM, "Try again.", "'/etc/%s' changed as it was read",
                       file->path);
    if (memmem(buf_text(&bytes), bytes.length, key, sizeof key - 1))
        return 0;
    /* Caches of compiled files, and of fonts, are checked against these times. */
    const struct timespec times[] = {status.st_atim, status.st_mtim};
    AUTO_CLOSE int to = fd_open_beneath(copying->to, file->path, O_WRONLY | O_CREAT | O_EXCL,
                                        status.st_mode & 0755);
    bool made =
        to >= 0 && fd_write_all(to, bytes.data, bytes.length) == 0 && futimens(to, times) == 0;
    return give(copying, made ? 0 : -1, file->path, err);
}

static int write_stand_in(const struct copying *copying, const char *path, struct err *err)
{
    AUTO_CLOSE int to = fd_open_beneath(copying->to, path, O_WRONLY | O_CREAT | O_EXCL, 0644);
    int made = to < 0 ? -1 : fd_write_all(to, openssl_stand_in, sizeof openssl_stand_in - 1);
    return give(copying, made, path, err);
}

static int copy_files(const struct copying *copying, struct err *err)
{
    AUTO_STRV struct strv unlisted = {0};
    AUTO_STRV struct strv shipped = {0};
    for (size_t i = 0; copying->has_packages && i < copying->count; i++)
        if (!copying->files[i].listed)
            strv_format(&unlisted, "/etc/%s", copying->files[i].path);
    if (host_packages_match(&unlisted, &shipped, err) < 0)
        return -1;
    for (size_t i = 0; i < copying->count; i++) {
        const struct candidate *file = &copying->files[i];
        AUTO_FREE char *whole = path_join("/etc", file->path);
        bool is_shipped = strv_contains_sorted(&shipped, whole);
        /* Should one of those be written to, its copy is still what the package shipped. */
        if (!is_shipped && (file->listed || copying->has_packages))
            watch(copying, file->path, &file->status);
        if ((is_shipped || file->listed) && copy_file(copying, file, err) < 0)
            return -1;
        if (!is_shipped && is_among(openssl_files, file->path) &&
            write_stand_in(copying, file->path, err) < 0)
            return -1;
    }
    return 0;
}

int host_etc_copy(const struct store *store, int layer, struct host_etc_sources *sources,
                  struct err *err)
{
    struct stat packages;
    AUTO(copying_done) struct copying copying = {store, sources, .from = -1, .to = -1};
    if ((copying.from = open("/etc", O_PATH | O_CLOEXEC)) < 0 || mkdirat(layer, "etc", 0755) < 0 ||
        (copying.to = fd_open_beneath(layer, "etc", O_PATH, 0)) < 0)
        return err_errno(err, NULL, "cannot copy /etc into the store");
    if (examine(&copying, HOST_PACKAGES_STATUS, &packages, err) < 0)
        return -1;
    watch(&copying, HOST_PACKAGES_STATUS, &packages);
    copying.has_packages = packages.st_size > 0;
    return visit(&copying, ".", err) < 0 ? -1 : copy_files(&copying, err);
}
