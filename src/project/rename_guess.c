#include "rename_guess.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/text.h"
#include "cowfold/proto/init_protocol.h"

#define BITS ((size_t)1 << 25)
#define SAMPLE ((size_t)1 << 20) /* from the start of each file */

struct tally {
    unsigned char *words;
    bool adds;
    size_t count, found;
};

static void count_word(struct tally *tally, const char *word)
{
    size_t bit = text_hash(TEXT_HASH_START, word) % BITS;
    unsigned char mask = (unsigned char)(1U << bit % 8);
    tally->count++;
    tally->found += (tally->words[bit / 8] & mask) != 0;
    if (tally->adds)
        tally->words[bit / 8] |= mask;
}

/* A file that has no word counts as having the empty one. */
static bool count_words(struct tally *tally, const struct tree_node *node, const char *path)
{
    struct err why;
    bool is_link = S_ISLNK(node->status.st_mode);
    AUTO_FREE char *text =
        is_link ? tree_node_link(node, path, &why) : memory_resize(NULL, 1, SAMPLE + 1);
    AUTO_CLOSE int fd = is_link ? -1 : tree_node_open(node, path, &why);
    ssize_t length = !text ? -1 : is_link ? (ssize_t)strlen(text) : fd_read_full(fd, text, SAMPLE);
    if (length < 0)
        return false;
    for (ssize_t at = 0, start = 0; at <= length; at++) {
        if (at < length && (isalnum((unsigned char)text[at]) || text[at] & 0x80))
            continue;
        text[at] = '\0';
        if (at > start)
            count_word(tally, text + start);
        start = at + 1;
    }
    if (tally->count == 0)
        count_word(tally, "");
    return true;
}

static bool has_words(const struct tree_node *node)
{
    return S_ISREG(node->status.st_mode) || S_ISLNK(node->status.st_mode);
}

void rename_guess_done(struct rename_guess *guess)
{
    free(TAKE(guess->words));
}

void rename_guess_add(struct rename_guess *guess, const struct tree_node *node, const char *path)
{
    if (!has_words(node))
        return;
    if (!guess->words)
        guess->words = memory_new(BITS / 8);
    guess->any |= !count_words(&(struct tally){guess->words, .adds = true}, node, path);
}

char *rename_guess_print(const struct tree_node *node, const char *path)
{
    AUTO_FREE char *bytes = memory_resize(NULL, 1, SAMPLE);
    AUTO_CLOSE int fd = tree_node_open(node, path, &(struct err){0});
    ssize_t length = fd_read_full(fd, bytes, SAMPLE);
    if (length < 0)
        return NULL;
    return string_format("%lld/%llx", (long long)node->status.st_size,
                         (unsigned long long)init_digest(INIT_DIGEST_START, bytes, (size_t)length));
}

bool rename_guess_matches(const struct rename_guess *guess, const struct tree_node *node,
                          const char *path)
{
    struct tally tally = {.words = guess->words};
    return guess->words && has_words(node) &&
           (guess->any || !count_words(&tally, node, path) || 2 * tally.found >= tally.count);
}
