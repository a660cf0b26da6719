/* Chooses the network that the hosts' data takes. */
#pragma once

#include "conf/conf.h"
#include "weir/hosts/hosts.h"

/* The addresses in broker.address of the transport that is named, or else of the best. */
int network_choose(const struct hosts *hosts, const struct conf *conf, bool is_quiet,
                   struct address_list *list, struct error *err);
/* Turns them into a free port on each of a host's rails. Only on one host do their own hosts
 * count. */
void network_assign_ports(const struct hosts *hosts, const struct host *host,
                          struct address_list *list);
