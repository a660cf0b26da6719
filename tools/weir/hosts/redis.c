#include "weir/hosts/redis.h"

#ifdef WEIR_HIREDIS

#include <hiredis/hiredis.h>
#include <stdlib.h>
#include <string.h>

#include "base/address.h"

#define KEY "weir:ranks:%s"
#define LIFETIME_MAX_S 86400

/* Frees the reply. */
static int check(const struct redisContext *redis, redisReply *reply, struct error *err)
{
    int status = 0;
    if (reply == NULL || reply->type == REDIS_REPLY_ERROR)
        status = error_set(err, -EIO,
                           "Redis: %s; check --rendezvous, and put any password in REDISCLI_AUTH",
                           reply == NULL ? redis->errstr : reply->str);
    freeReplyObject(reply);
    return status;
}

int redis_open(struct redisContext **out, const char *where, struct error *err)
{
    const struct timeval timeout = { .tv_sec = 5 };
    const char *password = getenv("REDISCLI_AUTH");
    char text[ADDRESS_TEXT_BYTES];
    struct address address;
    int length = (int)strcspn(where, "/");
    text_format(text, sizeof(text), "%.*s%s", length, where,
                strchr(where, ':') == NULL ? ":6379" : "");
    if (address_parse(&address, text, "", err) < 0)
        return error_set(err, -ERROR_CONFLICT, "--rendezvous: write redis://HOST:PORT");
    struct redisContext *redis = redisConnectWithTimeout(address.host, address.port, timeout);
    ASSERT(redis != NULL);
    redisReply *reply = NULL;
    if (redis->err == 0 && redisSetTimeout(redis, timeout) == REDIS_OK)
        reply = password != NULL ? redisCommand(redis, "AUTH %s", password)
                                 : redisCommand(redis, "PING");
    int status = check(redis, reply, err);
    if (status < 0)
        redisFree(redis);
    *out = status < 0 ? NULL : redis;
    return status;
}

void redis_close(struct redisContext *redis, const char *job)
{
    if (job != NULL)
        freeReplyObject(redisCommand(redis, "DEL " KEY, job));
    redisFree(redis);
}

int redis_put(struct redisContext *redis, const char *job, const json_t *entry,
              uint64_t lifetime_ns, struct error *err)
{
    char *text = json_dumps(entry, JSON_COMPACT);
    int seconds = (int)min_u64(lifetime_ns / SECOND + 1, LIFETIME_MAX_S);
    int status = check(redis, redisCommand(redis, "SET " KEY " %s EX %d", job, text, seconds), err);
    free(text);
    return status;
}

json_t *redis_get(struct redisContext *redis, const char *job)
{
    redisReply *reply = redisCommand(redis, "GET " KEY, job);
    json_t *entry =
        reply != NULL && reply->type == REDIS_REPLY_STRING ? json_loads(reply->str, 0, NULL) : NULL;
    freeReplyObject(reply);
    return entry;
}

#else

int redis_open(struct redisContext **out, const char *where, struct error *err)
{
    return error_set(err, -ERROR_CONFLICT,
                     "this Weir was built without hiredis; give --rendezvous a shared folder");
}

void redis_close(struct redisContext *redis, const char *job)
{
}

int redis_put(struct redisContext *redis, const char *job, const json_t *entry,
              uint64_t lifetime_ns, struct error *err)
{
    return redis_open(&redis, "", err);
}

json_t *redis_get(struct redisContext *redis, const char *job)
{
    return NULL;
}

#endif
