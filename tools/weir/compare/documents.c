#include "weir/compare/documents.h"

#include <ctype.h>

struct source {
    FILE *file;
    size_t line;
};

/* A byte at a time, so that Jansson takes nothing of the next document. */
static size_t give_byte(void *buffer, size_t size, void *context)
{
    struct source *source = context;
    int byte = getc_unlocked(source->file);
    source->line += byte == '\n';
    *(char *)buffer = (char)byte;
    return byte != EOF;
}

/* Passes over space, and the byte order marks of files that were joined. Gives the next byte. */
static int peek(struct source *source)
{
    int byte = 0;
    while (isspace(byte = getc_unlocked(source->file)) || byte == 0xef || byte == 0xbb ||
           byte == 0xbf)
        source->line += byte == '\n';
    return ungetc(byte, source->file);
}

static int take_all(const json_t *document, document_fn *take, void *context, struct error *err)
{
    if (json_array_size(document) == 0)
        return take(context, document, err);
    JSON_EACH(item, document)
        if (take(context, item, err) < 0)
            return error_code(err);
    return 0;
}

static int read_one(struct source *source, document_fn *take, void *context, struct error *err)
{
    json_error_t why;
    size_t first_line = source->line;
    json_t *document = json_load_callback(give_byte, source,
                                          JSON_DISABLE_EOF_CHECK | JSON_REJECT_DUPLICATES, &why);
    int status = 0;
    if (document != NULL)
        status = take_all(document, take, context, err);
    else if (feof(source->file))
        status = error_set(err, -EINVAL, "it is cut short, or is not the JSON of a result");
    else
        status = error_set(err, -EINVAL, "it is not the JSON of a result: %s", why.text);
    if (status < 0)
        source->line = first_line + (document == NULL && why.line > 0 ? (size_t)why.line - 1 : 0);
    json_decref(document);
    return status;
}

int documents_read(const char *path, document_fn *take, void *context, struct error *err)
{
    struct source source = { fopen(path, "re"), 1 };
    if (source.file == NULL)
        return error_system(err, -errno, "cannot read %s", path);
    int first = peek(&source);
    int status = 0;
    if (first == EOF)
        status = error_set(err, -EINVAL, "it is empty; a run writes its result when it ends");
    else if (first == 0xff || first == 0xfe)
        status = error_set(err, -EINVAL, "it is UTF-16 or UTF-32; save it as UTF-8");
    while (status == 0 && peek(&source) != EOF)
        status = read_one(&source, take, context, err);
    if (ferror(source.file))
        status = error_system(err, errno != 0 ? -errno : -EIO, "cannot read %s", path);
    else if (status < 0)
        error_format_prefix(err, "%s:%zu", path, source.line);
    fclose(source.file);
    return status;
}
