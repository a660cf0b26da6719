#include "weir/run/destination.h"

#include <string.h>
#include <unistd.h>

#include "base/path.h"
#include "payload/output.h"

bool is_standard_output(const char *path)
{
    return strcmp(path, "/dev/stdout") == 0 || path_is_same_file(path, "/dev/stdout");
}

int destination_name(struct destination *destination, const char *path, struct error *err)
{
    if (path[0] == '\0')
        return error_set(err, -EINVAL, "an output has an empty name; give a file");
    return path_format(destination->path, err, "%s", strcmp(path, "-") == 0 ? "/dev/stdout" : path);
}

struct destination destination_for_host(const struct destination *whole, const struct hosts *hosts,
                                        size_t host)
{
    struct destination one = { .print = whole->print, .host = host };
    const char *name = basename(whole->path);
    const char *dot = strrchr(name, '.');
    const char *end = dot != NULL && dot > name ? dot : name + strlen(name);
    text_format(one.path, sizeof(one.path), "%.*s.%s%s", (int)(end - whole->path), whole->path,
                hosts->items[host].name, end);
    return one;
}

struct destination destination_for_text(void (*print)(const json_t *result, FILE *out),
                                        const struct destination *others, size_t count)
{
    struct destination text = { "the report", print, stdout, NO_HOST };
    for (size_t i = 0; i < count; i++)
        if (others[i].file == stdout)
            text.file = stderr;
    return text;
}

static int open_one(struct destination *all, struct destination *one, const struct run_plan *plan,
                    struct error *err)
{
    one->file = is_standard_output(one->path) ? stdout : fopen(one->path, "ae");
    if (one->file == NULL)
        return error_system(err, -errno, "cannot write %s", one->path);
    bool is_taken = one->file == stdout && is_standard_output(output_path(&plan->conf));
    for (const struct destination *other = all; other < one; other++)
        is_taken |= other->file == one->file ||
                    (other->file != NULL && path_is_same_file(other->path, one->path));
    if (is_taken)
        return error_set(err, -EINVAL, "two outputs would go to %s; give another file", one->path);
    return plan_check_free(plan, one->path, err);
}

static int close_file(FILE *file)
{
    return file == stdout || file == stderr ? fflush(file) : fclose(file);
}

int destinations_open(struct destination *destinations, size_t count, const struct run_plan *plan,
                      struct error *err)
{
    const struct destination *end = destinations + count;
    int status = 0;
    for (struct destination *one = destinations; status == 0 && one < end; one++)
        status = open_one(destinations, one, plan, err);
    for (struct destination *one = destinations; status == 0 && one < end; one++)
        if (one->file != NULL && one->file != stdout && ftruncate(fileno(one->file), 0) < 0 &&
            errno != EINVAL)
            status = error_system(err, -errno, "cannot write %s", one->path);
    for (struct destination *one = destinations; status < 0 && one < end; one++)
        if (one->file != NULL)
            close_file(one->file);
    return status;
}

int destination_write(struct destination *destination, const json_t *result, struct error *err)
{
    destination->print(result, destination->file);
    bool has_failed = ferror(destination->file) != 0;
    if (close_file(destination->file) != 0 || has_failed)
        return error_system(err, errno != 0 ? -errno : -EIO, "cannot write %s", destination->path);
    return 0;
}
