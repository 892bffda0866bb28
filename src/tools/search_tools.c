/* list_files and search_files. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "cowfold/base/array.h"
#include "cowfold/base/text.h"
#include "cowfold/spec/file_glob.h"
#include "cowfold/tools/result.h"
#include "files.h"
#include "walk.h"

#define LIST_MOST 1000
#define LIST_NAMES_MOST ((size_t)128 << 10)
#define LIST_BYTES ((size_t)32 << 20)
#define SEARCH_BYTES ((size_t)256 << 10)
#define PATTERN_MOST 32768

struct find_args {
    char *sandbox;
    char *path;
    char *glob;
    bool skip_ignored;
    bool skip_binary;
    int64_t depth;
    char *pattern;
    bool ignore_case;
    int64_t context;
    int64_t limit;
};

#define FIND_ARG(key, kind, field) ARG(key, kind, struct find_args, field)
#define GLOB_HELP "Such as *.{c,h} (at any depth) or src/**/*.ts."

static const struct arg list_args[] = {
    SANDBOX_ARG(struct find_args),
    {FIND_ARG("path", ARG_STRING, path), .fallback = ".", .help = "A directory."},
    {FIND_ARG("glob", ARG_STRING, glob), .help = GLOB_HELP},
    {FIND_ARG("depth", ARG_INTEGER, depth), .min = 1, .max = WALK_DEPTH_MOST,
     .help = "Levels: 1 unless set, or all with a glob."},
    {FIND_ARG("skipIgnored", ARG_BOOL, skip_ignored), .help = "Omit what git ignores."},
    {FIND_ARG("skipBinary", ARG_BOOL, skip_binary), .help = "Omit binary files."},
    {0},
};

static const struct arg search_args[] = {
    SANDBOX_ARG(struct find_args),
    {FIND_ARG("pattern", ARG_STRING, pattern), .flags = ARG_REQUIRED,
     .help = "A Perl-style regular expression, for one line."},
    {FIND_ARG("path", ARG_STRING, path), .fallback = ".", .help = "A directory or a file."},
    {FIND_ARG("glob", ARG_STRING, glob), .help = GLOB_HELP},
    {FIND_ARG("ignoreCase", ARG_BOOL, ignore_case), .help = "Match either case."},
    {FIND_ARG("context", ARG_INTEGER, context), .max = 100, .help = "Lines before and after."},
    {FIND_ARG("limit", ARG_INTEGER, limit), .fallback = "200", .min = 1, .max = 5000,
     .help = "The most matches."},
    {FIND_ARG("skipIgnored", ARG_BOOL, skip_ignored), .fallback = "true",
     .help = "Omit what git ignores."},
    {FIND_ARG("skipBinary", ARG_BOOL, skip_binary), .fallback = "true",
     .help = "Omit binary files."},
    {0},
};

static const struct field entry_fields[] = {{"path", FIELD_STRING, false, NULL},
                                            {"type", FIELD_STRING, false, NULL},
                                            {"size", FIELD_INTEGER, false, NULL},
                                            {0}};

static const struct field list_result[] = {{"entries", FIELD_OBJECTS, false, entry_fields},
                                           {"truncated", FIELD_BOOL, false, NULL},
                                           WALK_SKIPPED_FIELDS,
                                           {0}};

static const struct field match_fields[] = {
    {"path", FIELD_STRING, false, NULL},  {"line", FIELD_INTEGER, false, NULL},
    {"text", FIELD_STRING, false, NULL},  {"before", FIELD_STRINGS, true, NULL},
    {"after", FIELD_STRINGS, true, NULL}, {0},
};

static const struct field search_result[] = {{"matches", FIELD_OBJECTS, false, match_fields},
                                             {"truncated", FIELD_BOOL, false, NULL},
                                             WALK_SKIPPED_FIELDS,
                                             {0}};

static unsigned skips(const struct find_args *args)
{
    return (args->skip_ignored ? SEARCH_SKIP_IGNORED : 0U) |
           (args->skip_binary ? SEARCH_SKIP_BINARY : 0U);
}

struct entry {
    char type;
    int64_t size;
    const char *path;
    size_t depth;
};

static int by_path(const void *left, const void *right)
{
    return strcmp(((const struct entry *)left)->path, ((const struct entry *)right)->path);
}

static int by_depth(const void *left, const void *right)
{
    size_t one = ((const struct entry *)left)->depth;
    size_t other = ((const struct entry *)right)->depth;
    return one == other ? by_path(left, right) : one < other ? -1 : 1;
}

/* Appends a struct entry for each match, pointing into `listing`. Returns whether it was whole. */
static bool parse_listing(const struct buf *listing, const struct find_args *args, const char *dir,
                          const struct strv *globs, struct buf *entries)
{
    bool whole = true;
    for (struct walk_record record = {0}; walk_next(listing, &record);) {
        struct entry entry = {record.type, record.number, record.text, 0};
        if (record.type == RECORD_IGNORED || record.type == RECORD_BINARY)
            continue;
        for (const char *at = entry.path; *at; at++)
            entry.depth += *at == '/';
        bool too_deep = !args->depth && entry.type == 'd' && entry.depth + 1 == WALK_DEPTH_MOST;
        whole &= *entry.path != '\0' && !too_deep;
        if (*entry.path && file_glob_selects(globs, dir, entry.path))
            buf_add(entries, &entry, sizeof entry);
    }
    return whole;
}

static void add_entry(cJSON *list, const char *dir, const struct entry *entry)
{
    cJSON *row = json_add(list, NULL, json_object());
    walk_add_path(row, dir, entry->path);
    json_add_string(row, "type",
                    entry->type == 'f'   ? "file"
                    : entry->type == 'd' ? "directory"
                    : entry->type == 'l' ? "symlink"
                                         : "special");
    json_add_integer(row, "size", entry->type == 'd' ? 0 : entry->size);
}

/* Moves as many entries as a result may hold to the front, sorted, and returns how many. The
 * shallowest are kept, so that one deep directory cannot crowd out the rest. */
static size_t choose_entries(struct entry *entries, size_t total, const char *dir)
{
    size_t count = 0;
    array_sort(entries, total, sizeof *entries, by_depth);
    for (size_t bytes = 0; count < total && count < LIST_MOST && bytes < LIST_NAMES_MOST; count++)
        bytes += strlen(dir) + strlen(entries[count].path);
    array_sort(entries, count, sizeof *entries, by_path);
    return count;
}

/* A listing that passes over nothing is one of init's own operations, which start sooner. */
static int run_listing(const struct tool_call *call, const char *id, const struct find_args *args,
                       const char *path, struct capture *capture, struct err *err)
{
    AUTO_STRV struct strv depth = {0};
    const struct walk_order order = {.path = path,
                                     .flags = SEARCH_LIST | skips(args),
                                     .depth = args->depth  ? args->depth
                                              : args->glob ? WALK_DEPTH_MOST
                                                           : 1};
    if (skips(args))
        return walk_run(call, id, &order, capture, err);
    strv_format(&depth, "%" PRId64, order.depth);
    return files_run(call, id, "list", path, &depth, capture, err);
}

static int list_files(struct tool_call *call, void *opaque, struct err *err)
{
    const struct find_args *args = opaque;
    AUTO_STRV struct strv globs = {0};
    AUTO_CAPTURE struct capture capture = {.limit = LIST_BYTES};
    AUTO_BUF struct buf found = {0};
    if (args->glob && file_glob_expand(args->glob, &globs, err) < 0)
        return -1;
    AUTO_FREE char *path = files_check_path(args->path, err);
    AUTO_FREE char *id = path ? session_sandbox(call, args->sandbox, err) : NULL;
    if (!id)
        return -1;
    bool ended = run_listing(call, id, args, path, &capture, err) == 0;
    if (!ended && !walk_overran(&capture))
        return -1;
    bool whole =
        parse_listing(&capture.out, args, path, &globs, &found) && ended && !capture.truncated;
    buf_reserve(&found, 0);
    struct entry *entries = (struct entry *)found.data;
    size_t total = found.length / sizeof *entries;
    size_t count = choose_entries(entries, total, path);
    cJSON *list = json_add(call->result, "entries", json_array());
    for (size_t i = 0; i < count; i++)
        add_entry(list, path, &entries[i]);
    json_add_bool(call->result, "truncated", !whole || count < total);
    for (struct walk_record record = {0}; walk_next(&capture.out, &record);)
        walk_add_skipped(call->result, &record);
    return 0;
}

static void add_context(cJSON *match, const char *key, const char *text)
{
    cJSON *lines = json_get(match, key);
    json_add_bytes(lines ? lines : json_add(match, key, json_array()), NULL, text, strlen(text));
}

/* Returns whether these are all the matches that there are. */
static bool add_matches(struct tool_call *call, const struct buf *output, const char *dir,
                        int64_t left)
{
    cJSON *matches = json_add(call->result, "matches", json_array());
    cJSON *match = NULL;
    const char *file = "";
    bool gaps = false;
    bool gave_up = false;
    for (struct walk_record record = {0}; left >= 0 && walk_next(output, &record);) {
        walk_add_skipped(call->result, &record);
        file = record.type == RECORD_FILE ? record.text : file;
        if (record.type == RECORD_MATCH && --left >= 0) {
            match = json_add(matches, NULL, json_object());
            walk_add_path(match, dir, file);
            json_add_integer(match, "line", record.number);
            json_add_bytes(match, "text", record.text, strlen(record.text));
        } else if (match && (record.type == RECORD_BEFORE || record.type == RECORD_AFTER)) {
            add_context(match, record.type == RECORD_BEFORE ? "before" : "after", record.text);
        } else if (record.type == RECORD_GAVE_UP && !gave_up) {
            result_warn(call,
                        "The pattern backtracks too much, first at line %" PRId64 " of '%.300s'. "
                        "The rest of such a file was not searched. Simplify the pattern.",
                        record.number, *record.text ? record.text : dir);
            gave_up = true;
        } else if (record.type == RECORD_GAP && !gaps) {
            result_warn(call, "Some files could not be read, or lie too deep.");
            gaps = true;
        }
    }
    return left >= 0 && !gaps && !gave_up;
}

static int search_files(struct tool_call *call, void *opaque, struct err *err)
{
    const struct find_args *args = opaque;
    AUTO_STRV struct strv globs = {0};
    AUTO_CAPTURE struct capture capture = {.limit = SEARCH_BYTES};
    if (strlen(args->pattern) > PATTERN_MOST || strchr(args->pattern, '\n'))
        return err_set(err, ERR_ARGUMENT, "Search for one line, and see the rest with context.",
                       "pattern has a line break, or over %d bytes", PATTERN_MOST);
    if (args->glob && file_glob_expand(args->glob, &globs, err) < 0)
        return -1;
    AUTO_FREE char *path = files_check_path(args->path, err);
    AUTO_FREE char *id = path ? session_sandbox(call, args->sandbox, err) : NULL;
    if (!id)
        return -1;
    const struct walk_order order = {.path = path,
                                     .flags = skips(args) |
                                              (args->ignore_case ? SEARCH_IGNORE_CASE : 0U),
                                     .depth = WALK_DEPTH_MOST,
                                     .most = args->limit + 1,
                                     .context = args->context,
                                     .pattern = args->pattern,
                                     .globs = &globs};
    bool ended = walk_run(call, id, &order, &capture, err) == 0;
    if (!ended && !walk_overran(&capture))
        return -1;
    if (!ended)
        result_warn(call, "%s. Narrow it with path or glob.", err->cause);
    bool whole = add_matches(call, &capture.out, path, args->limit);
    json_add_bool(call->result, "truncated", !whole || !ended || capture.truncated);
    return 0;
}

const struct tool search_tools[] = {
    {"list_files",
     "List a directory in /workspace, or find files by glob. Gives up to 1000 entries with type "
     "and size.",
     TOOL_READ_ONLY, list_args, sizeof(struct find_args), list_result, list_files},
    {"search_files",
     "Search the files in /workspace, like grep -rn. Gives matches with path, line and text.",
     TOOL_READ_ONLY, search_args, sizeof(struct find_args), search_result, search_files},
    {0},
};
