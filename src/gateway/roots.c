#include "roots.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <openssl/x509.h>
#include <string.h>

#include "cowfold/base/file.h"

#define FILE_MAX ((size_t)8 << 20)
#define PEM_BEGIN "-----BEGIN CERTIFICATE-----"
#define PEM_END "-----END CERTIFICATE-----"
#define HASHED_NAME "????????.[0-9]" /* the only files of a directory that OpenSSL reads */
#define HINT "Install ca-certificates, or set SSL_CERT_FILE to the absolute path of a PEM bundle."

/* Only certificates are kept: the bundle shows in the sandbox, and a PEM file may hold a key. */
static int add_file(const char *path, struct buf *roots, struct err *err)
{
    AUTO_BUF struct buf file = {0};
    if (file_read(AT_FDCWD, path, FILE_MAX, &file, err) < 0)
        return err_hint(err, HINT);
    const char *text = buf_text(&file);
    for (const char *end; (text = strstr(text, PEM_BEGIN)) && (end = strstr(text, PEM_END));) {
        buf_format(roots, "%.*s" PEM_END "\n", (int)(end - text), text);
        text = end;
    }
    return 0;
}

/* Some distributions give OpenSSL a bundle, and others only a directory. As OpenSSL does, this
 * passes over what it cannot read. */
static void add_defaults(struct buf *roots)
{
    const char *directory = X509_get_default_cert_dir();
    AUTO_STRV struct strv names = {0};
    struct err ignored;
    add_file(X509_get_default_cert_file(), roots, &ignored);
    if (roots->length || file_list(AT_FDCWD, directory, &names, &ignored) < 0)
        return;
    STRV_FOREACH (name, &names) {
        AUTO_FREE char *path = string_format("%s/%s", directory, name);
        if (fnmatch(HASHED_NAME, name, 0) == 0)
            add_file(path, roots, &ignored);
    }
}

int roots_read(const char *file, struct buf *roots, struct err *err)
{
    if (!file)
        add_defaults(roots);
    else if (add_file(file, roots, err) < 0)
        return -1;
    if (roots->length == 0)
        return err_set(err, ERR_SYSTEM, HINT, "the host has no certificates to verify servers by");
    return 0;
}
