/* Git's index, which a sandbox may have written, and in a second part another to compare it with.
 */
#include <stdlib.h>
#include <string.h>

#include "cowfold/git/git_index.h"
#include "fuzz.h"

/* With no room after its bytes, so that a read past them is seen. */
static struct buf exactly(struct input input)
{
    struct buf copy = {.data = memory_resize(NULL, input.length + !input.length, 1),
                       .length = input.length};
    memcpy(copy.data, input.data, input.length);
    return copy;
}

static int find(const struct buf *index, struct strv *found)
{
    AUTO_STRV struct strv paths = {0};
    STRV_ADD(&paths, ".env", "a", "d/e");
    int result = git_index_find(index->data, index->length, &paths, found);
    STRV_FOREACH (path, found)
        REQUIRE(result == 0 && strv_contains(&paths, path));
    return result;
}

void fuzz_one(struct input *input)
{
    AUTO_BUF struct buf one = exactly(input_part(input));
    AUTO_BUF struct buf other = exactly(*input);
    AUTO_STRV struct strv found = {0};
    AUTO_STRV struct strv paths = {0};
    int read = find(&one, &found);
    git_index_paths(&one, &paths);
    REQUIRE(paths.count >= found.count);
    REQUIRE(git_index_compare(&one, &one) == (read == 0 ? 1 : -1));
    int same = git_index_compare(&one, &other);
    REQUIRE(same == git_index_compare(&other, &one) && (same < 0 || read == 0));
}
