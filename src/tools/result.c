/* Fitting a result's text to its client. */
#include "cowfold/tools/result.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "cowfold/base/text.h"

/* Clients drop the connection at a line of 10 MiB. A result appears twice, once escaped again. */
#define TEXT_MOST ((size_t)3 << 20)
#define TEXT_MOST_WITH_IMAGES ((size_t)1 << 20)

#define STATUS_ROOM 1024 /* for all but the bulk of a result */
#define NOTICE_ROOM 128  /* for saying that it was cut */
#define LONG_VALUE 2048  /* longer ones keep the order that their handler gave them */
#define GAP "\\n[... cut to fit the result ...]\\n"

static size_t most_text(const struct tool_call *call)
{
    size_t asked = (size_t)call->session->settings->server.max_result;
    size_t most = call->images.count ? TEXT_MOST_WITH_IMAGES : TEXT_MOST;
    return asked && asked < most ? asked : most;
}

size_t result_room(const struct tool_call *call)
{
    return most_text(call) - STATUS_ROOM;
}

size_t result_page_length(const struct tool_call *call, const char *data, size_t length)
{
    return json_bytes_within(data, length, result_room(call));
}

static void add_warning(cJSON *object, const char *text)
{
    cJSON *list = json_get(object, "warnings");
    json_add_string(list ? list : json_add(object, "warnings", json_array()), NULL, text);
}

void result_warn(const struct tool_call *call, const char *format, ...)
{
    UNZEROED char text[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    add_warning(call->result, text);
}

static size_t printed_size(const cJSON *value)
{
    AUTO_FREE char *text = cJSON_IsRaw(value) ? NULL : json_print_utf8(value, false);
    return strlen(text ? text : value->valuestring);
}

/* The length of the character or escape at this point of a printed string. */
static size_t unit_length(const char *at)
{
    size_t length = *at != '\\' ? 1 : at[1] == 'u' ? 6 : 2;
    while ((at[length] & 0xc0) == 0x80)
        length++;
    return length;
}

static void cut_middle(cJSON *value, size_t room)
{
    AUTO_FREE char *text = json_print_utf8(value, false);
    size_t length = strlen(text);
    size_t half = room > sizeof GAP + 2 ? (room - sizeof GAP) / 2 : 1;
    size_t head = 1;
    if (text[0] != '"' || length <= 2 * half + sizeof GAP)
        return;
    while (head + unit_length(text + head) <= half)
        head += unit_length(text + head);
    size_t tail = head;
    while (tail < length - half)
        tail += unit_length(text + tail);
    value->type = cJSON_Raw;
    AUTO_FREE char *shorter = string_format("%.*s" GAP "%s", (int)head, text, text + tail);
    string_set(&value->valuestring, shorter);
}

static const struct field *find_field(const struct field *fields, const char *name)
{
    for (; fields && fields->name; fields++)
        if (text_equal(fields->name, name))
            return fields;
    return NULL;
}

static bool is_page(const struct field *fields, const cJSON *member)
{
    const struct field *field = find_field(fields, member->string);
    return field && field->type == FIELD_PAGE;
}

/* The size to which the larger members must shrink, with the smaller ones left whole. */
static size_t fair_share(const cJSON *object, const struct field *fields, size_t room)
{
    AUTO_BUF struct buf sizes = {0};
    size_t fixed = 2;
    const cJSON *member;
    cJSON_ArrayForEach (member, object) {
        size_t size = printed_size(member);
        fixed += strlen(member->string) + strlen("\"\":,") + (is_page(fields, member) ? size : 0);
        if (!is_page(fields, member))
            buf_add(&sizes, &size, sizeof size);
    }
    size_t share = 0;
    for (size_t step = (size_t)1 << 22; step > 0; step /= 2) {
        size_t total = fixed;
        for (size_t at = 0; at < sizes.length; at += sizeof(size_t)) {
            size_t size = *(size_t *)(sizes.data + at);
            total += size < share + step ? size : share + step;
        }
        share += total <= room ? step : 0;
    }
    return share;
}

static void shrink(cJSON *value, size_t room);

/* Keeps the items that fit. A first one that is too long is cut, since it is better than none. */
/* NOLINTNEXTLINE(misc-no-recursion): over our own results. */
static void drop_end(cJSON *list, size_t room)
{
    size_t used = 2;
    if (cJSON_IsArray(list) && list->child && room > used)
        shrink(list->child, room - used - 1);
    for (cJSON *item = list->child, *next; item; item = next) {
        next = item->next;
        if (used <= room)
            used += printed_size(item) + 1 + (item->string ? strlen(item->string) + 3 : 0);
        if (used > room)
            cJSON_Delete(cJSON_DetachItemViaPointer(list, item));
    }
}

/* NOLINTNEXTLINE(misc-no-recursion): over our own results. */
static void shrink(cJSON *value, size_t room)
{
    cJSON *member;
    if (printed_size(value) <= room)
        return;
    if (cJSON_IsObject(value)) {
        size_t share = fair_share(value, NULL, room);
        cJSON_ArrayForEach (member, value)
            shrink(member, share);
    }
    if (cJSON_IsObject(value) || cJSON_IsArray(value))
        drop_end(value, room);
    else
        cut_middle(value, room);
}

static bool raise_flag(cJSON *object, const struct field *fields, const char *name)
{
    if (!find_field(fields, name))
        return false;
    cJSON_DeleteItemFromObjectCaseSensitive(object, name);
    json_add_bool(object, name, true);
    return true;
}

static void fit(cJSON *object, const struct field *fields, size_t most)
{
    AUTO_STRV struct strv cut = {0};
    size_t share = fair_share(object, fields, most - NOTICE_ROOM);
    bool paged = false;
    bool told = true;
    cJSON *member;
    cJSON_ArrayForEach (member, object) {
        paged |= is_page(fields, member);
        if (is_page(fields, member) || printed_size(member) <= share)
            continue;
        shrink(member, share);
        strv_add(&cut, member->string);
    }
    /* Beside a page, `truncated` says whether there is another. */
    STRV_FOREACH (key, &cut) {
        AUTO_FREE char *own_flag = string_format("%sTruncated", key);
        told &= raise_flag(object, fields, own_flag) ||
                (!paged && raise_flag(object, fields, "truncated"));
    }
    if (!told)
        add_warning(object, "This result was cut to fit. Ask for less at once.");
}

static size_t rank(const cJSON *member)
{
    bool is_text = cJSON_IsString(member) || cJSON_IsRaw(member);
    if (is_text && strnlen(member->valuestring, LONG_VALUE) == LONG_VALUE)
        return LONG_VALUE;
    size_t size = cJSON_IsBool(member) || cJSON_IsNumber(member) ? 0 : printed_size(member);
    return size < LONG_VALUE ? size : LONG_VALUE;
}

/* A client may show the model only the start of a result. */
static void put_short_first(cJSON *object)
{
    size_t count = (size_t)cJSON_GetArraySize(object);
    AUTO_FREE size_t *ranks = memory_resize(NULL, count + 1, sizeof *ranks);
    for (size_t i = 0; i < count; i++)
        ranks[i] = rank(cJSON_GetArrayItem(object, (int)i));
    for (; count > 0; count--) {
        size_t least = 0;
        for (size_t i = 1; i < count; i++)
            least = ranks[i] < ranks[least] ? i : least;
        memmove(ranks + least, ranks + least + 1, (count - least - 1) * sizeof *ranks);
        json_add(object, NULL, cJSON_DetachItemFromArray(object, (int)least));
    }
}

char *result_print(const struct tool_call *call, const struct field *fields, cJSON *object)
{
    put_short_first(object);
    AUTO_FREE char *text = json_print_utf8(object, false);
    if (strlen(text) <= most_text(call))
        return TAKE(text);
    fit(object, fields, most_text(call));
    put_short_first(object);
    return json_print_utf8(object, false);
}
