/* Reading git's index without git. The integration tests give it those that git writes. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <string.h>

#include "cowfold/git/git_index.h"

#define FIRST_ENTRY 12
#define MODE_AT 24
#define FLAGS_AT 60

static void add_zeros(struct buf *index, size_t count)
{
    while (count-- > 0)
        buf_add_char(index, 0);
}

static struct buf make_index(char version)
{
    static const char *const names[] = {"a/.env", "a/b", "keys/k"};
    static const char kept[] = {0, 2, 0}, dropped[] = {0, 4, 3};
    struct buf index = {0};
    buf_add(&index, (char[]){'D', 'I', 'R', 'C', 0, 0, 0, version, 0, 0, 0, 3}, FIRST_ENTRY);
    for (size_t i = 0; i < COUNT(names); i++) {
        add_zeros(&index, FLAGS_AT + 1);
        buf_add_char(&index, (char)strlen(names[i]));
        if (version == 4)
            buf_add_char(&index, dropped[i]);
        buf_add_string(&index, names[i] + (version == 4 ? kept[i] : 0));
        add_zeros(&index, version == 4 ? 1 : 8 - (index.length - FIRST_ENTRY) % 8);
    }
    buf_add(&index, "TREE\0\0\0\1x", 9);
    add_zeros(&index, 20);
    return index;
}

/* The copy has no byte to spare, so that a sanitizer sees any read past its end. */
static char *find(const struct buf *index, size_t size)
{
    AUTO_STRV struct strv paths = {0};
    AUTO_STRV struct strv found = {0};
    AUTO_FREE char *exact = memcpy(memory_new(size), index->data, size);
    STRV_ADD(&paths, ".env", "a/b", "key", "keys");
    return git_index_find(exact, size, &paths, &found) < 0 ? string_copy("?")
                                                           : strv_join(&found, " ");
}

static void what_is_staged_is_found_and_damage_is_left_to_git(void **state)
{
    (void)state;
    for (char version = 2; version <= 4; version++) {
        AUTO_BUF struct buf index = make_index(version);
        AUTO_FREE char *found = find(&index, index.length);
        assert_string_equal(found, "a/b keys");
        for (size_t at = 0; at < index.length; at++) {
            AUTO_FREE char *cut = find(&index, at + 1);
            assert_true(strcmp(cut, "?") == 0 || strcmp(cut, found) == 0);
            for (int bit = 0; bit < 16; bit++) {
                index.data[at] = (char)(index.data[at] ^ 1 << bit / 2);
                assert_int_not_equal(git_index_compare(&index, &index), 0);
                AUTO_FREE char *any = find(&index, index.length);
                assert_non_null(any);
            }
        }
        index.data[index.length - 29] = 'l';
        AUTO_FREE char *split = find(&index, index.length);
        assert_string_equal(split, "?");
    }
}

static void only_a_refresh_leaves_it_the_same(void **state)
{
    (void)state;
    AUTO_BUF struct buf other = make_index(4);
    for (size_t at = 0; at < FLAGS_AT; at++) {
        AUTO_BUF struct buf index = make_index(2);
        bool is_status = at < MODE_AT || (at >= MODE_AT + 4 && at < MODE_AT + 16);
        index.data[FIRST_ENTRY + at] = 1;
        assert_int_equal(git_index_compare(&index, &other), is_status);
    }
    AUTO_BUF struct buf unmerged = make_index(2);
    unmerged.data[FIRST_ENTRY + FLAGS_AT] = 0x10;
    assert_int_equal(git_index_compare(&unmerged, &other), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_is_staged_is_found_and_damage_is_left_to_git),
        cmocka_unit_test(only_a_refresh_leaves_it_the_same),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
