/* The keys of a cluster: etcd's URLs and prefix, and the strategies that cannot be replicated. */
#pragma once

#include "conf/conf.h"

#define ETCD_PREFIX_BYTES 128

struct etcd_urls {
    struct address items[ADDRESSES_MAX]; /* the scheme is http or https */
    unsigned count;
};

/* An empty text gives none. */
int etcd_urls_parse(struct etcd_urls *urls, const char *text, struct error *err);
bool etcd_url_has_tls(const struct address *url);

int etcd_check_urls(const char *text, struct error *err);
int etcd_check_prefix(const char *text, struct error *err);
/* For conf_finish(). */
int conf_finish_cluster(struct conf *conf, struct error *err);

static inline bool conf_has_etcd(const struct conf *conf)
{
    return conf->cluster.etcd[0] != '\0';
}
