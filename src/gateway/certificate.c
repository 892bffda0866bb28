#include "certificate.h"

#include <openssl/x509v3.h>

#define SERIAL_BITS 127
#define DAY_SECONDS 86400
#define AUTHORITY_DAYS 3650
#define SERVER_DAYS 30

struct extension {
    int id;
    const char *value;
};

struct request {
    const char *common_name;
    int days;
    EVP_PKEY *key;
    X509 *issuer; /* NULL for itself */
    EVP_PKEY *issuer_key;
    struct extension extensions[6];
};

static bool set_serial(X509 *certificate)
{
    BIGNUM *number = BN_new();
    bool set = number && BN_rand(number, SERIAL_BITS, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY) &&
               BN_to_ASN1_INTEGER(number, X509_get_serialNumber(certificate));
    BN_free(number);
    return set;
}

static bool add_extensions(X509 *certificate, X509 *issuer, const struct extension *extensions)
{
    X509V3_CTX context = {0};
    X509V3_set_ctx(&context, issuer, certificate, NULL, NULL, 0);
    bool added = true;
    for (; added && extensions->value; extensions++) {
        X509_EXTENSION *made =
            X509V3_EXT_nconf_nid(NULL, &context, extensions->id, extensions->value);
        added = made && X509_add_ext(certificate, made, -1);
        X509_EXTENSION_free(made);
    }
    return added;
}

static X509 *issue(const struct request *request)
{
    X509 *made = memory_check(X509_new());
    X509 *issuer = request->issuer ? request->issuer : made;
    if (X509_set_version(made, X509_VERSION_3) && set_serial(made) &&
        X509_NAME_add_entry_by_txt(X509_get_subject_name(made), "CN", MBSTRING_ASC,
                                   (const unsigned char *)request->common_name, -1, -1, 0) &&
        X509_set_issuer_name(made, X509_get_subject_name(issuer)) &&
        X509_gmtime_adj(X509_getm_notBefore(made), -DAY_SECONDS) &&
        X509_time_adj_ex(X509_getm_notAfter(made), request->days, 0, NULL) &&
        X509_set_pubkey(made, request->key) && add_extensions(made, issuer, request->extensions) &&
        X509_sign(made, request->issuer_key, EVP_sha256()))
        return made;
    X509_free(made);
    return NULL;
}

X509 *certificate_for_authority(EVP_PKEY *key)
{
    return issue(&(struct request){
        .common_name = "cowfold sandbox authority",
        .days = AUTHORITY_DAYS,
        .key = key,
        .issuer_key = key,
        .extensions = {{NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
                       {NID_key_usage, "critical,keyCertSign,cRLSign"},
                       {NID_subject_key_identifier, "hash"}},
    });
}

X509 *certificate_for_server(const struct net_target *target, EVP_PKEY *key, X509 *issuer,
                             EVP_PKEY *issuer_key)
{
    /* A name has passed net_name_parse, so it holds nothing that this syntax would act on. */
    char address[ADDRESS_TEXT_SIZE];
    AUTO_FREE char *name = target->name
                               ? string_format("DNS:%s", target->name)
                               : string_format("IP:%s", address_format(target->address, address));
    return issue(&(struct request){
        .common_name = "cowfold gateway",
        .days = SERVER_DAYS,
        .key = key,
        .issuer = issuer,
        .issuer_key = issuer_key,
        .extensions = {{NID_basic_constraints, "critical,CA:FALSE"},
                       {NID_key_usage, "critical,digitalSignature"},
                       {NID_ext_key_usage, "serverAuth"},
                       {NID_authority_key_identifier, "keyid:always"},
                       {NID_subject_alt_name, name}},
    });
}
