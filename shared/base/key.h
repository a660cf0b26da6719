/* The shared secret. Its file holds 64 hexadecimal digits, and only proofs of it ever travel. */
#pragma once

#include "base/error.h"

#define KEY_BYTES 32
#define KEY_DIGITS (2 * KEY_BYTES)

#define DIFFERENT_KEYS_TEXT \
    "the two sides have different keys; give both the same pipeline.key_file"

struct key {
    bool is_set;
    bool only_reads; /* as a broker has it */
    uint8_t bytes[KEY_BYTES];
    char name[46]; /* of its file, cut to fit; for diagnostics */
};

/* HMAC-SHA256 */
struct proof {
    uint8_t bytes[32];
};

int key_invent(char digits[KEY_DIGITS + 1], struct error *err);
/* To a new file that only its owner can read. It never replaces one. */
int key_write(const char *path, const char *digits, struct error *err);
/* Both of those. */
int key_generate(const char *path, struct error *err);
int key_load(struct key *key, const char *path, struct error *err);

/* Whether they are one secret, or both not set. */
bool key_equal(const struct key *key, const struct key *other);

/* Returns `proof`, or NULL when memory has run out or OpenSSL has shut down. */
struct proof *key_prove(const struct key *key, const void *data, size_t bytes, struct proof *proof);
/* Compares the first `bytes` of a proof, in constant time. */
bool proof_matches(const struct proof *expected, const void *given, size_t bytes);
