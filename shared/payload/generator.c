#include "payload/generator.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "base/units.h"
#include "payload/sizes.h"

#define DRAW_COST_BYTES 256 /* what choosing a length takes of a slice */
#define BLOCK_WORDS (BLOCK_BYTES / sizeof(uint64_t))

/* The widest vectors that the CPU has, chosen when the program loads. */
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
#define WIDE __attribute__((target_clones("avx2", "default")))
#else
#define WIDE
#endif

struct generator {
    struct input input;
    struct core *core;
    struct task fill;
    struct list requests;
    struct sizes sizes;
    uint64_t offset;
    uint64_t goal_bytes; /* of the first request, as far as it has been cut */
    bool is_blank;
    bool is_cancelled;
};

static uint64_t noise[2 * BLOCK_WORDS];

/* Spreads the bits of a counter by two rounds of multiply and fold. */
static uint64_t scramble(uint64_t counter)
{
    uint64_t bits = (counter + 1) * 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 32) * 0xd6e8feb86659fd93;
    bits = (bits ^ bits >> 32) * 0xd6e8feb86659fd93;
    return bits ^ bits >> 32;
}

static void make_noise(void)
{
    for (uint64_t i = 0; i < COUNT_OF(noise); i++)
        noise[i] = scramble(~i);
}

/* A block is a stretch of noise under two keys of its own, which costs no more than storing it. */
struct recipe {
    const uint64_t *source;
    uint64_t add;
    uint64_t flip;
};

static struct recipe recipe_of(uint64_t block)
{
    const uint64_t add = scramble(2 * block);
    return (struct recipe){ noise + add % BLOCK_WORDS, add, scramble(2 * block + 1) };
}

WIDE static void make_block(uint8_t *restrict out, uint64_t block)
{
    const struct recipe recipe = recipe_of(block);
    for (size_t i = 0; i < BLOCK_WORDS; i++) {
        const uint64_t word = (recipe.source[i] + recipe.add) ^ recipe.flip;
        memcpy(out + i * sizeof(word), &word, sizeof(word));
    }
}

void generator_fill(uint8_t *data, uint64_t offset, uint64_t bytes)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_noise);
    for (uint64_t done = 0, step = 0; done < bytes; done += step) {
        uint8_t partial[BLOCK_BYTES];
        uint64_t skip = (offset + done) % BLOCK_BYTES;
        step = min_u64(bytes - done, BLOCK_BYTES - skip);
        make_block(step == BLOCK_BYTES ? data + done : partial, (offset + done) / BLOCK_BYTES);
        if (step < BLOCK_BYTES)
            memcpy(data + done, partial + skip, step);
    }
}

/* Stores that bypass the cache need not fetch what they overwrite, which halves their cost. */
void generator_fill_uncached(uint8_t *data, uint64_t offset, uint64_t bytes)
{
    uint64_t done = min_u64(bytes, align_up(offset, BLOCK_BYTES) - offset);
    generator_fill(data, offset, done);
#ifdef __SSE2__
    for (; (uintptr_t)(data + done) % sizeof(__m128i) == 0 && done + BLOCK_BYTES <= bytes;
         done += BLOCK_BYTES) {
        const struct recipe recipe = recipe_of((offset + done) / BLOCK_BYTES);
        const __m128i add = _mm_set1_epi64x((long long)recipe.add);
        const __m128i flip = _mm_set1_epi64x((long long)recipe.flip);
        for (size_t i = 0; i < BLOCK_BYTES / sizeof(__m128i); i++) {
            const __m128i words = _mm_loadu_si128((const void *)(recipe.source + 2 * i));
            _mm_stream_si128((__m128i *)(void *)(data + done) + i,
                             _mm_xor_si128(_mm_add_epi64(words, add), flip));
        }
    }
    _mm_sfence();
#endif
    generator_fill(data + done, offset + done, bytes - done);
}

/* A message's length depends only on where it starts. Returns false if the budget ran out. */
static bool cut_messages(struct generator *generator, struct input_request *request,
                         uint64_t *budget)
{
    uint64_t start = generator->offset - request->bytes;
    uint64_t left = generator->input.total_bytes - start;
    if (generator->sizes.distribution == SIZES_FIXED) {
        generator->goal_bytes = min_u64(left, request->capacity);
        return true;
    }
    for (; request->count < request->count_max && generator->goal_bytes < left; request->count++) {
        if (*budget < DRAW_COST_BYTES)
            return false;
        uint64_t bytes =
            min_u64(sizes_draw(&generator->sizes, scramble(start + generator->goal_bytes)),
                    left - generator->goal_bytes);
        request->table[request->count] = (struct message){ .bytes = (uint32_t)bytes };
        generator->goal_bytes += bytes;
        *budget -= DRAW_COST_BYTES;
    }
    return true;
}

/* Returns whether the request is full. */
static bool fill_request(struct generator *generator, struct input_request *request,
                         uint64_t *budget)
{
    if (!cut_messages(generator, request, budget))
        return false;
    if (generator->is_blank) {
        request->bytes = generator->goal_bytes;
        generator->offset += request->bytes;
        return true;
    }
    uint64_t bytes = min_u64(generator->goal_bytes - request->bytes, *budget);
    bool is_cold = request->is_unread && request->capacity >= SLICE_BYTES;
    (is_cold ? generator_fill_uncached : generator_fill)(request->data + request->bytes,
                                                         generator->offset, bytes);
    request->bytes += bytes;
    generator->offset += bytes;
    *budget -= bytes;
    return request->bytes == generator->goal_bytes;
}

static void fill_slice(struct task *task)
{
    struct generator *generator = OWNER_OF(task, struct generator, fill);
    uint64_t budget = SLICE_BYTES;
    LIST_EACH(request, &generator->requests, struct input_request, job.node) {
        if (generator->is_cancelled) {
            request->bytes = 0;
        } else if (!fill_request(generator, request, &budget)) {
            task_yield(generator->core, task);
            return;
        }
        generator->goal_bytes = 0;
        request->is_last =
            generator->is_cancelled || generator->offset == generator->input.total_bytes;
        list_remove(&request->job.node);
        request->done(request);
    }
}

static void generator_read(struct input *input, struct input_request *request)
{
    struct generator *generator = OWNER_OF(input, struct generator, input);
    request->bytes = 0;
    list_append(&generator->requests, &request->job.node);
    task_defer(generator->core, &generator->fill);
}

static void generator_seek(struct input *input, uint64_t offset)
{
    OWNER_OF(input, struct generator, input)->offset = min_u64(offset, input->total_bytes);
}

static void generator_cancel(struct input *input)
{
    OWNER_OF(input, struct generator, input)->is_cancelled = true;
}

static void generator_destroy(struct input *input)
{
    struct generator *generator = OWNER_OF(input, struct generator, input);
    task_cancel(&generator->fill);
    free(generator);
}

int generator_open(struct input **out, struct core *core, const struct conf *conf,
                   struct error *err)
{
    const uint64_t total_bytes = conf->pipeline.total_data_bytes;
    static const struct input_ops ops = {
        .read = generator_read,
        .seek = generator_seek,
        .cancel = generator_cancel,
        .destroy = generator_destroy,
    };
    struct generator *generator = calloc(1, sizeof(*generator));
    if (generator == NULL)
        return error_no_memory(err);
    generator->input.ops = &ops;
    generator->input.total_bytes = total_bytes;
    generator->input.is_repeatable = true;
    text_format(generator->input.name, sizeof(generator->input.name), "%s of generated data",
                conf->sender.duration_ns != FOREVER ? format_duration(conf->sender.duration_ns).text
                                                    : format_size(total_bytes).text);
    generator->sizes = sizes_of(conf);
    generator->core = core;
    list_init(&generator->requests);
    task_init(&generator->fill, fill_slice);
    *out = &generator->input;
    return 0;
}

int generator_open_blank(struct input **out, struct core *core, const struct conf *conf,
                         struct error *err)
{
    if (generator_open(out, core, conf, err) < 0)
        return error_code(err);
    OWNER_OF(*out, struct generator, input)->is_blank = true;
    return 0;
}
