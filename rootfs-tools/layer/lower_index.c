#include "lower_index.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/text.h"
#include "cowfold/layer/overlay.h"
#include "cowfold/store/image.h"

#define FILTER_LOG 23 /* of its bits */
#define DIRECTORIES_SIZE_MAX (8 * MIB)
#define DIRECTORY_FLAGS (O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)

struct lower_directory {
    const char *path;
    uint8_t kinds[IMAGE_LAYERS_MAX]; /* 0 where the layer has not been asked */
    char storage[];
};

struct lower_index {
    void *directories; /* a tree, by path */
    int64_t size;      /* of those */
    size_t roots;
    bool has_gaps;
    /* A bit for each name in the directories entered, by a hash of its layer and its path. */
    uint8_t filter[(1 << FILTER_LOG) / 8];
};

struct lower_index *lower_index_new(void)
{
    return memory_new(sizeof(struct lower_index));
}

void lower_index_release(struct lower_index **index)
{
    if (*index)
        tdestroy((*index)->directories, free);
    free(TAKE(*index));
}

static size_t bit_of(size_t layer, uint64_t hash)
{
    return (size_t)(((hash + layer) * 0x9e3779b97f4a7c15U) >> (64 - FILTER_LOG));
}

/* Takes over `fd`. */
static void note_names(struct lower_index *index, size_t layer, const char *path, int *fd)
{
    const uint64_t parent = text_hash(text_hash(TEXT_HASH_START, path), *path ? "/" : "");
    DIR *stream = *fd < 0 ? NULL : fdopendir(*fd);
    index->has_gaps |= !stream;
    if (!stream)
        return;
    fd_take(fd);
    for (const struct dirent *entry; errno = 0, entry = readdir(stream);) {
        size_t bit = bit_of(layer, text_hash(parent, entry->d_name));
        index->filter[bit / 8] |= (uint8_t)(1 << bit % 8);
    }
    index->has_gaps |= errno != 0;
    closedir(stream);
}

void lower_index_enter_roots(struct lower_index *index, const int *roots, size_t count)
{
    for (; index->roots < count; index->roots++) {
        AUTO_CLOSE int fd = openat(roots[index->roots], ".", DIRECTORY_FLAGS);
        note_names(index, index->roots, "", &fd);
    }
}

bool lower_index_may_have(const struct lower_index *index, size_t layer, const char *path)
{
    size_t bit = bit_of(layer, text_hash(TEXT_HASH_START, path));
    return index->has_gaps || (index->filter[bit / 8] & 1 << bit % 8);
}

static int compare_paths(const void *left, const void *right)
{
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

/* NULL if it is new, and there is no room. */
static struct lower_directory *directory_at(struct lower_index *index, const char *path)
{
    struct lower_directory *const *known = tfind(&path, &index->directories, compare_paths);
    if (known || index->size > DIRECTORIES_SIZE_MAX)
        return known ? *known : NULL;
    size_t length = strlen(path) + 1;
    struct lower_directory *directory = memory_new(sizeof *directory + length);
    directory->path = memcpy(directory->storage, path, length);
    index->size += (int64_t)(sizeof *directory + length);
    memory_check(tsearch(directory, &index->directories, compare_paths));
    return directory;
}

static int kind_of(int fd)
{
    if (fd < 0)
        return errno == ENOENT                      ? LOWER_ABSENT
               : errno == ENOTDIR || errno == ELOOP ? LOWER_OTHER
                                                    : -1;
    int opaque = overlay_is_opaque(fd);
    return opaque < 0 ? -1 : opaque ? LOWER_OPAQUE : LOWER_MERGES;
}

int lower_index_enter(struct lower_index *index, size_t layer, int root, const char *path,
                      struct lower_directory **directory)
{
    if (!lower_index_may_have(index, layer, path))
        return LOWER_ABSENT;
    if (!*directory)
        *directory = directory_at(index, path);
    if (*directory && (*directory)->kinds[layer])
        return (*directory)->kinds[layer];
    AUTO_CLOSE int fd = openat(root, path, DIRECTORY_FLAGS);
    int kind = kind_of(fd);
    /* One that cannot be remembered would be listed anew on every visit. */
    index->has_gaps |= !*directory;
    if (*directory && kind > 0)
        (*directory)->kinds[layer] = (uint8_t)kind;
    if (fd >= 0 && kind > 0 && !index->has_gaps)
        note_names(index, layer, path, &fd);
    return kind;
}
