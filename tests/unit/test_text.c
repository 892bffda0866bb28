#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <string.h>

#include "cowfold/base/json.h"
#include "cowfold/base/text.h"

#define LENGTH 27 /* three words and a rest */

static void utf8_is_judged_at_every_offset(void **state)
{
    static const char euro[] = {'\xe2', '\x82', '\xac'};
    (void)state;
    for (size_t at = 0; at + sizeof euro <= LENGTH; at++) {
        char text[LENGTH];
        memset(text, 'a', sizeof text);
        memcpy(text + at, euro, sizeof euro);
        assert_true(text_is_utf8(text, sizeof text));
        assert_false(text_is_utf8(text, at + sizeof euro - 1));
        text[at] = 'a';
        assert_false(text_is_utf8(text, sizeof text));
    }
}

static void bytes_are_escaped_between_plain_runs(void **state)
{
    static const char bytes[] = "a \"b\\~\x7f\x1f\n\0c\xc3\xa9z\xffy";
    AUTO_JSON cJSON *list = json_array();
    (void)state;
    json_add_bytes(list, NULL, bytes, sizeof bytes - 1);
    assert_string_equal(list->child->valuestring,
                        "\"a \\\"b\\\\~\x7f\\u001f\\n\\u0000c\xc3\xa9z\xef\xbf\xbdy\"");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(utf8_is_judged_at_every_offset),
        cmocka_unit_test(bytes_are_escaped_between_plain_runs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
