/* References, platforms and the policy for tool calls, as pure functions. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "cowfold/spec/platform.h"
#include "cowfold/spec/reference.h"

#define DIGEST "sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"

enum verdict {
    REFUSED,
    STORED_ONLY,
    PULLED,
};

static void names_normalise_as_dockers_do(void **state)
{
    static const char *const cases[][2] = {
        {"python", "docker.io/library/python:latest"},
        {"python:3.12-slim", "docker.io/library/python:3.12-slim"},
        {"org/tool", "docker.io/org/tool:latest"},
        {"index.docker.io/python", "docker.io/library/python:latest"},
        {"docker://GHCR.io/a/b__c/d--e.f:V_1", "ghcr.io/a/b__c/d--e.f:V_1"},
        {"localhost/a", "localhost/a:latest"},
        {"localhost:5000", "docker.io/library/localhost:5000"},
        {"a.b", "docker.io/library/a.b:latest"},
        {"box:5000/a", "box:5000/a:latest"},
        {"[::1]:5000/a:1", "[::1]:5000/a:1"},
        {"a:1@" DIGEST, "docker.io/library/a@" DIGEST},
    };
    (void)state;
    for (size_t i = 0; i < COUNT(cases); i++) {
        AUTO_REFERENCE struct reference reference = {0};
        assert_int_equal(reference_parse(cases[i][0], &reference, &(struct err){0}), 0);
        assert_string_equal(reference.name, cases[i][1]);
    }
}

static void malformed_references_are_refused(void **state)
{
    AUTO_STRV struct strv cases = {0};
    (void)state;
    strv_split(&cases,
               "Python a: a:-1 a/ /a a//b a/../b a..b a___b -a a- a?b a#b a%2f a\nb a@sha256:1 a@ "
               "a.b:0/c a.b:65536/c a.b:x/c -a.b/c a_b.c/d [::1/a [zz]/a u:p@a.b/c http://a.b/c",
               " ");
    strv_add(&cases, "");
    strv_format(&cases, "%0256d", 0);
    strv_format(&cases, "a:%0129d", 0);
    STRV_FOREACH (text, &cases) {
        AUTO_REFERENCE struct reference reference = {0};
        if (reference_parse(text, &reference, &(struct err){0}) == 0)
            fail_msg("'%s' is taken for %s", text, reference.name);
    }
}

static void expect(const char *prefixes, bool is_public, enum verdict wanted, const char *images)
{
    AUTO_STRV struct strv allowed = {0};
    AUTO_STRV struct strv list = {0};
    strv_split(&allowed, prefixes, " ");
    strv_split(&list, images, " ");
    assert_int_equal(reference_check_prefixes(&allowed, &(struct err){0}), 0);
    STRV_FOREACH (image, &list) {
        bool may_pull = true;
        int result = reference_check_call(image, &allowed, is_public, &may_pull, &(struct err){0});
        if ((result < 0 ? REFUSED : may_pull ? PULLED : STORED_ONLY) != wanted)
            fail_msg("'%s' under '%s' is judged wrongly", image, prefixes);
    }
}

static void prefixes_match_whole_components(void **state)
{
    (void)state;
    expect("python host snapshot:", false, PULLED, "python python:3 docker.io/library/python");
    expect("python", true, REFUSED, "python3 python/x evil.io/library/python node oci:python");
    expect("node:20", true, PULLED, "node:20 index.docker.io/library/node:20");
    expect("node:20", true, REFUSED, "node node:20-alpine node:20@" DIGEST);
    expect("ghcr.io/org", true, PULLED, "ghcr.io/org ghcr.io/org/a/b:1");
    expect("ghcr.io/org", true, REFUSED, "ghcr.io/organ/a ghcr.io/org/../x ghcr.io:1/org/a");
    expect("ghcr.io localhost:5000 box:1/", true, PULLED, "ghcr.io/a localhost:5000/a box:1/a");
    expect("ghcr.io localhost", true, REFUSED, "ghcr.io.evil.io/a ghcr.io localhost:5000/a");
    expect("org/ docker.io/team", true, PULLED, "org/a team/a");
    expect("org/", true, REFUSED, "org organ/a");
    expect("docker.io/library", true, PULLED, "python");
    /* An id would reach any stored image. */
    expect("docker.io", true, REFUSED, "0123456789ab sha256:01");
}

static void without_prefixes_only_public_registries_are_pulled(void **state)
{
    (void)state;
    expect("", true, PULLED, "python ghcr.io/a/b 203.0.113.9:5000/a [2001:db8::1]/a");
    expect("", false, STORED_ONLY, "python ghcr.io/a/b");
    expect("", true, STORED_ONLY,
           "localhost/a box:5000/a 127.0.0.1/a 127.1/a 0x7f.0x1/a 10.0.0.1/a 169.254.0.9/a [::1]/a "
           "[::ffff:10.0.0.1]/a a.local/a a.INTERNAL:1/a a.localhost/a 0123456789ab");
    assert_false(reference_looks_public("a.internal."));
    expect("", true, REFUSED, "oci:/a oci-archive:a docker-archive:a Bad");
}

static void bad_prefixes_are_refused(void **state)
{
    static const char *const cases[] = {"", "oci:/a", "Python", "a/*", "https://ghcr.io"};
    (void)state;
    for (size_t i = 0; i < COUNT(cases); i++) {
        AUTO_STRV struct strv allowed = {0};
        strv_add(&allowed, cases[i]);
        assert_int_equal(reference_check_prefixes(&allowed, &(struct err){0}), -1);
    }
}

static void a_platform_takes_its_own_variant_or_an_earlier_one(void **state)
{
    AUTO_FREE char *arm64 = platform_make("linux", "arm64", "v8");
    (void)state;
    assert_string_equal(arm64, "linux/arm64");
    assert_true(platform_fit("linux/arm/v7", "linux/arm/v7") >
                platform_fit("linux/arm/v7", "linux/arm/v6"));
    assert_true(platform_fit("linux/amd64/v3", "linux/amd64"));
    assert_false(platform_fit("linux/amd64", "linux/amd64/v3"));
    assert_false(platform_fit("linux/arm/v7", "linux/arm64"));
    assert_false(platform_fit("linux/amd64", "windows/amd64"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_normalise_as_dockers_do),
        cmocka_unit_test(malformed_references_are_refused),
        cmocka_unit_test(prefixes_match_whole_components),
        cmocka_unit_test(without_prefixes_only_public_registries_are_pulled),
        cmocka_unit_test(bad_prefixes_are_refused),
        cmocka_unit_test(a_platform_takes_its_own_variant_or_an_earlier_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
