#include "transport/psk.h"

#include <string.h>

/* A bare pre-shared key goes with SHA-256, and of those suites this one is the fastest. */
#define CIPHER_SUITE "TLS_AES_128_GCM_SHA256"
#define APP_DATA_INDEX 0

static unsigned give_secret(const struct psk *psk, unsigned char *secret, unsigned capacity)
{
    ASSERT(capacity >= sizeof(psk->secret.bytes));
    memcpy(secret, psk->secret.bytes, sizeof(psk->secret.bytes));
    return sizeof(psk->secret.bytes);
}

static unsigned as_caller(SSL *tls, const char *hint, char *identity, unsigned identity_capacity,
                          unsigned char *secret, unsigned capacity)
{
    const struct psk *psk = libssl.SSL_get_ex_data(tls, APP_DATA_INDEX);
    text_format(identity, identity_capacity, "%s", psk->identity);
    return give_secret(psk, secret, capacity);
}

static unsigned as_listener(SSL *tls, const char *identity, unsigned char *secret,
                            unsigned capacity)
{
    struct psk *psk = libssl.SSL_get_ex_data(tls, APP_DATA_INDEX);
    if (psk->choose != NULL && !psk->choose(psk, identity))
        return 0;
    return give_secret(psk, secret, capacity);
}

/* It overrides what the host's openssl.cnf may have said of these. */
static bool configure(SSL_CTX *context)
{
    libssl.SSL_CTX_clear_options(context, SSL_OP_ALLOW_NO_DHE_KEX);
    libssl.SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    libssl.SSL_CTX_set_psk_client_callback(context, as_caller);
    libssl.SSL_CTX_set_psk_server_callback(context, as_listener);
    return libssl.SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) == 1 &&
           libssl.SSL_CTX_set_max_proto_version(context, TLS1_3_VERSION) == 1 &&
           libssl.SSL_CTX_set_ciphersuites(context, CIPHER_SUITE) == 1 &&
           libssl.SSL_CTX_set_num_tickets(context, 0) == 1;
}

int psk_create_context(SSL_CTX **out, struct error *err)
{
    if (libssl_load(err) < 0)
        return error_code(err);
    libssl.ERR_set_mark();
    SSL_CTX *context = libssl.SSL_CTX_new(libssl.TLS_method());
    bool is_made = context != NULL && configure(context);
    libssl.ERR_pop_to_mark();
    if (is_made) {
        *out = context;
        return 0;
    }
    libssl.SSL_CTX_free(context);
    return error_set(err, -EPROTONOSUPPORT,
                     "OpenSSL cannot set up TLS 1.3 with " CIPHER_SUITE
                     "; check its configuration");
}

SSL *psk_create_end(SSL_CTX *context, struct psk *psk, bool dials)
{
    SSL *tls = libssl.SSL_new(context);
    if (tls == NULL || libssl.SSL_set_ex_data(tls, APP_DATA_INDEX, psk) != 1) {
        libssl.SSL_free(tls);
        libssl.ERR_clear_error();
        return NULL;
    }
    /* No certificate is trusted, so a listener that offers one instead of the key fails. */
    libssl.SSL_set_verify(tls, dials ? SSL_VERIFY_PEER : SSL_VERIFY_NONE, NULL);
    if (dials)
        libssl.SSL_set_connect_state(tls);
    else
        libssl.SSL_set_accept_state(tls);
    return tls;
}
