#include "unapplied.h"

#include "cowfold/project/review.h"
#include "cowfold/store/kept.h"

static int fail_if_changed(void *shares, struct err *err)
{
    AUTO(changes_reply_done) struct changes_reply reply = {0};
    if (review_list(shares, &(struct review_request){.limit = 1}, -1, &reply, err) < 0)
        return -1;
    return changes_reply_is_empty(&reply) ? 0 : err_set(err, ERR_EXISTS, NULL, "it has changes");
}

bool unapplied_work_remains(const struct keeper *keeper)
{
    const struct shares *shares = workspace_shares(keeper->workspace);
    if (!share_find(shares, SHARE_PROJECT))
        return true;
    /* What cannot be listed is kept too. */
    const struct worker worker = {fail_if_changed, .argument = (void *)shares};
    return (kept_has_written(keeper->store, keeper->record, "project") ||
            kept_has_written(keeper->store, keeper->record, "git")) &&
           keeper->backend->operations->work(NULL, keeper->backend, worker, NULL,
                                             &(struct err){0}) < 0;
}
