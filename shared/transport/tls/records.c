/* This file moves a session's records between its socket and OpenSSL, and keeps them full. */
#include "base/crypto.h"
#include "transport/tls/session.h"

/* Far more than a handshake and the greeting's record take. */
#define HANDSHAKE_BYTES_MAX (64 * KIB)
/*
 * AES-GCM is safe for 2^24.5 records under one key (RFC 8446, section 5.5). An update costs less
 * than a few records do, so it comes much sooner, and every large transfer puts it to use.
 */
#define RECORDS_PER_KEY 4096

/* Gives -errno, and never 0. */
static ssize_t receive(const struct session *session, void *data, size_t bytes)
{
    ssize_t got = recv(session->layer.fd, data, bytes, 0);
    return got > 0 ? got : got == 0 ? -ECONNRESET : errno == EINTR ? -EAGAIN : -errno;
}

static ssize_t read_handshake(struct session *session, void *data, size_t bytes)
{
    size_t before = session->handshake_bytes;
    ssize_t got = before < HANDSHAKE_BYTES_MAX ? receive(session, data, bytes) : -EMSGSIZE;
    if (got < 0)
        return got;
    if (before < sizeof(session->opening))
        memcpy(session->opening + before, data,
               min_u64((size_t)got, sizeof(session->opening) - before));
    session->handshake_bytes += (size_t)got;
    return got;
}

static ssize_t read_buffered(struct ciphertext *in, void *data, size_t bytes)
{
    bytes = min_u64(bytes, in->end - in->start);
    memcpy(data, in->data + in->start, bytes);
    in->start += bytes;
    return bytes > 0 ? (ssize_t)bytes : -EAGAIN;
}

static int on_read(BIO *bio, char *data, int bytes)
{
    struct session *session = libssl.BIO_get_data(bio);
    ssize_t got = session->buffers != NULL
                      ? read_buffered(&session->buffers->in, data, (size_t)bytes)
                      : read_handshake(session, data, (size_t)bytes);
    libssl.BIO_clear_retry_flags(bio);
    if (got == -EAGAIN)
        libssl.BIO_set_retry_read(bio);
    else if (got < 0)
        session->failure = (int)got;
    return got > 0 ? (int)got : -1;
}

/* A new socket has room for a whole handshake. A session that lacks the key sends its own alert. */
static int write_handshake(const struct session *session, const void *data, size_t bytes)
{
    if (session->lacks_key)
        return 0;
    ssize_t sent = send(session->layer.fd, data, bytes, MSG_NOSIGNAL);
    return sent == (ssize_t)bytes ? 0 : sent < 0 && errno != EAGAIN ? -errno : -ENOBUFS;
}

static int write_buffered(struct ciphertext *out, const void *data, size_t bytes)
{
    if (bytes > sizeof(out->data) - out->end)
        return -ENOBUFS;
    memcpy(out->data + out->end, data, bytes);
    out->end += bytes;
    return 0;
}

/* It never asks OpenSSL to try again, which would then need the same plaintext a second time. */
static int on_write(BIO *bio, const char *data, int bytes)
{
    struct session *session = libssl.BIO_get_data(bio);
    int status = session->buffers != NULL
                     ? write_buffered(&session->buffers->out, data, (size_t)bytes)
                     : write_handshake(session, data, (size_t)bytes);
    if (status < 0 && session->failure == 0)
        session->failure = status;
    return status < 0 ? -1 : bytes;
}

static long on_control(BIO *bio, int command, long number, void *pointer)
{
    return command == BIO_CTRL_FLUSH;
}

BIO_METHOD *records_create_method(void)
{
    BIO_METHOD *method = libssl.BIO_meth_new(BIO_TYPE_SOURCE_SINK, "weir");
    if (method != NULL) {
        libssl.BIO_meth_set_read(method, on_read);
        libssl.BIO_meth_set_write(method, on_write);
        libssl.BIO_meth_set_ctrl(method, on_control);
    }
    return method;
}

/* OpenSSL gives out a record only once it has authenticated it. Returns 0 if the part is full. */
static int decrypt_into(struct session *session, const struct iovec *part, size_t *total)
{
    for (size_t done = 0; done < part->iov_len;) {
        int got = libssl.SSL_read(session->tls, (char *)part->iov_base + done,
                                  (int)min_u64(part->iov_len - done, RECORD_BYTES));
        if (got <= 0)
            return session_settle(session, got);
        done += (size_t)got;
        *total += (size_t)got;
    }
    return 0;
}

/* What came before a failure is given first, since a peer that left may have said why. */
ssize_t records_read(struct socket_layer *layer, const struct iovec *parts, size_t count)
{
    struct session *session = session_of(layer);
    struct ciphertext *in = session->buffers != NULL ? &session->buffers->in : NULL;
    if (session->failure != 0)
        return session->failure;
    if (in != NULL && !layer->has_unread) {
        ssize_t got = receive(session, in->data, sizeof(in->data));
        if (got < 0)
            return got;
        in->start = 0;
        in->end = (size_t)got;
    }
    size_t total = 0;
    int status = session_enter(session);
    if (status < 0)
        return status;
    for (size_t i = 0; i < count && status == 0; i++)
        status = decrypt_into(session, &parts[i], &total);
    layer->has_unread = session->failure != 0 || libssl.SSL_pending(session->tls) > 0 ||
                        (in != NULL && in->start < in->end);
    crypto_leave();
    return total > 0 ? (ssize_t)total : status;
}

int records_send(struct session *session)
{
    struct ciphertext *out = &session->buffers->out;
    if (out->start < out->end) {
        ssize_t sent =
            send(session->layer.fd, out->data + out->start, out->end - out->start, MSG_NOSIGNAL);
        if (sent < 0 && errno != EAGAIN && errno != EINTR)
            return -errno;
        out->start += sent > 0 ? (size_t)sent : 0;
    }
    session->layer.has_unsent = out->start < out->end;
    if (!session->layer.has_unsent)
        out->start = out->end = 0;
    return 0;
}

/* What is left of the parts that are to be written. */
struct plaintext {
    const struct iovec *part;
    const struct iovec *end;
    size_t offset; /* in that part */
};

/* The next bytes that lie together, up to a limit. */
static struct iovec take_run(struct plaintext *text, size_t limit)
{
    const struct iovec run = { (char *)text->part->iov_base + text->offset,
                               min_u64(text->part->iov_len - text->offset, limit) };
    text->offset += run.iov_len;
    if (text->offset == text->part->iov_len) {
        text->part++;
        text->offset = 0;
    }
    return run;
}

/* A record's plaintext is used where it lies, unless it spans parts. Those are joined in `room`. */
static struct iovec take_record(struct plaintext *text, uint8_t room[RECORD_BYTES])
{
    struct iovec run = take_run(text, RECORD_BYTES);
    if (run.iov_len == RECORD_BYTES || text->part == text->end)
        return run;
    for (size_t bytes = 0;; run = take_run(text, RECORD_BYTES - bytes)) {
        memcpy(room + bytes, run.iov_base, run.iov_len);
        bytes += run.iov_len;
        if (bytes == RECORD_BYTES || text->part == text->end)
            return (struct iovec){ room, bytes };
    }
}

/* Each end updates only the key that it writes with, so reading never has to write. */
static int encrypt_record(struct session *session, struct iovec record)
{
    int result = 1;
    if (session->records_under_key++ == RECORDS_PER_KEY) {
        session->records_under_key = 1;
        result = libssl.SSL_key_update(session->tls, SSL_KEY_UPDATE_NOT_REQUESTED);
    }
    if (result > 0)
        result = libssl.SSL_write(session->tls, record.iov_base, (int)record.iov_len);
    return result > 0 ? 0 : session_settle(session, result);
}

ssize_t records_write(struct socket_layer *layer, const struct iovec *parts, size_t count)
{
    struct session *session = session_of(layer);
    struct session_buffers *buffers = session->buffers;
    struct plaintext text = { parts, parts + count, 0 };
    size_t taken = 0;
    int status = records_send(session);
    if (status < 0 || layer->has_unsent)
        return status;
    if (session_enter(session) < 0)
        return session->failure;
    while (status == 0 && text.part < text.end &&
           buffers->out.end + RECORD_ROOM_BYTES <= sizeof(buffers->out.data)) {
        const struct iovec record = take_record(&text, buffers->record);
        status = encrypt_record(session, record);
        taken += record.iov_len;
    }
    crypto_leave();
    if (status == 0)
        status = records_send(session);
    return status < 0 ? status : (ssize_t)taken;
}
