/* A case is a whole message. What is read from it lies within it, and can be written again. */
#include "base/envelope.h"
#include "fuzz/fuzz.h"

static void assert_within(const void *section, uint64_t count, const uint8_t *data, size_t bytes)
{
    const uint8_t *at = section;
    assert_true(count == 0 || (at >= data && range_fits((uint64_t)(at - data), count, bytes)));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    struct envelope read;
    struct envelope again;
    struct error err;
    if (!envelope_read(&read, data, bytes))
        return 0;
    assert_within(data, read.payload_bytes, data, bytes);
    assert_within(read.meta, read.meta_bytes, data, bytes);
    assert_within(read.dtype, read.dtype != NULL ? strlen(read.dtype) + 1 : 0, data, bytes);
    assert_within(read.shape, read.dimension_count * sizeof(uint64_t), data, bytes);
    assert_within(read.part_bytes, read.part_count * sizeof(uint32_t), data, bytes);
    check_ok(envelope_check(&read, &err), &err);
    assert_int_equal(read.payload_bytes + envelope_bytes(&read), bytes);
    uint8_t *copy = malloc(bytes);
    envelope_write(&read, copy + read.payload_bytes);
    assert_true(envelope_read(&again, copy, bytes));
    assert_int_equal(again.meta_bytes, read.meta_bytes);
    assert_true(read.meta_bytes == 0 || memcmp(again.meta, read.meta, read.meta_bytes) == 0);
    free(copy);
    return 0;
}
