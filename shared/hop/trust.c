#include "hop/trust.h"

#include <unistd.h>

#define KEY_REMEDY "give both sides a pipeline.key_file made by \"weir keygen\""
#define NETWORK_REMEDY KEY_REMEDY ", or set pipeline.trust_network = true on both"
#define UNKNOWN_CAUSES "it is on another host or in a container, or the kernel lacks tcp_diag"

static bool is_trusted(uid_t user, uid_t also)
{
    return user == geteuid() || user == USER_ROOT || user == also;
}

int trust_check_caller(uid_t user, uid_t also, struct error *err)
{
    if (user == USER_UNKNOWN)
        return error_set(err, -ERROR_CONFLICT,
                         "there is no key, and the connecting side's user cannot be told "
                         "(" UNKNOWN_CAUSES "); " NETWORK_REMEDY);
    if (is_trusted(user, also))
        return 0;
    return error_set(err, -ERROR_CONFLICT,
                     "user %u is not admitted: with no key, the listening side admits only its own "
                     "user (%u) and root; connect as one of them, or " KEY_REMEDY,
                     user, geteuid());
}

int trust_check_listener(uid_t user, const struct address *address, struct error *err)
{
    if (user == USER_UNKNOWN)
        return error_set(
            err, -ERROR_CONFLICT,
            "there is no key, and the user who listens on %s cannot be told (%s); " NETWORK_REMEDY,
            address_format(address).text,
            address_is_loopback(address) ? UNKNOWN_CAUSES : "it is reached over a network");
    if (is_trusted(user, user_packaged()))
        return 0;
    return error_set(err, -ERROR_CONFLICT,
                     "user %u listens on %s, and is not trusted: with no key, only your own user "
                     "(%u), root and " PACKAGED_USER_NAME
                     " are; check the address, connect as that "
                     "user, or " KEY_REMEDY,
                     user, address_format(address).text, geteuid());
}
