#include "cluster/keys.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"

struct identity_text identity_format(uint64_t identity)
{
    struct identity_text out;
    text_format(out.text, sizeof(out.text), "%016" PRIx64, identity);
    return out;
}

uint64_t identity_parse(const char *text)
{
    uint64_t identity = text != NULL ? strtoull(text, NULL, 16) : 0;
    return identity != 0 && strcmp(text, identity_format(identity).text) == 0 ? identity : 0;
}

const char *keys_find_name(const char *key, const char *family)
{
    struct error ignored;
    size_t length = strlen(family);
    return strncmp(key, family, length) == 0 && name_check(key + length, &ignored) == 0
               ? key + length
               : NULL;
}

static char *dump(json_t *json)
{
    char *value = json != NULL ? json_dumps(json, JSON_COMPACT) : NULL;
    json_decref(json);
    return value;
}

char *keys_format_broker(const struct broker_entry *broker)
{
    return dump(json_pack("{ss ss ss sb}", "identity", identity_format(broker->identity).text,
                          "host", broker->host, "addresses", broker->addresses, "draining",
                          broker->is_draining));
}

bool keys_parse_broker(const char *value, struct broker_entry *broker)
{
    json_t *json = value != NULL ? json_loads(value, 0, NULL) : NULL;
    const char *host = json_find_text(json, "host");
    const char *addresses = json_find_text(json, "addresses");
    uint64_t identity = identity_parse(json_find_text(json, "identity"));
    *broker = (struct broker_entry){ 0 };
    if (identity != 0 && addresses[0] != '\0' && strlen(addresses) < sizeof(broker->addresses)) {
        broker->identity = identity;
        broker->is_draining = json_is_true(json_object_get(json, "draining"));
        text_format(broker->host, sizeof(broker->host), "%s", host);
        text_format(broker->addresses, sizeof(broker->addresses), "%s", addresses);
    }
    json_decref(json);
    return broker->identity != 0;
}

static json_t *list_replicas(const struct stream_record *record, unsigned mask)
{
    json_t *list = json_array();
    for (unsigned i = 0; i < record->count; i++) {
        if ((mask >> i & 1) != 0 &&
            json_array_append_new(list, json_string(identity_format(record->replicas[i]).text)) <
                0) {
            json_decref(list);
            return NULL;
        }
    }
    return list;
}

char *keys_format_record(const struct stream_record *record)
{
    return dump(
        json_pack("{sI sI sI sI sI so so sb}", "version", (json_int_t)record->version, "epoch",
                  (json_int_t)record->epoch, "epoch_version", (json_int_t)record->epoch_version,
                  "first_version", (json_int_t)record->first_version, "forced_epoch",
                  (json_int_t)record->forced_epoch, "replicas", list_replicas(record, UINT8_MAX),
                  "in_sync", list_replicas(record, record->in_sync), "stored", record->is_stored));
}

static bool read_replicas(const json_t *json, struct stream_record *record)
{
    const json_t *replicas = json_object_get(json, "replicas");
    const json_t *in_sync = json_object_get(json, "in_sync");
    if (!json_is_array(replicas) || json_array_size(replicas) > REPLICAS_MAX)
        return false;
    JSON_EACH(item, replicas)
        record->replicas[record->count++] = identity_parse(json_string_value(item));
    JSON_EACH(item, in_sync) {
        uint64_t identity = identity_parse(json_string_value(item));
        if (stream_record_find(record, identity) < 0)
            return false;
        stream_record_set_in_sync(record, identity, true);
    }
    record->is_deleted = record->count == 0;
    return true;
}

bool keys_parse_record(const char *value, struct stream_record *record)
{
    json_t *json = value != NULL ? json_loads(value, 0, NULL) : NULL;
    *record = (struct stream_record){ json_find_count(json, "version"),
                                      json_find_count(json, "epoch"),
                                      json_find_count(json, "epoch_version"),
                                      json_find_count(json, "first_version"),
                                      json_find_count(json, "forced_epoch"),
                                      .is_stored = json_is_true(json_object_get(json, "stored")) };
    bool is_valid =
        record->version != 0 && read_replicas(json, record) && stream_record_is_valid(record);
    json_decref(json);
    if (!is_valid)
        *record = (struct stream_record){ 0 };
    return is_valid;
}

char *keys_format_pattern(bool is_kept)
{
    return dump(json_pack("{sb}", "kept", is_kept));
}

bool keys_parse_pattern(const char *value)
{
    json_t *json = json_loads(value, 0, NULL);
    bool is_dropped = json_is_false(json_object_get(json, "kept"));
    json_decref(json);
    return !is_dropped;
}
