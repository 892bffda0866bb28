/* What is read back from a disk or from shared memory. The first line says which: a sandbox's
 * `record`, an `image`'s entry, a `ledger` of changes, or the gateway's
 * `journal`. */
#include <string.h>

#include "../../src/project/baseline.h"
#include "cowfold/base/path.h"
#include "cowfold/client/sandbox.h"
#include "cowfold/proto/net_journal.h"
#include "cowfold/spec/reference.h"
#include "cowfold/tools/policy.h"
#include "scratch.h"

static void check_shown(const cJSON *value)
{
    AUTO_FREE char *text = json_print_utf8(value, false);
    AUTO_JSON cJSON *again = json_parse(text, strlen(text), &(struct err){0});
    REQUIRE(again);
}

static void check_record(const struct store *store, const struct record *record)
{
    AUTO_RECORD struct record again = {0};
    struct err err;
    REQUIRE(record_write_file(NULL, store, "again", record, false, &err) == 0);
    REQUIRE(record_read_file(store, "again", &again, &err) == 0);
    AUTO_JSON cJSON *one = record_to_json(record);
    AUTO_JSON cJSON *other = record_to_json(&again);
    REQUIRE(fuzz_same_json(one, other));

    /* A server with no project and no network may take over no sandbox that has either. */
    const struct settings policy = {.network.mode = (char[]){"none"}};
    if (policy_admits(&policy, record))
        REQUIRE(!mount_settings_any(&record->settings.mounts) &&
                record->settings.network.allow.count == 0);
    AUTO_JSON cJSON *summary = sandbox_summary(record, "stopped");
    AUTO_FREE char *text = json_print_utf8(summary, true);
    REQUIRE(text_is_utf8(text, strlen(text)));
}

static void read_records(const struct store *store, struct input *input)
{
    AUTO(record_list_done) struct record_list list = {0};
    REQUIRE(mkdirat(store->fd, "tmp", 0700) == 0);
    fuzz_write(INSIDE "/one", input_part(input));
    fuzz_write(INSIDE "/other", *input);
    REQUIRE(record_list_read_files(store, ".", "", &list, &(struct err){0}) == 0);
    REQUIRE(list.count < 2 || list.items[0].created <= list.items[1].created);
    for (size_t i = 0; i < list.count; i++)
        check_record(store, &list.items[i]);
}

static void read_image(const struct store *store, struct input *input)
{
    AUTO_FREE char *key = input_text(input, "\n");
    AUTO(image_done) struct image image = {0};
    struct err err;
    REQUIRE(mkdirat(store->fd, "images", 0700) == 0);
    fuzz_write(INSIDE "/images/docker.io+library+a:latest", *input);
    AUTO_JSON cJSON *entry = image_find(store, key, &err);
    if (!entry || args_apply(image_fields, entry, ARGS_FROM_RECORD, &image, &err) < 0)
        fuzz_check_error(&err);
    else
        REQUIRE(reference_is_digest(image.id) && image.platform);
}

static void read_baseline(const struct store *store, struct input *input)
{
    AUTO(baseline_done) struct baseline baseline = {0};
    fuzz_write(INSIDE "/census", input_part(input));
    fuzz_write(INSIDE "/ledger", *input);
    REQUIRE(baseline_read(&baseline, store->fd, "census", "ledger", &(struct err){0}) == 0);
    baseline_find(&baseline, "a/b");
    for (const char *path; (path = baseline_peek(&baseline));) {
        size_t before = baseline.cursor;
        baseline_find(&baseline, path);
        REQUIRE(baseline.cursor > before);
    }
}

static void read_journal(const struct input *input)
{
    static struct net_journal journal;
    AUTO_JSON cJSON *list = json_array();
    const cJSON *entry;
    memset(journal.denied, 0, 4 * sizeof *journal.denied);
    memcpy(journal.denied, input->data, input->length);
    journal.sequence = 1;
    net_journal_denials(&journal, 0, list);
    net_journal_list(&journal, list);
    check_shown(list);
    cJSON_ArrayForEach (entry, list)
        REQUIRE(!strpbrk(json_string(entry, "destination"), "\033\r\n") &&
                !strpbrk(json_string(entry, "hint"), "\033\r\n"));
}

void fuzz_one(struct input *input)
{
    const struct store store = {.fd = scratch_reset(), .path = (char[]){INSIDE}};
    AUTO_FREE char *kind = input_text(input, "\n");
    if (text_equal(kind, "image"))
        read_image(&store, input);
    else if (text_equal(kind, "ledger"))
        read_baseline(&store, input);
    else if (text_equal(kind, "journal") && input->length <= 4 * sizeof(struct net_entry))
        read_journal(input);
    else
        read_records(&store, input);
}
