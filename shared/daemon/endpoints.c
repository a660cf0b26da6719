#include "daemon/endpoints.h"

#include <string.h>

#include "base/diag.h"

int endpoint_check_reach(const struct endpoint *endpoint, const char *key, struct error *err)
{
    const struct address *address = &endpoint->address;
    if (endpoint->transport->is_local || !address_is_loopback(address) ||
        !address_is_name(address) || strcasestr(address->host, "localhost") != NULL)
        return 0;
    return error_set(err, -EADDRNOTAVAIL,
                     "%s: \"%s\" gives only the loopback address %s here, so no other host can "
                     "reach it; give the address of a network interface, or correct /etc/hosts",
                     key, address->host, address_in_numbers(address).host);
}

void endpoints_warn_of_reach(const struct endpoint_list *list, const char *key)
{
    struct error err;
    for (unsigned i = 0; i < list->count; i++)
        if (endpoint_check_reach(&list->items[i], key, &err) < 0)
            diag_warning("%s", err.text);
}

int endpoints_resolve(struct endpoint_list *list, const struct conf *conf, const char *key,
                      bool probes, struct error *err)
{
    if (endpoints_read(list, conf, key, NULL, err) < 0)
        return error_code(err);
    endpoints_warn_of_reach(list, key);
    return probes ? endpoints_probe(list, key, err) : 0;
}
