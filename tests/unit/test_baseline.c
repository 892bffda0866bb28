#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "../../src/project/baseline.h"
#include "cowfold/base/clock.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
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

static void store_and_read(struct host_index *index, struct baseline *baseline)
{
    struct err err;
    char top[] = "/tmp/cowfold-baseline-XXXXXX";
    assert_non_null(mkdtemp(top));
    AUTO_FREE char *path = string_format("%s/index", top);
    assert_return_code(host_index_write(index, AT_FDCWD, path, false, &err), 0);
    assert_return_code(baseline_read(baseline, AT_FDCWD, path, NULL, &err), 0);
    assert_return_code(file_remove_tree(AT_FDCWD, top, &err), 0);
    buf_done(&index->items);
}

/* There are enough lookups for a plain list to be searched both before and after it is arranged. */
static void check_lookups(bool arranged)
{
    AUTO(baseline_done) struct baseline baseline = {0};
    struct host_index index = {0};
    host_index_start(&index, 200);
    for (unsigned i = 1000; i < 2000; i += 2) {
        AUTO_FREE char *path = string_format("dir/%u", i);
        host_index_add(&index, text_hash(TEXT_HASH_START, path), i);
        if (i % 10 == 0)
            baseline_add(&baseline.entries, path,
                         &(struct baseline_entry){.time = 100, .inode = 7});
    }
    if (arranged)
        host_index_arrange(&index);
    const struct baseline_entry amended = {.time = 300, .inode = 9};
    /* The first is for another host index, and the second for a path that has an entry. */
    baseline_amend(&baseline, "dir/1002", &amended, &baseline.amendments);
    store_and_read(&index, &baseline);
    baseline_amend(&baseline, "dir/1010", &amended, &baseline.amendments);
    baseline_amend(&baseline, "new", &(struct baseline_entry){0}, &baseline.amendments);
    baseline_amend(&baseline, "new", &amended, &baseline.amendments);
    for (unsigned i = 1000; i < 2000; i++) {
        AUTO_FREE char *path = string_format("dir/%u", i);
        struct baseline_entry base = baseline_find(&baseline, path);
        assert_int_equal(base.time, i % 10 == 0 ? 100 : 200);
        assert_int_equal(base.inode, i % 10 == 0 ? 7 : i % 2 ? INODE_ABSENT : i);
    }
    assert_int_equal(baseline_find(&baseline, "new").inode, 9);
}

static void an_entry_of_the_baseline_comes_before_the_host_index(void **state)
{
    (void)state;
    check_lookups(false);
    check_lookups(true);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_file_made_after_the_wait_is_younger),
        cmocka_unit_test(an_entry_of_the_baseline_comes_before_the_host_index),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
