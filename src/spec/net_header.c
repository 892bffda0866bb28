#include "cowfold/spec/net_header.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "cowfold/spec/args.h"

#define BLANKS " \t\r\n"

bool net_header_is_token(const char *text)
{
    for (const char *at = text; *at; at++)
        if (!isalnum((unsigned char)*at) && !strchr("!#$%&'*+-.^_`|~", *at))
            return false;
    return *text != '\0';
}

bool net_header_is_value(const char *text, size_t length)
{
    for (size_t i = 0; i < length; i++)
        if (iscntrl((unsigned char)text[i]) && text[i] != '\t')
            return false;
    return true;
}

bool net_header_is_one_of(const char *name, const char *const *names)
{
    while (*names && strcasecmp(name, *names) != 0)
        names++;
    return *names != NULL;
}

void net_header_done(struct net_header *header)
{
    net_rules_done(&header->prefix);
    free(header->label);
    free(header->value);
    *header = (struct net_header){0};
}

char *net_header_trim(const char *text)
{
    text += strspn(text, BLANKS);
    size_t length = strlen(text);
    while (length && strchr(BLANKS, text[length - 1]))
        length--;
    return string_copy_n(text, length);
}

int net_header_parse(const char *text, struct net_header *header, struct err *err)
{
    text += strspn(text, BLANKS);
    const char *gap = text + strcspn(text, BLANKS);
    const char *colon = strchrnul(gap, ':');
    AUTO_FREE char *prefix = string_copy_n(text, (size_t)(gap - text));
    AUTO_FREE char *padded_name = string_copy_n(gap, (size_t)(colon - gap));
    AUTO_FREE char *name = net_header_trim(padded_name);
    if (!strstr(prefix, "://") || !*colon || !net_header_is_token(name))
        return err_set(err, ERR_ARGUMENT, NET_HEADER_FORM,
                       "an --inject-header is not a URL prefix, a space, a name, a colon and a "
                       "value");
    if (net_header_is_one_of(
            name, CHOICES("Host", "Content-Length", "Transfer-Encoding", "Connection", "Upgrade")))
        return err_set(err, ERR_ARGUMENT, "Inject a header such as Authorization.",
                       "--inject-header cannot set %s, which frames the request", name);
    if (net_rules_add(&header->prefix, prefix, err) < 0)
        return err_prefix(err, "--inject-header");
    header->label = string_format("%s %s", prefix, name);
    header->name = header->label + strlen(prefix) + 1;
    header->value = net_header_trim(colon + 1);
    return 0;
}
