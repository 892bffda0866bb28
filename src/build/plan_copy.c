/* COPY and ADD. */
#include <string.h>
#include <strings.h>

#include "cowfold/base/path.h"
#include "cowfold/spec/reference.h"
#include "file_mode.h"
#include "planner.h"

#define FIELD(key, kind, field) ARG(key, kind, struct copy_order, field)

const struct arg copy_order_fields[] = {
    {FIELD("sources", ARG_LIST, sources)},
    {FIELD("documents", ARG_LIST, documents)},
    {FIELD("directories", ARG_LIST, directories)},
    {FIELD("files", ARG_LIST, files)},
    {FIELD("destination", ARG_STRING, destination)},
    {FIELD("owner", ARG_STRING, owner)},
    {FIELD("mode", ARG_STRING, mode)},
    {FIELD("checksum", ARG_STRING, checksum)},
    {FIELD("adds", ARG_BOOL, adds)},
    {FIELD("links", ARG_BOOL, links)},
    {FIELD("whole", ARG_BOOL, whole)},
    {0},
};

cJSON *plan_describe_copy(const struct copy_order *copy)
{
    cJSON *object = json_object();
    args_to_json(copy_order_fields, copy, object);
    json_add_bool(object, "staged", copy->from);
    return object;
}

bool plan_is_url(const char *source)
{
    return text_after(source, "http://") || text_after(source, "https://");
}

char *plan_show_url(const char *url)
{
    const char *scheme_end = strstr(url, "://");
    const char *start = scheme_end ? scheme_end + strlen("://") : url;
    const char *login_end = memrchr(start, '@', strcspn(start, "/"));
    const char *host = login_end ? login_end + 1 : start;
    return string_format("%.*s%.*s", (int)(start - url), url, (int)strcspn(host, "?"), host);
}

int plan_option(const struct planner *planner, const struct strv *options, const char *key,
                char **value, struct err *err)
{
    const char *text = strv_lookup(options, key);
    AUTO_FREE char *expanded = text ? expand_word(&planner->scope, text, err) : NULL;
    if (expanded && *expanded)
        string_set(value, expanded);
    return text && !expanded ? -1 : 0;
}

int plan_switch(const char *key, const char *text, bool *value, struct err *err)
{
    if (!text)
        return 0;
    *value = strcasecmp(text, "true") == 0 || text_equal(text, "1");
    if (*value || strcasecmp(text, "false") == 0 || text_equal(text, "0"))
        return 0;
    return err_set(err, ERR_ARGUMENT, "Give true or false.", "%s cannot be '%.100s'", key, text);
}

int plan_check_mode(const char *mode, struct err *err)
{
    if (!mode || file_mode_apply(mode, &(mode_t){0}))
        return 0;
    return err_set(err, ERR_ARGUMENT, "Write it as 755, or as u=rwX,go=rX.",
                   "'%.100s' is not a file mode", mode);
}

static bool is_repository(const char *source)
{
    AUTO_FREE char *bare = string_copy_n(source, strcspn(source, "#"));
    return text_after(source, "git@") || text_after(source, "git://") ||
           text_after(source, "ssh://") || (plan_is_url(source) && text_ends_with(bare, ".git"));
}

static int add_document(const struct planner *planner, const struct heredoc *heredoc,
                        struct copy_order *copy, struct err *err)
{
    char *content = heredoc->expands ? expand_document(&planner->scope, heredoc->content, err)
                                     : string_copy(heredoc->content);
    if (!content)
        return -1;
    strv_add(&copy->documents, heredoc->name);
    strv_add_owned(&copy->documents, content);
    if (strchr(heredoc->name, '/') || !heredoc->name[strspn(heredoc->name, ".")])
        return err_set(err, ERR_ARGUMENT, "Put the directory in the destination.",
                       "'%.100s' cannot be a file's name", heredoc->name);
    return 0;
}

static int add_source(const struct planner *planner, const char *word, struct copy_order *copy,
                      struct err *err)
{
    AUTO_FREE char *source = expand_word(&planner->scope, word, err);
    if (!source)
        return -1;
    AUTO_FREE char *shown = plan_show_url(source);
    if (is_repository(source))
        return err_set(err, ERR_UNSUPPORTED, "Use RUN git clone.",
                       "a git repository, as '%.200s' is, cannot be a source", shown);
    if (plan_is_url(source) && !copy->adds)
        return err_set(err, ERR_ARGUMENT, "Use ADD.", "COPY cannot fetch '%.200s'", shown);
    /* An unset variable must not come to mean the whole context. */
    if (!*source)
        return err_set(err, ERR_ARGUMENT, "Set its variables, or write . for everything.",
                       "the source '%.200s' is empty", word);
    strv_add(&copy->sources, source);
    return 0;
}

static int add_operands(const struct planner *planner, const struct instruction *instruction,
                        struct copy_order *copy, struct err *err)
{
    char **last = &instruction->words.items[instruction->words.count - 1];
    size_t used = 0;
    for (char **word = instruction->words.items; word < last; word++) {
        bool is_document = used < instruction->heredoc_count &&
                           text_equal(*word, instruction->heredocs[used].word);
        if ((is_document ? add_document(planner, &instruction->heredocs[used++], copy, err)
                         : add_source(planner, *word, copy, err)) < 0)
            return -1;
    }
    if (used < instruction->heredoc_count)
        return err_set(err, ERR_ARGUMENT, "Write COPY <<NAME DESTINATION.",
                       "the here-document '%.100s' is no source", instruction->heredocs[used].name);
    AUTO_FREE char *typed = expand_word(&planner->scope, *last, err);
    if (!typed)
        return -1;
    AUTO_FREE char *path = plan_path(planner, typed);
    bool is_directory = !path_name(typed)[strspn(path_name(typed), ".")];
    copy->destination = string_format("%s%s", path, is_directory && path[1] ? "/" : "");
    return 0;
}

int plan_copy(struct planner *planner, const struct instruction *instruction,
              struct copy_order *copy, struct err *err)
{
    const struct strv *flags = &instruction->flags;
    AUTO_FREE char *from = NULL;
    copy->adds = instruction->keyword == KEYWORD_ADD;
    if (plan_option(planner, flags, "chown", &copy->owner, err) < 0 ||
        plan_option(planner, flags, "chmod", &copy->mode, err) < 0 ||
        plan_option(planner, flags, "checksum", &copy->checksum, err) < 0 ||
        plan_option(planner, flags, "from", &from, err) < 0 ||
        plan_switch("--link", strv_lookup(flags, "link"), &copy->links, err) < 0 ||
        plan_check_mode(copy->mode, err) < 0 || add_operands(planner, instruction, copy, err) < 0)
        return -1;
    if (copy->checksum && (!reference_is_digest(copy->checksum) || copy->sources.count != 1 ||
                           !plan_is_url(copy->sources.items[0])))
        return err_set(err, ERR_ARGUMENT, "Write ADD --checksum=sha256:HEX URL DESTINATION.",
                       "--checksum takes a SHA-256 digest, and is for one URL");
    if (!from && strv_lookup(flags, "from"))
        return err_set(err, ERR_ARGUMENT, "Name a stage or an image.", "--from is empty");
    return from && !(copy->from = planner->find_source(planner->finder, from, err)) ? -1 : 0;
}
