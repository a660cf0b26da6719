#include "weir/agent/credentials.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <string.h>
#include <unistd.h>

#include "base/address.h"
#include "base/key.h"
#include "host/runtime.h"

static bool add_extension(X509 *certificate, int kind, const char *value)
{
    X509_EXTENSION *extension = X509V3_EXT_conf_nid(NULL, NULL, kind, value);
    bool is_added = extension != NULL && X509_add_ext(certificate, extension, -1);
    X509_EXTENSION_free(extension);
    return is_added;
}

/* The hosts' clocks need not agree, so it is valid at any time. Its key ends with the run. */
static bool fill(X509 *certificate, EVP_PKEY *key, const char *host)
{
    X509_NAME *name = X509_get_subject_name(certificate);
    char server[HOST_BYTES + 4];
    text_format(server, sizeof(server), "IP:%.*s", (int)strcspn(host, "%"), host);
    return X509_set_version(certificate, X509_VERSION_3) &&
           ASN1_INTEGER_set(X509_get_serialNumber(certificate), 1) &&
           ASN1_TIME_set_string_X509(X509_getm_notBefore(certificate), "19700101000000Z") &&
           ASN1_TIME_set_string_X509(X509_getm_notAfter(certificate), "99991231235959Z") &&
           X509_NAME_add_entry_by_txt(name, "CN", MBSTRING_ASC, (const unsigned char *)"weir run",
                                      -1, -1, 0) &&
           X509_set_issuer_name(certificate, name) && X509_set_pubkey(certificate, key) &&
           add_extension(certificate, NID_basic_constraints, "CA:TRUE") &&
           add_extension(certificate, NID_ext_key_usage, "serverAuth,clientAuth") &&
           add_extension(certificate, NID_subject_alt_name, server) &&
           X509_sign(certificate, key, EVP_sha256()) > 0;
}

static json_t *text_in(BIO *memory)
{
    char *text = NULL;
    long bytes = BIO_get_mem_data(memory, &text);
    return json_stringn(text, (size_t)bytes);
}

json_t *credentials_invent(const char *host, struct error *err)
{
    EVP_PKEY *key = EVP_EC_gen("P-256");
    X509 *certificate = X509_new();
    BIO *certificate_text = BIO_new(BIO_s_mem());
    BIO *key_text = BIO_new(BIO_s_mem());
    json_t *pair = NULL;
    if (key != NULL && certificate != NULL && certificate_text != NULL && key_text != NULL &&
        fill(certificate, key, host) && PEM_write_bio_X509(certificate_text, certificate) &&
        PEM_write_bio_PrivateKey(key_text, key, NULL, NULL, 0, NULL, NULL))
        pair = json_pack("{so so}", "certificate", text_in(certificate_text), "key",
                         text_in(key_text));
    if (pair == NULL)
        error_format(err, -EIO,
                     "cannot make a certificate for etcd: %s; name an etcd in cluster.etcd",
                     ERR_error_string(ERR_get_error(), NULL));
    BIO_free(key_text);
    BIO_free(certificate_text);
    X509_free(certificate);
    EVP_PKEY_free(key);
    return pair;
}

static int save(char path[PATH_MAX], const json_t *pair, const char *part, struct error *err)
{
    char runtime[PATH_MAX];
    if (runtime_dir_prepare(runtime, err) < 0 ||
        path_format(path, err, "%s/run-%d-%s.pem", runtime, getpid(), part) < 0)
        return error_code(err);
    unlink(path);
    return key_write(path, json_find_text(pair, part), err);
}

int credentials_save(struct credentials *credentials, const json_t *pair, struct error *err)
{
    return save(credentials->certificate, pair, "certificate", err) < 0
               ? error_code(err)
               : save(credentials->key, pair, "key", err);
}

void credentials_remove(struct credentials *credentials)
{
    if (credentials->certificate[0] != '\0')
        unlink(credentials->certificate);
    if (credentials->key[0] != '\0')
        unlink(credentials->key);
}
