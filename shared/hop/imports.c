#include "hop/imports.h"

#include <stdlib.h>

#include "hop/exports.h"

void imports_open(struct imports *imports, struct channel *channel, struct task *wake)
{
    *imports =
        (struct imports){ .channel = channel, .transport = channel->transport, .wake = wake };
}

void imports_close(struct imports *imports)
{
    for (uint32_t i = 0; i < imports->landing_count; i++)
        imports->transport->revoke(imports->landings[i]);
    free(imports->regions);
    *imports = (struct imports){ 0 };
}

int imports_on_region(struct imports *imports, const struct frame *frame, struct error *err)
{
    struct region_frame region;
    if (!frame_read(frame, &region, sizeof(region)) || region.index >= EXPORTS_MAX)
        return frame_unexpected(frame, err);
    uint32_t known = imports->region_capacity;
    if (region.index >= known) {
        uint32_t capacity = 2 * region.index + 1;
        struct region_frame *larger = reallocarray(imports->regions, capacity, sizeof(region));
        if (larger == NULL)
            return error_no_memory(err);
        imports->regions = larger;
        imports->region_capacity = capacity;
        memset(imports->regions + known, 0, (imports->region_capacity - known) * sizeof(region));
    }
    imports->regions[region.index] = region;
    task_defer(imports->channel->core, imports->wake);
    return 0;
}

bool imports_prepare(struct imports *imports, const struct pool *pool)
{
    while (imports->landing_count < pool->region_count) {
        const struct region *region = pool->regions[imports->landing_count];
        const struct exposure_request request = { region, 0, region->bytes, EXPOSE_DESTINATION,
                                                  imports->wake };
        imports->landings[imports->landing_count++] =
            imports->transport->expose(imports->channel, &request);
    }
    for (uint32_t i = 0; i < imports->landing_count; i++)
        if (!imports->landings[i]->ready)
            return false;
    return true;
}

static struct exposure *landing_of(struct imports *imports, const struct pool *pool,
                                   const struct buffer *buffer)
{
    uint32_t index = 0;
    while (pool->regions[index] != buffer->region)
        index++;
    if (index >= imports->landing_count)
        imports_prepare(imports, pool);
    return imports->landings[index];
}

static int find_source(const struct imports *imports, const struct locator *locator,
                       struct descriptor *source, struct error *err)
{
    /* An offer may overtake its region frame: a large registration takes a while. */
    if (locator->index >= imports->region_capacity)
        return -EAGAIN;
    const struct region_frame *region = &imports->regions[locator->index];
    if (region->bytes == 0 || (int32_t)(locator->generation - region->generation) > 0)
        return -EAGAIN;
    if (locator->generation != region->generation ||
        !range_fits(locator->offset, locator->bytes, region->bytes))
        return error_set(err, -ERROR_PROTOCOL,
                         "protocol error: an offer names memory that is not exposed");
    *source = region->descriptor;
    return 0;
}

struct mapped_range *imports_map(struct imports *imports, const struct locator *locator)
{
    struct descriptor source;
    struct error ignored; /* the pull finds it again */
    return find_source(imports, locator, &source, &ignored) == 0
               ? imports->transport->map(imports->channel, source, locator->offset, locator->bytes)
               : NULL;
}

int imports_aim(struct imports *imports, const struct locator *locator, const struct pool *pool,
                const struct buffer *buffer, struct pull *pull, struct error *err)
{
    int status = find_source(imports, locator, &pull->source, err);
    if (status < 0)
        return status;
    pull->offset = locator->offset;
    pull->destination = landing_of(imports, pool, buffer);
    return pull->destination->ready ? 0 : -EAGAIN;
}
