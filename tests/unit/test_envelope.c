/* An envelope reads back as it was written, and one that contradicts itself is refused. */
#include "base/envelope.h"
#include "support/test.h"

static const uint64_t shape[] = { 2, 3 };
static const uint32_t parts[] = { 4, 0, 2 };
static const struct envelope full = { 6, "{}", 2, "|u1", shape, 2, parts, 3, false };

/* These bytes must never change: logs hold them. */
static const uint8_t stored[64] = "abcdef\0\0"
                                  "\2\0\0\0\0\0\0\0\3\0\0\0\0\0\0\0"
                                  "\4\0\0\0\0\0\0\0\2\0\0\0"
                                  "|u1\0{}\0\0\0\0\0\0"
                                  "\6\0\0\0\2\0\0\0\3\0\0\0\4\0\2";

static void the_layout_is_as_documented(void **state)
{
    uint8_t message[sizeof(stored)];
    struct envelope read;
    memset(mempcpy(message, "abcdef", 6), 0xff, sizeof(message) - 6);
    assert_int_equal(envelope_bytes(&full), sizeof(stored) - 6);
    envelope_write(&full, message + 6);
    assert_memory_equal(message, stored, sizeof(stored));
    assert_true(envelope_read(&read, stored, sizeof(stored)));
    assert_int_equal(read.payload_bytes, 6);
    assert_string_equal(read.dtype, "|u1");
    assert_memory_equal(read.shape, shape, sizeof(shape));
    assert_memory_equal(read.part_bytes, parts, sizeof(parts));
    assert_memory_equal(read.meta, "{}", read.meta_bytes);
}

static void every_size_of_payload_and_metadata_reads_back(void **state)
{
    static const char meta[80] = "some metadata";
    uint8_t message[256];
    for (uint64_t payload = 0; payload < 80; payload++) {
        for (uint64_t bytes = 0; bytes < sizeof(meta); bytes++) {
            const struct envelope written = { payload, meta, .meta_bytes = bytes };
            uint64_t total = payload + envelope_bytes(&written);
            struct envelope read;
            envelope_write(&written, message + payload);
            assert_int_equal(total % ENVELOPE_ALIGNMENT, 0);
            assert_true(envelope_read(&read, message, total));
            assert_true(read.payload_bytes == payload && read.meta_bytes == bytes &&
                        read.dtype == NULL);
            assert_true(bytes == 0 || memcmp(read.meta, meta, bytes) == 0);
        }
    }
}

static void a_malformed_one_is_refused(void **state)
{
    /* A payload or metadata too long, parts that do not add up, a dtype cut or without its end. */
    static const uint8_t edits[][2] = { { 48, 60 }, { 51, 255 }, { 52, 40 }, { 24, 5 },  { 56, 1 },
                                        { 37, 0 },  { 39, 'x' }, { 60, 0 },  { 62, 200 } };
    uint8_t message[sizeof(stored)];
    struct envelope read;
    struct error err;
    for (size_t i = 0; i < COUNT_OF(edits); i++) {
        memcpy(message, stored, sizeof(stored));
        message[edits[i][0]] = edits[i][1];
        assert_false(envelope_read(&read, message, sizeof(message)));
    }
    for (size_t cut = 1; cut <= sizeof(stored); cut++)
        assert_false(envelope_read(&read, stored + cut, sizeof(stored) - cut));
    struct batch batch = { .mark.position = 7,
                           .has_envelopes = true,
                           .table = &(struct message){ sizeof(message), 0 } };
    assert_int_equal(envelope_of_message(&read, &batch, 0, message, &err), -EBADMSG);
    check_contains(err.text, "position 7 has a malformed envelope");
    batch.has_envelopes = false;
    check_ok(envelope_of_message(&read, &batch, 0, stored, &err), &err);
    assert_int_equal(read.payload_bytes, sizeof(stored));
}

static void each_limit_is_checked_before_writing(void **state)
{
    const struct {
        struct envelope envelope;
        int code;
    } cases[] = {
        { { .payload_bytes = MESSAGE_BYTES_MAX }, 0 },
        { { .payload_bytes = MESSAGE_BYTES_MAX + 1 }, -ERROR_TOO_LARGE },
        { { .payload_bytes = MESSAGE_BYTES_MAX, .dtype = "|u1" }, -ERROR_TOO_LARGE },
        { { .meta = "", .meta_bytes = META_BYTES_MAX }, 0 },
        { { .meta = "", .meta_bytes = META_BYTES_MAX + 1 }, -ERROR_TOO_LARGE },
        { { .meta_bytes = 1 }, -EINVAL },
        { { .shape = shape, .dimension_count = 2 }, -EINVAL },
        { { .payload_bytes = 5, .part_bytes = parts, .part_count = 3 }, -EINVAL },
    };
    struct error err;
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_int_equal(envelope_check(&cases[i].envelope, &err), cases[i].code);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_layout_is_as_documented),
        cmocka_unit_test(every_size_of_payload_and_metadata_reads_back),
        cmocka_unit_test(a_malformed_one_is_refused),
        cmocka_unit_test(each_limit_is_checked_before_writing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
