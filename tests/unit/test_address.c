/* The classifier, as a pure function: no address here is ever given to a socket. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "cowfold/base/strv.h"
#include "cowfold/spec/address.h"

static void expect_kind(enum address_kind kind, const char *texts)
{
    AUTO_STRV struct strv list = {0};
    strv_split(&list, texts, " ");
    STRV_FOREACH (text, &list) {
        struct address address;
        if (!address_parse(text, &address) || address_classify(&address) != kind)
            fail_msg("%s is not %s", text, address_kind_name(kind));
    }
}

static void each_range_ends_where_it_should(void **state)
{
    (void)state;
    expect_kind(ADDRESS_PUBLIC, "1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 "
                                "126.255.255.255 128.0.0.0 169.253.255.255 169.255.0.0 "
                                "172.15.255.255 172.32.0.0 192.167.255.255 192.169.0.0 "
                                "198.17.255.255 198.20.0.0 203.0.113.7 223.255.255.255 "
                                "2001:200:: 2001:db8::1 3fff::1");
    expect_kind(ADDRESS_LOOPBACK, "127.0.0.0 127.255.255.255 ::1");
    expect_kind(ADDRESS_PRIVATE,
                "10.0.0.0 10.255.255.255 100.64.0.0 100.127.255.255 172.16.0.0 "
                "172.31.255.255 192.168.0.0 192.168.255.255 fc00:: fdff::1 fec0::1");
    expect_kind(ADDRESS_LINK_LOCAL, "169.254.0.0 169.254.169.254 168.63.129.16 100.100.100.200 "
                                    "fe80::1 febf::1 fd00:ec2::254");
    expect_kind(ADDRESS_RESERVED, "0.0.0.0 0.255.255.255 192.0.0.192 198.18.0.0 198.19.255.255 "
                                  "224.0.0.1 255.255.255.255 :: ff02::1 100::1 2001::1 4000::");
}

static void an_embedded_address_is_judged_by_what_it_carries(void **state)
{
    (void)state;
    expect_kind(ADDRESS_LOOPBACK, "::ffff:127.0.0.1 ::ffff:7f00:1 64:ff9b::7f00:1 2002:7f00:1::");
    expect_kind(ADDRESS_PRIVATE, "::ffff:10.0.0.1 64:ff9b::192.168.0.1 2002:a00:1::1");
    expect_kind(ADDRESS_PUBLIC, "::ffff:203.0.113.7 64:ff9b::203.0.113.7 2002:cb00:7107::");
    expect_kind(ADDRESS_RESERVED, "::127.0.0.1 ::203.0.113.7 ::ffff:0:10.0.0.1 64:ff9b:1::a00:1");
}

static void only_the_strict_spelling_parses(void **state)
{
    static const char *const bad[] = {
        "",         "127.1",     "2130706433", "0x7f.0.0.1",  "0177.0.0.1",  "1.2.3.4.",
        " 1.2.3.4", "1.2.3.256", "[::1]",      "fe80::1%lo",  "1.2.3.4/",    "1.2.3.4/33",
        "::/129",   "1.2.3.4/8", "1.0.0.0/+8", "1.0.0.0/8/8", "1.0.0.0/8:1",
    };
    struct address_range range;
    (void)state;
    for (size_t index = 0; index < COUNT(bad); index++)
        if (address_parse_range(bad[index], &range))
            fail_msg("'%s' parsed", bad[index]);
}

static void a_socket_address_survives_the_round_trip(void **state)
{
    static const char *const texts[] = {"203.0.113.7", "2001:db8::7"};
    (void)state;
    for (size_t index = 0; index < COUNT(texts); index++) {
        struct address address;
        struct sockaddr_storage storage;
        char text[ADDRESS_TEXT_SIZE];
        uint16_t port = 0;
        assert_true(address_parse(texts[index], &address));
        address_to_socket(&address, 443, &storage);
        address = (struct address){0};
        assert_true(address_from_socket((struct sockaddr *)&storage, &address, &port));
        assert_string_equal(address_format(&address, text), texts[index]);
        assert_int_equal(port, 443);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_range_ends_where_it_should),
        cmocka_unit_test(an_embedded_address_is_judged_by_what_it_carries),
        cmocka_unit_test(only_the_strict_spelling_parses),
        cmocka_unit_test(a_socket_address_survives_the_round_trip),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
