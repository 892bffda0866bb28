/* A Dockerfile's syntax: from its text to a list of instructions. Nothing here does I/O, and no
 * variable is expanded yet. */
#pragma once

#include "cowfold/base/strv.h"
#include "cowfold/base/text.h"

#define DOCKERFILE_SIZE_MAX MIB
#define DOCKERFILE_INSTRUCTIONS_MAX 4096
#define DOCKERFILE_HINT "See DOCKERFILES in cowfold-build(1)."

enum keyword {
    KEYWORD_FROM,
    KEYWORD_RUN,
    KEYWORD_COPY,
    KEYWORD_ADD,
    KEYWORD_ENV,
    KEYWORD_ARG,
    KEYWORD_WORKDIR,
    KEYWORD_USER,
    KEYWORD_CMD,
    KEYWORD_ENTRYPOINT,
    KEYWORD_LABEL,
    KEYWORD_EXPOSE,
    KEYWORD_VOLUME,
    KEYWORD_SHELL,
    KEYWORD_STOPSIGNAL,
    KEYWORD_HEALTHCHECK,
    KEYWORD_ONBUILD,
    KEYWORD_MAINTAINER,
    KEYWORDS
};

struct heredoc {
    char *word; /* as the instruction has it, such as <<-"EOF" */
    char *name;
    char *content; /* less its leading tabs, if the word asks for that */
    bool expands;  /* no part of the name is quoted */
    bool chomps;
};

struct instruction {
    enum keyword keyword;
    size_t line;
    char *text;        /* all of it on one line, without its here-documents */
    struct strv flags; /* NAME=VALUE, without the dashes */
    char *rest;        /* what follows those; of an ONBUILD, with the here-documents */
    bool is_json;
    /* The items of the JSON form, or else the words of `rest`. ENV and LABEL have a name and a
     * value in turn. HEALTHCHECK has those of its command, and none if it is NONE. */
    struct strv words;
    struct heredoc *heredocs;
    size_t heredoc_count;
};

struct dockerfile {
    char *name;
    char escape;
    struct instruction *instructions;
    size_t count;
};

#define AUTO_DOCKERFILE AUTO(dockerfile_done)

/* `text` has no byte order mark. An error begins with NAME:LINE. The caller frees *dockerfile after
 * a failure too. */
int dockerfile_parse(const char *name, const char *text, struct dockerfile *dockerfile,
                     struct err *err);
void dockerfile_done(struct dockerfile *dockerfile);
