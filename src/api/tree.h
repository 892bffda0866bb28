/* Between a tree stream (layer/tree_stream.h) and the entries that a client sends and takes. */
#pragma once

#include "call.h"

struct tree {
    struct strv open; /* the path of each directory that has not ended, outermost first */
    bool begun;
    bool in_file;
    struct buf unread;   /* of a stream, what is not yet a whole record */
    struct strv skipped; /* its special files */
};

#define AUTO_TREE AUTO(tree_done)
void tree_done(struct tree *tree);

const char *tree_type_name(unsigned mode);

/* Adds a piece's bytes as a counted chunk, and after the last piece the empty one. */
void tree_encode_bytes(const struct piece *piece, struct buf *stream);
int tree_encode(struct tree *tree, const struct piece *piece, struct buf *stream, struct err *err);

/* Sends the entries of a stream that the sandbox wrote. Whatever that holds, each path is made of
 * plain names, and its parent is the directory that was last sent under that path. */
int tree_decode(struct tree *tree, struct api_call *call, const char *data, size_t length,
                struct err *err);
int tree_check_whole(const struct tree *tree, struct err *err);
