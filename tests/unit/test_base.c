/* Units, addresses, checksums and marks. */
#include "base/address.h"
#include "base/batch.h"
#include "base/checksum.h"
#include "base/units.h"
#include "reactor/transfer.h"
#include "support/test.h"

static void sizes_and_times_are_exact_or_refused(void **state)
{
    static const struct {
        const char *text;
        uint64_t value;
    } sizes[] = { { "0", 0 },
                  { "4MiB", 4 * MIB },
                  { " 4 mib ", 4 * MIB },
                  { "100GB", 100000000000 },
                  { "1.5GiB", 3 * GIB / 2 },
                  { "9223372036854775807", INT64_MAX } },
      times[] = { { "250ms", 250 * MILLISECOND }, { "1.5 s", 1500 * MILLISECOND }, { "0", 0 } };
    static const char *const bad_sizes[] = { "",
                                             "MiB",
                                             "4m",
                                             "-1",
                                             "1e6",
                                             "0.5",
                                             "1,024",
                                             "64.000",
                                             "4 Mi B",
                                             "1.2.3KiB",
                                             "8192PiB",
                                             "18446744073709551617",
                                             "340282366920938463463374607431768211457" };
    uint64_t value = 0;
    struct error err;
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        check_ok(parse_size(sizes[i].text, &value, &err), &err);
        assert_int_equal(value, sizes[i].value);
    }
    for (size_t i = 0; i < COUNT_OF(times); i++) {
        check_ok(parse_duration(times[i].text, &value, &err), &err);
        assert_int_equal(value, times[i].value);
    }
    for (size_t i = 0; i < COUNT_OF(bad_sizes); i++)
        assert_true(parse_size(bad_sizes[i], &value, &err) < 0);
    assert_true(parse_duration("10", &value, &err) < 0);
    assert_string_equal(format_size(3 * GIB / 2).text, "1.50 GiB");
    assert_string_equal(format_exact_size(3 * GIB / 2).text, "1536MiB");
    assert_string_equal(format_duration(12345678).text, "12.3 ms");
}

static void bits_are_never_read_as_bytes(void **state)
{
    static const struct {
        const char *text;
        uint64_t bytes;
    } rates[] = { { "8Gbit/s", 1000000000 }, { "8 gbit", 1000000000 }, { "8MBIT/s", 1000000 },
                  { "8Gibit/s", GIB },       { "8GiB/s", 8 * GIB },    { "8 MB", 8000000 } };
    static const char *const prefixes[] = { "",  "k", "K",  "m",  "M",  "g",  "G",
                                            "T", "P", "Ki", "Mi", "Gi", "GI", "Ti" };
    static const char *const endings[] = {
        "b", "b ", "b/s", "b /s", "b/s ", "b/S", "bps", "b/sec"
    };
    uint64_t value = 0;
    struct error err;
    for (size_t i = 0; i < COUNT_OF(rates); i++) {
        check_ok(parse_rate(rates[i].text, &value, &err), &err);
        assert_int_equal(value, rates[i].bytes);
    }
    for (size_t i = 0; i < COUNT_OF(prefixes) * COUNT_OF(endings); i++) {
        char text[32];
        text_format(text, sizeof(text), "8%s%s", prefixes[i / COUNT_OF(endings)],
                    endings[i % COUNT_OF(endings)]);
        assert_int_equal(parse_rate(text, &value, &err), -EINVAL);
        check_contains(err.text, "100Gbit/s");
        assert_int_equal(parse_size(text, &value, &err), -EINVAL);
        check_contains(err.text, "4MiB");
    }
    assert_int_equal(parse_rate("8gib/s", &value, &err), -EINVAL);
    assert_int_equal(parse_size("8Gbit", &value, &err), -EINVAL);
    check_contains(err.text, "may mean bits");
}

static void addresses_read_back_as_they_are_written(void **state)
{
    static const char *const good[][2] = {
        { "10.0.0.1:7470", "tcp://10.0.0.1:7470" },
        { "VERBS://node1:1", "verbs://node1:1" },
        { "[fe80::1%ib0]:0", "tcp://[fe80::1%ib0]:0" },
    };
    static const char *const bad[] = { "",         "host",      "host:", ":1",  "host:65536",
                                       "::1:7470", "://host:1", "a b:1", "[]:1" };
    struct address address;
    struct error err;
    for (size_t i = 0; i < COUNT_OF(good); i++) {
        check_ok(address_parse(&address, good[i][0], "tcp", &err), &err);
        assert_string_equal(address_format(&address).text, good[i][1]);
    }
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_true(address_parse(&address, bad[i], "tcp", &err) < 0);
}

static void the_checksum_is_crc32c(void **state)
{
    assert_int_equal(checksum_extend(0, "123456789", 9), 0xe3069283);
    assert_int_equal(checksum_extend(checksum_extend(0, "1234", 4), "56789", 5), 0xe3069283);
}

static void a_mark_depends_on_the_messages_and_not_on_the_batches(void **state)
{
    const struct message table[] = { { 1, 7 }, { 20, 8 }, { 300, 9 } };
    const struct message swapped[] = { table[1], table[0], table[2] };
    const struct mark start = { 0 };
    const struct mark end = mark_advance(start, table, 3);
    assert_true(end.position == 3 && end.offset == 321);
    assert_true(mark_equal(end, mark_advance(mark_advance(start, table, 1), table + 1, 2)));
    assert_false(mark_equal(end, mark_advance(start, swapped, 3)));
}

static void a_short_transfer_goes_on_where_it_stopped(void **state)
{
    static char head[4096];
    static char payload[8192];
    struct disk_io io = { .verb = DISK_WRITE,
                          .parts = { { head, 4096 }, { payload, 8192 } },
                          .part_count = 2 };
    assert_false(transfer_advance(&io, -EINTR));
    assert_false(transfer_advance(&io, 4096 + 512));
    assert_true(io.part_count == 1 && io.offset == 4608 && io.parts[0].iov_base == payload + 512);
    assert_true(transfer_advance(&io, 8192 - 512) && io.result == 0);

    io = (struct disk_io){ .verb = DISK_READ, .parts = { { head, 4096 } }, .part_count = 1 };
    assert_true(transfer_advance(&io, 0) && io.result == -ENODATA);
    io = (struct disk_io){ .verb = DISK_SYNC };
    assert_true(transfer_advance(&io, -EINTR) && io.result == -EINTR);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_and_times_are_exact_or_refused),
        cmocka_unit_test(bits_are_never_read_as_bytes),
        cmocka_unit_test(addresses_read_back_as_they_are_written),
        cmocka_unit_test(the_checksum_is_crc32c),
        cmocka_unit_test(a_mark_depends_on_the_messages_and_not_on_the_batches),
        cmocka_unit_test(a_short_transfer_goes_on_where_it_stopped),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
