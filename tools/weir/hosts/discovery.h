/* The ways in which a coordinator finds its agents, and the flags that choose one. */
#pragma once

#include "daemon/flags.h"
#include "weir/hosts/hosts.h"

struct discovery {
    const char *hosts;
    const char *hosts_file;
    bool has_ranks;
    const char *rendezvous;
    const char *job;
    const char *interfaces;
};

enum {
    FLAG_HOSTS = FLAG_OWN,
    FLAG_HOSTS_FILE,
    FLAG_RANKS,
    FLAG_RENDEZVOUS,
    FLAG_JOB,
    FLAG_INTERFACE,
    FLAG_AFTER_DISCOVERY,
};

#define DISCOVERY_FLAGS                                             \
    { "hosts", required_argument, NULL, FLAG_HOSTS },               \
        { "hosts-file", required_argument, NULL, FLAG_HOSTS_FILE }, \
        { "ranks", no_argument, NULL, FLAG_RANKS },                 \
        { "rendezvous", required_argument, NULL, FLAG_RENDEZVOUS }, \
        { "job", required_argument, NULL, FLAG_JOB },               \
    {                                                               \
        "interface", required_argument, NULL, FLAG_INTERFACE        \
    }

#define DISCOVERY_USAGE                                                                    \
    "      --hosts A,B,C       use the hosts where \"weir agent\" runs\n"                  \
    "      --hosts-file FILE   the same, from lines such as \"node1 sender=4 receiver\"\n" \
    "      --ranks             use the ranks that srun or mpirun has started\n"            \
    "      --rendezvous PLACE  where they meet: a shared folder, or redis://HOST:PORT\n"   \
    "      --job NAME          what they meet under, if the launcher gives no name\n"      \
    "      --interface A,B     the NICs that carry the data, such as ib0,ib1\n"

void discovery_take_flag(struct discovery *discovery, int flag, const char *value);

/*
 * Calls `lead` with the hosts, and returns its exit status. A rank other than the first serves
 * instead, until that one is done.
 */
int discovery_run(const struct discovery *discovery, const struct conf *conf,
                  int (*lead)(struct hosts *hosts, void *context), void *context);
