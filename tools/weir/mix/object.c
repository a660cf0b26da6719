#include "weir/mix/object.h"

#include <math.h>
#include <pthread.h>
#include <string.h>

#define BLOCK_WORDS (BLOCK_BYTES / sizeof(uint64_t))
#define NOISE_WORDS (256 * KIB / sizeof(uint64_t))

static uint64_t noise[NOISE_WORDS + BLOCK_WORDS];

/* SplitMix64. */
uint64_t random_next(uint64_t *state)
{
    uint64_t bits = *state += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}

static double random_fraction(uint64_t *state)
{
    return (double)((random_next(state) >> 11) + 1) / 0x1p53;
}

uint64_t object_draw_size(const struct object_sizes *sizes, uint64_t *state)
{
    if (sizes->distribution != SIZES_LOGNORMAL)
        return sizes->min + random_next(state) % (sizes->max - sizes->min + 1);
    double variance = log1p(pow((double)sizes->deviation / (double)sizes->mean, 2));
    double radius = sqrt(-2 * log(random_fraction(state)));
    double normal = radius * cos(2 * M_PI * random_fraction(state));
    double bytes = (double)sizes->mean * exp(sqrt(variance) * normal - variance / 2);
    return (uint64_t)fmin((double)sizes->max, fmax((double)sizes->min, round(bytes)));
}

static void make_noise(void)
{
    uint64_t state = 0;
    for (size_t i = 0; i < COUNT_OF(noise); i++)
        noise[i] = random_next(&state);
}

/* A stretch of the noise under a key of its own costs far less than new random numbers. */
static void make_block(const struct object *object, uint64_t block,
                       uint64_t words[restrict BLOCK_WORDS])
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    uint64_t state = object->seed ^ block * 0xd1342543de82ef95;
    uint64_t key = random_next(&state);
    const uint64_t *from = noise + key % NOISE_WORDS;
    pthread_once(&once, make_noise);
    for (size_t i = 0; i < BLOCK_WORDS; i++)
        words[i] = from[i] ^ key;
}

void object_fill(const struct object *object, uint64_t offset, void *data, uint64_t bytes)
{
    uint64_t words[BLOCK_WORDS];
    for (uint64_t done = 0, step = 0; done < bytes; done += step) {
        uint64_t skip = (offset + done) % BLOCK_BYTES;
        step = min_u64(BLOCK_BYTES - skip, bytes - done);
        make_block(object, (offset + done) / BLOCK_BYTES, words);
        memcpy((char *)data + done, (char *)words + skip, step);
    }
}

int object_verify(const struct object *object, uint64_t offset, const void *data, uint64_t bytes,
                  struct error *err)
{
    uint64_t words[BLOCK_WORDS];
    if (!range_fits(offset, bytes, object->bytes))
        return error_set(err, -EBADMSG,
                         "it is corrupt: it has more than the %" PRIu64 " bytes that were put",
                         object->bytes);
    for (uint64_t done = 0, step = 0; done < bytes; done += step) {
        uint64_t skip = (offset + done) % BLOCK_BYTES;
        step = min_u64(BLOCK_BYTES - skip, bytes - done);
        make_block(object, (offset + done) / BLOCK_BYTES, words);
        if (memcmp((const char *)data + done, (char *)words + skip, step) != 0)
            return error_set(err, -EBADMSG,
                             "it is corrupt: bytes %" PRIu64 " to %" PRIu64
                             " are not those that were put",
                             offset + done, offset + done + step - 1);
    }
    return 0;
}

int object_verify_size(const struct object *object, uint64_t bytes, struct error *err)
{
    if (bytes == object->bytes)
        return 0;
    return error_set(err, -EBADMSG,
                     "it is corrupt: it has %" PRIu64 " bytes, and %" PRIu64 " were put", bytes,
                     object->bytes);
}
