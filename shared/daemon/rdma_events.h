/*
 * A thread for each RDMA device takes the events that belong to no completion queue. rdma_cm opens
 * a device once for the whole process, so the thread takes those of any other user of rdma_cm too.
 */
#pragma once

struct ibv_context;

/* As `on_rdma_device` in struct transport_hooks. */
void rdma_events_watch(struct ibv_context *context);
