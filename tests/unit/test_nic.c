/* A NIC's counters, from folders laid out as the drivers of real ones lay them out. */
#include "rdma-stat/nic.h"
#include "support/process.h"

static void lay_out(const char *folder, const char *const files[][2], size_t count)
{
    char path[PATH_MAX];
    assert_int_equal(shell("mkdir -p %s", folder), 0);
    for (size_t i = 0; i < count; i++)
        file_write_text(text_format(path, sizeof(path), "%s/%s", folder, files[i][0]), files[i][1]);
}

static void a_port_counts_data_in_words_of_four_bytes(void **state)
{
    static const char *const standard[][2] = {
        { "port_xmit_data", "1000\n" }, { "port_rcv_data", "N/A (no PMA)\n" },
        { "port_xmit_wait", "900\n" },  { "symbol_error", "1\n" },
        { "link_downed", "2\n" },
    };
    static const char *const own[][2] = {
        { "lifespan", "10\n" },
        { "ack_deferred", "100\n" },
        { "out_of_buffer", "4\n" },
        { "rx_read_requests", "5000\n" },
        { "req_cqe_flush_error", "80\n" },
    };
    lay_out("infiniband/mlx5_0/ports/2/counters", standard, COUNT_OF(standard));
    lay_out("infiniband/mlx5_0/ports/2/hw_counters", own, COUNT_OF(own));
    json_t *nic = nic_read_port(".", "mlx5_0", 2);
    assert_int_equal(json_find_count(nic, "bytes_out"), 4000);
    assert_null(json_find(nic, "bytes_in"));
    assert_int_equal(json_find_count(nic, "errors"), 7);
    assert_int_equal(json_find_count(nic, "counters.rx_read_requests"), 5000);
    assert_null(json_find(nic, "counters.lifespan"));
    json_decref(nic);
    assert_null(nic_read_port(".", "mlx5_0", 1));
}

int main(void)
{
    const struct CMUnitTest tests[] = { process_test(a_port_counts_data_in_words_of_four_bytes) };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
