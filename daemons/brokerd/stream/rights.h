/* This file decides what a link's key allows, and records who asks for a change. */
#pragma once

#include "hop/link.h"

/* For a link whose hello has been heard. */
int rights_check(const struct link *link, struct error *err);
/* Logs an operator's request, unless that only reads; or with `refusal`, that it has failed. */
void rights_record(const struct link *link, const struct error *refusal);

/* Ends each of an acceptor's links whose key has left the set, or no longer allows what it does. */
void rights_review(struct list *links, const struct key_set *valid);
