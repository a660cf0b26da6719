#include "conf/cluster.h"

#include <ctype.h>
#include <string.h>

#define URL_EXAMPLE "\"http://10.0.0.9:2379\""

bool etcd_url_has_tls(const struct address *url)
{
    return strcmp(url->scheme, "https") == 0;
}

static int parse_url(struct address *url, const char *item, size_t length, struct error *err)
{
    char text[ADDRESS_TEXT_BYTES];
    for (; length > 0 && item[0] == ' '; length--)
        item++;
    while (length > 0 && (item[length - 1] == ' ' || item[length - 1] == '/'))
        length--;
    text_format(text, sizeof(text), "%.*s", (int)min_u64(length, sizeof(text)), item);
    if (strchr(text, '@') != NULL)
        return error_set(err, -EINVAL,
                         "a URL has a user, and Weir logs in as none; leave that out, and use "
                         "cluster.etcd_cert_file");
    if (strncmp(text, "http://", strlen("http://")) != 0 &&
        strncmp(text, "https://", strlen("https://")) != 0)
        return error_set(err, -EINVAL,
                         "\"%.200s\" does not start with http:// or https://; write " URL_EXAMPLE,
                         text);
    if (strpbrk(strstr(text, "://") + 3, "/?#\\ ") != NULL ||
        address_parse(url, text, "http", err) < 0 || url->port == 0)
        return error_set(err, -EINVAL,
                         "\"%.200s\" must have a host, a port and no more; write " URL_EXAMPLE,
                         text);
    return 0;
}

int etcd_urls_parse(struct etcd_urls *urls, const char *text, struct error *err)
{
    urls->count = 0;
    for (bool has_more = text[0] != '\0'; has_more; urls->count++) {
        size_t length = strcspn(text, ",");
        if (urls->count == ADDRESSES_MAX)
            return error_set(err, -E2BIG, "give at most %d URLs", ADDRESSES_MAX);
        if (parse_url(&urls->items[urls->count], text, length, err) < 0)
            return error_code(err);
        has_more = text[length] == ',';
        text += length + has_more;
    }
    return 0;
}

int etcd_check_urls(const char *text, struct error *err)
{
    struct etcd_urls urls;
    return etcd_urls_parse(&urls, text, err);
}

/* The last slash keeps the keys of "/weir2" out of "/weir". */
int etcd_check_prefix(const char *text, struct error *err)
{
    size_t length = 0;
    while (isgraph((unsigned char)text[length]))
        length++;
    if (text[length] == '\0' && length > 0 && length < ETCD_PREFIX_BYTES && text[length - 1] == '/')
        return 0;
    return error_set(err, -EINVAL,
                     "\"%.200s\" is no prefix; write up to %d characters with no space, and end "
                     "with a slash, as in \"/weir/\"",
                     text, ETCD_PREFIX_BYTES - 1);
}

static int check_certificates(const struct conf *conf, struct error *err)
{
    const struct cluster_conf *cluster = &conf->cluster;
    bool has_certificate = cluster->etcd_cert_file[0] != '\0';
    struct etcd_urls urls;
    if (has_certificate != (cluster->etcd_key_file[0] != '\0')) {
        error_format(err, -EINVAL, "a client certificate and its key go together; set %s too",
                     has_certificate ? "cluster.etcd_key_file" : "cluster.etcd_cert_file");
        return conf_blame(
            conf, has_certificate ? "cluster.etcd_cert_file" : "cluster.etcd_key_file", err);
    }
    if (etcd_urls_parse(&urls, cluster->etcd, err) < 0)
        return error_code(err);
    for (unsigned i = 0; i < urls.count; i++) {
        if (!etcd_url_has_tls(&urls.items[i]) &&
            (has_certificate || cluster->etcd_ca_file[0] != '\0')) {
            error_format(err, -EINVAL, "%s would not use %s; write https://, or leave that out",
                         address_format(&urls.items[i]).text,
                         has_certificate ? "cluster.etcd_cert_file" : "cluster.etcd_ca_file");
            return conf_blame(conf, "cluster.etcd", err);
        }
    }
    return 0;
}

static int check_strategy(const struct conf *conf, struct error *err)
{
    const struct broker_conf *broker = &conf->broker;
    uint32_t replicas = conf->cluster.replicas;
    bool is_replicated =
        replicas > 1 && (conf_has_etcd(conf) || conf_is_set(conf, "cluster.replicas"));
    if (broker->forward_strategy == FORWARD_PASSTHROUGH && (is_replicated || conf_has_etcd(conf))) {
        error_format(err, -EINVAL,
                     "passthrough does not work in a cluster; use reload_from_file or "
                     "reuse_after_persist, or leave out %s",
                     conf_has_etcd(conf) ? "cluster.etcd" : "cluster.replicas");
        return conf_blame(conf, "broker.forward_strategy", err);
    }
    if (is_replicated && broker->forward_strategy == FORWARD_IMMEDIATE) {
        error_format(err, -EINVAL,
                     "forward_immediate gives receivers what a failover may take back, and "
                     "cluster.replicas is %" PRIu32 "; use reload_from_file or "
                     "reuse_after_persist, or set cluster.replicas to 1",
                     replicas);
        return conf_blame(conf, "broker.forward_strategy", err);
    }
    if (is_replicated && broker->ack_timing == ACK_ON_RECEIVE) {
        error_format(err, -EINVAL,
                     "ack_on_receive acknowledges what no replica has yet, and cluster.replicas is "
                     "%" PRIu32 "; use ack_on_persist, or set cluster.replicas to 1",
                     replicas);
        return conf_blame(conf, "broker.ack_timing", err);
    }
    return 0;
}

int conf_finish_cluster(struct conf *conf, struct error *err)
{
    struct cluster_conf *cluster = &conf->cluster;
    cluster->min_replicas = (uint32_t)min_u64(cluster->min_replicas, cluster->replicas);
    return check_certificates(conf, err) < 0 ? error_code(err) : check_strategy(conf, err);
}
