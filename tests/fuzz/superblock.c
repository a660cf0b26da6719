/* The superblock with its cursors. The checksum may be mended, to get past it. */
#include "store/superblock.h"
#include "fuzz/fuzz.h"
#include "sim/disk.h"

#define EDITED_BYTES (offsetof(struct superblock, cursors) + 2 * sizeof(struct cursor))

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    struct fuzz_case input = { data, bytes };
    struct sim *sim = stored_stream();
    uint8_t *file = stored_file(sim, "superblock")->data;
    static struct superblock superblock;
    memcpy(&superblock, file, SUPERBLOCK_BYTES);
    superblock.extension = (struct superblock_extension){ 0 };
    uint64_t flags = case_take(&input, 1);
    while (input.bytes > 0)
        case_edit(&input, (uint8_t *)&superblock, EDITED_BYTES);
    /* A batch may really be 64 GiB, which is more than a fuzzer's allocator will hear of. */
    superblock.shape.batch_bytes %= 4 * MIB;
    if ((flags & 1) == 0 && superblock.cursor_count <= CURSORS_MAX)
        superblock_seal(&superblock);
    memcpy(file, &superblock, SUPERBLOCK_BYTES);
    if ((flags & 2) != 0)
        memcpy(file + SUPERBLOCK_BYTES, &superblock, SUPERBLOCK_BYTES);
    use_stored_stream(sim);
    return 0;
}
