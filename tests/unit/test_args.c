#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <string.h>

#include "cowfold/spec/args.h"

struct sample {
    bool on;
    int64_t count, size, wait, later;
    double share;
    char *name, *mode, *note, *secret;
    struct buf bytes;
    struct strv list, more, env;
};

#define ROW(field, type) ARG(#field, type, struct sample, field)

static const struct arg table[] = {
    {ROW(on, ARG_BOOL)},
    {ROW(count, ARG_INTEGER), .min = 1, .max = 10},
    {ROW(size, ARG_SIZE)},
    {ROW(wait, ARG_DURATION)},
    {ROW(share, ARG_NUMBER)},
    {ROW(name, ARG_STRING)},
    {ROW(mode, ARG_STRING), .choices = CHOICES("fast", "safe")},
    {ROW(note, ARG_STRING), .flags = ARG_KEEP_EMPTY},
    {ROW(secret, ARG_STRING), .flags = ARG_INTERNAL},
    {ROW(bytes, ARG_BYTES)},
    {ROW(list, ARG_LIST)},
    {ROW(more, ARG_LIST), .flags = ARG_ADDS},
    {ROW(env, ARG_MAP)},
    {0},
};

static const struct arg tool[] = {
    {ROW(name, ARG_STRING), .flags = ARG_REQUIRED, .help = "Who."},
    {ROW(mode, ARG_STRING), .choices = CHOICES("fast", "safe"), .fallback = "safe"},
    {ROW(count, ARG_INTEGER), .min = 1, .max = 10, .fallback = "3"},
    {ROW(later, ARG_INTEGER), .fallback = "5", .flags = ARG_DEFAULT_LATER},
    {ROW(list, ARG_LIST), .flags = ARG_INTEGERS},
    {0},
};

static void sample_done(struct sample *sample)
{
    args_done(table, sample);
}

#define AUTO_SAMPLE AUTO(sample_done)

/* JSON here is written with single quotes. */
static cJSON *parse(const char *text)
{
    AUTO_FREE char *json = string_copy(text);
    for (char *quote = json; (quote = strchr(quote, '\''));)
        *quote = '"';
    cJSON *value = json_parse(json, strlen(json), &(struct err){0});
    assert_non_null(value);
    return value;
}

static void assert_json(const cJSON *value, const char *expected)
{
    AUTO_JSON cJSON *wanted = parse(expected);
    AUTO_FREE char *text = json_print(value);
    if (!cJSON_Compare(value, wanted, true))
        fail_msg("%s is not %s", text, expected);
}

static void assert_fields(const struct arg *rows, const struct sample *sample, const char *expected)
{
    AUTO_JSON cJSON *object = json_object();
    args_to_json(rows, sample, object);
    assert_json(object, expected);
}

static int apply(struct sample *sample, enum arg_source source, const char *text, struct err *err)
{
    AUTO_JSON cJSON *object = parse(text);
    return args_apply(table, object, source, sample, err);
}

static void must_apply(struct sample *sample, enum arg_source source, const char *text)
{
    struct err err;
    if (apply(sample, source, text, &err) < 0)
        fail_msg("%s: %s", text, err.cause);
}

static void values_are_coerced_to_their_types(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"{'on':'TRUE','count':'10','share':'0.5'}", "{'on':true,'count':10,'share':0.5}"},
        {"{'on':0,'count':1e0,'name':12}", "{'count':1,'name':'12'}"},
        {"{'size':'1.5k','wait':2}", "{'size':1536,'wait':'2000ms'}"},
        {"{'mode':'SAFE'}", "{'mode':'safe'}"},
        {"{'list':'a b','more':['a',1,true]}", "{'list':['a b'],'more':['a','1','true']}"},
        {"{'list':'[1,2]','more':'[abc'}", "{'list':['1','2'],'more':['[abc']}"},
        {"{'env':{'A':'b=c','B':1,'C':null}}", "{'env':['A=b=c','B=1']}"},
        {"{'name':'','count':null,'note':''}", "{'note':''}"},
        {"{'secret':'x','unknown':1,'NAME':'x'}", "{}"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        AUTO_SAMPLE struct sample sample = {0};
        must_apply(&sample, ARGS_FROM_CALL, cases[i][0]);
        assert_fields(table, &sample, cases[i][1]);
    }
}

static void a_bad_value_is_named_and_not_stored(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"{'on':'yes'}", "on must be true or false, not 'yes'"},
        {"{'count':0}", "count must be from 1 to 10, not '0'"},
        {"{'count':11}", "count must be from 1 to 10, not '11'"},
        {"{'count':1.5}", "count must be a whole number, not '1.5'"},
        {"{'count':'1e30'}", "count must be a whole number, not '1e30'"},
        {"{'share':'nan'}", "share must be a number, not 'nan'"},
        {"{'share':'1x'}", "share must be a number, not '1x'"},
        {"{'size':'lots'}", "size must be a size such as 512m or 2G, not 'lots'"},
        {"{'mode':'slow'}", "mode must be one of fast, safe, not 'slow'"},
        {"{'name':['a']}", "name must be a string"},
        {"{'name':'a\\u0000'}", "name must be free of NUL characters"},
        {"{'list':['a\\u0000']}", "list must be free of NUL characters"},
        {"{'env':{'A':'\\u0000'}}", "env must be free of NUL characters"},
        {"{'list':{'a':'b'}}", "list must be a list of strings"},
        {"{'list':[[]]}", "list must be a list of strings"},
        {"{'env':['=a']}", "env must be KEY=VALUE, not '=a'"},
        {"{'env':{'A=B':'c'}}", "env must be an object whose keys have no equals sign, not 'A=B'"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        AUTO_SAMPLE struct sample sample = {0};
        struct err err;
        assert_int_equal(apply(&sample, ARGS_FROM_CALL, cases[i][0], &err), -1);
        assert_string_equal(err.cause, cases[i][1]);
        assert_int_equal(err.code, ERR_ARGUMENT);
        assert_fields(table, &sample, "{}");
    }
}

static void an_empty_flag_is_refused(void **state)
{
    (void)state;
    AUTO_SAMPLE struct sample sample = {0};
    struct err err;
    assert_int_equal(apply(&sample, ARGS_FROM_FLAGS, "{'size':''}", &err), -1);
    assert_string_equal(err.cause, "--size must be given a value");
    must_apply(&sample, ARGS_FROM_FLAGS, "{'note':''}");
    assert_string_equal(sample.note, "");
}

static void bytes_keep_their_nul(void **state)
{
    (void)state;
    AUTO_SAMPLE struct sample sample = {0};
    must_apply(&sample, ARGS_FROM_CALL, "{'bytes':'\\u0000a\\u0000'}");
    assert_int_equal(sample.bytes.length, 3);
    assert_memory_equal(sample.bytes.data, "\0a\0", 3);
}

static void a_later_source_replaces_or_adds(void **state)
{
    (void)state;
    AUTO_SAMPLE struct sample sample = {0};
    must_apply(&sample, ARGS_FROM_CALL, "{'on':true,'count':2,'list':'a','more':'a','env':'A=1'}");
    must_apply(&sample, ARGS_FROM_FLAGS, "{'on':false,'list':'b','more':'b','env':['B=2','B=3']}");
    assert_fields(table, &sample, "{'count':2,'list':['b'],'more':['a','b'],'env':['A=1','B=3']}");
    must_apply(&sample, ARGS_FROM_CALL, "{'list':[]}");
    assert_true(sample.list.items && sample.list.count == 0);
}

static void only_a_record_may_pass_the_limit_on_items(void **state)
{
    (void)state;
    AUTO_SAMPLE struct sample sample = {0};
    AUTO_JSON cJSON *object = json_object();
    cJSON *list = json_add(object, "list", json_array());
    struct err err;
    for (int i = 0; i < ARGS_ITEMS_MAX; i++)
        json_add_string(list, NULL, "a");
    assert_int_equal(args_apply(table, object, ARGS_FROM_CALL, &sample, &err), 0);
    json_add_string(list, NULL, "a");
    assert_int_equal(args_apply(table, object, ARGS_FROM_CALL, &sample, &err), -1);
    assert_string_equal(err.cause, "list must be at most 4096 items long");
    assert_int_equal(args_apply(table, object, ARGS_FROM_RECORD, &sample, &err), 0);
    assert_int_equal(sample.list.count, ARGS_ITEMS_MAX + 1);
}

static void a_record_and_its_copy_come_back_as_they_were(void **state)
{
    (void)state;
    const char *record = "{'on':true,'count':99,'size':5000000000,'wait':'1500ms','share':0.25,"
                         "'name':'','secret':'s','list':['[1]',''],'env':['A=b=c']}";
    AUTO_SAMPLE struct sample sample = {0};
    AUTO_SAMPLE struct sample copy = {0};
    must_apply(&sample, ARGS_FROM_RECORD, record);
    args_copy(table, &sample, &copy);
    assert_fields(table, &sample, record);
    sample_done(&sample);
    assert_fields(table, &copy, record);
}

static void a_whole_object_gets_its_defaults(void **state)
{
    (void)state;
    AUTO_SAMPLE struct sample sample = {0};
    AUTO_JSON cJSON *object = parse("{'name':'n','count':7,'mode':null}");
    assert_int_equal(args_parse(tool, object, &sample, &(struct err){0}), 0);
    assert_fields(tool, &sample, "{'name':'n','count':7,'mode':'safe'}");
}

static void a_whole_object_has_no_unknown_or_missing_key(void **state)
{
    (void)state;
    static const struct {
        const struct arg *rows;
        const char *object, *cause, *hint;
    } cases[] = {
        {tool, "{}", "the argument name is missing", "Pass name. Who."},
        {tool, "{'name':''}", "the argument name is missing", "Pass name. Who."},
        {tool, "{'cuont':1}", "unknown argument 'cuont'", "Did you mean 'count'?"},
        {tool, "{'xyz':1}", "unknown argument 'xyz'",
         "Use one of: name, mode, count, later, list."},
        {table, "{'secret':'x'}", "unknown argument 'secret'", "Did you mean 'share'?"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        AUTO_SAMPLE struct sample sample = {0};
        AUTO_JSON cJSON *object = parse(cases[i].object);
        struct err err;
        assert_int_equal(args_parse(cases[i].rows, object, &sample, &err), -1);
        assert_string_equal(err.cause, cases[i].cause);
        assert_string_equal(err.hint, cases[i].hint);
    }
}

static void the_schema_says_what_the_table_does(void **state)
{
    (void)state;
    AUTO_JSON cJSON *schema = args_schema(tool);
    assert_json(schema, "{'type':'object','required':['name'],'properties':{"
                        "'name':{'type':'string','description':'Who.'},"
                        "'mode':{'type':'string','enum':['fast','safe'],'default':'safe'},"
                        "'count':{'type':'integer','minimum':1,'maximum':10,'default':3},"
                        "'later':{'type':'integer','default':5},"
                        "'list':{'type':'array','items':{'type':'integer'}}}}");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_are_coerced_to_their_types),
        cmocka_unit_test(a_bad_value_is_named_and_not_stored),
        cmocka_unit_test(an_empty_flag_is_refused),
        cmocka_unit_test(bytes_keep_their_nul),
        cmocka_unit_test(a_later_source_replaces_or_adds),
        cmocka_unit_test(only_a_record_may_pass_the_limit_on_items),
        cmocka_unit_test(a_record_and_its_copy_come_back_as_they_were),
        cmocka_unit_test(a_whole_object_gets_its_defaults),
        cmocka_unit_test(a_whole_object_has_no_unknown_or_missing_key),
        cmocka_unit_test(the_schema_says_what_the_table_does),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
