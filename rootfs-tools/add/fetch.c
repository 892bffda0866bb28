#include <stdio.h>
#include <unistd.h>

#include "../registry/transport.h"
#include "add.h"
#include "cowfold/base/fd.h"

#define REDIRECTS_MAX 10

static int write_body(void *unused, const struct http_response *response, const char *data,
                      size_t length, struct err *err)
{
    (void)unused;
    (void)response;
    return fd_write_all(STDOUT_FILENO, data, length) < 0 ? err_errno(err, NULL, "cannot write") : 0;
}

/* Returns 1 having replaced *url, if the server points elsewhere. */
static int ask(CURL *curl, const struct http_tls *tls, struct http_url *url, struct err *err)
{
    const struct http_request request = {.url = url, .tls = tls, .sink = write_body};
    AUTO_RESPONSE struct http_response response = {0};
    struct http_url next = {0};
    if (http_exchange(curl, &request, &response, err) != HTTP_ANSWERED)
        return -1;
    const char *location = strv_lookup(&response.headers, "location");
    const char *modified = strv_lookup(&response.headers, "last-modified");
    if (response.status / 100 == 3 && location && http_url_parse(url, location, &next)) {
        http_url_done(url);
        *url = next;
        return 1;
    }
    if (response.status / 100 != 2)
        return err_set(err, ERR_NOT_FOUND, NULL, "%s answered with status %ld", url->authority,
                       response.status);
    time_t seconds = modified ? curl_getdate(modified, NULL) : 0;
    fprintf(stderr, "%lld\n", seconds > 0 ? (long long)seconds : 0);
    return 0;
}

static int fetch(const char *text, struct err *err)
{
    AUTO_CURL CURL *curl = http_new();
    AUTO_URL struct http_url url = {0};
    AUTO(http_tls_done) struct http_tls tls = {0};
    if (!http_url_parse(NULL, text, &url))
        return err_set(err, ERR_ARGUMENT, NULL, "it is not a valid URL");
    int result =
        transport_load_tls(&(struct pull_settings){0}, url.authority, &tls, err) < 0 ? -1 : 1;
    for (int asked = 0; result > 0 && asked <= REDIRECTS_MAX; asked++)
        result = ask(curl, &tls, &url, err);
    return result > 0 ? err_set(err, ERR_SYSTEM, NULL, "it redirects too often") : result;
}

int add_fetch(const char *url)
{
    struct err err;
    if (fetch(url, &err) == 0)
        return 0;
    fprintf(stderr, "%s\n", err.cause);
    return 1;
}
