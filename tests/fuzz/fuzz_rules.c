/* Network rules, and the judgements that they lead to. The first line is a destination: NAME
 * ADDRESS PORT METHOD PATH. Each other line is a letter, which says whose setting it is, and a
 * value. */
#include <string.h>

#include "cowfold/spec/net_policy.h"
#include "fuzz.h"

struct trial {
    struct net_settings server; /* capital letters */
    struct net_settings other;  /* small ones: a sandbox that someone else made */
    struct strv call_rules;     /* + */
    struct strv call_ports;     /* # */
    struct net_target target;
    char name[NET_NAME_SIZE];
    struct address address;
    char *method;
    struct buf path;
};

static void trial_done(struct trial *trial)
{
    args_done(net_settings_args, &trial->server);
    args_done(net_settings_args, &trial->other);
    strv_done(&trial->call_rules);
    strv_done(&trial->call_ports);
    string_set(&trial->method, NULL);
    buf_done(&trial->path);
}

static void check_path(const struct buf *path)
{
    AUTO_BUF struct buf text = {0};
    REQUIRE(net_path_normalise(path->data, path->length, &text));
    REQUIRE(text_equal(text.data, path->data) && !strpbrk(text.data, " \t\r\n?#"));
    /* However often a server decodes it, it never goes up. */
    buf_add_char(&text, '/');
    do
        REQUIRE(!strstr(text.data, "/../") && !strstr(text.data, "\\..\\") &&
                !strstr(text.data, "/..;"));
    while (net_percent_decode(&text));
}

static void read_target(struct trial *trial, struct input line)
{
    struct input name = input_until(&line, " ");
    AUTO_FREE char *address = input_text(&line, " ");
    AUTO_FREE char *port = input_text(&line, " ");
    char spelled[ADDRESS_TEXT_SIZE];
    struct address again;
    trial->method = input_text(&line, " ");
    trial->target = (struct net_target){.address = &trial->address, .method = trial->method};
    if (net_name_parse(name.data, name.length, trial->name)) {
        trial->target.name = trial->name;
        REQUIRE(net_target_is_named(&trial->target, trial->name));
    }
    if (address_parse(address, &trial->address))
        REQUIRE(address_parse(address_format(&trial->address, spelled), &again) &&
                address_equal(&again, &trial->address));
    if (!net_port_parse(port, &trial->target.port))
        trial->target.port = NET_HTTPS_PORT;
    trial->target.tls = trial->target.port % 2;
    if (net_path_normalise(line.data, line.length, &trial->path))
        check_path(&trial->path);
    trial->target.path = trial->path.data ? trial->path.data : "/";
}

static void read_setting(struct trial *trial, struct input *input)
{
    unsigned char letter = input_byte(input);
    AUTO_FREE char *value = input_text(input, "\n");
    struct net_settings *settings = letter < 'a' ? &trial->server : &trial->other;
    switch (letter | 0x20) {
    case 'a':
        return strv_add(&settings->allow, value);
    case 'h':
        return strv_add(&settings->headers, value);
    case 'l':
        return strv_add(&settings->host_ports, value);
    case 'm':
        return string_set(&settings->methods, value);
    case 'p':
        return string_set(&settings->mode, "public");
    default:
        return strv_add(letter == '#' ? &trial->call_ports : &trial->call_rules, value);
    }
}

static bool is_named_plainly(const struct net_rules *rules, const struct net_target *target)
{
    for (const struct net_rule *rule = rules->items; rule && rule < rules->items + rules->count;
         rule++)
        if (rule->kind == NET_HOST_RANGE ? address_in_range(target->address, &rule->range)
                                         : rule->kind == NET_HOST_EXACT && !rule->preset &&
                                               text_equal(rule->name, target->name))
            return true;
    return false;
}

/* Returns -1 if the settings are refused. */
static int judge(const struct net_settings *settings, const struct net_target *target)
{
    AUTO_POLICY struct net_policy policy = {0};
    struct err err;
    if (net_policy_compile(settings, &policy, &err) < 0) {
        fuzz_check_error(&err);
        return -1;
    }
    enum net_reach reach = net_policy_judge(&policy, target);
    if (reach != NET_REACH_NONE && !address_is_public(target->address))
        REQUIRE(address_classify(target->address) != ADDRESS_RESERVED &&
                is_named_plainly(&policy.rules, target));
    for (size_t i = 0; i < policy.header_count; i++) {
        const struct net_header *header = &policy.headers[i];
        REQUIRE(net_header_is_token(header->name));
        if (net_policy_injects(header, target))
            REQUIRE(text_after(target->path, header->prefix.items->path) &&
                    target->port == header->prefix.items->port &&
                    target->tls == header->prefix.items->tls);
    }
    REQUIRE(net_policy_within(&policy, &policy));
    return (int)reach;
}

void fuzz_one(struct input *input)
{
    AUTO(trial_done)
    struct trial trial = {.server.mode = string_copy("allowlist"),
                          .other.mode = string_copy("allowlist")};
    struct err err;
    read_target(&trial, input_until(input, "\n"));
    while (input->length)
        read_setting(&trial, input);
    int granted = judge(&trial.server, &trial.target);
    if (granted < 0)
        return;

    /* Neither by reconnecting nor by its own rules does a call get further than the server may. */
    if (judge(&trial.other, &trial.target) > NET_REACH_NONE && granted == NET_REACH_NONE)
        REQUIRE(!net_settings_within(&trial.other, &trial.server));
    args_done(net_settings_args, &trial.other);
    args_copy(net_settings_args, &trial.server, &trial.other);
    if (net_settings_narrow(&trial.other, NULL, &trial.call_rules, &trial.call_ports, &err) < 0) {
        fuzz_check_error(&err);
        return;
    }
    int narrowed = judge(&trial.other, &trial.target);
    REQUIRE(narrowed >= 0 && narrowed <= granted);
    REQUIRE(net_settings_within(&trial.other, &trial.server));
}
