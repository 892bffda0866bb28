/* Both ends of the network benchmark. A client asks for an upload, a download or one byte, and
 * prints bytes or connections per second.
 *
 *   network_load serve|upload|download|connect ADDRESS PORT */
#include <arpa/inet.h>
#include <err.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define TIMEOUT_SECONDS 5 /* for a sample that takes under one */
#define STREAM_SIZE ((size_t)256 << 20)
#define CONNECTIONS 2000
#define BLOCK_SIZE ((size_t)1 << 18)

static char block[BLOCK_SIZE];

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static bool pour(int peer, size_t length)
{
    for (ssize_t sent; length > 0; length -= (size_t)sent)
        if ((sent = write(peer, block, length < sizeof block ? length : sizeof block)) < 0)
            return false;
    return true;
}

static bool drain(int peer, size_t length)
{
    for (ssize_t got; length > 0; length -= (size_t)got)
        if ((got = read(peer, block, length < sizeof block ? length : sizeof block)) < 1)
            return false;
    return true;
}

static void serve(const struct sockaddr_in *address)
{
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (const struct sockaddr *)address, sizeof *address) < 0 ||
        listen(listener, SOMAXCONN) < 0)
        err(1, "listen");
    pour(STDOUT_FILENO, 1);
    for (int peer; (peer = accept(listener, NULL, NULL)) >= 0; close(peer)) {
        if (!drain(peer, 1))
            continue;
        char wish = block[0];
        if (drain(peer, wish == 'u' ? STREAM_SIZE : 0))
            pour(peer, wish == 'd' ? STREAM_SIZE : 1);
    }
}

static void ask(const struct sockaddr_in *address, char wish)
{
    int peer = socket(AF_INET, SOCK_STREAM, 0);
    if (connect(peer, (const struct sockaddr *)address, sizeof *address) < 0)
        err(1, "connect");
    block[0] = wish;
    if (!pour(peer, wish == 'u' ? 1 + STREAM_SIZE : 1) ||
        !drain(peer, wish == 'd' ? STREAM_SIZE : 1))
        errx(1, "the connection was cut");
    close(peer);
}

int main(int count, char **arguments)
{
    struct sockaddr_in address = {.sin_family = AF_INET};
    if (count != 4 || inet_pton(AF_INET, arguments[2], &address.sin_addr) != 1)
        errx(2, "usage: network_load serve|upload|download|connect ADDRESS PORT");
    address.sin_port = htons((uint16_t)strtoul(arguments[3], NULL, 10));
    signal(SIGPIPE, SIG_IGN);
    if (strcmp(arguments[1], "serve") == 0) {
        serve(&address);
        return 1;
    }
    alarm(TIMEOUT_SECONDS);
    char wish = arguments[1][0];
    double start = now();
    for (int left = wish == 'c' ? CONNECTIONS : 1; left > 0; left--)
        ask(&address, wish);
    printf("%f\n", (double)(wish == 'c' ? CONNECTIONS : STREAM_SIZE) / (now() - start));
    return 0;
}
