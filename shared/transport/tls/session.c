/* This file makes a session, shakes hands, and puts in words why a session has failed. */
#include "transport/tls/session.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/crypto.h"
#include "transport/tls/identity.h"

static const uint8_t unknown_key_alert[] = TLS_ALERT(SSL_AD_UNKNOWN_PSK_IDENTITY);
static const uint8_t not_tls_alert[] = TLS_ALERT(SSL_AD_UNEXPECTED_MESSAGE);

/* Both last as long as the process. */
static SSL_CTX *context;
static BIO_METHOD *method;

static int prepare(struct error *err)
{
    if (context == NULL && psk_create_context(&context, err) < 0)
        return error_code(err);
    if (method == NULL && (method = records_create_method()) == NULL)
        return error_no_memory(err);
    return 0;
}

int session_prepare(struct error *err)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    if (!crypto_enter())
        return error_set(err, -ERROR_REFUSED, CRYPTO_GONE_TEXT);
    pthread_mutex_lock(&lock);
    int status = prepare(err);
    pthread_mutex_unlock(&lock);
    crypto_leave();
    return status;
}

static int refuse(struct session *session, const uint8_t *alert, const char *text)
{
    if (!session->dials)
        send(session->layer.fd, alert, TLS_ALERT_BYTES, MSG_NOSIGNAL);
    return error_set(&session->layer.error, -ERROR_CONFLICT, "%s", text);
}

/* Gives 0 unless the two ends' settings disagree. No altered byte can make a caller think so. */
static int find_conflict(struct session *session)
{
    const uint8_t *opening = session->opening;
    if (session->dials ? memcmp(opening, unknown_key_alert, TLS_ALERT_BYTES) == 0
                       : session->lacks_key)
        return refuse(session, unknown_key_alert, DIFFERENT_KEYS_TEXT);
    if (session->dials && memcmp(opening, PLAIN_ANSWER, strlen(PLAIN_ANSWER)) == 0)
        return refuse(session, NULL,
                      "it listens without TLS; check the port, or give it a tls:// address");
    if (!session->dials && !starts_with_tls_hello(opening))
        return refuse(session, not_tls_alert, "it does not speak TLS; it must connect with tls://");
    return 0;
}

static int explain(struct session *session, unsigned long cause)
{
    const char *reason = libssl.ERR_reason_error_string(cause);
    if (ERR_GET_REASON(cause) == ERR_GET_REASON(ERR_R_MALLOC_FAILURE))
        return error_no_memory(&session->layer.error);
    if (find_conflict(session) < 0)
        return error_code(&session->layer.error);
    return error_set(&session->layer.error, -ERROR_GARBLED,
                     "TLS failed (%s), as it does when bytes are altered on their way",
                     reason != NULL ? reason : "OpenSSL gives no reason");
}

int session_settle(struct session *session, int result)
{
    int trouble = libssl.SSL_get_error(session->tls, result);
    if (session->failure == 0 && trouble == SSL_ERROR_WANT_READ && !session->lacks_key)
        return -EAGAIN;
    if (session->failure == 0)
        session->failure = trouble == SSL_ERROR_ZERO_RETURN
                               ? -ECONNRESET
                               : explain(session, libssl.ERR_peek_error());
    libssl.ERR_clear_error();
    if (session->buffers != NULL)
        records_send(session); /* the alert, if the socket has room */
    return session->failure;
}

int session_enter(struct session *session)
{
    if (!crypto_enter())
        return session->failure =
                   error_set(&session->layer.error, -ERROR_REFUSED, CRYPTO_GONE_TEXT);
    libssl.ERR_clear_error();
    return 0;
}

static int open_session(struct socket_layer *layer)
{
    struct session *session = session_of(layer);
    if (session_enter(session) < 0)
        return session->failure;
    int result = libssl.SSL_do_handshake(session->tls);
    int status = result == 1 ? 0 : session_settle(session, result);
    crypto_leave();
    if (status < 0)
        return status;
    struct session_buffers *buffers = malloc(sizeof(*buffers));
    if (buffers == NULL)
        return error_no_memory(&layer->error);
    buffers->in.start = buffers->in.end = buffers->out.start = buffers->out.end = 0;
    session->buffers = buffers;
    return 0;
}

static void destroy(struct socket_layer *layer)
{
    struct session *session = session_of(layer);
    if (crypto_enter()) {
        libssl.SSL_free(session->tls);
        crypto_leave();
    }
    explicit_bzero(&session->psk, sizeof(session->psk));
    free(session->buffers);
    free(session);
}

static bool attach_openssl(struct session *session)
{
    if (session_enter(session) < 0)
        return false;
    session->tls = psk_create_end(context, &session->psk, session->dials);
    BIO *bio = session->tls != NULL ? libssl.BIO_new(method) : NULL;
    if (bio != NULL) {
        libssl.BIO_set_data(bio, session);
        libssl.SSL_set_bio(session->tls, bio, bio);
    }
    libssl.ERR_clear_error();
    crypto_leave();
    return bio != NULL;
}

static struct session *create(bool dials)
{
    static const struct socket_layer_ops ops = { open_session, records_read, records_write,
                                                 destroy };
    struct session *session = calloc(1, sizeof(*session));
    if (session == NULL)
        return NULL;
    session->layer.ops = &ops;
    session->dials = dials;
    if (attach_openssl(session))
        return session;
    destroy(&session->layer);
    return NULL;
}

struct socket_layer *session_dial(const struct key *key)
{
    struct session *session = create(true);
    if (session == NULL)
        return NULL;
    if (identity_derive(&session->psk, key))
        return &session->layer;
    destroy(&session->layer);
    return NULL;
}

static bool choose_key(struct psk *psk, const char *identity)
{
    struct session *session = OWNER_OF(psk, struct session, psk);
    int status = identity_find(psk, session->keyring, identity);
    session->lacks_key = status == -ENOKEY;
    if (status == -ENOMEM)
        session->failure = error_no_memory(&session->layer.error);
    return status == 0;
}

struct socket_layer *session_answer(const struct listener *listener)
{
    struct session *session = create(false);
    if (session == NULL)
        return NULL;
    session->keyring = listener->keyring;
    session->psk.choose = choose_key;
    return &session->layer;
}
