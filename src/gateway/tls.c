#include "tls.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <string.h>

#include "certificate.h"
#include "cowfold/base/text.h"
#include "explain.h"

#define HELLO_MAX ((size_t)64 << 10)
#define HELLO_CHUNK 4096
#define SERVER_NAME_OFFSET 5 /* past the list's length, the name's type and its length */

struct authority {
    EVP_PKEY *key;
    X509 *certificate;
    EVP_PKEY *server_key;
    SSL_CTX *inward;
    SSL_CTX *outward;
    pthread_mutex_t lock;
    char *roots; /* until the first connection, since parsing them takes tens of milliseconds */
};

/* What the callback makes of a ClientHello. */
struct hello {
    const struct net_target *target;
    struct err *err;
    bool goes_on; /* to a whole handshake */
    bool seen;
    bool refused;
};

static int fail(struct err *err, const char *action)
{
    const char *reason = ERR_reason_error_string(ERR_peek_error());
    ERR_clear_error();
    return err_set(err, ERR_SYSTEM, "Check that both sides speak TLS 1.2 or later.", "%s: %s",
                   action, reason ? reason : "the connection ended or timed out");
}

int tls_start_library(struct err *err)
{
    /* The host's configuration could name modules, which cannot be loaded later. */
    if (!OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG | OPENSSL_INIT_NO_ATEXIT, NULL))
        return fail(err, "cannot start OpenSSL");
    return 0;
}

/* The real server reads the extension too, and must find in it the one name that we did. */
static bool holds_one_name(const unsigned char *extension, size_t length)
{
    return length >= SERVER_NAME_OFFSET && extension[2] == TLSEXT_NAMETYPE_host_name &&
           ((size_t)extension[0] << 8 | extension[1]) == length - 2 &&
           ((size_t)extension[3] << 8 | extension[4]) == length - SERVER_NAME_OFFSET;
}

/* Each protocol in the list comes after its length. */
static bool offers_only_http2(SSL *ssl)
{
    const unsigned char *list;
    size_t length;
    return SSL_client_hello_get0_ext(ssl, TLSEXT_TYPE_application_layer_protocol_negotiation, &list,
                                     &length) &&
           memmem(list, length, "\002h2", 3) && !memmem(list, length, "\010http/1.", 8);
}

static int read_hello(SSL *ssl, int *alert, void *unused)
{
    struct hello *hello = SSL_get_app_data(ssl);
    const unsigned char *extension;
    size_t length;
    (void)unused;
    hello->seen = true;
    if (SSL_client_hello_get0_ext(ssl, TLSEXT_TYPE_server_name, &extension, &length)) {
        size_t skip = length < SERVER_NAME_OFFSET ? length : SERVER_NAME_OFFSET;
        AUTO_FREE char *claimed = string_copy_n((const char *)extension + skip, length - skip);
        hello->refused = !holds_one_name(extension, length) || strlen(claimed) != length - skip ||
                         !net_target_is_named(hello->target, claimed);
        if (hello->refused)
            explain_other_name(hello->target, "TLS server name", claimed, hello->err);
    }
    *alert = SSL_AD_UNRECOGNIZED_NAME;
    if (hello->goes_on && !hello->refused && offers_only_http2(ssl)) {
        hello->refused = true;
        explain_http2(true, hello->err);
        *alert = SSL_AD_NO_APPLICATION_PROTOCOL;
    }
    return hello->goes_on && !hello->refused ? SSL_CLIENT_HELLO_SUCCESS : SSL_CLIENT_HELLO_ERROR;
}

static SSL_CTX *new_context(void)
{
    SSL_CTX *context = memory_check(SSL_CTX_new(TLS_method()));
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    /* HTTP frames its own messages, and many peers close without a word. */
    SSL_CTX_set_options(context,
                        SSL_OP_NO_RENEGOTIATION | SSL_OP_IGNORE_UNEXPECTED_EOF | SSL_OP_NO_TICKET);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(context, 0);
    SSL_CTX_set_client_hello_cb(context, read_hello, NULL);
    return context;
}

/* Made at the first need, since the first context takes several milliseconds. */
static SSL_CTX *reading_context(void)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static SSL_CTX *context;
    pthread_mutex_lock(&lock);
    if (!context)
        context = new_context();
    pthread_mutex_unlock(&lock);
    return context;
}

int tls_check_hello(int client, const struct net_target *target, struct buf *hello,
                    int64_t deadline, struct err *err)
{
    struct hello found = {.target = target, .err = err};
    AUTO_TLS struct tls_stream tls = {.ssl = memory_check(SSL_new(reading_context()))};
    BIO *input = memory_check(BIO_new(BIO_s_mem()));
    SSL_set_bio(tls.ssl, input, memory_check(BIO_new(BIO_s_null())));
    SSL_set_app_data(tls.ssl, &found);
    do {
        char *room = buf_reserve(hello, HELLO_CHUNK);
        ssize_t got = task_read(NULL, client, room, HELLO_CHUNK, deadline);
        if (got <= 0)
            break;
        buf_commit(hello, (size_t)got);
        BIO_write(input, room, (int)got);
        ERR_clear_error();
    } while (SSL_get_error(tls.ssl, SSL_accept(tls.ssl)) == SSL_ERROR_WANT_READ &&
             hello->length < HELLO_MAX);
    /* Stalling must not make a handshake pass for another protocol. */
    if (!found.seen && (clock_now() >= deadline || hello->length >= HELLO_MAX))
        return err_set(err, ERR_POLICY, "Send it at once.",
                       "the TLS handshake is too slow or long");
    if (!found.seen)
        return fail(err, "the TLS handshake cannot be read");
    return found.refused ? -1 : 0;
}

struct authority *tls_authority_new(const char *roots, struct err *err)
{
    struct authority *authority = memory_new(sizeof *authority);
    pthread_mutex_init(&authority->lock, NULL);
    authority->roots = string_copy(roots);
    authority->inward = new_context();
    authority->outward = new_context();
    SSL_CTX_set_verify(authority->outward, SSL_VERIFY_PEER, NULL);
    authority->key = EVP_EC_gen("P-256");
    authority->server_key = EVP_EC_gen("P-256");
    if (authority->key && authority->server_key)
        authority->certificate = certificate_for_authority(authority->key);
    if (authority->certificate)
        return authority;
    fail(err, "cannot make the sandbox's certificate authority");
    return NULL;
}

char *tls_authority_certificate(const struct authority *authority)
{
    BIO *text = memory_check(BIO_new(BIO_s_mem()));
    char *data;
    if (!PEM_write_bio_X509(text, authority->certificate))
        memory_check(NULL);
    long length = BIO_get_mem_data(text, &data);
    char *copy = string_copy_n(data, (size_t)length);
    BIO_free(text);
    return copy;
}

static void load_roots(struct authority *authority)
{
    pthread_mutex_lock(&authority->lock);
    AUTO_FREE char *roots = TAKE(authority->roots);
    BIO *text = roots ? memory_check(BIO_new_mem_buf(roots, -1)) : NULL;
    for (X509 *root; text && (root = PEM_read_bio_X509_AUX(text, NULL, NULL, NULL));) {
        X509_STORE_add_cert(SSL_CTX_get_cert_store(authority->outward), root);
        X509_free(root);
    }
    BIO_free(text);
    pthread_mutex_unlock(&authority->lock);
}

/* Turns the result of a call into that of a stream's operation. */
static ssize_t outcome(struct tcp_stream *stream, int result)
{
    int error = SSL_get_error(((struct tls_stream *)stream)->ssl, result);
    if (error == SSL_ERROR_NONE)
        return result;
    stream->wanted = error == SSL_ERROR_WANT_WRITE ? POLLOUT : POLLIN;
    errno = error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE ? EAGAIN : EPROTO;
    return -1;
}

/* SSL_get_error reads the thread's error queue, so each call starts with it empty. */
static SSL *begin(struct tcp_stream *stream)
{
    ERR_clear_error();
    return ((struct tls_stream *)stream)->ssl;
}

static ssize_t stream_read(struct tcp_stream *stream, void *data, size_t length)
{
    SSL *ssl = begin(stream);
    int result = SSL_read(ssl, data, (int)length);
    return SSL_get_error(ssl, result) == SSL_ERROR_ZERO_RETURN ? 0 : outcome(stream, result);
}

static ssize_t stream_write(struct tcp_stream *stream, const void *data, size_t length)
{
    return outcome(stream, SSL_write(begin(stream), data, (int)length));
}

static int stream_finish(struct tcp_stream *stream)
{
    int result = SSL_shutdown(begin(stream));
    return result < 0 ? (int)outcome(stream, result) : shutdown(stream->socket, SHUT_WR);
}

static SSL *open_stream(struct tls_stream *tls, SSL_CTX *context, int socket)
{
    tls->stream = (struct tcp_stream){.socket = socket,
                                      .read = stream_read,
                                      .write = stream_write,
                                      .finish = stream_finish,
                                      .buffers = true};
    tls->ssl = memory_check(SSL_new(context));
    if (!SSL_set_fd(tls->ssl, socket))
        memory_check(NULL);
    return tls->ssl;
}

void tls_stream_done(struct tls_stream *tls)
{
    SSL_free(TAKE(tls->ssl));
}

static bool shake_hands(struct tcp_stream *stream, int (*step)(SSL *ssl), int64_t deadline)
{
    while (outcome(stream, step(begin(stream))) < 0)
        if (errno != EAGAIN || task_wait(NULL, stream->socket, stream->wanted, deadline) < 0)
            return false;
    return true;
}

int tls_accept(struct authority *authority, int client, const struct net_target *target,
               struct tls_stream *tls, int64_t deadline, struct err *err)
{
    struct hello found = {.target = target, .err = err, .goes_on = true};
    SSL *ssl = open_stream(tls, authority->inward, client);
    SSL_set_app_data(ssl, &found);
    X509 *certificate = certificate_for_server(target, authority->server_key,
                                               authority->certificate, authority->key);
    bool ready =
        certificate && SSL_use_cert_and_key(ssl, certificate, authority->server_key, NULL, 1);
    X509_free(certificate);
    bool shaken = ready && shake_hands(&tls->stream, SSL_accept, deadline);
    SSL_set_app_data(ssl, NULL);
    if (shaken)
        return 0;
    int reason = ERR_GET_REASON(ERR_peek_error());
    if (reason == SSL_R_TLSV1_ALERT_UNKNOWN_CA || reason == SSL_R_SSLV3_ALERT_BAD_CERTIFICATE ||
        reason == SSL_R_SSLV3_ALERT_CERTIFICATE_UNKNOWN)
        return err_set(err, ERR_POLICY, "Point the program at /etc/cowfold/ca-bundle.pem.",
                       "the program does not trust the sandbox's certificate authority");
    return found.refused ? -1 : fail(err, "the TLS handshake failed");
}

static bool expect_identity(SSL *ssl, const struct net_target *target)
{
    size_t length;
    if (target->name)
        return SSL_set_tlsext_host_name(ssl, target->name) && SSL_set1_host(ssl, target->name);
    const uint8_t *bytes = address_bytes(target->address, &length);
    return X509_VERIFY_PARAM_set1_ip(SSL_get0_param(ssl), bytes, length);
}

int tls_connect(struct authority *authority, int server, const struct net_target *target,
                struct tls_stream *tls, int64_t deadline, struct err *err)
{
    load_roots(authority);
    SSL *ssl = open_stream(tls, authority->outward, server);
    SSL_set_hostflags(ssl, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    if (expect_identity(ssl, target) && shake_hands(&tls->stream, SSL_connect, deadline))
        return 0;
    long verdict = SSL_get_verify_result(ssl);
    if (verdict == X509_V_OK)
        return fail(err, "the TLS handshake with the server failed");
    return err_set(err, ERR_POLICY,
                   "If it has a private authority, add that to the host's certificates, or set "
                   "SSL_CERT_FILE for cowfold.",
                   "the server's certificate is not trusted: %s",
                   X509_verify_cert_error_string(verdict));
}
