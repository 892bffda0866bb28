#include "cowfold/spec/reference.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "cowfold/base/text.h"
#include "cowfold/spec/address.h"

#define DIGITS "0123456789"
#define HEX DIGITS "abcdef"
#define LOWER DIGITS "abcdefghijklmnopqrstuvwxyz"
#define WORD LOWER "ABCDEFGHIJKLMNOPQRSTUVWXYZ_"
#define NAME_LENGTH_MAX 255
#define TAG_LENGTH_MAX 128
#define SHORT_ID_LENGTH 12

static bool made_of(const char *text, const char *alphabet)
{
    return *text && text[strspn(text, alphabet)] == '\0';
}

void reference_done(struct reference *reference)
{
    free(reference->registry);
    free(reference->repository);
    free(reference->tag);
    free(reference->digest);
    free(reference->name);
    *reference = (struct reference){0};
}

bool reference_is_digest(const char *text)
{
    const char *digits = text ? text_after(text, DIGEST_PREFIX) : NULL;
    return digits && strlen(text) == DIGEST_SIZE - 1 && made_of(digits, HEX);
}

const char *reference_id(const char *text)
{
    const char *digits = text_after(text, DIGEST_PREFIX);
    if (!digits && strlen(text) >= SHORT_ID_LENGTH)
        digits = text;
    return digits && made_of(digits, HEX) && strlen(digits) <= 64 ? digits : NULL;
}

const char *reference_path(const char *text)
{
    static const char *const schemes[] = {"oci:", "oci-archive:", "docker-archive:"};
    for (size_t i = 0; i < COUNT(schemes); i++)
        if (text_after(text, schemes[i]))
            return text_after(text, schemes[i]);
    return NULL;
}

char *reference_host(const char *registry)
{
    if (registry[0] == '[')
        return string_copy_n(registry + 1, strcspn(registry + 1, "]"));
    return string_copy_n(registry, strcspn(registry, ":"));
}

/* The end of the host that starts `text`, or NULL if there is none. */
static const char *skip_host(const char *text)
{
    if (*text == '[') {
        size_t length = strspn(text + 1, HEX ":.");
        return length >= 2 && text[length + 1] == ']' ? text + length + 2 : NULL;
    }
    for (;; text++) {
        size_t length = strspn(text, LOWER "-");
        if (length == 0 || text[0] == '-' || text[length - 1] == '-')
            return NULL;
        text += length;
        if (*text != '.')
            return text;
    }
}

/* The normal form of HOST[:PORT], or NULL. */
static char *parse_registry(const char *text, size_t length)
{
    AUTO_FREE char *registry = string_copy_n(text, length);
    for (char *at = registry; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    const char *rest = skip_host(registry);
    int64_t port;
    if (!rest || (*rest && (*rest != ':' || !made_of(rest + 1, DIGITS) ||
                            !text_parse_integer(rest + 1, &port) || port < 1 || port > 65535)))
        return NULL;
    if (text_equal(registry, "index.docker.io") || text_equal(registry, "registry-1.docker.io"))
        return string_copy(REFERENCE_HUB);
    return TAKE(registry);
}

/* Runs of letters and digits, joined by one of `/`, `.`, `_` and `__`, or by dashes. */
static bool is_repository(const char *text)
{
    for (size_t length; (length = strspn(text, LOWER)) > 0;) {
        text += length;
        if (!*text)
            return true;
        if (*text == '-')
            text += strspn(text, "-");
        else if (text_after(text, "__"))
            text += 2;
        else if (strchr("/._", *text))
            text++;
    }
    return false;
}

static bool is_tag(const char *text)
{
    return made_of(text, WORD ".-") && strchr(WORD, text[0]) && strlen(text) <= TAG_LENGTH_MAX;
}

/* Takes the digest and the tag off the end of `text`. Returns what is wrong, or NULL. */
static const char *cut_version(char *text, struct reference *parsed)
{
    char *at = strchr(text, '@');
    if (at) {
        *at = '\0';
        parsed->digest = string_copy(at + 1);
        if (!reference_is_digest(parsed->digest))
            return "a digest is sha256: and 64 hexadecimal digits in lower case";
    }
    char *colon = strrchr(text, ':');
    bool tagged = colon && !strchr(colon, '/');
    if (tagged && !is_tag(colon + 1))
        return "a tag is up to 128 letters, digits, '_', '.' and '-'";
    if (!at)
        parsed->tag = string_copy(tagged ? colon + 1 : "latest");
    if (tagged)
        *colon = '\0';
    return NULL;
}

static const char *parse_name(const char *text, struct reference *parsed)
{
    size_t first = strcspn(text, "/");
    bool has_host = text[first] && (strcspn(text, ".:") < first || text_after(text, "localhost/"));
    parsed->registry = has_host ? parse_registry(text, first) : string_copy(REFERENCE_HUB);
    if (!parsed->registry)
        return "the registry is not HOST or HOST:PORT";
    const char *path = has_host ? text + first + 1 : text;
    if (!is_repository(path))
        return "a repository is lower-case letters and digits, joined by '/', '.', '_' or '-'";
    bool official = text_equal(parsed->registry, REFERENCE_HUB) && !strchr(path, '/');
    parsed->repository = string_format("%s%s", official ? "library/" : "", path);
    /* What normalising adds does not count, so that a stored name can be typed as it is listed. */
    const char *own = text_after(parsed->repository, "library/");
    if (first > NAME_LENGTH_MAX || strlen(own ? own : parsed->repository) > NAME_LENGTH_MAX)
        return "the name is longer than 255 characters";
    return NULL;
}

int reference_parse(const char *text, struct reference *reference, struct err *err)
{
    AUTO_REFERENCE struct reference parsed = {0};
    const char *bare = text_after(text, "docker://");
    AUTO_FREE char *name = string_copy(bare ? bare : text);
    const char *problem = strstr(name, "://") ? "it is a URL" : cut_version(name, &parsed);
    if (!problem)
        problem = parse_name(name, &parsed);
    /* What stands before an @ may be a password. */
    const char *at = strrchr(text, '@');
    if (problem) {
        err_set(err, ERR_ARGUMENT,
                "Write [REGISTRY/]NAME[:TAG][@DIGEST], such as python:3.12-slim. A file is "
                "oci-archive:FILE or docker-archive:FILE.",
                "'%s%.300s' is not an image reference: %s", at ? "..." : "", at ? at : text,
                problem);
        return -1;
    }
    parsed.name = string_format("%s/%s%c%s", parsed.registry, parsed.repository,
                                parsed.tag ? ':' : '@', parsed.tag ? parsed.tag : parsed.digest);
    *reference = parsed;
    parsed = (struct reference){0};
    return 0;
}

static bool is_built_in(const char *text)
{
    return text_equal(text, "host") || text_after(text, "snapshot:");
}

int reference_parse_name(const char *text, struct reference *reference, struct err *err)
{
    if (is_built_in(text) || reference_path(text) || reference_id(text) || strchr(text, '@'))
        return err_set(err, ERR_ARGUMENT, "Choose another name, such as tools:1.",
                       "'%.300s' cannot name a stored image: host, snapshot:, paths, ids and "
                       "digests are reserved",
                       text);
    return reference_parse(text, reference, err);
}

/* Adds what one value of --allow-image stands for: a whole normal name, or its start with the
 * slash that ends a component. */
static int expand_prefix(const char *prefix, struct strv *starts, struct err *err)
{
    size_t first = strcspn(prefix, "/");
    size_t host = strcspn(prefix, ":/@");
    bool is_host = memchr(prefix, '.', host) || prefix[0] == '[' ||
                   (host == strlen("localhost") && text_after(prefix, "localhost")) ||
                   (prefix[first] && host < first);
    AUTO_FREE char *registry = is_host ? parse_registry(prefix, first) : NULL;
    if (registry && (!prefix[first] || !prefix[first + 1])) {
        strv_format(starts, "%s/", registry);
        return 0;
    }
    bool is_namespace = text_ends_with(prefix, "/");
    AUTO_FREE char *text = string_format("%s%s", prefix, is_namespace ? "x" : "");
    AUTO_REFERENCE struct reference parsed = {0};
    if (reference_path(prefix))
        return err_set(err, ERR_ARGUMENT, "Import the file, and allow the name that you gave it.",
                       "--allow-image cannot name a file");
    if (reference_parse(text, &parsed, err) < 0)
        return err_prefix(err, "--allow-image");
    const char *last = strrchr(text, '/') ? strrchr(text, '/') + 1 : text;
    if (strpbrk(last, ":@"))
        strv_add(starts, parsed.name);
    else if (is_namespace)
        strv_format(starts, "%s/%.*s", parsed.registry, (int)strlen(parsed.repository) - 1,
                    parsed.repository);
    else
        strv_format(starts, "%s/%s/", parsed.registry, parsed.repository);
    /* docker.io/NAME is a namespace as well as an official image. */
    if (registry && last == text + first + 1 && !strpbrk(last, ":@"))
        strv_format(starts, "%s/%s/", registry, last);
    return 0;
}

static int expand_prefixes(const struct strv *allowed, struct strv *starts, struct err *err)
{
    STRV_FOREACH (prefix, allowed)
        if (!is_built_in(prefix) && expand_prefix(prefix, starts, err) < 0)
            return -1;
    return 0;
}

int reference_check_prefixes(const struct strv *allowed, struct err *err)
{
    AUTO_STRV struct strv starts = {0};
    return expand_prefixes(allowed, &starts, err);
}

static bool is_allowed(const struct reference *reference, const struct strv *starts)
{
    AUTO_FREE char *path = string_format("%s/%s/", reference->registry, reference->repository);
    STRV_FOREACH (start, starts)
        if (text_ends_with(start, "/") ? !!text_after(path, start)
                                       : text_equal(reference->name, start))
            return true;
    return false;
}

bool reference_looks_public(const char *registry)
{
    static const char *const local[] = {".local", ".internal", ".localhost", ".localdomain",
                                        ".home.arpa"};
    AUTO_FREE char *host = reference_host(registry);
    struct address address;
    if (address_parse(host, &address))
        return address_is_public(&address);
    for (size_t i = 0; i < COUNT(local); i++)
        if (text_ends_with(host, local[i]))
            return false;
    /* Resolvers read 127.1 and 0x7f.1 as addresses, and a last dot would hide any of the above. */
    const char *dot = strrchr(host, '.');
    return dot && isalpha((unsigned char)dot[1]);
}

int reference_check_call(const char *reference, const struct strv *allowed, bool network_is_public,
                         bool *may_pull, struct err *err)
{
    AUTO_REFERENCE struct reference parsed = {0};
    AUTO_STRV struct strv starts = {0};
    *may_pull = false;
    if (reference_path(reference))
        return err_set(err, ERR_POLICY,
                       "Name a stored image. The user can store one with `cowfold image "
                       "import`.",
                       "a tool call cannot use a host path as an image");
    bool is_id = reference_id(reference);
    if (!is_id && reference_parse(reference, &parsed, err) < 0)
        return -1;
    if (allowed->count == 0) {
        *may_pull = !is_id && network_is_public && reference_looks_public(parsed.registry);
        return 0;
    }
    if (expand_prefixes(allowed, &starts, err) < 0)
        return -1;
    *may_pull = !is_id && is_allowed(&parsed, &starts);
    if (*may_pull)
        return 0;
    AUTO_FREE char *list = strv_join(allowed, ", ");
    err_set(err, ERR_POLICY, NULL, "the image '%.300s' is not allowed on this server", reference);
    return err_hint(err, "The operator's --allow-image permits: %s.", list);
}
