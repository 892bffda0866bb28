#include "request.h"

static enum http_outcome exchange(struct registry *registry, const struct request *request,
                                  const char *secret, struct http_url *url,
                                  struct http_response *response, struct err *err)
{
    struct endpoint *endpoint = &registry->endpoint;
    AUTO_STRV struct strv headers = {0};
    if (!http_url_parse(&endpoint->base, request->address, url))
        return err_set(err, ERR_SYSTEM, "Tell the registry's operator.",
                       "%s names an address that cannot be used", endpoint->base.authority);
    if (request->type)
        strv_format(&headers, "Content-Type: %s", request->type);
    /* Not every proxy answers it, and each upload follows a request that tested the login. */
    strv_add(&headers, "Expect:");
    const struct http_request wanted = {.headers = headers,
                                        .method = request->method,
                                        .body = request->body,
                                        .is_anonymous = !endpoint_owns(endpoint, url)};
    return endpoint_request(endpoint, registry->curl, url, &wanted,
                            wanted.is_anonymous ? NULL : secret, false, response, err);
}

/* Takes an answer that is not the registry's call for a login. */
static enum http_outcome judge(const struct http_url *url, const struct http_response *response,
                               struct http_url *location, struct err *err)
{
    const char *next = strv_lookup(&response->headers, "location");
    if (response->status == 401 || endpoint_status_is_transient(response->status)) {
        endpoint_explain(url, response, err);
        return response->status == 401 ? HTTP_FAILED : HTTP_CUT;
    }
    if (location && next)
        http_url_parse(url, next, location);
    return HTTP_ANSWERED;
}

enum http_outcome request_once(struct registry *registry, const struct request *request,
                               struct http_response *response, struct http_url *location,
                               struct err *err)
{
    struct endpoint *endpoint = &registry->endpoint;
    for (bool logged_in = false;;) {
        AUTO_URL struct http_url url = {0};
        AUTO_FREE char *secret = login_header(&registry->login);
        enum http_outcome outcome = exchange(registry, request, secret, &url, response, err);
        if (outcome == HTTP_FAILED)
            return outcome;
        if (outcome != HTTP_ANSWERED && !endpoint->answered && endpoint_try_plain(endpoint))
            continue;
        if (outcome != HTTP_ANSWERED)
            return endpoint->answered || outcome == HTTP_CUT ? HTTP_CUT : HTTP_FAILED;
        /* What another host asks for is never answered with credentials. */
        if (response->status != 401 || !endpoint_owns(endpoint, &url))
            return judge(&url, response, location, err);
        if (logged_in)
            return login_explain(&registry->login, endpoint, err);
        if (login_renew(&registry->login, endpoint, registry->curl, secret, response, err) < 0)
            return HTTP_FAILED;
        logged_in = true;
    }
}

int request_persist(struct registry *registry, const struct request *request,
                    struct http_response *response, struct err *err)
{
    for (struct backoff backoff = {0};;) {
        enum http_outcome outcome = request_once(registry, request, response, NULL, err);
        if (outcome != HTTP_CUT || !endpoint_back_off(&registry->endpoint, &backoff, response))
            return outcome == HTTP_ANSWERED ? 0 : -1;
    }
}

int request_explain(struct registry *registry, const struct http_response *response,
                    struct err *err)
{
    AUTO_JSON cJSON *answer = json_parse(buf_text(&response->body), response->body.length, err);
    const char *reason = json_string(cJSON_GetArrayItem(json_get(answer, "errors"), 0), "message");
    if (response->status == 403 && !reason)
        return login_explain(&registry->login, &registry->endpoint, err);
    return err_set(err, ERR_SYSTEM,
                   "Check that it is a registry, and its rules on names, rights and sizes.",
                   "%s answers with HTTP status %ld%s%.300s", registry->endpoint.base.authority,
                   response->status, reason ? ": " : "", reason ? reason : "");
}
