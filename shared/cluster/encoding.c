#include "cluster/encoding.h"

#include <stdlib.h>
#include <string.h>

#include "conf/cluster.h"

#define WHOLE_KEY_BYTES (ETCD_PREFIX_BYTES + AUTHORITY_KEY_BYTES)

static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

static json_t *encode_bytes(const char *bytes, size_t count)
{
    size_t length = 0;
    char *text = malloc(divide_up(count, 3) * 4 + 1);
    if (text == NULL)
        return NULL;
    for (size_t at = 0; at < count; at += 3) {
        uint32_t group = 0;
        for (size_t i = at; i < at + 3; i++)
            group = group << 8 | (i < count ? (uint8_t)bytes[i] : 0U);
        for (size_t i = 0; i < 4; i++)
            text[length++] = (char)(at + i <= count ? digits[group >> (18 - 6 * i) & 63] : '=');
    }
    json_t *string = json_stringn_nocheck(text, length);
    free(text);
    return string;
}

/* The bytes are followed by a zero. */
static int decode_bytes(const char *text, char **bytes, size_t *count, struct error *err)
{
    size_t length = strcspn(text, "=");
    uint32_t group = 0;
    unsigned bits = 0;
    if (strspn(text, digits) != length)
        return error_set(err, -ERROR_PROTOCOL, "its answer has \"%.40s\" in place of base64", text);
    *bytes = calloc(length + 1, 1);
    if (*bytes == NULL)
        return error_no_memory(err);
    *count = 0;
    for (size_t i = 0; i < length; i++) {
        group = (group & 0xff) << 6 | (uint32_t)(strchr(digits, text[i]) - digits);
        bits += 6;
        if (bits >= 8) {
            bits -= 8;
            (*bytes)[(*count)++] = (char)(group >> bits);
        }
    }
    return 0;
}

json_t *encode_text(const char *text)
{
    return encode_bytes(text, strlen(text));
}

json_t *encode_key(const char *prefix, const char *key)
{
    char whole[WHOLE_KEY_BYTES];
    return encode_text(text_format(whole, sizeof(whole), "%s%s", prefix, key));
}

json_t *encode_number(uint64_t number)
{
    return json_sprintf("%" PRIu64, number);
}

json_t *encode_prefix_end(const char *prefix)
{
    char end[ETCD_PREFIX_BYTES];
    text_format(end, sizeof(end), "%s", prefix);
    end[strlen(end) - 1]++;
    return encode_text(end);
}

json_t *encode_key_after(const char *encoded)
{
    struct error err;
    char *key = NULL;
    size_t count = 0;
    if (decode_bytes(encoded, &key, &count, &err) < 0)
        return NULL;
    json_t *after = encode_bytes(key, count + 1);
    free(key);
    return after;
}

uint64_t decode_number(const json_t *value, const char *path)
{
    return strtoull(json_find_text(value, path), NULL, 10);
}

int decode_text(const json_t *value, const char *path, char **text, struct error *err)
{
    size_t count = 0;
    return decode_bytes(json_find_text(value, path), text, &count, err);
}

static int make_room(struct entries *entries, struct error *err)
{
    if (entries->count < entries->capacity)
        return 0;
    size_t capacity = entries->capacity * 2 + 16;
    struct authority_entry *items = reallocarray(entries->items, capacity, sizeof(*items));
    if (items == NULL)
        return error_no_memory(err);
    entries->items = items;
    entries->capacity = capacity;
    return 0;
}

int entries_add(struct entries *entries, const char *prefix, const json_t *pair, bool is_deleted,
                struct error *err)
{
    size_t skipped = strlen(prefix);
    size_t count = 0;
    char *key = NULL;
    char *value = NULL;
    if (make_room(entries, err) < 0 ||
        decode_bytes(json_find_text(pair, "key"), &key, &count, err) < 0)
        return error_code(err);
    bool is_ours = strlen(key) == count && strncmp(key, prefix, skipped) == 0 &&
                   count - skipped < AUTHORITY_KEY_BYTES;
    int status = is_ours && !is_deleted ? decode_text(pair, "value", &value, err) : 0;
    if (!is_ours || status < 0) {
        free(key);
        return status;
    }
    memmove(key, key + skipped, count - skipped + 1);
    entries->items[entries->count++] = (struct authority_entry){
        .key = key,
        .value = value,
        .revision = is_deleted ? 0 : decode_number(pair, "mod_revision"),
    };
    return 0;
}

void entries_clear(struct entries *entries)
{
    for (size_t i = 0; i < entries->count; i++) {
        free((void *)entries->items[i].key);
        free((void *)entries->items[i].value);
    }
    free(entries->items);
    *entries = (struct entries){ 0 };
}
