/* The parts of cowfold-search: see proto/search.h. */
#pragma once

#include <stdint.h>
#include <stdio.h>

#include "cowfold/base/buf.h"
#include "cowfold/base/strv.h"
#include "cowfold/proto/search.h"

static inline void search_print(int type, int64_t number, const char *text)
{
    printf("%c %lld %s%c", type, (long long)number, text, '\0');
}

/* ignore.c: what git ignores in one directory. Paths are relative to /workspace, the current
 * directory, and "" is that itself. */
struct ignore {
    const struct ignore *outer; /* NULL at the top of a repository */
    const struct ignore *top;
    size_t start; /* where the part of a path that is beneath this directory starts */
    bool all;     /* the directory is itself ignored */
    struct buf rules;
    struct strv tracked; /* at the top */
};

/* `outer` is for the directory above, if there is one. `names` are the entries of this one that
 * start with ".git", or NULL if they are not known. */
void ignore_enter(struct ignore *ignore, const struct ignore *outer, const char *path,
                  const struct strv *names);
void ignore_done(struct ignore *ignore);

/* Whether the rules name an entry of the directory; and whether git has it, or something in it. */
bool ignore_names(const struct ignore *ignore, const char *path, bool is_dir);
bool ignore_is_tracked(const struct ignore *ignore, const char *path, bool is_dir);

/* literal.c: for a valid pattern in ASCII, text that every match holds, or NULL. */
char *literal_required(const char *pattern);

/* match.c */
struct matcher;

struct matcher *matcher_new(const char *pattern, bool ignore_case, int64_t context, int64_t most,
                            struct err *err);
bool matcher_is_full(const struct matcher *matcher);

/* Prints the lines that match, of the file called `path`. */
void matcher_scan(struct matcher *matcher, const char *path, const char *data, size_t length);
