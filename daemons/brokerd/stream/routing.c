#include "brokerd/stream/routing.h"

#include "brokerd/replica/membership.h"
#include "hop/requests.h"

/* Any one of them can name a stream's primary. */
#define TOLD_BROKERS_MAX 8

static void tell(const struct routing *routing, struct link *link)
{
    if (link->hello.role != PEER_PRIMARY && link->hello.role != PEER_BROKER &&
        !hello_inspects(&link->hello) && (link->peer_features & FEATURE_REDIRECTS) != 0)
        link_send(link, FRAME_BROKERS, routing->brokers, strlen(routing->brokers));
}

void routing_follow(struct routing *routing, struct directory *directory, struct list *links)
{
    char brokers[sizeof(routing->brokers)];
    if (directory == NULL || routing->seen_changes == directory_broker_changes(directory))
        return;
    routing->seen_changes = directory_broker_changes(directory);
    directory_other_addresses(directory, TOLD_BROKERS_MAX, brokers, sizeof(brokers));
    if (strcmp(brokers, routing->brokers) == 0)
        return;
    memcpy(routing->brokers, brokers, sizeof(brokers));
    /* One that is not reading can do without, and must not lose its link for it. */
    LIST_EACH(link, links, struct link, node)
        if (link->outbox_bytes < sizeof(link->outbox) / 4)
            tell(routing, link);
}

int routing_greet(const struct routing *routing, struct directory *directory, struct link *link,
                  struct error *err)
{
    if (directory == NULL || hello_inspects(&link->hello))
        return 0;
    tell(routing, link);
    return directory_is_ready(directory) ? 0 : directory_check_etcd(directory, err);
}

/* A client that knows one of this broker's rails is sent to all of them. */
static bool has_more_rails(const struct link *link, const char *addresses)
{
    struct address_list own;
    struct error ignored;
    unsigned count = 0;
    if ((link->peer_features & FEATURE_ALL_RAILS) == 0 || link->transport->is_local ||
        address_parse_list(&own, addresses, "", &ignored) < 0)
        return false;
    for (unsigned i = 0; i < own.count; i++)
        count += strcmp(own.items[i].scheme, link->transport->scheme) == 0;
    return count > 1;
}

/* A stream with no record, or with no replica that could serve it, is any broker's to answer for.
 */
static int find_broker(struct directory *directory, const struct hello *hello, uint64_t *broker,
                       struct error *err)
{
    struct stream_view view;
    if (hello->role == PEER_OPERATOR && hello->request == REQUEST_PROMOTE)
        return directory_find_broker(directory, hello->name, broker, err);
    if (hello_concerns_all_streams(hello)) {
        *broker = directory_find_informed(directory);
        return 0;
    }
    directory_view(directory, hello->stream, &view);
    int route = membership_route(&view);
    *broker = route >= 0 ? view.record.replicas[route] : directory_identity(directory);
    return 0;
}

int routing_check(const struct broker_context *broker, struct link *link, struct error *err)
{
    struct directory *directory = broker->setup.directory;
    const struct hello *hello = &link->hello;
    char addresses[DIRECT_TEXT_BYTES];
    uint64_t right = 0;
    if (directory == NULL)
        return hello->role != PEER_PRIMARY
                   ? 1
                   : error_set(err, -ERROR_AWAY, "the broker there is in no cluster");
    if (hello->role == PEER_PRIMARY)
        return hello->ticket.words[0] == directory_identity(directory)
                   ? 1
                   : error_set(err, -ERROR_AWAY, "the broker there has another log folder");
    if (hello_inspects(hello) || hello_is_relayed(hello))
        return 1;
    if (find_broker(directory, hello, &right, err) < 0)
        return error_code(err);
    if (!directory_addresses(directory, right, addresses, sizeof(addresses)) ||
        (right == directory_identity(directory) && !has_more_rails(link, addresses)))
        return 1;
    link_redirect(link, addresses);
    return 0;
}
