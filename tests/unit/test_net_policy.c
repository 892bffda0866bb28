/* Rules and the policy, as pure functions: no address here is ever given to a socket. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "cowfold/base/text.h"
#include "cowfold/spec/net_policy.h"

#define AUTO_SETTINGS AUTO(release)

static void release(struct net_settings *settings)
{
    args_done(net_settings_args, settings);
}

static struct net_settings operator_settings(const char *mode, const char *rules)
{
    struct net_settings settings = {.mode = string_copy(mode)};
    strv_split(&settings.allow, rules, " ");
    return settings;
}

static bool narrow(struct net_settings *settings, const char *rules)
{
    AUTO_STRV struct strv allow = {0};
    strv_split(&allow, rules, " ");
    return net_settings_narrow(settings, NULL, &allow, &(struct strv){0}, &(struct err){0}) == 0;
}

static enum net_reach judge(const struct net_settings *settings, const struct net_target *target)
{
    AUTO_POLICY struct net_policy policy = {0};
    assert_int_equal(net_policy_compile(settings, &policy, &(struct err){0}), 0);
    return net_policy_judge(&policy, target);
}

static void only_a_plain_intent_leads_inward(void **state)
{
    static const struct {
        const char *mode, *rules, *name, *address;
        bool reached;
    } cases[] = {
        {"public", "", "a.test", "203.0.113.7", true},
        {"public", "", "a.test", "10.0.0.1", false},
        {"public", "", NULL, "192.168.1.1", false},
        {"public", "", NULL, "100.64.0.1", false},
        {"public", "", NULL, "169.254.169.254", false},
        {"public", "", "a.test", "::ffff:169.254.169.254", false},
        {"public", "", "a.test", "64:ff9b::10.0.0.1", false},
        {"public", "10.0.0.0/8", "a.test", "10.0.0.1", true},
        {"allowlist", "a.test", "a.test", "10.0.0.1", true},
        {"allowlist", "a.test", "a.test", "169.254.169.254", false},
        {"allowlist", "a.test", "a.test", "0.0.0.0", false},
        {"allowlist", "*.test", "a.test", "10.0.0.1", false},
        {"allowlist", "@npm", "registry.npmjs.org", "fd00::1", false},
        {"allowlist", "0.0.0.0/0", NULL, "203.0.113.7", true},
        {"allowlist", "::/0", NULL, "203.0.113.7", false},
        {"allowlist", "0.0.0.0/0 ::/0", NULL, "10.0.0.1", false},
        {"allowlist", "0.0.0.0/0 *.test", "a.test", "127.0.0.1", false},
        {"allowlist", "100.64.0.0/10", NULL, "100.100.100.200", false},
        {"allowlist", "169.254.0.0/16", NULL, "169.254.169.254", false},
        {"allowlist", "169.254.169.254:80", NULL, "169.254.169.254", true},
        {"allowlist", "10.0.0.0/8:443", NULL, "10.0.0.1", false},
    };
    (void)state;
    for (size_t i = 0; i < COUNT(cases); i++) {
        AUTO_SETTINGS struct net_settings settings =
            operator_settings(cases[i].mode, cases[i].rules);
        struct address address;
        assert_true(address_parse(cases[i].address, &address));
        struct net_target target = {.name = cases[i].name, .port = 80, .address = &address};
        if ((judge(&settings, &target) != NET_REACH_NONE) != cases[i].reached)
            fail_msg("%s with '%s' is wrong about %s", cases[i].mode, cases[i].rules,
                     cases[i].address);
    }
}

static void malformed_rules_are_refused(void **state)
{
    AUTO_STRV struct strv texts = {0};
    strv_split(&texts,
               ". a..test .a.test a.test.. *.* a.*.test *a.test *. a.test: a.test:0 a.test:65536 "
               "a.test:+80 a.test:80:80 [a.test] [1.2.3.4] [::2 [] ] :80 1.2.3 0x7f.1 a.0x1 "
               "2130706433 010.0.0.1 10.0.0.1/8 127.0.0.1 [::1]:80 a.localhost b\xc3\xa4r.test "
               "ftp://a.test/ http:// http:///a http://a.test/?q http://a.test/* "
               "http://a.test/a/..%2fb http://me@a.test/ http://a.test\\b.test/ @ @npm:80",
               " ");
    (void)state;
    STRV_FOREACH (text, &texts) {
        AUTO_RULES struct net_rules rules = {0};
        if (net_rules_add(&rules, text, &(struct err){0}) == 0)
            fail_msg("'%s' was accepted", text);
    }
}

#define PICK(seed, array) ((array)[(size_t)rand_r(seed) % COUNT(array)])

static const char *const some_rules[] = {
    "a.test",
    "a.test:22",
    "*.test",
    "*.a.test",
    "b.a.test:443",
    "10.0.0.0/8",
    "10.0.0.1:80",
    "0.0.0.0/0",
    "203.0.113.0/24",
    "http://a.test/in",
    "@npm",
    "http://*.test/",
    "https://a.test/in",
    "registry.npmjs.org",
};

static struct net_target some_target(unsigned *seed, struct address *address)
{
    static const char *const names[] = {NULL, "a.test", "b.a.test", "registry.npmjs.org"};
    static const char *const addresses[] = {"203.0.113.7", "10.0.0.1", "169.254.169.254"};
    static const char *const paths[] = {"/", "/in", "/in/a", "/inn"};
    static const uint16_t ports[] = {22, 80, 443};
    address_parse(PICK(seed, addresses), address);
    struct net_target target = {.address = address, .method = "GET"};
    target.name = PICK(seed, names);
    target.port = PICK(seed, ports);
    target.path = PICK(seed, paths);
    target.tls = rand_r(seed) % 2;
    return target;
}

static struct net_settings some_settings(unsigned *seed)
{
    struct net_settings settings = operator_settings(rand_r(seed) % 3 ? "allowlist" : "public", "");
    for (int count = rand_r(seed) % 4; count > 0; count--)
        strv_add(&settings.allow, PICK(seed, some_rules));
    return settings;
}

static void expect_no_wider(unsigned *seed, const struct net_settings *inner,
                            const struct net_settings *outer)
{
    for (int round = 0; round < 100; round++) {
        struct address address;
        struct net_target target = some_target(seed, &address);
        assert_true(judge(inner, &target) <= judge(outer, &target));
    }
}

static void neither_narrowing_nor_fitting_a_policy_ever_widens_it(void **state)
{
    unsigned seed = 4;
    int narrowed = 0;
    int fitted = 0;
    (void)state;
    for (int round = 0; round < 1000; round++) {
        AUTO_SETTINGS struct net_settings policy = some_settings(&seed);
        AUTO_SETTINGS struct net_settings other = some_settings(&seed);
        AUTO_SETTINGS struct net_settings call = {0};
        args_copy(net_settings_args, &policy, &call);
        if (narrow(&call, PICK(&seed, some_rules))) {
            narrowed++;
            assert_true(net_settings_within(&call, &policy));
            expect_no_wider(&seed, &call, &policy);
        }
        if (net_settings_within(&call, &other)) {
            fitted++;
            expect_no_wider(&seed, &call, &other);
        }
    }
    assert_true(narrowed > 100 && fitted > 100);
}

static void a_normal_path_is_a_fixed_point_with_no_way_up(void **state)
{
    static const char *const pieces[] = {"/",   "/",  "a", ".",  "..",     "%2e", "%2F",
                                         "%25", "\\", ";", "2e", "%c0%ae", "%"};
    unsigned seed = 4;
    int accepted = 0;
    (void)state;
    for (int round = 0; round < 50000; round++) {
        AUTO_BUF struct buf path = {0};
        AUTO_BUF struct buf once = {0};
        AUTO_BUF struct buf twice = {0};
        buf_add_char(&path, '/');
        for (int count = rand_r(&seed) % 8; count > 0; count--)
            buf_add_string(&path, PICK(&seed, pieces));
        if (!net_path_normalise(path.data, path.length, &once))
            continue;
        accepted++;
        assert_true(net_path_normalise(once.data, once.length, &twice));
        assert_string_equal(once.data, twice.data);
        while (net_percent_decode(&twice))
            continue;
        AUTO_STRV struct strv segments = {0};
        strv_split(&segments, twice.data, "/\\");
        assert_false(strv_contains(&segments, ".."));
    }
    assert_true(accepted > 10000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_a_plain_intent_leads_inward),
        cmocka_unit_test(malformed_rules_are_refused),
        cmocka_unit_test(neither_narrowing_nor_fitting_a_policy_ever_widens_it),
        cmocka_unit_test(a_normal_path_is_a_fixed_point_with_no_way_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
