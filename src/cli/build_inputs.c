#include "build_inputs.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <stdlib.h>
#include <string.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"

#define SECRET_SIZE_MAX MIB

void build_inputs_done(struct build_inputs *inputs)
{
    for (size_t i = 0; i < inputs->secret_ids.count; i++)
        buf_done(&inputs->secrets[i]);
    free(inputs->secrets);
    strv_done(&inputs->secret_ids);
    buf_done(&inputs->ignore);
    dockerfile_done(&inputs->dockerfile);
    fd_close(&inputs->context);
}

static int read_text(int fd, const char *name, struct buf *text, struct err *err)
{
    if (file_read_fd(fd, name, DOCKERFILE_SIZE_MAX, text, err) < 0)
        return -1;
    return text_strip_bom(text, err) < 0 ? err_prefix(err, "%s", name) : 0;
}

/* Returns 1 if the file is there. A link in the context leads to nothing outside it. */
static int read_if_there(int dir, const char *name, struct buf *text, struct err *err)
{
    AUTO_CLOSE int fd = fd_open_resolved(dir, name, O_RDONLY | O_NONBLOCK | O_NOCTTY, 0,
                                         dir == AT_FDCWD ? 0 : RESOLVE_BENEATH);
    if (fd < 0 && errno == ENOENT)
        return 0;
    if (fd < 0 && errno == EXDEV)
        return err_set(err, ERR_POLICY, "Put the file itself there, or name a Dockerfile with -f.",
                       "'%s' is a link that leads out of the context", name);
    if (fd < 0)
        return err_errno(err, NULL, "cannot open '%s'", name);
    if (!fd_is_regular(fd))
        return err_set(err, ERR_ARGUMENT, "Replace it with one.", "'%s' is not a file", name);
    return read_text(fd, name, text, err) < 0 ? -1 : 1;
}

static const char *read_usual(int context, const char *path, struct buf *text, struct err *err)
{
    static const char *const names[] = {"Dockerfile", "dockerfile", "Containerfile"};
    for (size_t i = 0; i < COUNT(names); i++) {
        int found = read_if_there(context, names[i], text, err);
        if (found != 0)
            return found < 0 ? NULL : names[i];
    }
    err_set(err, ERR_NOT_FOUND, "Write one there, or name another with -f.",
            "there is no Dockerfile in '%s'", path);
    return NULL;
}

static const char *read_named(const char *file, struct buf *text, struct err *err)
{
    if (text_equal(file, "-"))
        return read_text(STDIN_FILENO, "stdin", text, err) < 0 ? NULL : "stdin";
    AUTO_CLOSE int fd = open(file, O_RDONLY | O_NOCTTY | O_CLOEXEC);
    if (fd < 0)
        err_errno(err, "-f starts from the current directory, and not from the context.",
                  "cannot open the Dockerfile '%s'", file);
    return fd < 0 || read_text(fd, file, text, err) < 0 ? NULL : file;
}

static int open_context(const char *path, struct err *err)
{
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return err_errno(err, "Give a directory. Clone a repository or unpack an archive first.",
                         "cannot open the context '%s'", path);
    return fd;
}

int build_inputs_read(struct build_inputs *inputs, const char *context, const char *file,
                      struct err *err)
{
    AUTO_BUF struct buf text = {0};
    if (text_equal(context, "-"))
        file = file ? file : "-";
    else if ((inputs->context = open_context(context, err)) < 0)
        return -1;
    const char *name =
        file ? read_named(file, &text, err) : read_usual(inputs->context, context, &text, err);
    if (!name || dockerfile_parse(name, buf_text(&text), &inputs->dockerfile, err) < 0)
        return -1;
    if (inputs->context < 0)
        return 0;
    AUTO_FREE char *own = string_format("%s.dockerignore", name);
    int found = text_equal(file, "-")
                    ? 0
                    : read_if_there(file ? AT_FDCWD : inputs->context, own, &inputs->ignore, err);
    if (found == 0)
        found = read_if_there(inputs->context, ".dockerignore", &inputs->ignore, err);
    if (found == 0)
        found = read_if_there(inputs->context, ".containerignore", &inputs->ignore, err);
    return found < 0 ? -1 : 0;
}

static bool has_known_keys(const struct strv *fields)
{
    STRV_FOREACH (field, fields)
        if (!text_after(field, "id=") && !text_after(field, "src=") &&
            !text_after(field, "source=") && !text_after(field, "env=") &&
            !text_equal(field, "type=env") && !text_equal(field, "type=file"))
            return false;
    return true;
}

static int read_secret(const struct strv *fields, const char *id, struct buf *secret,
                       struct err *err)
{
    const char *type = strv_lookup(fields, "type");
    const char *variable = strv_lookup(fields, "env");
    const char *source = strv_lookup(fields, strv_lookup(fields, "src") ? "src" : "source");
    if (!variable && (text_equal(type, "env") || (!type && !source && getenv(id))))
        variable = source ? source : id;
    if (!variable)
        return file_read(AT_FDCWD, source ? source : id, SECRET_SIZE_MAX, secret, err);
    const char *value = getenv(variable);
    if (!value)
        return err_set(err, ERR_NOT_FOUND, "Export it.", "the variable %.100s is not set",
                       variable);
    buf_add_string(secret, value);
    return 0;
}

int build_inputs_read_secrets(struct build_inputs *inputs, const struct strv *texts,
                              struct err *err)
{
    inputs->secrets = memory_new((texts->count + 1) * sizeof(struct buf));
    STRV_FOREACH (text, texts) {
        AUTO_STRV struct strv fields = {0};
        strv_split(&fields, text, ",");
        const char *id = strv_lookup(&fields, "id");
        /* The text is not shown, since someone may have put the secret itself there. */
        if (!id || !*id || !has_known_keys(&fields))
            return err_set(err, ERR_ARGUMENT, "Write id=NAME,src=FILE or id=NAME,env=VARIABLE.",
                           "a --secret is not valid");
        strv_add(&inputs->secret_ids, id);
        if (read_secret(&fields, id, &inputs->secrets[inputs->secret_ids.count - 1], err) < 0)
            return err_prefix(err, "the secret '%.100s'", id);
    }
    return 0;
}
