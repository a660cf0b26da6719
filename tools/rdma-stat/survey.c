#include "rdma-stat/survey.h"

#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/diag.h"
#include "host/runtime.h"

int survey_open(struct survey *survey, struct error *err)
{
    *survey = (struct survey){ 0 };
    list_init(&survey->subjects);
    if (!runtime_dir_is_chosen())
        strcpy(survey->folders[survey->folder_count++], SYSTEM_RUNTIME_DIR);
    char *own = survey->folders[survey->folder_count++];
    if (runtime_dir_name(own, err) < 0)
        return error_code(err);
    if (runtime_dir_check(own, err) == -EPERM) {
        diag_warning("%s", err->text);
        survey->folder_count--;
    }
    survey->warned = json_object();
    return 0;
}

void survey_close(struct survey *survey)
{
    LIST_EACH(subject, &survey->subjects, struct subject, node)
        subject_close(subject);
    json_decref(survey->warned);
}

static void warn_once(struct survey *survey, const char *path, const struct error *err)
{
    if (json_object_get(survey->warned, path) != NULL)
        return;
    json_object_set_new_nocheck(survey->warned, path, json_true());
    diag_warning("%s%s", err->text,
                 err->code == -EACCES ? "; to see the system's daemons, join the group weir" : "");
}

static struct subject *find_subject(const struct survey *survey, const struct stat *file)
{
    LIST_EACH(subject, &survey->subjects, struct subject, node)
        if (subject->identity.st_dev == file->st_dev && subject->identity.st_ino == file->st_ino)
            return subject;
    return NULL;
}

static void note_file(const char *path, void *context)
{
    struct survey *survey = context;
    struct stat file;
    struct error err;
    if (stat(path, &file) < 0)
        return;
    struct subject *subject = find_subject(survey, &file);
    if (subject != NULL) {
        list_remove(&subject->node);
    } else if (subject_open(&subject, path, &err) < 0) {
        if (err.code != -EAGAIN && err.code != -ENOENT)
            warn_once(survey, path, &err);
        return;
    }
    subject->is_listed = true;
    list_append(&survey->subjects, &subject->node);
}

static void look_in(struct survey *survey, const char *folder)
{
    struct error err;
    if (access(folder, R_OK | X_OK) == 0) {
        stats_each_file(folder, note_file, survey);
    } else if (errno != ENOENT) {
        error_format_system(&err, -errno, "cannot look in %s", folder);
        warn_once(survey, folder, &err);
    }
}

json_t *survey_sample(struct survey *survey)
{
    LIST_EACH(subject, &survey->subjects, struct subject, node)
        subject->is_listed = false;
    for (unsigned i = 0; i < survey->folder_count; i++)
        look_in(survey, survey->folders[i]);
    uint64_t now_ns = clock_now_ns();
    survey->seconds = survey->sampled_ns != 0 ? clock_seconds(now_ns - survey->sampled_ns) : 0;
    survey->sampled_ns = now_ns;

    json_t *daemons = json_array();
    json_t *nics = json_object();
    LIST_EACH(subject, &survey->subjects, struct subject, node) {
        if (subject->is_listed) {
            subject_sample(subject, survey->seconds, nics);
        } else {
            list_remove(&subject->node);
            subject_close(subject);
        }
    }
    json_decref(nics);
    for (enum role role = 0; role < ROLE_COUNT; role++)
        LIST_EACH(subject, &survey->subjects, struct subject, node)
            if (subject->view.file->role == role)
                json_array_append(daemons, subject->entry);
    return daemons;
}
