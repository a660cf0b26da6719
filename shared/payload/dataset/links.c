#include "payload/dataset/links.h"

#include <fcntl.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "base/name.h"
#include "reactor/workers.h"

struct linked_name {
    const char *text;
    uint32_t hash;
};

static int by_inode(const void *one, const void *other)
{
    const struct linked_file *a = one;
    const struct linked_file *b = other;
    if (a->inode != b->inode)
        return a->inode < b->inode ? -1 : 1;
    return (a->device > b->device) - (a->device < b->device);
}

static int by_text(const void *one, const void *other)
{
    return strcmp(((const struct linked_name *)one)->text,
                  ((const struct linked_name *)other)->text);
}

struct linked_file *links_find(struct links *links, const struct stat *status, const char *name)
{
    const struct linked_file wanted = { status->st_dev, status->st_ino, name_hash(name), NULL };
    struct linked_file **found = tfind(&wanted, &links->files, by_inode);
    if (found != NULL)
        return *found;
    struct linked_file *file = malloc(sizeof(*file));
    if (file == NULL)
        return NULL;
    *file = wanted;
    if (tsearch(file, &links->files, by_inode) != NULL)
        return file;
    free(file);
    return NULL;
}

static bool add_name(struct links *links, const struct stat *status, const char *text)
{
    const struct linked_file *file = links_find(links, status, text);
    struct linked_name *name = file != NULL ? malloc(sizeof(*name) + strlen(text) + 1) : NULL;
    if (name == NULL)
        return false;
    *name = (struct linked_name){ memcpy(name + 1, text, strlen(text) + 1), file->first_hash };
    struct linked_name **found = tsearch(name, &links->names, by_text);
    if (found == NULL || *found != name)
        free(name);
    return found != NULL;
}

int links_survey(struct links *links, const struct sender_conf *conf, int root, struct error *err)
{
    struct stat file;
    struct listing *listing = malloc(sizeof(*listing));
    if (listing == NULL)
        return error_no_memory(err);
    links->is_surveyed = true;
    int status = listing_open(listing, conf, err);
    while (status >= 0 && (status = listing_next(listing, err)) > 0) {
        if (workers_interrupted())
            status = error_set(err, -ECANCELED, "the sender was stopped");
        else if (fstatat(root, listing->name, &file, AT_SYMLINK_NOFOLLOW) == 0 &&
                 !S_ISDIR(file.st_mode) && file.st_nlink > 1 &&
                 !add_name(links, &file, listing->name))
            status = error_no_memory(err);
    }
    listing_close(listing);
    free(listing);
    return status;
}

uint32_t links_hash(const struct links *links, const char *name)
{
    struct linked_name **found =
        tfind(&(struct linked_name){ .text = name }, &links->names, by_text);
    return found != NULL ? (*found)->hash : name_hash(name);
}

static void free_file(void *file)
{
    free(((struct linked_file *)file)->sent_as);
    free(file);
}

void links_destroy(struct links *links)
{
    tdestroy(links->files, free_file);
    tdestroy(links->names, free);
    *links = (struct links){ 0 };
}
