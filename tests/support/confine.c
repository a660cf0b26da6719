#include "support/confine.h"

#include <grp.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/error.h"
#include "support/process.h"

#define NOBODY 65534

static void install(const struct sock_fprog program)
{
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) < 0)
        _exit(126);
}

static void filter_call(uint32_t number, uint32_t action)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, action),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    install((struct sock_fprog){ COUNT_OF(filter), filter });
}

void forbid_set_id_modes(void)
{
    /* Each call, and which of its arguments is the mode. */
    static const uint32_t calls[][2] = {
        { SYS_fchmod, 1 }, { SYS_fchmodat, 2 }, { SYS_mkdirat, 2 }, { SYS_mknodat, 2 }
    };
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        struct sock_filter filter[] = {
            BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
            BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, calls[i][0], 0, 3),
            BPF_STMT(BPF_LD | BPF_W | BPF_ABS,
                     (uint32_t)offsetof(struct seccomp_data, args) + 8 * calls[i][1]),
            BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, S_ISUID | S_ISGID, 0, 1),
            BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
            BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        };
        install((struct sock_fprog){ COUNT_OF(filter), filter });
    }
}

void fail_call(unsigned number, unsigned code)
{
    filter_call(number, SECCOMP_RET_ERRNO | code);
}

void forbid_io_uring(void)
{
    fail_call(SYS_io_uring_setup, EPERM);
}

void die_on_io_uring(void)
{
    filter_call(SYS_io_uring_setup, SECCOMP_RET_KILL_PROCESS);
}

void become_user(unsigned user)
{
    const struct rlimit usual = { 8 * MIB, 8 * MIB };
    setrlimit(RLIMIT_MEMLOCK, &usual);
    if (geteuid() == 0 &&
        (chmod(".", 0777) < 0 || setgroups(0, NULL) < 0 || setgid(user) < 0 || setuid(user) < 0))
        _exit(126);
}

void become_ordinary_user(void)
{
    if (geteuid() == 0 && chown(TLS_KEY_FILE, NOBODY, NOBODY) < 0 && errno != ENOENT)
        _exit(126);
    become_user(NOBODY);
}
