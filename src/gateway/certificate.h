/* The certificates of a sandbox's own authority. Each function returns NULL if OpenSSL fails. */
#pragma once

#include <openssl/x509.h>

#include "cowfold/spec/net_policy.h"

X509 *certificate_for_authority(EVP_PKEY *key);
X509 *certificate_for_server(const struct net_target *target, EVP_PKEY *key, X509 *issuer,
                             EVP_PKEY *issuer_key);
