#include "host/cgroup.h"

#include <string.h>

#include "base/path.h"
#include "host/kernel.h"

struct search {
    const char *controller;
    int version; /* 0 if there is none */
    char path[PATH_MAX];
    /* Its hierarchy's mount, which in a container may show only a part. */
    char mount_point[PATH_MAX];
    char mount_root[PATH_MAX];
};

static bool lists(char *controllers, const char *wanted)
{
    while (controllers != NULL)
        if (strcmp(strsep(&controllers, ","), wanted) == 0)
            return true;
    return false;
}

/* "ID:CONTROLLERS:PATH". Where both versions are mounted, v2 has only what v1 has not taken. */
static void take_membership(char *line, void *context)
{
    struct search *search = context;
    strsep(&line, ":");
    char *controllers = strsep(&line, ":");
    if (line == NULL || search->version == 1)
        return;
    int version = controllers[0] == '\0' ? 2 : lists(controllers, search->controller);
    if (version == 0)
        return;
    search->version = version;
    text_format(search->path, sizeof(search->path), "%s", line);
}

/* The kernel writes a space as \040. */
static char *unescape(char *path)
{
    char *out = path;
    for (const char *in = path; *in != '\0'; out++) {
        bool is_escape = in[0] == '\\' && strspn(in + 1, "01234567") >= 3;
        *out = (char)(is_escape ? (in[1] - '0') << 6 | (in[2] - '0') << 3 | (in[3] - '0') : in[0]);
        in += is_escape ? 4 : 1;
    }
    *out = '\0';
    return path;
}

/* "ID PARENT DEVICE ROOT POINT ... - TYPE SOURCE OPTIONS". The one that shows most is kept. */
static void take_mount(char *line, void *context)
{
    struct search *search = context;
    char *tail = strstr(line, " - ");
    char *fields[5];
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        fields[i] = strsep(&line, " ");
    if (tail == NULL || line == NULL || line > tail)
        return;
    const char *type = search->version == 2 ? " - cgroup2 " : " - cgroup ";
    if (strncmp(tail, type, strlen(type)) != 0 ||
        (search->version == 1 && !lists(strrchr(tail, ' ') + 1, search->controller)) ||
        !path_is_under(search->path, unescape(fields[3])) ||
        (search->mount_root[0] != '\0' && strlen(fields[3]) > strlen(search->mount_root)))
        return;
    text_format(search->mount_root, sizeof(search->mount_root), "%s", fields[3]);
    text_format(search->mount_point, sizeof(search->mount_point), "%s", unescape(fields[4]));
}

void cgroups_each(const char *root, const char *controller, cgroup_visitor_fn *visit, void *context)
{
    struct search search = { .controller = controller };
    kernel_each_line(root, "proc/self/cgroup", take_membership, &search);
    /* One outside this cgroup namespace starts with "/..", and is in no mount. */
    if (search.version != 0 && search.path[0] == '/' && !path_is_under(search.path, "/.."))
        kernel_each_line(root, "proc/self/mountinfo", take_mount, &search);
    if (search.mount_root[0] == '\0')
        return;
    for (;;) {
        char folder[PATH_MAX];
        const char *below = search.path + strlen(search.mount_root);
        text_format(folder, sizeof(folder), "%s%s/%s", root, search.mount_point, below);
        visit(&(struct cgroup){ search.version, search.path, folder }, context);
        if (below[0] == '\0')
            return;
        char *slash = strrchr(search.path, '/');
        slash[slash == search.path] = '\0';
    }
}
