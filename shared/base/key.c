#include "base/key.h"

#include <fcntl.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/crypto.h"

#define BLANKS " \t\r\n"

int key_invent(char digits[KEY_DIGITS + 1], struct error *err)
{
    uint8_t secret[KEY_BYTES];
    if (RAND_priv_bytes(secret, sizeof(secret)) != 1 ||
        OPENSSL_buf2hexstr_ex(digits, KEY_DIGITS + 1, NULL, secret, sizeof(secret), '\0') != 1)
        return error_set(err, -EIO, "OpenSSL cannot make random numbers; check its configuration");
    return 0;
}

int key_write(const char *path, const char *digits, struct error *err)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0 && errno == EEXIST)
        return error_set(err, -EEXIST, "%s exists; give a new name, or remove it first", path);
    if (fd < 0)
        return error_system(err, -errno, "cannot create %s", path);
    int status = dprintf(fd, "%s\n", digits) < 0 || fsync(fd) < 0 ? -errno : 0;
    close(fd);
    if (status == 0)
        return 0;
    unlink(path);
    return error_system(err, status, "cannot write %s", path);
}

int key_generate(const char *path, struct error *err)
{
    char digits[KEY_DIGITS + 1];
    return key_invent(digits, err) < 0 ? error_code(err) : key_write(path, digits, err);
}

static bool parse(struct key *key, char *text)
{
    text += text_mark_bytes(text);
    text += strspn(text, BLANKS);
    size_t length = strcspn(text, BLANKS);
    if (length != (size_t)KEY_DIGITS || text[length + strspn(text + length, BLANKS)] != '\0')
        return false;
    text[length] = '\0';
    return OPENSSL_hexstr2buf_ex(key->bytes, sizeof(key->bytes), NULL, text, '\0') == 1;
}

int key_load(struct key *key, const char *path, struct error *err)
{
    char text[4 * KEY_DIGITS] = "";
    struct stat status = { 0 };
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    int code =
        fd < 0 || fstat(fd, &status) < 0 || read(fd, text, sizeof(text) - 1) < 0 ? -errno : 0;
    if (fd >= 0)
        close(fd);
    *key = (struct key){ 0 };
    key->is_set = parse(key, text);
    text_format(key->name, sizeof(key->name), "%s", basename(path));
    OPENSSL_cleanse(text, sizeof(text));
    if (code < 0)
        return error_set(err, code, "cannot read %s: %s; give a file made by \"weir keygen\"", path,
                         strerror(-code));
    if ((status.st_mode & (S_IROTH | S_IWOTH)) != 0)
        return error_set(err, -EPERM,
                         "%s is world-%s, so it is no secret; run \"chmod o-rw\" on it", path,
                         status.st_mode & S_IROTH ? "readable" : "writable");
    if (!key->is_set)
        return error_set(err, -EINVAL,
                         "%s is not a key of %d hexadecimal digits; make one with \"weir keygen\"",
                         path, KEY_DIGITS);
    return 0;
}

bool key_equal(const struct key *key, const struct key *other)
{
    return key->is_set == other->is_set && CRYPTO_memcmp(key->bytes, other->bytes, KEY_BYTES) == 0;
}

struct proof *key_prove(const struct key *key, const void *data, size_t bytes, struct proof *proof)
{
    if (!crypto_enter())
        return NULL;
    const uint8_t *made =
        HMAC(EVP_sha256(), key->bytes, sizeof(key->bytes), data, bytes, proof->bytes, NULL);
    crypto_leave();
    return made != NULL ? proof : NULL;
}

bool proof_matches(const struct proof *expected, const void *given, size_t bytes)
{
    ASSERT(bytes <= sizeof(expected->bytes));
    return CRYPTO_memcmp(expected->bytes, given, bytes) == 0;
}
