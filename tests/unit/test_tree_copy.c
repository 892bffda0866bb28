#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/path.h"
#include "cowfold/layer/tree_copy.h"
#include "cowfold/layer/tree_diff.h"

#define DEPTH 1100 /* more than PATH_MAX in names, and than the usual limit on descriptors */

struct scratch {
    char path[64];
    int dir;
    int source;
};

static int make_dir(int parent, const char *name)
{
    assert_return_code(mkdirat(parent, name, 0755), 0);
    return openat(parent, name, O_RDONLY | O_CLOEXEC);
}

static void make_file(int dir, const char *path)
{
    assert_return_code(file_replace(dir, path, "text", 4, false, &(struct err){0}), 0);
}

static struct stat status_of(int dir, const char *path)
{
    struct stat status;
    assert_return_code(path_status(dir, path, &status), 0);
    return status;
}

static int set_up(void **state)
{
    struct scratch *scratch = *state = memory_new(sizeof *scratch);
    *scratch = (struct scratch){.path = "/var/tmp/cowfold-unit-XXXXXX"};
    scratch->dir = mkdtemp(scratch->path) ? open(scratch->path, O_RDONLY | O_CLOEXEC) : -1;
    scratch->source = make_dir(scratch->dir, "source");
    return 0;
}

static int tear_down(void **state)
{
    AUTO_FREE struct scratch *scratch = *state;
    fd_close(&scratch->source);
    fd_close(&scratch->dir);
    return file_remove_tree(AT_FDCWD, scratch->path, &(struct err){0});
}

static int copy(const struct scratch *scratch)
{
    struct err err;
    if (tree_copy(scratch->source, scratch->dir, "copy", NULL, &err) < 0)
        fail_msg("%s", err.cause);
    return openat(scratch->dir, "copy", O_RDONLY | O_CLOEXEC);
}

static void a_copy_keeps_owners_modes_times_and_links(void **state)
{
    const struct scratch *scratch = *state;
    int source = scratch->source;
    AUTO_CLOSE int dir = make_dir(source, "dir");
    make_file(dir, "file");
    assert_return_code(fchownat(dir, "file", geteuid() ? geteuid() : 5, (gid_t)-1, 0), 0);
    assert_return_code(fchmodat(dir, "file", 04750, 0), 0);
    assert_return_code(linkat(dir, "file", source, "twin", 0), 0);
    assert_return_code(symlinkat("/", source, "link"), 0);
    assert_return_code(mkfifoat(source, "fifo", 0640), 0);
    assert_return_code(futimens(dir, (struct timespec[]){{1, 2}, {3, 4}}), 0);

    AUTO_CLOSE int made = copy(scratch);
    static const char *const paths[] = {"dir", "dir/file", "twin", "link", "fifo"};
    for (size_t i = 0; i < COUNT(paths); i++) {
        struct tree_node old = {.status = status_of(source, paths[i]), .layer = source};
        struct tree_node new = {.status = status_of(made, paths[i]), .layer = made};
        assert_true(tree_node_same(&old, &new, paths[i]));
        assert_int_equal(old.status.st_uid, new.status.st_uid);
        assert_int_equal(old.status.st_nlink, new.status.st_nlink);
        assert_memory_equal(&old.status.st_mtim, &new.status.st_mtim, sizeof(struct timespec));
    }
    assert_int_equal(status_of(made, "twin").st_ino, status_of(made, "dir/file").st_ino);
}

static void depth_has_no_limit(void **state)
{
    const struct scratch *scratch = *state;
    AUTO_CLOSE int here = dup(scratch->source);
    for (int i = 0; i < DEPTH; i++) {
        AUTO_CLOSE int above = here;
        here = make_dir(above, "deeper");
    }
    make_file(here, "file");
    AUTO_CLOSE int there = copy(scratch);
    for (int i = 0; i < DEPTH; i++) {
        AUTO_CLOSE int above = there;
        there = openat(above, "deeper", O_RDONLY | O_CLOEXEC);
    }
    assert_int_equal(status_of(there, "file").st_size, 4);
}

static int note(const struct tree_entry *entry, void *context, struct err *err)
{
    (void)err;
    buf_format(context, "%s%s%s ", entry->before.status.st_mode ? "-" : "",
               entry->after.status.st_mode ? "+" : "", entry->path);
    return 0;
}

static void a_copied_layer_removes_and_hides_what_its_original_does(void **state)
{
    const struct scratch *scratch = *state;
    AUTO_CLOSE int lower = make_dir(scratch->dir, "lower");
    AUTO_CLOSE int top = make_dir(scratch->dir, "top");
    AUTO_CLOSE int lower_dir = make_dir(lower, "dir");
    AUTO_CLOSE int opaque = make_dir(scratch->source, "dir");
    AUTO_CLOSE int top_dir = make_dir(top, "dir");
    make_file(lower, "gone");
    make_file(lower, "untouched");
    make_file(lower_dir, "hidden");
    make_file(opaque, "older");
    make_file(opaque, "undone");
    make_file(top_dir, "newer");
    assert_return_code(fsetxattr(opaque, "user.overlay.opaque", "y", 1, 0), 0);
    assert_return_code(mknodat(scratch->source, "gone", S_IFCHR, 0), 0);
    assert_return_code(mknodat(top_dir, "undone", S_IFCHR, 0), 0);

    AUTO_CLOSE int middle = copy(scratch);
    AUTO_BUF struct buf seen = {0};
    struct tree_stack stack = {(int[]){lower, middle, top}, .count = 3, .lower_count = 1};
    assert_return_code(tree_diff_walk(&stack, note, &seen, &(struct err){0}), 0);
    assert_string_equal(seen.data, "-+dir -dir/hidden +dir/newer +dir/older dir/undone -gone ");
}

#define TEST(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_copy_keeps_owners_modes_times_and_links),
        TEST(depth_has_no_limit),
        TEST(a_copied_layer_removes_and_hides_what_its_original_does),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
