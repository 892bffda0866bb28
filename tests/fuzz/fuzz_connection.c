/* A sandbox's connection through the gateway, be it HTTP, TLS or neither. The first byte picks the
 * destination, the first line is what the server says, and each part arrives in one read. What
 * reaches the server is read again here, as strictly as can be and with none of the gateway's
 * parsers. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "../../src/gateway/destination.h"
#include "../../src/gateway/names.h"
#include "../../src/gateway/serve.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "fuzz.h"
#include "gateway.h"

#define PARTS_MAX 32

static const struct place {
    const char *host;
    uint16_t port;
} places[] = {{"prefix.example", 80}, {"whole.example", 80},  {"whole.example", 443},
              {"whole.example", 22},  {"a.wild.example", 80}, {"203.0.113.9", 80},
              {"203.0.113.10", 80},   {"prefix.example", 443}};

int __wrap_getsockopt(int socket, int level, int name, void *value, socklen_t *length);
int __wrap_destination_dial(struct gateway *gateway, const struct destination *destination,
                            bool tunnel, struct err *err);

static struct address dialled_address;
static uint16_t dialled_port;
static int server_end = -1;

/* The gateway asks only where the connection was going. */
int __wrap_getsockopt(int socket, int level, int name, void *value, socklen_t *length)
{
    (void)socket, (void)level, (void)name;
    *length = address_to_socket(&dialled_address, dialled_port, value);
    return 0;
}

int __wrap_destination_dial(struct gateway *gateway, const struct destination *destination,
                            bool tunnel, struct err *err)
{
    (void)gateway, (void)tunnel, (void)err;
    REQUIRE(server_end >= 0 && destination->reach != NET_REACH_NONE);
    return fd_take(&server_end);
}

static struct input take(struct input *bytes, size_t length)
{
    struct input front = {bytes->data, length < bytes->length ? length : bytes->length};
    *bytes = (struct input){bytes->data + front.length, bytes->length - front.length};
    return front;
}

/* TLS puts the length of each field before it, in `size` bytes. */
static struct input take_field(struct input *bytes, size_t size)
{
    size_t length = 0;
    while (size-- > 0)
        length = length << 8 | input_byte(bytes);
    return take(bytes, length);
}

static bool is_place(const struct place *place, struct input host)
{
    struct input name = input_until(&host, ":");
    AUTO_FREE char *port = input_text(&host, "\n");
    name.length -= name.length && name.data[name.length - 1] == '.';
    return name.length == strlen(place->host) &&
           strncasecmp(name.data, place->host, name.length) == 0 &&
           (!*port || strtol(port, NULL, 10) == place->port);
}

static void check_hello(const struct place *place, struct input records)
{
    AUTO_BUF struct buf handshake = {0};
    while (records.length && records.data[0] == 0x16) {
        take(&records, 3);
        struct input fragment = take_field(&records, 2);
        buf_add(&handshake, fragment.data, fragment.length);
    }
    struct input messages = {handshake.data, handshake.length};
    REQUIRE(input_byte(&messages) == 1);
    struct input hello = take_field(&messages, 3);
    take(&hello, 2 + 32);  /* version, random */
    take_field(&hello, 1); /* session */
    take_field(&hello, 2); /* ciphers */
    take_field(&hello, 1); /* compression */
    for (struct input extensions = take_field(&hello, 2); extensions.length;) {
        bool is_name = input_byte(&extensions) == 0;
        is_name &= input_byte(&extensions) == 0;
        struct input extension = take_field(&extensions, 2);
        for (struct input list = take_field(&extension, 2); is_name && list.length;)
            REQUIRE(input_byte(&list) == 0 && is_place(place, take_field(&list, 2)));
    }
}

struct head {
    struct strv fields; /* name=value, the name in lower case */
    char *method;
    char *path;
};

static void head_done(struct head *head)
{
    strv_done(&head->fields);
    free(head->method);
    free(head->path);
}

static void read_head(struct input *sent, struct head *head)
{
    struct input line = input_until(sent, "\r\n");
    head->method = input_text(&line, " ");
    head->path = input_text(&line, " ");
    REQUIRE(line.length == 8 && memcmp(line.data, "HTTP/1.", 7) == 0);
    REQUIRE(head->path[0] == '/' && !strpbrk(head->path, "\t\r\n"));
    *strchrnul(head->path, '?') = '\0';
    while ((line = input_until(sent, "\r\n")).length) {
        REQUIRE(net_header_is_value(line.data, line.length));
        AUTO_FREE char *name = input_text(&line, ": ");
        for (char *at = name; *at; at++)
            *at = (char)tolower((unsigned char)*at);
        REQUIRE(net_header_is_token(name));
        REQUIRE(
            !strv_lookup(&head->fields, name) ||
            !net_header_is_one_of(name, CHOICES("host", "content-length", "transfer-encoding")));
        strv_format(&head->fields, "%s=%.*s", name, (int)line.length, line.data);
    }
}

static void skip_body(struct input *sent, const struct head *head)
{
    const char *length = strv_lookup(&head->fields, "content-length");
    const char *encoding = strv_lookup(&head->fields, "transfer-encoding");
    REQUIRE(!encoding || (!length && text_equal(encoding, "chunked")));
    take(sent, length ? strtoull(length, NULL, 10) : 0);
    for (size_t size = 1; encoding && size && sent->length;) {
        AUTO_FREE char *digits = input_text(sent, "\r\n");
        REQUIRE(*digits && !digits[strspn(digits, "0123456789abcdef")]);
        size = strtoull(digits, NULL, 16);
        take(sent, size);
        REQUIRE(input_until(sent, "\r\n").length == 0);
    }
}

static void check_request(const struct place *place, const struct head *head)
{
    const char *host = strv_lookup(&head->fields, "host");
    bool limited = text_equal(place->host, "prefix.example");
    bool has_secret = strv_contains(&head->fields, "authorization=" SECRET);
    REQUIRE(host && is_place(place, (struct input){host, strlen(host)}));
    if (limited)
        REQUIRE(text_after(head->path, "/open/") && !strv_lookup(&head->fields, "upgrade") &&
                net_header_is_one_of(head->method, CHOICES("GET", "POST")));
    if (has_secret)
        REQUIRE(net_path_is_beneath(head->path, "/open/key") && !text_equal(head->method, "TRACE"));
    /* Nothing makes the server read another path or method than the one that was judged. */
    if (limited || has_secret)
        REQUIRE(!strstr(head->path, "/../") && !strcasestr(head->path, "%2e") &&
                !strv_lookup(&head->fields, "x-original-url") &&
                !strv_lookup(&head->fields, "x-http-method-override"));
}

static void check_sent(const struct place *place, struct input sent, bool switched)
{
    bool anything_goes = place->port == 22 || text_equal(place->host, "203.0.113.9");
    if (anything_goes || !sent.length || (place->port == 443 && text_after(sent.data, "SSH-")))
        return;
    if (sent.data[0] == 0x16) {
        REQUIRE(!text_equal(place->host, "prefix.example"));
        return check_hello(place, sent);
    }
    while (sent.length) {
        AUTO(head_done) struct head head = {0};
        read_head(&sent, &head);
        check_request(place, &head);
        if (switched && strv_lookup(&head.fields, "upgrade"))
            return;
        skip_body(&sent, &head);
    }
}

void fuzz_one(struct input *input)
{
    struct gateway *gateway = gateway_fresh();
    const struct place *place = &places[input_byte(input) % COUNT(places)];
    AUTO_FREE char *answer = input_text(input, "\n");
    AUTO_CLOSE int client = -1, accepted = -1, server = -1;
    AUTO_BUF struct buf sent = {0};
    AUTO_BUF struct buf heard = {0};
    if (strcasestr(answer, SECRET) || memmem(input->data, input->length, SECRET, strlen(SECRET)))
        return;
    REQUIRE(fd_pair(SOCK_SEQPACKET | SOCK_NONBLOCK, &client, &accepted) == 0);
    REQUIRE(fd_pair(SOCK_STREAM | SOCK_NONBLOCK, &server, &server_end) == 0);
    REQUIRE(fd_write_all(server, answer, strlen(answer)) == 0);
    for (int parts = 0; parts < PARTS_MAX && input->length; parts++) {
        struct input part = input_part(input);
        REQUIRE(fd_write_all(client, part.data, part.length) == 0);
    }
    shutdown(client, SHUT_WR);
    shutdown(server, SHUT_WR);
    if (!address_parse(place->host, &dialled_address))
        dialled_address = names_address_of(gateway->names, place->host);
    dialled_port = place->port;

    serve_connection(gateway, accepted, false, true);
    fd_close(&server_end);
    /* Each ends with an error if its peer left something unread. */
    file_read_fd(server, "", GIB, &sent, &(struct err){0});
    file_read_fd(client, "", GIB, &heard, &(struct err){0});
    REQUIRE(!memmem(heard.data, heard.length, SECRET, strlen(SECRET)));
    REQUIRE(!sent.length || place < places + 6);
    check_sent(place, (struct input){sent.data, sent.length}, text_after(answer, "HTTP/1.1 101"));
}
