/* Where cores and streams go, on a host with two sockets of 56 cores and two NICs on each. */
#include <hwloc/glibc-sched.h>

#include "brokerd/common/affinity.h"
#include "host/placement.h"
#include "support/scratch.h"
#include "support/topology.h"

#define ALL "0-223"
#define FIRST_SOCKET "0-55,112-167"
#define SECOND_SOCKET "56-111,168-223"

static struct placement placement;

static cpu_set_t set_of(const char *list)
{
    cpu_set_t set;
    hwloc_bitmap_t bitmap = hwloc_bitmap_alloc();
    assert_int_equal(hwloc_bitmap_list_sscanf(bitmap, list), 0);
    hwloc_cpuset_to_glibc_sched_affinity(NULL, bitmap, &set, sizeof(set));
    hwloc_bitmap_free(bitmap);
    return set;
}

/* Interface ibN has the address 10.0.N.1. */
static struct address address_of(char number)
{
    struct address address;
    struct error err;
    char text[32];
    check_ok(
        address_parse(&address, text_format(text, sizeof(text), "10.0.%c.1:0", number), "", &err),
        &err);
    check_ok(address_resolve_numeric(&address, &err), &err);
    return address;
}

static void plan(const char *nics, const char *allowed, const char *listed,
                 struct placement_request wish)
{
    const cpu_set_t sets[] = { set_of(allowed), set_of(listed) };
    wish.allowed = &sets[0];
    wish.listed = &sets[1];
    placement = (struct placement){ 0 };
    for (; *nics != '\0'; nics++) {
        struct nic *nic = &placement.nics.items[placement.nics.count++];
        nic->address = address_of(*nics);
        /* The last is known only by its RDMA device, as one behind a VLAN is. */
        text_format(nic->interface, sizeof(nic->interface), *nics == '3' ? "ib%c.100" : "ib%c",
                    *nics);
        text_format(nic->device, sizeof(nic->device), *nics == '3' ? "mlx5_%c" : "rxe%c", *nics);
    }
    hwloc_topology_t topology = topology_load();
    assert_non_null(topology);
    placement_plan(&placement, topology, &wish);
    hwloc_topology_destroy(topology);
}

static const struct placement_request one = { 0 };
static const struct placement_request many = { .wants_many = true };

static void expect_binding(unsigned index, const char *cpus, const char *helper_cpus, int numa_node)
{
    char text[256];
    assert_true(index < placement.count);
    assert_string_equal(cpus_format(text, sizeof(text), &placement.bindings[index].cpus), cpus);
    assert_string_equal(cpus_format(text, sizeof(text), &placement.bindings[index].helper_cpus),
                        helper_cpus);
    assert_int_equal(placement.bindings[index].numa_node, numa_node);
}

static void one_core_sits_beside_its_first_nic(void **state)
{
    plan("13", ALL, "", one);
    expect_binding(0, FIRST_SOCKET, FIRST_SOCKET, 0);
    plan("31", ALL, "", one);
    expect_binding(0, SECOND_SOCKET, SECOND_SOCKET, 1);
    plan("2", ALL, "8-21,60,112-125", one);
    expect_binding(0, "60", SECOND_SOCKET, 1);
    plan("2", ALL, "8-21,112-125", one);
    expect_binding(0, "8", FIRST_SOCKET, 0);
    assert_int_equal(placement.count, 1);
    plan("9", ALL, "", one);
    expect_binding(0, ALL, ALL, NO_NUMA_NODE);
}

static void auto_stays_within_the_allowed_set(void **state)
{
    plan("2", "50-58,168", "", many);
    assert_int_equal(placement.count, 3); /* 56 and 168 are one core */
    expect_binding(2, "56-58,168", "56-58,168", 1);
    plan("2", "4-5", "", many);
    assert_int_equal(placement.count, 2);
    expect_binding(1, "4-5", "4-5", 0);
}

static void auto_covers_the_sockets_that_have_a_nic_in_use(void **state)
{
    plan("23", ALL, "", many);
    assert_int_equal(placement.count, 8);
    expect_binding(7, SECOND_SOCKET, SECOND_SOCKET, 1);
    plan("0123", ALL, "", many);
    assert_int_equal(placement.count, 16);
    expect_binding(14, FIRST_SOCKET, FIRST_SOCKET, 0);
    expect_binding(15, SECOND_SOCKET, SECOND_SOCKET, 1);
    plan("0123", ALL, "", (struct placement_request){ .wants_many = true, .is_busy = true });
    assert_int_equal(placement.count, 2);
}

static unsigned arrive(struct affinity *affinity, uint32_t stream, char nic)
{
    const struct address local = address_of(nic);
    bool is_near[CORES_MAX];
    placement_mark_near(&placement, &local, is_near);
    unsigned core = affinity_expect(affinity, stream, is_near);
    affinity_arrived(affinity, stream);
    return core;
}

static bool is_unused(uint32_t stream_hash, void *context)
{
    return false;
}

static void a_stream_goes_to_the_idlest_core_by_its_nic_and_stays(void **state)
{
    struct affinity affinity;
    plan("0123", ALL, "8,9,60,61", many);
    expect_binding(2, "60", SECOND_SOCKET, 1);
    affinity_init(&affinity, placement.count);
    assert_int_equal(arrive(&affinity, 1, '3'), 2);
    assert_int_equal(arrive(&affinity, 2, '2'), 3);
    assert_int_equal(arrive(&affinity, 3, '2'), 2);
    assert_int_equal(arrive(&affinity, 4, '1'), 0);
    assert_int_equal(arrive(&affinity, 5, '9'), 1);
    assert_int_equal(arrive(&affinity, 2, '0'), 3);
    assert_false(affinity_claim(&affinity, 2, 0));

    /* A connection that is on its way keeps the home that it was sent to. */
    assert_int_equal(affinity_expect(&affinity, 2, (const bool[]){ true, true, true, true }), 3);
    assert_int_equal(affinity_sweep(&affinity, 3, is_unused, NULL), 1);
    affinity_arrived(&affinity, 2);
    assert_int_equal(affinity_sweep(&affinity, 3, is_unused, NULL), 0);
    assert_int_equal(arrive(&affinity, 2, '0'), 0);
    for (unsigned core = 0; core < placement.count; core++)
        affinity_sweep(&affinity, core, is_unused, NULL);
}

static int set_up(void **state)
{
    int status = scratch_enter(state);
    pretend_topology("pack:2 [numa] core:56 pu:2(indexes=2*112:1*2)",
                     (const char *[]){ "ib0 ib1", "ib2 ib3" });
    return status;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_core_sits_beside_its_first_nic),
        cmocka_unit_test(auto_stays_within_the_allowed_set),
        cmocka_unit_test(auto_covers_the_sockets_that_have_a_nic_in_use),
        cmocka_unit_test(a_stream_goes_to_the_idlest_core_by_its_nic_and_stays),
    };
    return cmocka_run_group_tests(tests, set_up, scratch_leave);
}
