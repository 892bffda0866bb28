#include "http.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cowfold/base/clock.h"
#include "cowfold/base/text.h"
#include "cowfold/spec/address.h"

#define CONNECT_SECONDS 20L
#define SILENCE_SECONDS 30L
#define BODY_KEPT (256 * KIB)
#define HEADERS_SIZE_MAX (128 * KIB)

struct exchange {
    CURL *curl;
    const struct http_request *request;
    struct http_response *response;
    struct err *err;
    size_t headers_size;
    int64_t sent;
    bool explained;
    bool body_is_cut;
};

CURL *http_new(void)
{
    return memory_check(curl_easy_init());
}

void http_release(CURL **curl)
{
    curl_easy_cleanup(TAKE(*curl));
}

static char *lower_copy(const char *text, size_t length)
{
    char *copy = string_copy_n(text, length);
    for (char *at = copy; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    return copy;
}

static char *url_part(CURLU *handle, CURLUPart part, unsigned flags)
{
    char *text = NULL;
    curl_url_get(handle, part, &text, flags);
    char *copy = string_copy(text);
    curl_free(text);
    return copy;
}

bool http_url_parse(const struct http_url *base, const char *text, struct http_url *url)
{
    CURLU *handle = memory_check(curl_url());
    bool valid = (!base || curl_url_set(handle, CURLUPART_URL, base->text, 0) == CURLUE_OK) &&
                 curl_url_set(handle, CURLUPART_URL, text, 0) == CURLUE_OK;
    curl_url_set(handle, CURLUPART_USER, NULL, 0);
    curl_url_set(handle, CURLUPART_PASSWORD, NULL, 0);
    AUTO_FREE char *whole = url_part(handle, CURLUPART_URL, 0);
    AUTO_FREE char *host = url_part(handle, CURLUPART_HOST, 0);
    AUTO_FREE char *port = url_part(handle, CURLUPART_PORT, CURLU_NO_DEFAULT_PORT);
    curl_url_cleanup(handle);
    if (!valid || !whole || !host ||
        (!text_after(whole, "https://") && !text_after(whole, "http://")))
        return false;
    AUTO_FREE char *name = lower_copy(host, strlen(host));
    const char *bare = name + (name[0] == '[');
    http_url_done(url);
    url->is_plain = text_after(whole, "http://");
    url->text = TAKE(whole);
    url->host = string_copy_n(bare, strcspn(bare, "]"));
    url->authority = string_format("%s%s%s", name, port ? ":" : "", port ? port : "");
    return true;
}

void http_url_done(struct http_url *url)
{
    free(url->text);
    free(url->host);
    free(url->authority);
    *url = (struct http_url){0};
}

bool http_host_is_loopback(const char *host)
{
    struct address address;
    return address_parse(host, &address) ? address_classify(&address) == ADDRESS_LOOPBACK
                                         : text_equal(host, "localhost");
}

void http_tls_done(struct http_tls *tls)
{
    buf_done(&tls->roots);
    string_set(&tls->certificate, NULL);
    string_set(&tls->key, NULL);
}

void http_response_done(struct http_response *response)
{
    strv_done(&response->headers);
    buf_done(&response->body);
    response->status = 0;
}

void http_add_field(struct buf *form, const char *name, const char *value)
{
    if (!value)
        return;
    char *escaped = memory_check(curl_easy_escape(NULL, value, 0));
    bool is_first = form->length == 0 || form->data[form->length - 1] == '?';
    buf_format(form, "%s%s=%s", is_first ? "" : "&", name, escaped);
    curl_free(escaped);
}

static size_t on_header(char *line, size_t size, size_t length, void *opaque)
{
    struct exchange *exchange = opaque;
    struct http_response *response = exchange->response;
    const char *colon = memchr(line, ':', length);
    (void)size;
    /* Only newer libcurl has a limit. This one counts interim answers and trailers too. */
    exchange->headers_size += length;
    if (exchange->headers_size > HEADERS_SIZE_MAX) {
        exchange->explained = true;
        err_set(exchange->err, ERR_SYSTEM, "Tell the server's operator.",
                "%s sends more headers than the limit of 128 KiB",
                exchange->request->url->authority);
        return 0;
    }
    if (length >= 5 && memcmp(line, "HTTP/", 5) == 0) {
        http_response_done(response);
    } else if (colon && response->headers.count < 256) {
        AUTO_FREE char *name = lower_copy(line, (size_t)(colon - line));
        AUTO_FREE char *value = string_copy_n(colon + 1, length - (size_t)(colon + 1 - line));
        const char *start = value + strspn(value, " \t");
        strv_format(&response->headers, "%s=%.*s", name, (int)strcspn(start, "\r\n"), start);
    }
    curl_easy_getinfo(exchange->curl, CURLINFO_RESPONSE_CODE, &response->status);
    return length;
}

static size_t on_body(char *data, size_t size, size_t length, void *opaque)
{
    struct exchange *exchange = opaque;
    const struct http_request *request = exchange->request;
    struct http_response *response = exchange->response;
    (void)size;
    if (request->sink && response->status / 100 == 2) {
        exchange->explained =
            request->sink(request->receiver, response, data, length, exchange->err) < 0;
        return exchange->explained ? 0 : length;
    }
    buf_add(&response->body, data, length);
    exchange->body_is_cut = response->body.length > BODY_KEPT;
    return exchange->body_is_cut ? 0 : length;
}

static size_t on_send(char *data, size_t size, size_t length, void *opaque)
{
    struct exchange *exchange = opaque;
    const struct http_body *body = exchange->request->body;
    int64_t left = body->size - exchange->sent;
    (void)size;
    if (left == 0)
        return 0;
    ssize_t got =
        pread(body->fd, data, (int64_t)length < left ? length : (size_t)left, exchange->sent);
    if (got <= 0) {
        errno = got == 0 ? EIO : errno;
        exchange->explained = true;
        err_errno(exchange->err, NULL, "cannot read a blob in the store");
        return CURL_READFUNC_ABORT;
    }
    exchange->sent += got;
    if (body->on_sent)
        body->on_sent(body->listener, exchange->sent);
    return (size_t)got;
}

/* libcurl starts again by itself if a connection that it reused turns out to be closed. */
static int on_rewind(void *opaque, curl_off_t offset, int origin)
{
    struct exchange *exchange = opaque;
    if (origin != SEEK_SET || offset != 0)
        return CURL_SEEKFUNC_FAIL;
    exchange->sent = 0;
    return CURL_SEEKFUNC_OK;
}

static int on_tick(void *opaque, curl_off_t a, curl_off_t b, curl_off_t c, curl_off_t d)
{
    const struct exchange *exchange = opaque;
    (void)a, (void)b, (void)c, (void)d;
    return exchange->request->stop && *exchange->request->stop;
}

/* Judges the very address that is about to be used, so a name cannot change its mind. */
static curl_socket_t on_socket(void *opaque, curlsocktype purpose, struct curl_sockaddr *to)
{
    struct exchange *exchange = opaque;
    const struct http_request *request = exchange->request;
    struct address address;
    (void)purpose;
    if (!request->public_only || request->proxy ||
        (address_from_socket(&to->addr, &address, NULL) && address_is_public(&address)))
        return socket(to->family, to->socktype | SOCK_CLOEXEC, to->protocol);
    exchange->explained = true;
    http_not_public(request->url, exchange->err);
    return CURL_SOCKET_BAD;
}

int http_not_public(const struct http_url *url, struct err *err)
{
    return err_set(err, ERR_POLICY, "The operator can allow this image with --allow-image.",
                   "the pull leads to %.300s, which is not a public address", url->authority);
}

static void set_tls(CURL *curl, const struct http_request *request)
{
    const struct http_tls *tls = request->tls;
    if (request->trusts_anyone) {
        curl_easy_setopt(curl, CURLOPT_SSL_VERIFYPEER, 0L);
        curl_easy_setopt(curl, CURLOPT_SSL_VERIFYHOST, 0L);
    }
    if (tls->roots.length) {
        struct curl_blob roots = {tls->roots.data, tls->roots.length, CURL_BLOB_NOCOPY};
        curl_easy_setopt(curl, CURLOPT_CAINFO_BLOB, &roots);
        curl_easy_setopt(curl, CURLOPT_PROXY_CAINFO_BLOB, &roots);
    }
    if (tls->only_roots || getenv("SSL_CERT_DIR"))
        curl_easy_setopt(curl, CURLOPT_CAPATH, tls->only_roots ? NULL : getenv("SSL_CERT_DIR"));
    if (!request->is_anonymous) {
        curl_easy_setopt(curl, CURLOPT_SSLCERT, tls->certificate);
        curl_easy_setopt(curl, CURLOPT_SSLKEY, tls->key);
    }
}

static void set_times(CURL *curl, const struct http_request *request)
{
    int64_t left = request->deadline - clock_now();
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS,
                     (long)(!request->deadline ? 0
                            : left > 0         ? left
                                               : 1));
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, request->may_idle ? 0L : 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, SILENCE_SECONDS);
#if CURL_AT_LEAST_VERSION(7, 87, 0)
    curl_easy_setopt(curl, CURLOPT_QUICK_EXIT, 1L); /* do not wait for a silent name server */
#endif
}

static void set_method(struct exchange *exchange)
{
    CURL *curl = exchange->curl;
    const struct http_request *request = exchange->request;
    if (request->post)
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, request->post);
    if (text_equal(request->method, "HEAD"))
        curl_easy_setopt(curl, CURLOPT_NOBODY, 1L);
    if (!request->body)
        return;
    curl_easy_setopt(curl, CURLOPT_UPLOAD, 1L);
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, request->method);
    curl_easy_setopt(curl, CURLOPT_INFILESIZE_LARGE, (curl_off_t)request->body->size);
    curl_easy_setopt(curl, CURLOPT_READFUNCTION, on_send);
    curl_easy_setopt(curl, CURLOPT_READDATA, exchange);
    curl_easy_setopt(curl, CURLOPT_SEEKFUNCTION, on_rewind);
    curl_easy_setopt(curl, CURLOPT_SEEKDATA, exchange);
}

static void set_options(struct exchange *exchange)
{
    CURL *curl = exchange->curl;
    const struct http_request *request = exchange->request;
    curl_easy_setopt(curl, CURLOPT_URL, request->url->text);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "cowfold/" COWFOLD_VERSION);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)(256 * KIB));
    curl_easy_setopt(curl, CURLOPT_UNIX_SOCKET_PATH, request->unix_socket);
    /* Empty strings keep libcurl from its own reading of the environment. */
    curl_easy_setopt(curl, CURLOPT_PROXY, request->proxy ? request->proxy : "");
    curl_easy_setopt(curl, CURLOPT_NOPROXY, "");
    curl_easy_setopt(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, exchange);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, exchange);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_tick);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, exchange);
    curl_easy_setopt(curl, CURLOPT_OPENSOCKETFUNCTION, on_socket);
    curl_easy_setopt(curl, CURLOPT_OPENSOCKETDATA, exchange);
    set_method(exchange);
    set_tls(curl, request);
    set_times(curl, request);
}

static enum http_outcome explain(const struct exchange *exchange, CURLcode code, const char *detail)
{
    const struct http_request *request = exchange->request;
    const char *host = request->url->authority;
    long tunnel = 0;
    curl_off_t sent_at = 0;
    curl_easy_getinfo(exchange->curl, CURLINFO_HTTP_CONNECTCODE, &tunnel);
    curl_easy_getinfo(exchange->curl, CURLINFO_PRETRANSFER_TIME_T, &sent_at);
    /* libcurl quotes a proxy's URL that it cannot parse, password and all. */
    if (!*detail || strchr(detail, '@'))
        detail = curl_easy_strerror(code);
    if (code == CURLE_ABORTED_BY_CALLBACK)
        return err_set(exchange->err, ERR_CANCELLED, "Try again.", "the pull was stopped");
    if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE)
        return err_set(exchange->err, ERR_SYSTEM,
                       "Put its CA's certificate, as NAME.crt, in a directory given by "
                       "--certs-dir. --insecure-registry skips the check.",
                       "the TLS certificate of %s is not trusted: %s", host, detail);
    if (tunnel >= 300) {
        err_set(exchange->err, ERR_SYSTEM, "Check --proxy or HTTPS_PROXY, and its rules.",
                "the proxy refuses to connect to %s (HTTP %ld)", host, tunnel);
        return HTTP_UNREACHED;
    }
    const char *hint = code == CURLE_SSL_CONNECT_ERROR
                           ? "If it serves plain HTTP, name it with --insecure-registry."
                           : "Check the name and the network. See --proxy and --registry-mirror.";
    err_set(exchange->err, code == CURLE_OPERATION_TIMEDOUT ? ERR_TIMEOUT : ERR_SYSTEM, hint,
            "%s %s%s: %s", sent_at ? "lost the connection to" : "cannot reach", host,
            request->proxy ? " through the proxy" : "", detail);
    return sent_at ? HTTP_CUT : HTTP_UNREACHED;
}

enum http_outcome http_exchange(CURL *curl, const struct http_request *request,
                                struct http_response *response, struct err *err)
{
    struct exchange exchange = {.curl = curl, .request = request, .response = response, .err = err};
    char detail[CURL_ERROR_SIZE] = "";
    struct curl_slist *headers = NULL;
    STRV_FOREACH (header, &request->headers)
        headers = memory_check(curl_slist_append(headers, header));
    http_response_done(response);
    set_options(&exchange);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail);
    CURLcode code = curl_easy_perform(curl);
    enum http_outcome outcome = HTTP_ANSWERED;
    if (code != CURLE_OK && !exchange.body_is_cut)
        outcome = exchange.explained ? HTTP_FAILED : explain(&exchange, code, detail);
    curl_easy_reset(curl);
    curl_slist_free_all(headers);
    return outcome;
}
