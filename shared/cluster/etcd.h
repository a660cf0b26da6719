/*
 * This is the authority on etcd 3.4 or later, through its JSON gateway. It has a thread of its own,
 * on which the watcher runs. The cores of its calls must be loops, and outlast its stop.
 */
#pragma once

#include "cluster/authority.h"
#include "conf/cluster.h"

/* Checks that libcurl and the certificates are there. It does not touch etcd. */
int etcd_check(const struct conf *conf, struct error *err);

/* It keeps `conf`, whose cluster.etcd is not empty. It connects when it first has to. */
int etcd_create(struct authority **out, const struct conf *conf, struct error *err);
/* Stops it, if that has not been done. */
void etcd_destroy(struct authority *authority);
