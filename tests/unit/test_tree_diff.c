#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/layer/overlay.h"
#include "cowfold/layer/tree_diff.h"

#define WIDE 5000 /* more names than the walk examines at once */

struct scene {
    char path[64];
    int dir;
    int layers[4];
    struct tree_stack stack;
    struct buf seen;
    const char *stop_at; /* the path at which the visitor returns `verdict` */
    int verdict;
};

static int set_up(void **state)
{
    struct scene *scene = *state = memory_new(sizeof *scene);
    *scene = (struct scene){.path = "/var/tmp/cowfold-unit-XXXXXX"};
    scene->stack = (struct tree_stack){.layers = scene->layers, .lower_count = 1};
    scene->dir = mkdtemp(scene->path) ? open(scene->path, O_RDONLY | O_CLOEXEC) : -1;
    return scene->dir < 0;
}

static int tear_down(void **state)
{
    AUTO_FREE struct scene *scene = *state;
    for (size_t i = 0; i < scene->stack.count; i++)
        fd_close(&scene->layers[i]);
    fd_close(&scene->dir);
    buf_done(&scene->seen);
    return file_remove_tree(AT_FDCWD, scene->path, &(struct err){0});
}

static int make_opaque(int layer, const char *path)
{
    AUTO_CLOSE int dir =
        mkdirat(layer, path, 0755) ? -1 : openat(layer, path, O_RDONLY | O_CLOEXEC);
    return fsetxattr(dir, OVERLAY_OPAQUE, "y", 1, 0);
}

/* FILE=TEXT, LINK>TARGET, DIRECTORY: or OPAQUE! or WHITEOUT- or FIFO| */
static int make_node(int layer, const char *word)
{
    size_t length = strcspn(word, "=>:!-|");
    AUTO_FREE char *path = string_copy_n(word, length);
    const char *text = word + length + 1;
    switch (word[length]) {
    case '=':
        return file_replace(layer, path, text, strlen(text), false, &(struct err){0});
    case '>':
        return symlinkat(text, layer, path);
    case ':':
        return mkdirat(layer, path, 0755);
    case '!':
        return make_opaque(layer, path);
    case '-':
        return mknodat(layer, path, S_IFCHR, 0);
    default:
        return mkfifoat(layer, path, 0600);
    }
}

/* Puts a layer on top, with a node for each word. */
static int add_layer(struct scene *scene, const char *words)
{
    AUTO_FREE char *name = string_format("%zu", scene->stack.count);
    AUTO_FREE char *copy = string_copy(words);
    assert_return_code(mkdirat(scene->dir, name, 0755), errno);
    int layer = openat(scene->dir, name, O_RDONLY | O_CLOEXEC);
    for (char *rest = copy, *word; (word = strtok_r(rest, " ", &rest));)
        assert_return_code(make_node(layer, word), errno);
    return scene->layers[scene->stack.count++] = layer;
}

static char type_of(const struct tree_node *node)
{
    mode_t mode = node->status.st_mode;
    return *(!mode ? "-" : S_ISREG(mode) ? "f" : S_ISDIR(mode) ? "d" : S_ISLNK(mode) ? "l" : "?");
}

/* Notes PATH:, the type before and the type after, and then what else is true of the entry. */
static int note_entry(const struct tree_entry *entry, void *context, struct err *err)
{
    struct scene *scene = context;
    (void)err;
    buf_format(&scene->seen, "%s%s:%c%c%s%s%s%s", scene->seen.length ? " " : "", entry->path,
               type_of(&entry->before), type_of(&entry->after),
               tree_node_same(&entry->before, &entry->after, entry->path) ? ",same" : "",
               entry->merged ? ",merged" : "", entry->covered ? ",covered" : "",
               entry->too_deep ? ",deep" : "");
    return scene->stop_at && strcmp(entry->path, scene->stop_at) == 0 ? scene->verdict : 0;
}

static const char *walk(struct scene *scene)
{
    buf_truncate(&scene->seen, 0);
    assert_int_equal(tree_diff_walk(&scene->stack, note_entry, scene, &(struct err){0}),
                     scene->verdict < 0 ? -1 : 0);
    return buf_text(&scene->seen);
}

static void only_what_an_upper_layer_touches_is_visited_in_order(void **state)
{
    add_layer(*state, "a: a/left=1 a/z=1 b=1 c=1 left: left/f=1");
    add_layer(*state, "new=1 c=1 b- a.c=1 a: a/z=2 never-");
    assert_string_equal(walk(*state),
                        "a:dd,same,merged a/z:ff a.c:-f b:f- c:ff,same never:--,same new:-f");
}

static void a_removed_or_replaced_directory_takes_all_beneath_it(void **state)
{
    add_layer(*state, "a: a/d: a/d/f=1 b: b/f=1 c=1");
    add_layer(*state, "a- b=1 c: c/f=1");
    assert_string_equal(walk(*state), "a:d- a/d:d-,covered a/d/f:f-,covered b:df b/f:f-,covered "
                                      "c:fd c/f:-f,covered");
}

static void an_opaque_directory_hides_what_it_does_not_repeat(void **state)
{
    add_layer(*state, "a: a/again=1 a/d: a/d/f=1");
    add_layer(*state, "a! a/again=1 a/d:");
    assert_string_equal(walk(*state), "a:dd,same a/again:ff,same,covered a/d:dd,same,covered "
                                      "a/d/f:f-,covered");
}

static void each_side_is_the_merge_of_its_layers(void **state)
{
    struct scene *scene = *state;
    add_layer(scene, "a: a/hidden=1 b=1 c=1 d: d/f=1");
    add_layer(scene, "a! a/shown=1 b- c=2");
    add_layer(scene, "brief=1 c=3 d-");
    add_layer(scene, "a- b=1 brief- c=2 d:");
    scene->stack.lower_count = 2;
    assert_string_equal(walk(scene), "a:d- a/shown:f-,covered b:-f brief:--,same c:ff,same "
                                     "d:dd,same d/f:f-,covered");
}

static void a_plain_tree_has_no_whiteouts(void **state)
{
    struct scene *scene = *state;
    add_layer(scene, "a-");
    scene->stack.lower_count = 0;
    scene->stack.plain = true;
    assert_string_equal(walk(scene), "a:-?,covered");
}

static void the_visitor_can_skip_a_directory_or_end_the_walk(void **state)
{
    struct scene *scene = *state;
    add_layer(scene, "");
    add_layer(scene, "a: a/d: a/d/f=1 b=1");
    scene->stop_at = "a/d";
    scene->verdict = TREE_SKIP;
    assert_string_equal(walk(scene), "a:-d a/d:-d,covered b:-f");
    scene->verdict = -1;
    assert_string_equal(walk(scene), "a:-d a/d:-d,covered");
}

static void no_link_is_followed_and_no_fifo_is_read(void **state)
{
    struct scene *scene = *state;
    add_layer(scene, "a>real real: real/f=1");
    int upper = add_layer(scene, "a: b>../0/real fifo| own: own/f=1 to>own");
    assert_string_equal(walk(scene), "a:ld b:-l fifo:-? own:-d own/f:-f,covered to:-l");

    const struct tree_node node = {.layer = upper};
    struct err err;
    AUTO_FREE char *text = tree_node_link(&node, "b", &err);
    AUTO_CLOSE int file = tree_node_open(&node, "own/f", &err);
    assert_string_equal(text, "../0/real");
    assert_return_code(file, errno);
    assert_int_equal(tree_node_open(&node, "b/f", &err), -1);
    assert_int_equal(tree_node_open(&node, "to/f", &err), -1);
    assert_int_equal(err.number, ELOOP);
    assert_int_equal(tree_node_open(&node, "fifo", &err), -1);
    assert_string_equal(err.cause, "'fifo' is no longer a regular file");
}

static void nodes_differ_by_bytes_link_text_and_permissions_alone(void **state)
{
    struct scene *scene = *state;
    AUTO_FREE char *before = string_format("big=%0*d d: l>a m>a mode=1 time=1", 200000, 1);
    AUTO_FREE char *after = string_format("big=%0*d d: l>a m>b mode=1 time=1", 200000, 2);
    add_layer(scene, before);
    int upper = add_layer(scene, after);
    struct stat status;
    assert_return_code(fstatat(upper, "d", &status, 0), errno);
    assert_return_code(fchmodat(upper, "d", status.st_mode | S_ISGID, 0), errno);
    assert_return_code(fchmodat(upper, "mode", 0700, 0), errno);
    assert_return_code(utimensat(upper, "time", (struct timespec[2]){0}, 0), errno);
    assert_string_equal(walk(scene), "big:ff d:dd,same,merged l:ll,same m:ll mode:ff time:ff,same");
}

static void a_wide_directory_is_visited_whole(void **state)
{
    struct scene *scene = *state;
    AUTO_BUF struct buf expected = {0};
    add_layer(scene, "");
    int upper = add_layer(scene, "0=");
    buf_add_string(&expected, "0:-f");
    for (int i = 0; i < WIDE; i++) {
        AUTO_FREE char *name = string_format("%04d", i);
        assert_return_code(linkat(upper, "0", upper, name, 0), errno);
        buf_format(&expected, " %s:-f", name);
    }
    assert_string_equal(walk(scene), expected.data);
}

static void a_directory_too_deep_is_reported_and_not_entered(void **state)
{
    struct scene *scene = *state;
    AUTO_BUF struct buf path = {0};
    add_layer(scene, "");
    int upper = add_layer(scene, "");
    while (path.length <= TREE_PATH_MAX + 1) {
        buf_format(&path, "%0100d/", 0);
        assert_return_code(mkdirat(upper, path.data, 0755), errno);
    }
    AUTO_FREE char *last = string_format("%.*s:-d,covered,deep", (int)path.length - 1, path.data);
    buf_add_string(&path, "unseen=");
    assert_return_code(make_node(upper, path.data), errno);
    assert_string_equal(strrchr(walk(scene), ' ') + 1, last);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(only_what_an_upper_layer_touches_is_visited_in_order),
        TEST(a_removed_or_replaced_directory_takes_all_beneath_it),
        TEST(an_opaque_directory_hides_what_it_does_not_repeat),
        TEST(each_side_is_the_merge_of_its_layers),
        TEST(a_plain_tree_has_no_whiteouts),
        TEST(the_visitor_can_skip_a_directory_or_end_the_walk),
        TEST(no_link_is_followed_and_no_fifo_is_read),
        TEST(nodes_differ_by_bytes_link_text_and_permissions_alone),
        TEST(a_wide_directory_is_visited_whole),
        TEST(a_directory_too_deep_is_reported_and_not_entered),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
