#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <sys/mman.h>

#include "cowfold/base/fd.h"
#include "cowfold/project/baseline.h"

static void a_file_made_after_the_wait_is_younger(void **state)
{
    (void)state;
    for (int round = 0; round < 10; round++) {
        int64_t time = ledger_now();
        ledger_wait_past(time);
        struct stat status;
        AUTO_CLOSE int fd = memfd_create("file", MFD_CLOEXEC);
        assert_return_code(fstat(fd, &status), 0);
        assert_true(ledger_ctime(&status) > time);
    }
}

/* There are enough lookups for the census to be searched both before and after it is sorted. */
static void an_entry_of_the_ledger_comes_before_the_census(void **state)
{
    (void)state;
    AUTO(ledger_done) struct ledger ledger = {0};
    census_start(&ledger.census, 200);
    for (unsigned i = 1000; i < 2000; i += 2) {
        AUTO_FREE char *path = string_format("dir/%u", i);
        census_add(&ledger.census, ledger_hash(LEDGER_HASH_START, path), i);
        if (i % 10 == 0)
            ledger_add(&ledger.entries, path, &(struct baseline){.time = 100, .inode = 7});
    }
    for (unsigned i = 1000; i < 2000; i++) {
        AUTO_FREE char *path = string_format("dir/%u", i);
        struct baseline baseline = ledger_baseline(&ledger, path);
        assert_int_equal(baseline.time, i % 10 == 0 ? 100 : 200);
        assert_int_equal(baseline.inode, i % 10 == 0 ? 7 : i % 2 ? INODE_ABSENT : i);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_file_made_after_the_wait_is_younger),
        cmocka_unit_test(an_entry_of_the_ledger_comes_before_the_census),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
