#include "support/disks.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <unistd.h>

/* From the kernel's fs/ext4/ext4.h, which older systems do not install. */
#define EXT4_IOC_SHUTDOWN _IOR('X', 125, uint32_t)
#define EXT4_GOING_FLAGS_NOLOGFLUSH 2
/* From linux/fs.h, which some C libraries cannot have beside sys/mount.h. */
#define FIFREEZE _IOWR('X', 119, int)
#define FITHAW _IOWR('X', 120, int)

bool disks_can_be_had(void)
{
    return unshare(CLONE_NEWNS) == 0 && mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0 &&
           access("/dev/loop-control", W_OK) == 0;
}

/* No commit comes by itself to cover for a missing sync. */
void disk_mount(const char *folder)
{
    assert_int_equal(shell("mount -o loop,commit=600 %1$s.image %1$s", folder), 0);
}

void disk_make(const char *folder, unsigned mib)
{
    assert_int_equal(
        shell("truncate -s %2$uM %1$s.image && mkfs.ext4 -q -b 4096 -m 0 %1$s.image && mkdir %1$s",
              folder, mib),
        0);
    disk_mount(folder);
}

static int control(const char *folder, unsigned long request)
{
    char path[PATH_MAX];
    uint32_t flags = EXT4_GOING_FLAGS_NOLOGFLUSH;
    text_format(path, sizeof(path), "%s/lost+found", folder); /* which only our own has */
    int disk = open(path, O_RDONLY | O_CLOEXEC);
    int status = ioctl(disk, request, &flags);
    close(disk);
    return status;
}

void disk_shut_down(const char *folder)
{
    assert_int_equal(control(folder, EXT4_IOC_SHUTDOWN), 0);
}

void disk_restart(const char *folder)
{
    /* The kernel lets go of a dead process's io_uring, and so of its files, a moment later. */
    while (umount(folder) < 0)
        assert_true(errno == EBUSY && sched_yield() == 0);
    disk_mount(folder);
}

void disk_freeze(const char *folder)
{
    assert_int_equal(control(folder, FIFREEZE), 0);
}

void disk_thaw(const char *folder)
{
    assert_int_equal(control(folder, FITHAW), 0);
}

void disk_remove(const char *folder)
{
    control(folder, FITHAW);
    umount2(folder, MNT_DETACH);
}
