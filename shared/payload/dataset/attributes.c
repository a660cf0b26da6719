#include "payload/dataset/attributes.h"

#include <archive.h>
#include <archive_entry.h>
#include <linux/limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/xattr.h>

#include "base/file.h"

/* Encoded, they must stay below the 1 MiB that libarchive reads of a header. */
#define ATTRIBUTES_BYTES_MAX (256 * KIB)

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static bool travels(const char *name)
{
    return (starts_with(name, "user.") && !starts_with(name, OWN_ATTRIBUTES)) ||
           strcmp(name, ACCESS_ACL) == 0 || strcmp(name, DEFAULT_ACL) == 0;
}

int attributes_read(int fd, bool is_folder, struct archive_entry *entry)
{
    char names[XATTR_LIST_MAX];
    char value[XATTR_SIZE_MAX];
    uint64_t total = 0;
    bool has_acl = false;
    /* The kernel allocates as much as it is offered, and most files have none. */
    ssize_t bytes = is_folder ? listxattr(file_path_of(fd).text, NULL, 0) : flistxattr(fd, NULL, 0);
    if (bytes <= 0)
        return bytes == 0 || errno == ENOTSUP ? 0 : -errno;
    const struct fd_path path = file_path_of(fd);
    if ((bytes = listxattr(path.text, names, sizeof(names))) < 0)
        return -errno;
    for (const char *name = names; name < names + bytes; name += strlen(name) + 1) {
        if (!travels(name))
            continue;
        ssize_t got = getxattr(path.text, name, value, sizeof(value));
        /* A folder that cannot be read is reported when it is listed. */
        if (got < 0 && (errno == ENODATA || (errno == EACCES && is_folder)))
            continue;
        if (got < 0)
            return -errno;
        if ((total += (uint64_t)got + strlen(name)) > ATTRIBUTES_BYTES_MAX)
            return -E2BIG;
        has_acl |= strcmp(name, ACCESS_ACL) == 0;
        archive_entry_xattr_add_entry(entry, name, value, (size_t)got);
    }
    return has_acl;
}

bool attributes_take(struct item *item, struct archive_entry *entry)
{
    const char *name = NULL;
    const void *value = NULL;
    size_t bytes = 0;
    item->has_foreign_attributes = archive_entry_acl_types(entry) != 0;
    archive_entry_xattr_reset(entry);
    while (archive_entry_xattr_next(entry, &name, &value, &bytes) == ARCHIVE_OK) {
        if (!travels(name)) {
            item->has_foreign_attributes |= !starts_with(name, OWN_ATTRIBUTES);
            continue;
        }
        struct attribute *attribute = malloc(sizeof(*attribute) + strlen(name) + 1 + bytes);
        if (attribute == NULL)
            return false;
        *attribute = (struct attribute){ .next = item->attributes, .bytes = bytes };
        char *copy = mempcpy(attribute->name, name, strlen(name) + 1);
        attribute->value = bytes > 0 ? memcpy(copy, value, bytes) : copy;
        item->attributes = attribute;
    }
    return true;
}
