/*
 * This is libssl as a table of its functions. It is loaded when TLS is first needed, so a client
 * that does without neither links it nor pays for its start.
 */
#pragma once

#include <openssl/err.h>
#include <openssl/ssl.h>

#include "base/error.h"

/* Those of libcrypto are here too, so that they come from the copy that libssl uses. */
#define LIBSSL_FUNCTIONS(X)            \
    X(BIO_clear_flags)                 \
    X(BIO_get_data)                    \
    X(BIO_meth_new)                    \
    X(BIO_meth_set_ctrl)               \
    X(BIO_meth_set_read)               \
    X(BIO_meth_set_write)              \
    X(BIO_new)                         \
    X(BIO_set_data)                    \
    X(BIO_set_flags)                   \
    X(ERR_clear_error)                 \
    X(ERR_peek_error)                  \
    X(ERR_pop_to_mark)                 \
    X(ERR_reason_error_string)         \
    X(ERR_set_mark)                    \
    X(SSL_CTX_clear_options)           \
    X(SSL_CTX_ctrl)                    \
    X(SSL_CTX_free)                    \
    X(SSL_CTX_new)                     \
    X(SSL_CTX_set_ciphersuites)        \
    X(SSL_CTX_set_num_tickets)         \
    X(SSL_CTX_set_psk_client_callback) \
    X(SSL_CTX_set_psk_server_callback) \
    X(SSL_do_handshake)                \
    X(SSL_free)                        \
    X(SSL_get_error)                   \
    X(SSL_get_ex_data)                 \
    X(SSL_key_update)                  \
    X(SSL_new)                         \
    X(SSL_pending)                     \
    X(SSL_read)                        \
    X(SSL_set_accept_state)            \
    X(SSL_set_bio)                     \
    X(SSL_set_connect_state)           \
    X(SSL_set_ex_data)                 \
    X(SSL_set_verify)                  \
    X(SSL_write)                       \
    X(TLS_method)

extern struct libssl {
#define X(name) __typeof__(name) *(name);
    LIBSSL_FUNCTIONS(X)
#undef X
} libssl;

/* Fills the table, unless that has been done. Any thread may call it. */
int libssl_load(struct error *err);
