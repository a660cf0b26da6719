/* The two parts of an inlet, inlet.c and inlet_pulls.c, call each other through this header. */
#pragma once

#include "hop/inlet.h"

void inlet_pump(struct task *task);
void inlet_on_pulled(struct flow *flow, struct link_pull *link_pull);
void inlet_count_landed(struct inlet *inlet, struct intake *intake, uint64_t bytes);

static inline struct inlet_port *port_of(struct flow *flow)
{
    return OWNER_OF(flow, struct inlet_port, flow);
}
