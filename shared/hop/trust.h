/*
 * With no key, and a network that is not trusted, a link may join only certain users of
 * this host. The kernel names the user of every channel, so nothing rests on what a peer says.
 */
#pragma once

#include "base/address.h"
#include "conf/conf.h"
#include "host/users.h"

static inline bool trust_is_by_user(const struct pipeline_conf *conf)
{
    return conf->keyring == NULL && !conf->trust_network;
}

/* A listener admits its own user, root and `also`. The error is worded for both sides' readers. */
int trust_check_caller(uid_t user, uid_t also, struct error *err);
/* A caller trusts its own user, root and the packaged user. */
int trust_check_listener(uid_t user, const struct address *address, struct error *err);
