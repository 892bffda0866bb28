/* Names of images and of where they come from, one a line: a reference, an --allow-image prefix, a
 * platform, and a registry's WWW-Authenticate and Location headers. */
#include <string.h>

#include "../../rootfs-tools/registry/challenge.h"
#include "../../rootfs-tools/registry/http.h"
#include "cowfold/spec/platform.h"
#include "cowfold/spec/reference.h"
#include "fuzz.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789._-/"

/* Its parts become a URL and the name of a file. */
static void check_reference(const struct reference *reference)
{
    AUTO_REFERENCE struct reference again = {0};
    REQUIRE(reference_parse(reference->name, &again, &(struct err){0}) == 0);
    REQUIRE(text_equal(again.name, reference->name));
    REQUIRE(text_equal(again.registry, reference->registry));
    REQUIRE(!reference->repository[strspn(reference->repository, NAME_CHARACTERS)]);
    REQUIRE(!strstr(reference->repository, "..") && !strstr(reference->repository, "//"));
    REQUIRE(!strpbrk(reference->registry, "/@?#%\\ "));
    REQUIRE(reference->tag ? !reference->digest && !strpbrk(reference->tag, "/?#%+ ")
                           : reference_is_digest(reference->digest));
}

static void check_allowed(const char *text, const struct reference *reference, const char *prefix)
{
    AUTO_STRV struct strv allowed = {0};
    struct err err;
    bool may_pull;
    if (reference_check_call(text, &allowed, true, &may_pull, &err) == 0 && may_pull)
        REQUIRE(reference->name &&
                strchr(reference->registry, '.') != strchr(reference->registry, ':'));
    strv_add(&allowed, prefix);
    if (reference_check_call(text, &allowed, true, &may_pull, &err) < 0) {
        fuzz_check_error(&err);
        return;
    }
    /* A prefix that does not spell out a registry allows Docker Hub alone. */
    REQUIRE(may_pull && reference_check_prefixes(&allowed, &err) == 0);
    REQUIRE(text_equal(reference->registry, REFERENCE_HUB) ||
            strcasestr(prefix, reference->registry));
}

static void check_platform(const char *text)
{
    struct err err;
    AUTO_FREE char *platform = platform_parse(text, &err);
    AUTO_FREE char *native = platform_parse(NULL, &err);
    if (!platform) {
        fuzz_check_error(&err);
        return;
    }
    REQUIRE(platform_fit(platform, platform) > 0);
    REQUIRE(platform_is_native(platform) || !platform_fit(native, platform));
}

/* Credentials and policy go by the authority, so libcurl must find the same one in the text. */
static void check_url(const char *text)
{
    AUTO_URL struct http_url base = {0};
    AUTO_URL struct http_url url = {0};
    AUTO_URL struct http_url again = {0};
    REQUIRE(http_url_parse(NULL, "https://registry.example/v2/a/", &base));
    if (!text || !http_url_parse(&base, text, &url))
        return;
    REQUIRE(!strpbrk(url.text, "\r\n") && !strpbrk(url.authority, "@/"));
    if (http_url_parse(NULL, url.text, &again))
        REQUIRE(text_equal(again.authority, url.authority) && again.is_plain == url.is_plain);
}

void fuzz_one(struct input *input)
{
    AUTO_FREE char *text = input_text(input, "\n");
    AUTO_FREE char *prefix = input_text(input, "\n");
    AUTO_FREE char *platform = input_text(input, "\n");
    AUTO_FREE char *header = input_text(input, "\n");
    AUTO_FREE char *location = input_text(input, "\n");
    AUTO_REFERENCE struct reference reference = {0};
    AUTO_REFERENCE struct reference name = {0};
    AUTO(challenge_done) struct challenge challenge = {0};
    struct err err;
    if (reference_parse(text, &reference, &err) == 0)
        check_reference(&reference);
    else
        fuzz_check_error(&err);
    if (reference_parse_name(text, &name, &err) == 0)
        REQUIRE(name.tag && !reference_id(name.name));
    check_allowed(text, &reference, prefix);
    check_platform(platform);
    challenge_add(&challenge, header);
    REQUIRE(!challenge.realm || strcasestr(header, "bearer"));
    check_url(challenge.realm);
    check_url(location);
}
