#include "brokerd/stream/routing.h"

#include "brokerd/replica/membership.h"
#include "hop/requests.h"

/* A stream with no record, or with no replica that could serve it, is any broker's to answer for.
 */
static int find_broker(struct directory *directory, const struct hello *hello, uint64_t *broker,
                       struct error *err)
{
    struct stream_view view;
    if (hello->role == PEER_OPERATOR && hello->request == REQUEST_PROMOTE)
        return directory_find_broker(directory, hello->name, broker, err);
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
    if (!directory_is_ready(directory) && directory_check_etcd(directory, err) < 0)
        return error_code(err);
    if (hello->role == PEER_PRIMARY)
        return hello->ticket.words[0] == directory_identity(directory)
                   ? 1
                   : error_set(err, -ERROR_AWAY, "the broker there has another log folder");
    if (find_broker(directory, hello, &right, err) < 0)
        return error_code(err);
    if (right == directory_identity(directory) ||
        !directory_addresses(directory, right, addresses, sizeof(addresses)))
        return 1;
    link_redirect(link, addresses);
    return 0;
}
