/*
 * These are a cluster's keys in etcd, under its prefix. An identity is 16 hexadecimal digits.
 *
 *   id             the cluster's identity, which each of its log folders carries
 *   brokers/NAME   {"identity", "host", "addresses", "draining"}
 *   streams/NAME   {"version", "epoch", "epoch_version", "first_version", "forced_epoch",
 *                   "replicas": [identity, ...], "in_sync": [identity, ...], "stored"}
 *   patterns/RECEIVER+PATTERN   {"kept"}
 */
#pragma once

#include "base/address.h"
#include "base/name.h"
#include "base/stream_record.h"

#define KEY_OF_ID "id"
#define KEYS_OF_BROKERS "brokers/"
#define KEYS_OF_STREAMS "streams/"
#define KEYS_OF_PATTERNS "patterns/"

#define BROKER_HOST_BYTES 128
#define BROKER_ADDRESSES_BYTES 1024

struct broker_entry {
    uint64_t identity;            /* of its log folder */
    char host[BROKER_HOST_BYTES]; /* the same for all brokers of one machine */
    char addresses[BROKER_ADDRESSES_BYTES];
    bool is_draining;
};

struct identity_text {
    char text[17];
};

struct identity_text identity_format(uint64_t identity);
/* Gives 0 for a text that is none, or NULL. */
uint64_t identity_parse(const char *text);

/* The name in a key of that family, such as KEYS_OF_STREAMS, or NULL. */
const char *keys_find_name(const char *key, const char *family);

/* The caller frees each value. It is NULL when memory has run out. */
char *keys_format_broker(const struct broker_entry *broker);
char *keys_format_record(const struct stream_record *record);
char *keys_format_pattern(bool is_kept);
/* Whether it is kept. Only a value that says so drops one. */
bool keys_parse_pattern(const char *value);
/* Each returns false, and gives zeros, for a value that is NULL or not valid. */
bool keys_parse_broker(const char *value, struct broker_entry *broker);
bool keys_parse_record(const char *value, struct stream_record *record);
