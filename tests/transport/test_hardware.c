/*
 * The verbs transport on a device that is stricter than Soft-RoCE. The linker's --wrap puts these
 * limits, which are those of real NICs, between the transport and its libraries.
 */
#include "transport/ends.h"
#include "transport/verbs/internal.h"

#define READ_DEPTH 16
#define INLINE_BYTES 48

static unsigned last_access;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
#define WRAP(type, name, parameters) \
    type __real_##name parameters;   \
    type __wrap_##name parameters;   \
    type __wrap_##name parameters

WRAP(int, ibv_query_device, (struct ibv_context * context, struct ibv_device_attr *device))
{
    int status = __real_ibv_query_device(context, device);
    device->max_qp_rd_atom = device->max_qp_init_rd_atom = READ_DEPTH;
    return status;
}

WRAP(int, rdma_create_qp,
     (struct rdma_cm_id * id, struct ibv_pd *pd, struct ibv_qp_init_attr *wanted))
{
    errno = EINVAL;
    if (wanted->cap.max_inline_data > INLINE_BYTES)
        return -1;
    return __real_rdma_create_qp(id, pd, wanted);
}

WRAP(struct ibv_mr *, ibv_reg_mr_iova2,
     (struct ibv_pd * pd, void *start, size_t bytes, uint64_t address, unsigned access))
{
    last_access = access;
    return __real_ibv_reg_mr_iova2(pd, start, bytes, address, access);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static struct rdma_cm_id *id_of(unsigned index)
{
    return verbs_of(t.ends[index].channel)->id;
}

static struct ibv_qp_attr queue_pair_of(unsigned index)
{
    struct ibv_qp_attr attributes;
    struct ibv_qp_init_attr created;
    assert_int_equal(
        ibv_query_qp(id_of(index)->qp, &attributes,
                     IBV_QP_TIMEOUT | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_MAX_DEST_RD_ATOMIC,
                     &created),
        0);
    return attributes;
}

static unsigned access_of(unsigned index, enum exposure_use use)
{
    expose(index, use, 0, 8192);
    return last_access;
}

static void more_pulls_than_the_read_depth_wait_their_turn(void **state)
{
    static struct pull pulls[CHANNEL_PULLS_MAX];
    const struct descriptor source = expose(1, EXPOSE_SOURCE, 0, MIB)->descriptor;
    struct exposure *landing = expose(0, EXPOSE_DESTINATION, 0, MIB);
    for (unsigned i = 0; i < 2; i++) {
        assert_int_equal(queue_pair_of(i).max_rd_atomic, READ_DEPTH);
        assert_int_equal(queue_pair_of(i).max_dest_rd_atomic, READ_DEPTH);
    }
    for (size_t i = 0; i < COUNT_OF(pulls); i++) {
        pulls[i] =
            (struct pull){ source, i * KIB, landing, t.destination.base + i * KIB, .bytes = KIB };
        t.transport->pull(t.ends[0].channel, &pulls[i]);
    }
    UNTIL(t.ends[0].pull_count == COUNT_OF(pulls));
    assert_memory_equal(t.destination.base, t.source.base, COUNT_OF(pulls) * KIB);
}

/* An iWARP NIC on which a SEND completes without waiting for the unsignalled READs before it. */
static struct {
    int (*post)(struct ibv_qp *qp, struct ibv_send_wr *request, struct ibv_send_wr **refused);
    struct ibv_send_wr slow_reads[CHANNEL_PULLS_MAX];
    unsigned slow_count;
} iwarp;

/* Such READs are as slow as they may be: they land only with a later READ that is signalled. */
static int post_as_iwarp(struct ibv_qp *qp, struct ibv_send_wr *chain, struct ibv_send_wr **refused)
{
    for (; chain != NULL; chain = chain->next) {
        struct ibv_send_wr request = *chain;
        bool is_read = request.opcode == IBV_WR_RDMA_READ;
        request.next = NULL;
        if (is_read && (request.send_flags & IBV_SEND_SIGNALED) == 0) {
            iwarp.slow_reads[iwarp.slow_count++] = request;
            continue;
        }
        for (unsigned i = 0; is_read && i < iwarp.slow_count; i++)
            assert_int_equal(iwarp.post(qp, &iwarp.slow_reads[i], refused), 0);
        if (is_read)
            iwarp.slow_count = 0;
        assert_int_equal(iwarp.post(qp, &request, refused), 0);
    }
    return 0;
}

static void a_pull_is_not_finished_by_a_send_that_overtakes_it(void **state)
{
    static struct pull pulls[6];
    const struct descriptor source = expose(1, EXPOSE_SOURCE, 0, MIB)->descriptor;
    struct exposure *landing = expose(0, EXPOSE_DESTINATION, 0, MIB);
    struct ibv_context_ops *operations = &id_of(0)->verbs->ops;
    unsigned message_count = t.ends[1].message_count;
    iwarp.post = operations->post_send;
    operations->post_send = post_as_iwarp;
    for (size_t i = 0; i < COUNT_OF(pulls); i++) {
        pulls[i] =
            (struct pull){ source, i * KIB, landing, t.destination.base + i * KIB, .bytes = KIB };
        t.transport->pull(t.ends[0].channel, &pulls[i]);
        if (i % 3 == 2)
            send_message(&t.ends[0], message_count++);
    }
    UNTIL(t.ends[0].pull_count == COUNT_OF(pulls));
    operations->post_send = iwarp.post;
    assert_int_equal(iwarp.slow_count, 0);
    assert_memory_equal(t.destination.base, t.source.base, COUNT_OF(pulls) * KIB);
    UNTIL(t.ends[1].message_count == message_count);
}

static void only_iwarp_lets_the_peer_write_to_a_destination(void **state)
{
    struct ibv_device *device = id_of(0)->verbs->device;
    enum ibv_transport_type real = device->transport_type;
    device->transport_type = IBV_TRANSPORT_IB;
    assert_int_equal(access_of(0, EXPOSE_DESTINATION), IBV_ACCESS_LOCAL_WRITE);
    device->transport_type = IBV_TRANSPORT_IWARP;
    assert_int_equal(access_of(0, EXPOSE_DESTINATION),
                     IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
    assert_int_equal(access_of(0, EXPOSE_SOURCE), IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ);
    device->transport_type = real;
}

static void the_settings_reach_the_device(void **state)
{
    struct conf conf;
    struct error err;
    conf_init(&conf);
    t.rdma = conf.pipeline.rdma;
    open_pair(2, false);
    assert_true(access_of(2, EXPOSE_SOURCE) & IBV_ACCESS_RELAXED_ORDERING);
    assert_true(access_of(3, EXPOSE_DESTINATION) & IBV_ACCESS_RELAXED_ORDERING);
    assert_int_equal(queue_pair_of(2).timeout, queue_pair_of(0).timeout);
    close_end(&t.ends[2]);
    close_end(&t.ends[3]);

    check_ok(conf_assign(&conf, "pipeline.rdma_relaxed_ordering=false", &err), &err);
    check_ok(conf_assign(&conf, "pipeline.rdma_ack_timeout=10s", &err), &err);
    t.rdma = conf.pipeline.rdma;
    t.ends[2] = t.ends[3] = (struct end){ 0 };
    open_pair(2, false);
    for (unsigned i = 2; i < 4; i++) {
        assert_false(access_of(i, EXPOSE_SOURCE) & IBV_ACCESS_RELAXED_ORDERING);
        if (id_of(i)->verbs->device->transport_type == IBV_TRANSPORT_IB)
            assert_int_equal(queue_pair_of(i).timeout, 22); /* 4.096 us x 2^22 is 17 s */
    }
    conf_destroy(&conf);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ends_test(more_pulls_than_the_read_depth_wait_their_turn),
        ends_test(a_pull_is_not_finished_by_a_send_that_overtakes_it),
        ends_test(only_iwarp_lets_the_peer_write_to_a_destination),
        ends_test(the_settings_reach_the_device),
    };
    test_scheme = "verbs";
    return cmocka_run_group_tests(tests, NULL, NULL);
}
