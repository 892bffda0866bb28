#include "cowfold/pull.h"

int pull_obtain(struct task *task, const struct store *store, const struct pull_request *request,
                struct image *image, struct err *err)
{
    (void)task, (void)store, (void)image;
    return err_set(err, ERR_NOT_FOUND, "Use the built-in image, host.", "there is no image '%s'",
                   request->reference);
}
