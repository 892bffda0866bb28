#include "transport.h"

#include <fcntl.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>

#include "cowfold/base/file.h"
#include "cowfold/base/text.h"
#include "cowfold/spec/address.h"
#include "cowfold/spec/reference.h"

static const char *variable(const char *name)
{
    const char *value = name ? getenv(name) : NULL;
    return value && *value ? value : NULL;
}

char *transport_user_path(const char *name, const char *in_home, const char *path)
{
    if (variable(name))
        return string_format("%s/%s", variable(name), path);
    return in_home && variable("HOME") ? string_format("%s/%s/%s", variable("HOME"), in_home, path)
                                       : NULL;
}

static bool in_range(const char *host, const char *pattern)
{
    struct address address;
    struct address_range range;
    return address_parse(host, &address) && address_parse_range(pattern, &range) &&
           address_in_range(&address, &range);
}

bool transport_is_insecure(const struct pull_settings *settings, const char *authority)
{
    AUTO_FREE char *host = reference_host(authority);
    STRV_FOREACH (named, &settings->insecure_registries) {
        const char *bare = strstr(named, "://") ? strstr(named, "://") + 3 : named;
        if (strcasecmp(bare, authority) == 0 || strcasecmp(bare, host) == 0 || in_range(host, bare))
            return true;
    }
    return http_host_is_loopback(host);
}

static int add_certificates(const char *path, struct buf *roots, struct err *err)
{
    AUTO_BUF struct buf text = {0};
    if (file_read(AT_FDCWD, path, 16 * MIB, &text, err) < 0)
        return -1;
    if (text_strip_bom(&text, err) < 0 || !strstr(buf_text(&text), "CERTIFICATE-----"))
        return err_set(err, ERR_ARGUMENT, "Convert it: openssl x509 -inform der -in OLD -out NEW",
                       "'%s' is not a certificate in PEM format", path);
    buf_format(roots, "%s\n", text.data);
    return 0;
}

/* As Docker: NAME.crt is an authority, and NAME.cert with NAME.key identifies us. */
static int add_directory(const char *directory, struct http_tls *tls, struct err *err)
{
    AUTO_STRV struct strv names = {0};
    file_list(AT_FDCWD, directory, &names, &(struct err){0});
    strv_sort(&names);
    STRV_FOREACH (name, &names) {
        AUTO_FREE char *path = string_format("%s/%s", directory, name);
        if (text_ends_with(name, ".crt") && add_certificates(path, &tls->roots, err) < 0)
            return -1;
        if (text_ends_with(name, ".cert") && !tls->certificate) {
            tls->key = string_format("%.*s.key", (int)(strlen(path) - strlen(".cert")), path);
            tls->certificate = TAKE(path);
        }
    }
    return 0;
}

int transport_load_tls(const struct pull_settings *settings, const char *authority,
                       struct http_tls *tls, struct err *err)
{
    AUTO_STRV struct strv parents = {0};
    AUTO_FREE char *podman =
        transport_user_path("XDG_CONFIG_HOME", ".config", "containers/certs.d");
    AUTO_FREE char *docker = transport_user_path("DOCKER_CONFIG", ".docker", "certs.d");
    strv_add_all(&parents, &settings->certs_dirs);
    STRV_ADD(&parents, podman);
    STRV_ADD(&parents, docker);
    STRV_ADD(&parents, "/etc/containers/certs.d", "/etc/docker/certs.d");
    STRV_FOREACH (parent, &parents) {
        AUTO_FREE char *directory = string_format("%s/%s", parent, authority);
        if (add_directory(directory, tls, err) < 0)
            return -1;
    }
    /* After those, so that a registry's own client certificate beats the one for all. */
    STRV_FOREACH (directory, &settings->certs_dirs) {
        AUTO_STRV struct strv names = {0};
        if (file_list(AT_FDCWD, directory, &names, err) < 0 ||
            add_directory(directory, tls, err) < 0)
            return err_prefix(err, "--certs-dir");
    }
    if (variable("SSL_CERT_FILE") &&
        add_certificates(variable("SSL_CERT_FILE"), &tls->roots, err) < 0)
        return err_prefix(err, "SSL_CERT_FILE");
    /* libcurl takes these roots instead of the system's, so those are added here. */
    const char *system = curl_version_info(CURLVERSION_NOW)->cainfo;
    if (tls->roots.length && system)
        add_certificates(system, &tls->roots, &(struct err){0});
    return 0;
}

static const char *either(const char *setting, const char *upper, const char *lower)
{
    return setting ? setting : variable(upper) ? variable(upper) : variable(lower);
}

static bool is_exempt(const struct pull_settings *settings, const struct http_url *url)
{
    AUTO_STRV struct strv patterns = {0};
    const char *list = either(settings->no_proxy, "NO_PROXY", "no_proxy");
    strv_split(&patterns, list ? list : "", ", \t");
    STRV_FOREACH (pattern, &patterns) {
        const char *domain = pattern + strspn(pattern, "*.");
        const char *name = strchr(domain, ':') ? url->authority : url->host;
        size_t length = strlen(domain);
        const char *end = name + strlen(name) - (length < strlen(name) ? length : strlen(name));
        if (text_equal(pattern, "*") || in_range(url->host, pattern) ||
            (strcasecmp(end, domain) == 0 && (end == name || end[-1] == '.')))
            return true;
    }
    return http_host_is_loopback(url->host);
}

/* A name that only the proxy can look up passes. */
static bool resolves_to_public(const char *host)
{
    struct addrinfo *answers = NULL;
    bool is_public = true;
    if (getaddrinfo(host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &answers) != 0)
        return true;
    for (const struct addrinfo *answer = answers; answer; answer = answer->ai_next) {
        struct address address;
        is_public &=
            address_from_socket(answer->ai_addr, &address, NULL) && address_is_public(&address);
    }
    freeaddrinfo(answers);
    return is_public;
}

int transport_choose_proxy(const struct pull_settings *settings, struct http_request *request,
                           struct err *err)
{
    const struct http_url *url = request->url;
    const char *proxy = url->is_plain ? either(settings->proxy, "HTTP_PROXY", "http_proxy")
                                      : either(settings->proxy, "HTTPS_PROXY", "https_proxy");
    request->proxy = is_exempt(settings, url) ? NULL : either(proxy, "ALL_PROXY", "all_proxy");
    if (request->proxy && request->public_only &&
        !(reference_looks_public(url->authority) && resolves_to_public(url->host)))
        return http_not_public(url, err);
    return 0;
}
