#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "cowfold/base/buf.h"
#include "cowfold/base/glob.h"
#include "cowfold/base/path.h"

static void patterns_match_by_name(void **state)
{
    (void)state;
    static const struct {
        const char *pattern, *path;
        bool matches, covers, may_enter;
    } cases[] = {
        {"*.c", "a.c", true, true, true},
        {"*.c", ".a.c", true, true, true},
        {"*.c", "src/a.c", false, false, false},
        {"**/*.c", "a.c", true, true, true},
        {"**/*.c", "src/deep/a.c", true, true, true},
        {"**/*.c", "src", false, false, true},
        {"./dist/", "dist/a/b", false, true, false},
        {"dist/**", "dist", true, true, true},
        {"dist/**", "distant/a", false, false, false},
        {"a/**/b/c", "a/b/x/b/c", true, true, true},
        {"a/*/c", "a/b", false, false, true},
        {"a/[bc]?", "a/cx", true, true, true},
        {"a\\*", "ab", false, false, false},
    };
    for (size_t i = 0; i < COUNT(cases); i++)
        if (glob_match(cases[i].pattern, cases[i].path) != cases[i].matches ||
            glob_covers(cases[i].pattern, cases[i].path) != cases[i].covers ||
            glob_may_enter(cases[i].pattern, cases[i].path) != cases[i].may_enter)
            fail_msg("'%s' against '%s'", cases[i].pattern, cases[i].path);
}

static void many_wildcards_do_not_explode(void **state)
{
    (void)state;
    AUTO_BUF struct buf pattern = {0};
    AUTO_BUF struct buf path = {0};
    for (int i = 0; i < 200; i++) {
        buf_add_string(&pattern, "**/a/");
        buf_add_string(&path, "a/a/a/");
    }
    buf_add_string(&pattern, "b");
    assert_false(glob_match(pattern.data, path.data));
}

static void paths_are_tidied_and_ordered(void **state)
{
    (void)state;
    AUTO_FREE char *relative = path_tidy("./a//b/../c/");
    AUTO_FREE char *absolute = path_tidy("/../a/.");
    assert_string_equal(relative, "a/c");
    assert_string_equal(absolute, "/a");
    assert_null(path_tidy("a/../.."));
    assert_string_equal(path_within("/a/b", "/a"), "b");
    assert_null(path_within("/ab", "/a"));
    assert_true(path_compare("a", "a/z") < 0 && path_compare("a/z", "a.c") < 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(patterns_match_by_name),
        cmocka_unit_test(many_wildcards_do_not_explode),
        cmocka_unit_test(paths_are_tidied_and_ordered),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
