/* Reading members, building values and printing them. Parsing is in json_parse.c. */
#include "cowfold/base/json.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "cowfold/base/text.h"

#define REPLACEMENT_CHARACTER "\xef\xbf\xbd"

void json_release(cJSON **value)
{
    cJSON_Delete(*value);
    *value = NULL;
}

char *json_print(const cJSON *value)
{
    return memory_check(cJSON_PrintUnformatted(value));
}

char *json_print_utf8(const cJSON *value, bool indent)
{
    AUTO_FREE char *text = indent ? memory_check(cJSON_Print(value)) : json_print(value);
    size_t length = strlen(text);
    if (text_is_utf8(text, length))
        return TAKE(text);
    struct buf clean = {0};
    for (size_t at = 0; at < length;) {
        size_t step = text_char_length(text + at, length - at);
        bool nul = text_after(text + at, JSON_NUL);
        if (step)
            buf_add(&clean, text + at, step);
        else
            buf_add_string(&clean, nul ? "\\u0000" : REPLACEMENT_CHARACTER);
        at += step ? step : nul ? strlen(JSON_NUL) : 1;
    }
    return buf_take(&clean);
}

cJSON *json_get(const cJSON *object, const char *key)
{
    return cJSON_IsObject(object) ? cJSON_GetObjectItemCaseSensitive(object, key) : NULL;
}

const char *json_string(const cJSON *object, const char *key)
{
    return cJSON_GetStringValue(json_get(object, key));
}

int64_t json_integer(const cJSON *object, const char *key, int64_t absent)
{
    const cJSON *member = json_get(object, key);
    int64_t value;
    if (!cJSON_IsNumber(member))
        return absent;
    if (member->valuestring && text_parse_integer(member->valuestring, &value))
        return value;
    if (!(member->valuedouble > -9e18 && member->valuedouble < 9e18))
        return absent;
    value = (int64_t)member->valuedouble;
    return (double)value == member->valuedouble ? value : absent;
}

bool json_bool(const cJSON *object, const char *key)
{
    return cJSON_IsTrue(json_get(object, key));
}

void json_strings(const cJSON *object, const char *key, struct strv *out)
{
    const cJSON *list = json_get(object, key);
    const cJSON *item;
    if (!cJSON_IsArray(list))
        return;
    cJSON_ArrayForEach (item, list)
        if (cJSON_IsString(item))
            strv_add(out, item->valuestring);
}

cJSON *json_object(void)
{
    return memory_check(cJSON_CreateObject());
}

cJSON *json_array(void)
{
    return memory_check(cJSON_CreateArray());
}

cJSON *json_copy(const cJSON *value)
{
    return value ? memory_check(cJSON_Duplicate(value, true)) : NULL;
}

cJSON *json_add(cJSON *parent, const char *key, cJSON *value)
{
    if (!value)
        return NULL;
    bool added =
        key ? cJSON_AddItemToObject(parent, key, value) : cJSON_AddItemToArray(parent, value);
    return memory_check(added ? value : NULL);
}

void json_add_string(cJSON *parent, const char *key, const char *text)
{
    if (text)
        json_add(parent, key, memory_check(cJSON_CreateString(text)));
}

void json_add_owned(cJSON *parent, const char *key, char *text)
{
    json_add_string(parent, key, text);
    free(text);
}

void json_add_integer(cJSON *parent, const char *key, int64_t value)
{
    if (value > -1000000000000000 && value < 1000000000000000) {
        json_add_number(parent, key, (double)value);
        return;
    }
    /* From 16 digits on, cJSON would round the number or print an exponent. */
    AUTO_FREE char *digits = string_format("%" PRId64, value);
    json_add(parent, key, memory_check(cJSON_CreateRaw(digits)));
}

void json_add_number(cJSON *parent, const char *key, double value)
{
    json_add(parent, key, memory_check(cJSON_CreateNumber(value)));
}

void json_add_bool(cJSON *parent, const char *key, bool value)
{
    json_add(parent, key, memory_check(cJSON_CreateBool(value)));
}

void json_add_strings(cJSON *parent, const char *key, const struct strv *list)
{
    cJSON *array = json_add(parent, key, json_array());
    STRV_FOREACH (item, list)
        json_add_string(array, NULL, item);
}

static void add_escape(struct buf *out, char byte)
{
    static const char plain[] = "\"\\\n\r\t";
    static const char letters[] = "\"\\nrt";
    static const char hex[] = "0123456789abcdef";
    const char *known = memchr(plain, byte, sizeof plain - 1);
    if (known)
        buf_add(out, (char[]){'\\', letters[known - plain]}, 2);
    else
        buf_add(out, (char[]){'\\', 'u', '0', '0', hex[byte >> 4], hex[byte & 15]}, 6);
}

/* How many bytes at the start are ASCII that a JSON string holds as it is. */
static size_t plain_length(const char *data, size_t length)
{
    size_t at = 0;
    while (at < length && (unsigned char)data[at] - 32U < 96 && data[at] != '"' && data[at] != '\\')
        at++;
    return at;
}

void json_add_bytes(cJSON *parent, const char *key, const char *data, size_t length)
{
    AUTO_BUF struct buf out = {0};
    buf_reserve(&out, length + 2);
    buf_add_char(&out, '"');
    for (size_t at = 0; at < length;) {
        size_t plain = plain_length(data + at, length - at);
        size_t step = plain ? plain : text_char_length(data + at, length - at);
        if (step == 0)
            buf_add_string(&out, REPLACEMENT_CHARACTER);
        else if ((unsigned char)data[at] < 32 || data[at] == '"' || data[at] == '\\')
            add_escape(&out, data[at]);
        else
            buf_add(&out, data + at, step);
        at += step ? step : 1;
    }
    buf_add_char(&out, '"');
    json_add(parent, key, memory_check(cJSON_CreateRaw(out.data)));
}

size_t json_bytes_within(const char *data, size_t length, size_t room)
{
    size_t at = length <= room / 6 ? length : 0;
    for (size_t used = 0; at < length;) {
        size_t step = text_char_length(data + at, length - at);
        used += step == 0                                    ? strlen(REPLACEMENT_CHARACTER)
                : data[at] && strchr("\"\\\n\r\t", data[at]) ? 2
                : (unsigned char)data[at] < 32               ? 6
                                                             : step;
        if (used > room)
            break;
        at += step ? step : 1;
    }
    return at;
}

void json_move(cJSON *to, cJSON *from, const char *key)
{
    json_add(to, key, cJSON_DetachItemFromObjectCaseSensitive(from, key));
}

cJSON *json_from_err(const struct err *err)
{
    cJSON *object = json_object();
    json_add_integer(object, "code", err->code);
    json_add_integer(object, "errno", err->number);
    json_add_string(object, "cause", err->cause);
    json_add_string(object, "hint", err->hint);
    return object;
}

int json_to_err(const cJSON *object, struct err *err)
{
    const char *cause = json_string(object, "cause");
    err_set(err, (enum err_code)json_integer(object, "code", ERR_SYSTEM),
            json_string(object, "hint"), "%s", cause ? cause : "a helper failed");
    err->number = (int)json_integer(object, "errno", 0);
    return -1;
}
