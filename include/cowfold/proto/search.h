/* What a front and cowfold-search agree on. That program is static, and runs in a sandbox as any
 * command does: the front gives it as standard input, and names that as the program. So the image
 * needs nothing, and init stays small. The front trusts nothing that it prints.
 *
 * It prints records of the form "TYPE NUMBER TEXT" and a NUL, with paths relative to the path that
 * it was given. A listing has those of init's `list`. On failure it exits with SEARCH_FAILED, and
 * standard error holds a cause, a NUL and a hint. */
#pragma once

#define SEARCH_PROGRAM "cowfold-search"
#define SEARCH_FAILED 2

/* Its arguments. */
enum search_argument {
    SEARCH_PATH = 1, /* relative to /workspace */
    SEARCH_FLAGS,
    SEARCH_DEPTH,
    SEARCH_MOST, /* matches, after which it stops */
    SEARCH_CONTEXT,
    SEARCH_PATTERN,
    SEARCH_GLOBS, /* and the rest: see spec/file_glob.h */
};

enum search_flag {
    SEARCH_LIST = 1 << 0, /* list the tree, and match nothing */
    SEARCH_SKIP_IGNORED = 1 << 1,
    SEARCH_SKIP_BINARY = 1 << 2,
    SEARCH_IGNORE_CASE = 1 << 3,
};

enum search_record {
    RECORD_GAP = '!',     /* something could not be read; it has no text */
    RECORD_FILE = 'F',    /* the file of the matches that follow */
    RECORD_MATCH = 'M',   /* a line, with its number */
    RECORD_BEFORE = 'B',  /* a line before the latest match */
    RECORD_AFTER = 'A',   /* and after it */
    RECORD_GAVE_UP = 'G', /* the pattern costs too much on this line of this file */
    RECORD_IGNORED = 'I', /* at the end: how many files and directories were passed over */
    RECORD_BINARY = 'N',
};
