/* The receiver of `cp`, fed streams that no honest sender writes. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/layer/tree_stream.h"

static char scratch[] = "/tmp/cowfold-stream-XXXXXX";

static void add_entry(struct buf *out, uint32_t mode, const char *name)
{
    buf_add(out, (uint32_t[6]){mode, (uint32_t)strlen(name)}, sizeof(uint32_t[6]));
    buf_add_string(out, name);
}

static void add_chunk(struct buf *out, const char *text)
{
    buf_add(out, &(uint32_t){(uint32_t)strlen(text)}, sizeof(uint32_t));
    buf_add_string(out, text);
}

/* Words are d:NAME, f:NAME, l:NAME (a link to the victim), c:NAME (a device) and "end". */
static void forge(struct buf *out, const char *script)
{
    AUTO_STRV struct strv words = {0};
    strv_split(&words, script, " ");
    STRV_FOREACH (word, &words) {
        mode_t type = *word == 'd' ? S_IFDIR : *word == 'f' ? S_IFREG : S_IFCHR;
        add_entry(out, *word == 'e' ? 0 : (*word == 'l' ? S_IFLNK : type) | 06755, word + 2);
        if (*word == 'f' || *word == 'l')
            add_chunk(out, *word == 'f' ? "theirs" : "../victim");
        if (*word == 'f')
            add_chunk(out, "");
    }
}

/* Returns errno or 0, having checked that nothing appeared beside the destination. */
static int receive(const struct buf *bytes)
{
    AUTO_STRV struct strv names = {0};
    struct err err;
    AUTO_CLOSE int fd = memfd_create("stream", MFD_CLOEXEC);
    struct tree_stream stream = {.fd = fd};
    assert_int_equal(pwrite(fd, bytes->data, bytes->length, 0), bytes->length);
    int error = tree_stream_receive(&stream, "source", "got") < 0 ? errno : 0;
    assert_int_equal(file_remove_tree(AT_FDCWD, "got", &err), 0);
    assert_int_equal(file_list(AT_FDCWD, ".", &names, &err), 0);
    assert_int_equal(file_list(AT_FDCWD, "victim", &names, &err), 0);
    assert_int_equal(names.count, 1);
    return error;
}

static void nothing_lands_outside(void **state)
{
    static const struct {
        const char *script;
        int error;
    } cases[] = {
        {"d:top d:a f:b end c:null end", 0},
        {"d:victim f:x end", 0},
        {"d:top l:a f:a end", 0},
        {"d:top end end f:x", 0},
        {"d:top f:../victim/x end", EBADMSG},
        {"d:top d:.. f:x end end", EBADMSG},
        {"d:top f: end", EBADMSG},
        {"d:top l:a f:a/x end", EBADMSG},
        {"d:top l:a d:a f:x end end", ELOOP},
        {"d:top d:a", EBADMSG},
        {"c:null", ENXIO},
    };
    (void)state;
    for (size_t i = 0; i < COUNT(cases); i++) {
        AUTO_BUF struct buf bytes = {0};
        forge(&bytes, cases[i].script);
        assert_int_equal(receive(&bytes), cases[i].error);
    }
}

static void depth_and_lengths_are_bounded(void **state)
{
    AUTO_BUF struct buf deep = {0};
    AUTO_BUF struct buf name = {0};
    AUTO_BUF struct buf chunk = {0};
    AUTO_FREE char *wide = string_format("%0*d", 2 * TREE_STREAM_CHUNK, 0);
    (void)state;
    for (int i = 0; i <= TREE_STREAM_DEPTH_MAX; i++)
        forge(&deep, "d:a");
    add_entry(&name, S_IFREG, wide);
    add_entry(&chunk, S_IFREG, "top");
    add_chunk(&chunk, wide);
    add_chunk(&chunk, "");
    assert_int_equal(receive(&deep), EMLINK);
    assert_int_equal(receive(&name), EBADMSG);
    assert_int_equal(receive(&chunk), EBADMSG);
}

static void every_cut_is_noticed(void **state)
{
    AUTO_BUF struct buf bytes = {0};
    (void)state;
    forge(&bytes, "d:top d:a f:b l:c end f:d end");
    while (bytes.length > 0) {
        buf_truncate(&bytes, bytes.length - 1);
        assert_int_equal(receive(&bytes), EBADMSG);
    }
}

static void only_what_the_glob_covers_is_taken(void **state)
{
    static const struct {
        const char *script;
        int error;
    } cases[] = {
        {"d:top d:a f:r.xml d:s.xml f:any end end end", 0},
        {"d:top f:Makefile end", EBADMSG},
        {"d:top l:a end", EBADMSG},
        {"d:top d:b end end", EBADMSG},
        {"d:top d:a f:r.sh end end", EBADMSG},
        {"f:top", EBADMSG},
    };
    (void)state;
    for (size_t i = 0; i < COUNT(cases); i++) {
        AUTO_BUF struct buf bytes = {0};
        forge(&bytes, cases[i].script);
        assert_int_equal(mkdir("got", 0700), 0);
        AUTO_CLOSE int dir = open("got", O_PATH | O_CLOEXEC);
        AUTO_CLOSE int fd = memfd_create("stream", MFD_CLOEXEC);
        struct tree_stream stream = {.fd = fd, .glob = "a/*.xml"};
        assert_int_equal(pwrite(fd, bytes.data, bytes.length, 0), bytes.length);
        assert_int_equal(tree_stream_receive_into(&stream, dir, "got") < 0 ? errno : 0,
                         cases[i].error);
        assert_int_equal(stream.files, cases[i].error ? 0 : 2);
        assert_int_equal(file_remove_tree(AT_FDCWD, "got", &(struct err){0}), 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nothing_lands_outside),
        cmocka_unit_test(depth_and_lengths_are_bounded),
        cmocka_unit_test(every_cut_is_noticed),
        cmocka_unit_test(only_what_the_glob_covers_is_taken),
    };
    if (!mkdtemp(scratch) || chdir(scratch) < 0 || mkdir("victim", 0700) < 0)
        return 1;
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    return file_remove_tree(AT_FDCWD, scratch, &(struct err){0}) < 0 || failed;
}
