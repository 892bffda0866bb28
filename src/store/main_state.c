#include "cowfold/store/main_state.h"

#include <string.h>

#include "cowfold/base/file.h"
#include "cowfold/base/text.h"

static const struct arg state_fields[] = {
    {ARG("started", ARG_INTEGER, struct main_state, started)},
    {ARG("finished", ARG_INTEGER, struct main_state, finished)},
    {ARG("health", ARG_STRING, struct main_state, health)},
    {ARG("failures", ARG_INTEGER, struct main_state, failures)},
    {ARG("checks", ARG_JSON, struct main_state, checks)},
    {0},
};

void main_state_done(struct main_state *state)
{
    args_done(state_fields, state);
    *state = (struct main_state){0};
}

int main_state_write(const struct store *store, const char *id, const struct main_state *state,
                     struct err *err)
{
    AUTO_JSON cJSON *object = json_object();
    args_to_json(state_fields, state, object);
    AUTO_FREE char *path = record_path(id, "main");
    AUTO_FREE char *text = json_print(object);
    return file_replace(store->fd, path, text, strlen(text), false, err);
}

int main_state_read(const struct store *store, const struct record *record,
                    struct main_state *state, struct err *err)
{
    AUTO_LOGFILE_PAGE struct logfile_page page = {0};
    AUTO_BUF struct buf text = {0};
    if (record->settings.service.argv.count == 0)
        return 0;
    if (logfile_read(store, record->id, LOGFILE_MAIN, 0, 0, &page, err) < 0)
        return err->code == ERR_NOT_FOUND ? 0 : -1;
    AUTO_FREE char *path = record_path(record->id, "main");
    if (file_read(store->fd, path, MIB, &text, err) < 0 && err->code != ERR_NOT_FOUND)
        return -1;
    /* A crash may have left none, or an empty one. */
    AUTO_JSON cJSON *object = json_parse_own(buf_text(&text), text.length, err);
    *state = (struct main_state){.started = record->created,
                                 .running = page.running,
                                 .exit_code = page.running ? 0 : page.exit_code,
                                 .killer = page.killer};
    if (args_apply(state_fields, object, ARGS_FROM_RECORD, state, err) < 0)
        return -1;
    /* A script that asks only for the health must not take a dead service for a good one. */
    if (state->health && !state->running)
        string_set(&state->health, HEALTH_BAD);
    return 0;
}
