/* Segments, through recovery, seeking and reading. Checksums may be mended, to get past them. */
#include "fuzz/fuzz.h"
#include "sim/disk.h"
#include "store/record.h"

static void fix_checksums(struct contents *segment, uint32_t salt)
{
    for (uint64_t at = 0; at + sizeof(struct record_header) <= segment->bytes;
         at += RECORD_ALIGNMENT) {
        struct record_header *header = (void *)(segment->data + at);
        if (header->magic == RECORD_MAGIC &&
            range_fits(at + sizeof(*header), header->body_bytes, segment->bytes))
            header->checksum = record_checksum(header, header + 1, salt);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    struct fuzz_case input = { data, bytes };
    struct sim *sim = stored_stream();
    struct contents *segments[] = { stored_file(sim, "0000000000000000.segment"),
                                    stored_file(sim, "0000000000000001.segment") };
    struct superblock *superblock = (void *)stored_file(sim, "superblock")->data;
    uint64_t flags = case_take(&input, 1);
    while (input.bytes > 0) {
        uint64_t choice = case_take(&input, 1);
        struct contents *segment = segments[choice % 2];
        if (choice >= 250)
            segment->bytes -= case_take(&input, 2) % segment->bytes;
        else
            case_edit(&input, segment->data, segment->bytes);
    }
    for (size_t i = 0; i < COUNT_OF(segments) && (flags & 1) == 0; i++)
        fix_checksums(segments[i], record_salt(superblock->salt, i));
    if ((flags & 2) != 0) { /* as after a crash, nothing else vouches for the records */
        superblock->durable = (struct mark){ 0 };
        superblock_seal(superblock);
    }
    use_stored_stream(sim);
    return 0;
}
