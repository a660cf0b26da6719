/*
 * The gateway is etcd's JSON interface, at one or more URLs, and an exchange is one request to it.
 * Connections are kept. One thread drives it, and only gateway_wake() is for others.
 */
#pragma once

#include "base/json.h"
#include "base/list.h"
#include "cluster/libcurl.h"
#include "conf/cluster.h"

/* For the first answer to a request. */
#define EXCHANGE_TIMEOUT_NS (3 * SECOND)

struct gateway {
    const struct cluster_conf *conf;
    struct etcd_urls urls;
    unsigned member;      /* the URL that is used until it fails */
    uint64_t patience_ns; /* for how long etcd may be silent */
    CURLM *multi;
    struct curl_slist *headers;
    struct list running;
};

struct exchange {
    /* Its owner sets these. */
    const char *path;
    unsigned member;
    uint64_t timeout_ns;
    /* For an endless answer, or else NULL. It takes each part, and ends the exchange by failing. */
    int (*on_part)(struct exchange *exchange, const json_t *part, struct error *err);
    /* It lends the answer, or gives NULL and `error`. The exchange may then be started again. */
    void (*on_end)(struct exchange *exchange, const json_t *answer);

    struct error error;
    size_t sent_bytes; /* with none, etcd cannot have acted on it */

    /* The gateway's. */
    struct list node;
    struct gateway *gateway; /* NULL unless it is running */
    CURL *easy;
    uint64_t deadline_ns;
    char *request;
    size_t request_bytes;
    char *answer;
    size_t answer_bytes;
    size_t answer_capacity;
    char detail[CURL_ERROR_SIZE];
};

/* It keeps `conf`, and needs destroying either way, once no exchange is running. */
int gateway_init(struct gateway *gateway, const struct conf *conf, struct error *err);
void gateway_destroy(struct gateway *gateway);

/* Waits for the network, a wake or that time, and then moves every exchange on. */
void gateway_turn(struct gateway *gateway, uint64_t until_ns);
void gateway_wake(struct gateway *gateway);
/* Has later requests go to the next URL, if they would have gone to this one. */
void gateway_pass_over(struct gateway *gateway, unsigned member);

/* Takes over `request`, which may be NULL for want of memory. on_end() never runs inside it. */
void exchange_start(struct exchange *exchange, struct gateway *gateway, json_t *request);
/* Ends it without on_end(), if it is running. Not for use inside on_part(). */
void exchange_cancel(struct exchange *exchange);

static inline bool exchange_is_running(const struct exchange *exchange)
{
    return exchange->gateway != NULL;
}

/* Puts the URL in front of an error about an answer, and returns its code. */
int gateway_blame(const struct gateway *gateway, unsigned member, struct error *err);
