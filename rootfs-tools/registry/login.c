#include "login.h"

#include <string.h>

#include "cowfold/base/text.h"

void login_done(struct login *login)
{
    challenge_done(&login->challenge);
    credentials_done(&login->credentials);
    string_set(&login->header, NULL);
    string_set(&login->also_reads, NULL);
}

void login_also_read(struct login *login, const char *repository)
{
    if (repository && login->challenge.realm && !text_equal(login->also_reads, repository))
        string_set(&login->header, NULL);
    string_set(&login->also_reads, repository);
}

char *login_header(struct login *login)
{
    pthread_mutex_lock(&login->lock);
    char *header = string_copy(login->header);
    pthread_mutex_unlock(&login->lock);
    return header;
}

static char *basic_header(const struct credentials *credentials)
{
    if (!credentials->user || !credentials->password)
        return NULL;
    AUTO_FREE char *pair = string_format("%s:%s", credentials->user, credentials->password);
    struct buf header = {0};
    buf_add_string(&header, "Authorization: Basic ");
    text_base64_encode(&header, pair, strlen(pair));
    return buf_take(&header);
}

/* A mirror has its own credentials, and never gets the registry's. */
static const char *account_host(const struct endpoint *endpoint)
{
    return endpoint->is_mirror ? endpoint->base.authority : endpoint->reference->registry;
}

static int refuse(const struct login *login, const struct endpoint *endpoint, bool blames_password,
                  struct err *err)
{
    const char *host = account_host(endpoint);
    const char *origin = login->credentials.origin;
    if (login->purpose == LOGIN_TO_VERIFY)
        return err_set(err, ERR_ARGUMENT,
                       "Check both. Some registries want a token as the password.",
                       "%s rejects the user name or password", host);
    if (!origin && login->purpose == LOGIN_TO_PUSH)
        err_set(err, ERR_NOT_FOUND, NULL, "%s denies access: a push needs a login", host);
    else if (!origin)
        err_set(err, ERR_NOT_FOUND, NULL,
                "%s denies access: the repository does not exist, or needs a login", host);
    else if (blames_password)
        err_set(err, ERR_ARGUMENT, NULL, "%s rejects the user name or password from '%s'", host,
                origin);
    else
        err_set(err, ERR_NOT_FOUND, NULL,
                "%s denies access: the repository does not exist, or the login from '%s' may not "
                "%s it",
                host, origin, login->purpose == LOGIN_TO_PUSH ? "write to" : "read");
    return err_hint(err, "Check the name, and log in with `cowfold login %s`.", host);
}

int login_explain(struct login *login, const struct endpoint *endpoint, struct err *err)
{
    pthread_mutex_lock(&login->lock);
    refuse(login, endpoint, !login->challenge.realm, err);
    pthread_mutex_unlock(&login->lock);
    return -1;
}

static int take_token(struct login *login, const struct http_url *service,
                      const struct http_response *response, struct err *err)
{
    AUTO_JSON cJSON *answer = json_parse(buf_text(&response->body), response->body.length, err);
    const char *token = json_string(answer, "token");
    if (!token || !*token)
        token = json_string(answer, "access_token");
    bool fits_header = token && *token;
    for (const char *at = token; fits_header && *at; at++)
        fits_header = *at > ' ' && *at < 0x7f;
    if (!fits_header)
        return err_set(err, ERR_SYSTEM, "Try again later, and check for a proxy's login page.",
                       "the token service %s gave no usable token", service->authority);
    AUTO_FREE char *header = string_format("Authorization: Bearer %s", token);
    string_set(&login->header, header);
    return 0;
}

/* The scope is our own: some challenges have none, and none may ask for more than we need. */
static void add_token_fields(const struct login *login, const struct endpoint *endpoint,
                             struct buf *fields)
{
    const char *path = strstr(strstr(endpoint->base.text, "://") + 3, "/v2/") + strlen("/v2/");
    AUTO_FREE char *scope = string_format("repository:%.*s:pull%s", (int)strlen(path) - 1, path,
                                          login->purpose == LOGIN_TO_PUSH ? ",push" : "");
    AUTO_FREE char *other =
        login->also_reads ? string_format("repository:%s:pull", login->also_reads) : NULL;
    http_add_field(fields, "service", login->challenge.service);
    http_add_field(fields, "scope", login->purpose == LOGIN_TO_VERIFY ? NULL : scope);
    http_add_field(fields, "scope", other);
    if (login->credentials.identity_token) {
        http_add_field(fields, "grant_type", "refresh_token");
        http_add_field(fields, "client_id", "cowfold");
        http_add_field(fields, "refresh_token", login->credentials.identity_token);
    }
}

static int fetch_token(struct login *login, struct endpoint *endpoint, CURL *curl, struct err *err)
{
    bool posts = login->credentials.identity_token;
    AUTO_BUF struct buf address = {0};
    AUTO_BUF struct buf form = {0};
    AUTO_FREE char *secret = posts ? NULL : basic_header(&login->credentials);
    buf_add_string(&address, login->challenge.realm);
    if (!posts && !strchr(buf_text(&address), '?'))
        buf_add_char(&address, '?');
    add_token_fields(login, endpoint, posts ? &form : &address);
    for (struct backoff backoff = {0};;) {
        AUTO_URL struct http_url url = {0};
        AUTO_RESPONSE struct http_response response = {0};
        if (!http_url_parse(&endpoint->base, address.data, &url))
            return err_set(err, ERR_SYSTEM, "Tell the registry's operator.",
                           "%s names a token service that is not a URL", endpoint->base.authority);
        enum http_outcome outcome =
            endpoint_request(endpoint, curl, &url, &(struct http_request){.post = form.data},
                             secret, false, &response, err);
        long status = response.status;
        if (outcome == HTTP_FAILED)
            return -1;
        if (outcome == HTTP_ANSWERED && status == 200)
            return take_token(login, &url, &response, err);
        if (outcome == HTTP_ANSWERED && !endpoint_status_is_transient(status))
            return refuse(login, endpoint, status == 401 || (posts && status == 400), err);
        if (outcome == HTTP_ANSWERED)
            endpoint_explain(&url, &response, err);
        if (!endpoint_back_off(endpoint, &backoff, &response))
            return -1;
    }
}

static int renew(struct login *login, struct endpoint *endpoint, CURL *curl,
                 const struct http_response *refusal, struct err *err)
{
    if (strv_lookup(&refusal->headers, "www-authenticate"))
        challenge_done(&login->challenge);
    STRV_FOREACH (header, &refusal->headers)
        if (text_after(header, "www-authenticate="))
            challenge_add(&login->challenge, text_after(header, "www-authenticate="));
    if (!login->searched &&
        credentials_find(endpoint->job, account_host(endpoint), endpoint->reference->repository,
                         &login->credentials, err) < 0)
        return -1;
    login->searched = true;
    if (login->challenge.realm)
        return fetch_token(login, endpoint, curl, err);
    AUTO_FREE char *header = login->challenge.basic ? basic_header(&login->credentials) : NULL;
    string_set(&login->header, header);
    return header ? 0 : refuse(login, endpoint, false, err);
}

int login_renew(struct login *login, struct endpoint *endpoint, CURL *curl, const char *stale,
                const struct http_response *refusal, struct err *err)
{
    pthread_mutex_lock(&login->lock);
    int result = text_equal(stale, login->header) ? renew(login, endpoint, curl, refusal, err) : 0;
    pthread_mutex_unlock(&login->lock);
    return result;
}
