/* Generated data gives a compressor or a deduplicator nothing to work with. */
#include "payload/generator.h"
#include "support/test.h"

#define BYTES (8 * MIB)

static _Alignas(uint64_t) uint8_t data[BYTES];

static int compare_words(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(uint64_t));
}

static void bytes_depend_only_on_their_offset(void **state)
{
    _Alignas(16) uint8_t piece[10000];
    generator_fill(data, 0, BYTES);
    for (uint64_t offset = 0; offset < 100000; offset += 4095) {
        generator_fill(piece, offset, sizeof(piece));
        assert_memory_equal(piece, data + offset, sizeof(piece));
        memset(piece, 0, sizeof(piece));
        generator_fill_uncached(piece, offset, sizeof(piece));
        assert_memory_equal(piece, data + offset, sizeof(piece));
    }
}

static void no_word_repeats_and_no_byte_is_favoured(void **state)
{
    uint64_t counts[256] = { 0 };
    generator_fill(data, 0, BYTES / 2);
    generator_fill(data + BYTES / 2, 64 * GIB, BYTES / 2);
    for (size_t i = 0; i < BYTES; i++)
        counts[data[i]]++;
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        assert_in_range(counts[i], BYTES / 256 * 97 / 100, BYTES / 256 * 103 / 100);
    qsort(data, BYTES / sizeof(uint64_t), sizeof(uint64_t), compare_words);
    for (size_t at = sizeof(uint64_t); at < BYTES; at += sizeof(uint64_t))
        assert_true(compare_words(data + at - sizeof(uint64_t), data + at) != 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bytes_depend_only_on_their_offset),
        cmocka_unit_test(no_word_repeats_and_no_byte_is_favoured),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
