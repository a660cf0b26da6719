#include "host/identity.h"

#include <gnu/libc-version.h>
#include <mntent.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

#include "base/path.h"
#include "host/cpus.h"

/* Not every architecture names its processor there. */
static json_t *cpu_model(char *architecture)
{
    FILE *file = fopen("/proc/cpuinfo", "re");
    char line[256];
    char model[128] = "";
    while (file != NULL && model[0] == '\0' && fgets(line, sizeof(line), file) != NULL)
        sscanf(line, "model name : %127[^\n]", model);
    if (file != NULL)
        fclose(file);
    return json_readable(model[0] != '\0' ? model : architecture);
}

json_t *identity_of_host(void)
{
    struct utsname system;
    uname(&system);
    return json_pack("{so ss so ss so si}", "name", json_readable(system.nodename), "weir",
                     WEIR_VERSION, "kernel", json_readable(system.release), "libc",
                     gnu_get_libc_version(), "cpu", cpu_model(system.machine), "cpus",
                     CPU_COUNT(cpus_allowed()));
}

/* Of two mounts on one folder, the later hides the earlier. */
json_t *identity_of_file_system(const char *path)
{
    char real[PATH_MAX];
    json_t *type = NULL;
    FILE *mounts = realpath(path, real) == NULL ? NULL : setmntent("/proc/self/mounts", "re");
    size_t longest = 0;
    for (const struct mntent *mount = NULL;
         mounts != NULL && (mount = getmntent(mounts)) != NULL;) {
        size_t length = strlen(mount->mnt_dir);
        if (length < longest || !path_is_under(real, mount->mnt_dir))
            continue;
        longest = length;
        json_decref(type);
        type = json_readable(mount->mnt_type);
    }
    if (mounts != NULL)
        endmntent(mounts);
    return type;
}
