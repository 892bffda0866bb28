#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <sys/mman.h>

#include "../../src/project/baseline.h"
#include "cowfold/base/clock.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/text.h"

static void a_file_made_after_the_wait_is_younger(void **state)
{
    (void)state;
    for (int round = 0; round < 10; round++) {
        int64_t time = clock_file_now();
        clock_file_wait_past(time);
        struct stat status;
        AUTO_CLOSE int fd = memfd_create("file", MFD_CLOEXEC);
        assert_return_code(fstat(fd, &status), 0);
        assert_true(clock_file_changed(&status) > time);
    }
}

/* There are enough lookups for the host index to be searched both before and after it is sorted. */
static void an_entry_of_the_baseline_comes_before_the_host_index(void **state)
{
    (void)state;
    AUTO(baseline_done) struct baseline baseline = {0};
    host_index_start(&baseline.host_index, 200);
    for (unsigned i = 1000; i < 2000; i += 2) {
        AUTO_FREE char *path = string_format("dir/%u", i);
        host_index_add(&baseline.host_index, text_hash(TEXT_HASH_START, path), i);
        if (i % 10 == 0)
            baseline_add(&baseline.entries, path,
                         &(struct baseline_entry){.time = 100, .inode = 7});
    }
    for (unsigned i = 1000; i < 2000; i++) {
        AUTO_FREE char *path = string_format("dir/%u", i);
        struct baseline_entry base = baseline_find(&baseline, path);
        assert_int_equal(base.time, i % 10 == 0 ? 100 : 200);
        assert_int_equal(base.inode, i % 10 == 0 ? 7 : i % 2 ? INODE_ABSENT : i);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_file_made_after_the_wait_is_younger),
        cmocka_unit_test(an_entry_of_the_baseline_comes_before_the_host_index),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
