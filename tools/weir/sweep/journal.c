#include "weir/sweep/journal.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "weir/report/report.h"

#define PLAN "plan.json"
#define RUNS "runs.jsonl"

int journal_save(const struct journal *journal, const char *name,
                 void (*print)(const json_t *value, FILE *out), const json_t *value,
                 struct error *err)
{
    char path[PATH_MAX];
    struct draft draft;
    if (path_format(path, err, "%s/%s", journal->folder, name) < 0)
        return error_code(err);
    if (value == NULL)
        return unlink(path) == 0 || errno == ENOENT
                   ? 0
                   : error_system(err, -errno, "cannot remove %s", path);
    if (draft_open(&draft, path, err) < 0)
        return error_code(err);
    print(value, draft.file);
    return draft_commit(&draft, err);
}

static bool holds(const struct journal *journal, const char *name)
{
    char path[PATH_MAX];
    return access(text_format(path, sizeof(path), "%s/%s", journal->folder, name), F_OK) == 0;
}

static int claim(const struct journal *journal, const json_t *plan, struct error *err)
{
    static const char *const ours[] = { RUNS, JOURNAL_BEST, JOURNAL_JSON, JOURNAL_TSV,
                                        JOURNAL_PAGE };
    for (size_t i = 0; i < COUNT_OF(ours); i++)
        if (holds(journal, ours[i]))
            return error_set(err, -EEXIST, "%s holds a %s but no " PLAN "; give another --output",
                             journal->folder, ours[i]);
    return journal_save(journal, PLAN, report_print_json, plan, err);
}

static int check_plan(const struct journal *journal, const json_t *plan, struct error *err)
{
    char path[PATH_MAX];
    json_t *stored =
        json_load_file(text_format(path, sizeof(path), "%s/" PLAN, journal->folder), 0, NULL);
    const char *part = NULL;
    const json_t *value = NULL;
    int status = 0;
    json_object_foreach((json_t *)plan, part, value)
        if (status == 0 && !json_equal(value, json_object_get(stored, part)))
            status =
                error_set(err, -EEXIST,
                          "%s holds another sweep: its " PLAN " differs in \"%s\"; repeat that "
                          "sweep's command to resume it, or give another --output",
                          journal->folder, part);
    json_decref(stored);
    return status;
}

/* A line that a crash cut short is only a run to make again. */
static void load(struct journal *journal)
{
    char *line = NULL;
    size_t size = 0;
    bool is_line_open = false;
    for (ssize_t length = 0; (length = getline(&line, &size, journal->file)) > 0;) {
        json_t *run = json_loads(line, 0, NULL);
        if (strcmp(json_find_text(run, "status"), "ok") == 0)
            json_object_set(journal->runs, json_find_text(run, "id"), run);
        json_decref(run);
        is_line_open = line[length - 1] != '\n';
    }
    free(line);
    if (is_line_open)
        fputc('\n', journal->file);
}

int journal_open(struct journal *journal, const char *folder, const json_t *plan, struct error *err)
{
    char path[PATH_MAX];
    *journal = (struct journal){ folder, .runs = json_object() };
    if (path_format(path, err, "%s/" RUNS, folder) < 0)
        return error_code(err);
    if (mkdir(folder, 0777) < 0 && errno != EEXIST)
        return error_system(err, -errno, "cannot make the folder %s", folder);
    if ((holds(journal, PLAN) ? check_plan : claim)(journal, plan, err) < 0)
        return error_code(err);
    journal->file = fopen(path, "a+e");
    if (journal->file == NULL)
        return error_system(err, -errno, "cannot write %s", path);
    if (file_lock(fileno(journal->file)) == -EBUSY)
        return error_set(err, -EBUSY,
                         "another sweep is using %s; wait for it, or give another --output",
                         folder);
    load(journal);
    return 0;
}

void journal_close(struct journal *journal)
{
    if (journal->file != NULL)
        fclose(journal->file);
    json_decref(journal->runs);
}

json_t *journal_find(const struct journal *journal, const char *id)
{
    return json_object_get(journal->runs, id);
}

int journal_add(struct journal *journal, json_t *run, struct error *err)
{
    json_object_set_new(journal->runs, json_find_text(run, "id"), run);
    json_dumpf(run, journal->file, JSON_COMPACT);
    if (fputc('\n', journal->file) == EOF || fflush(journal->file) != 0)
        return error_system(err, -errno, "cannot write %s/" RUNS, journal->folder);
    return 0;
}
