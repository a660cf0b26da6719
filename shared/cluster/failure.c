#include "cluster/failure.h"

#include <ctype.h>
#include <string.h>

#define HTTP_NOT_FOUND 404
#define EXCERPT_BYTES 200

#define RUNNING_REMEDY "check that etcd runs, and that this is one of its --listen-client-urls"
#define CLIENT_REMEDY                                                                          \
    "set cluster.etcd_cert_file and cluster.etcd_key_file to a certificate that is signed by " \
    "etcd's --trusted-ca-file"
#define USERS_REMEDY \
    "Weir has no etcd user; run \"etcdctl auth disable\", and admit brokers by --client-cert-auth"
#define GATEWAY_REMEDY                                                                            \
    "etcd's gateway cannot reach etcd itself. If etcd is not just stopping, its own --cert-file " \
    "must be good for clients too, and be signed by its --trusted-ca-file"

static const char *transfer_remedy(CURLcode code, const char *detail, bool has_tls)
{
    if (strstr(detail, "alert") != NULL &&
        (strstr(detail, "certificate") != NULL || strstr(detail, "unknown ca") != NULL))
        return "it wants another client certificate; " CLIENT_REMEDY;
    switch (code) {
    case CURLE_COULDNT_RESOLVE_HOST:
        return "check the name in cluster.etcd";
    case CURLE_PEER_FAILED_VERIFICATION:
        return "set cluster.etcd_ca_file to the authority that signed etcd's certificate, and "
               "use a host that the certificate names";
    case CURLE_SSL_CACERT_BADFILE:
        return "cluster.etcd_ca_file must be a readable PEM file";
    case CURLE_SSL_CERTPROBLEM:
        return "cluster.etcd_cert_file and cluster.etcd_key_file must be readable PEM files that "
               "belong together, with no password";
    case CURLE_SSL_CONNECT_ERROR:
        return "if etcd serves no TLS there, write http://";
    case CURLE_UNSUPPORTED_PROTOCOL:
    case CURLE_WEIRD_SERVER_REPLY:
        return "this is not an etcd; give one of etcd's --listen-client-urls";
    case CURLE_GOT_NOTHING:
    case CURLE_RECV_ERROR:
    case CURLE_SEND_ERROR:
    case CURLE_SEND_FAIL_REWIND:
        return has_tls ? "check that etcd runs; if it wants a client certificate, " CLIENT_REMEDY
                       : "check that etcd runs; if it serves TLS there, write https://";
    default:
        return RUNNING_REMEDY;
    }
}

static const char *transfer_cause(CURLcode code, const char *detail, int system_code)
{
    if (code == CURLE_OK || code == CURLE_PARTIAL_FILE || code == CURLE_SEND_FAIL_REWIND ||
        code == CURLE_GOT_NOTHING)
        return "it closed the connection";
    if (code == CURLE_OPERATION_TIMEDOUT)
        return "it did not answer in time";
    if (code == CURLE_COULDNT_CONNECT && system_code != 0)
        return strerror(system_code);
    return detail[0] != '\0' ? detail : libcurl.easy_strerror(code);
}

void failure_of_transfer(CURLcode code, const char *detail, int system_code, bool has_tls,
                         struct error *err)
{
    error_format(err, -ERROR_AWAY, "%s; %s", transfer_cause(code, detail, system_code),
                 error_is_of_descriptors(-system_code) ? DESCRIPTORS_REMEDY
                                                       : transfer_remedy(code, detail, has_tls));
}

/* The first line of another's text, fit for a diagnostic. */
static const char *excerpt(char out[EXCERPT_BYTES], const char *text, size_t bytes)
{
    size_t length = 0;
    for (; length < min_u64(bytes, EXCERPT_BYTES - 1) && text[length] != '\n'; length++)
        out[length] = isprint((unsigned char)text[length]) ? text[length] : ' ';
    out[length] = '\0';
    return out;
}

int failure_of_message(const char *message, struct error *err)
{
    static const struct {
        const char *words;
        const char *remedy;
    } remedies[] = {
        { "space exceeded", "it is over its quota; run \"etcdctl compact\", \"defrag\" and \"alarm "
                            "disarm\", and start it with --auto-compaction-retention" },
        { "leader", "more than half of etcd's members must run and reach each other" },
        { "timed out", "etcd's disk is slow, or too few of its members run" },
        { "too many operations", "leave etcd's --max-txn-ops at 128 or more" },
        { "too large", "leave etcd's --max-request-bytes at 1.5 MiB or more" },
        { "user name", USERS_REMEDY },
        { "permission denied", USERS_REMEDY },
        { "CommonName", USERS_REMEDY },
        { "connection", GATEWAY_REMEDY },
    };
    char line[EXCERPT_BYTES];
    const char *remedy = "see etcd's own log";
    for (size_t i = COUNT_OF(remedies); i-- > 0;)
        if (strstr(message, remedies[i].words) != NULL)
            remedy = remedies[i].remedy;
    return error_set(err, -ERROR_AWAY, "it says \"%s\"; %s",
                     excerpt(line, message, strlen(message)), remedy);
}

void failure_of_answer(long status, const json_t *answer, const char *text, size_t bytes,
                       struct error *err)
{
    char line[EXCERPT_BYTES];
    /* A refusal in an endless answer is wrapped. */
    const json_t *refusal =
        json_is_object(json_find(answer, "error")) ? json_find(answer, "error") : answer;
    excerpt(line, text, bytes);
    if (status != HTTP_NOT_FOUND && json_find_text(refusal, "message")[0] != '\0')
        failure_of_message(json_find_text(refusal, "message"), err);
    else if (strstr(line, "CommonName") != NULL)
        failure_of_message(line, err);
    else if (strstr(line, "HTTPS") != NULL)
        error_format(err, -ERROR_AWAY, "it serves TLS; write https://");
    else if (status == HTTP_NOT_FOUND)
        error_format(err, -ERROR_AWAY,
                     "it has no JSON gateway (HTTP 404); give one of the --listen-client-urls of "
                     "etcd 3.4 or later, and start that with --enable-grpc-gateway");
    else
        error_format(err, -ERROR_AWAY,
                     "this is not an etcd, since it answers HTTP %ld \"%.60s\"; give one of etcd's "
                     "--listen-client-urls",
                     status, line);
}
