/*
 * In passthrough, each receiver pulls from the sender over a link of its own: a tap. The broker
 * admits a tap by its ticket, and dismisses it when it loses that receiver.
 */
#pragma once

#include "daemon/role.h"
#include "hop/acceptor.h"
#include "hop/outlet.h"

struct taps {
    struct acceptor acceptor;
    const struct conf *conf;
    struct outlet *outlet;
    struct listener *listeners[RAILS_MAX];
    unsigned listener_count;
    struct list taps;
    unsigned count;
    unsigned dismissed_count;
    bool has_listened;
    struct error failure; /* a receiver has found that the sender's own copy is wrong */
};

void taps_init(struct taps *taps, struct role_host *host, struct outlet *outlet, struct task *wake);
/* Starts to listen, and tells the broker where. It may open again once its taps are gone. */
int taps_open(struct taps *taps, const struct endpoint_list *sources, struct link *broker,
              struct error *err);
int taps_on_frame(struct taps *taps, const struct frame *frame, struct error *err);
void taps_close(struct taps *taps);

static inline bool taps_are_gone(const struct taps *taps)
{
    return list_is_empty(&taps->acceptor.links);
}
