/* A daemon finds here the endpoints that it is to listen on. These functions may block. */
#pragma once

#include "daemon/role.h"
#include "hop/endpoint.h"
#include "host/interfaces.h"

/*
 * Reads every address of `key`, and warns of any that other hosts cannot reach by its name. With
 * `probes`, it also checks that the host has what each needs.
 */
int endpoints_resolve(struct endpoint_list *list, const struct conf *conf, const char *key,
                      bool probes, struct error *err);

/* Fails for a name that gives only a loopback address, unless it is meant to. */
int endpoint_check_reach(const struct endpoint *endpoint, const char *key, struct error *err);
/* Warns of each that fails that check. */
void endpoints_warn_of_reach(const struct endpoint_list *list, const char *key);
