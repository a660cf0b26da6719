/* The verbs transport: rdma_cm, a reliable queue pair, SEND for control and RDMA READ for pulls. */
#pragma once

#include "transport/transport.h"

extern const struct transport verbs_transport;
