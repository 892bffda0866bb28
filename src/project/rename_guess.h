#pragma once
/* Whether a file may live on under another name. A layer records a rename as a removal and an
 * addition, and the file may have been edited too, so this goes by the words in it. It errs towards
 * yes. */

#include "cowfold/layer/tree_diff.h"

/* The words of some files. The zero value has none. */
struct rename_guess {
    unsigned char *words; /* a bit for each hash */
    bool any;             /* one could not be read, and might be anything */
};

void rename_guess_done(struct rename_guess *guess);
void rename_guess_add(struct rename_guess *guess, const struct tree_node *node, const char *path);

/* Equal for a regular file and an exact copy of it. NULL if it cannot be read. */
char *rename_guess_print(const struct tree_node *node, const char *path);

/* Whether those files have half of this one's words. */
bool rename_guess_matches(const struct rename_guess *guess, const struct tree_node *node,
                          const char *path);
