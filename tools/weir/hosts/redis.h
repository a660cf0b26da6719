/* A job's entry in Redis. The password, if it needs one, is that in $REDISCLI_AUTH. */
#pragma once

#include "base/error.h"
#include "base/json.h"

struct redisContext;

/* `where` is HOST or HOST:PORT. A build without hiredis refuses. */
int redis_open(struct redisContext **out, const char *where, struct error *err);
/* Deletes the entry of `job`, unless that is NULL. */
void redis_close(struct redisContext *redis, const char *job);

int redis_put(struct redisContext *redis, const char *job, const json_t *entry,
              uint64_t lifetime_ns, struct error *err);
json_t *redis_get(struct redisContext *redis, const char *job);
