/* What glibc 2.36 has and an older glibc or musl lacks, under the usual names. The build puts this
 * before every file, so no file includes it. Each macro comes after the header that would declare
 * its function, and so does no harm in a later library that has it. */
#pragma once

#include <features.h>

#if !defined(__GLIBC__) || __GLIBC_MINOR__ < 36
/* In this order: the kernel's header redefines the library's constants, but not the reverse. */
#include <sys/mount.h>

#include <linux/mount.h>
#include <sys/syscall.h>
#include <unistd.h>

#undef BLOCK_SIZE /* too plain a name to take from every file */

/* The headers of Linux 5.15 lack these. Later ones spell them exactly so. */
#define CEPH_SUPER_MAGIC 0x00c36400
#define CIFS_SUPER_MAGIC 0xFF534D42
#define EXFAT_SUPER_MAGIC 0x2011BAB0
#define FUSE_SUPER_MAGIC 0x65735546
#define SMB2_SUPER_MAGIC 0xFE534D42

/* A cast would make the compiler warn wherever the result is not wanted. */
static inline int libc_int(long result)
{
    return (int)result;
}

#define fsconfig(...) libc_int(syscall(SYS_fsconfig, __VA_ARGS__))
#define fsmount(...) libc_int(syscall(SYS_fsmount, __VA_ARGS__))
#define fsopen(...) libc_int(syscall(SYS_fsopen, __VA_ARGS__))
#define fspick(...) libc_int(syscall(SYS_fspick, __VA_ARGS__))
#define mount_setattr(...) libc_int(syscall(SYS_mount_setattr, __VA_ARGS__))
#define move_mount(...) libc_int(syscall(SYS_move_mount, __VA_ARGS__))
#define open_tree(...) libc_int(syscall(SYS_open_tree, __VA_ARGS__))
#endif

#ifndef __GLIBC__
#include <errno.h>
#include <linux/close_range.h>
#include <linux/limits.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/ioctl.h>

#define close_range(...) libc_int(syscall(SYS_close_range, __VA_ARGS__))
#define ioctl(fd, request, ...) ioctl(fd, (int)(request), ##__VA_ARGS__)
#define renameat2(...) libc_int(syscall(SYS_renameat2, __VA_ARGS__))
#ifndef RENAME_NOREPLACE
#define RENAME_NOREPLACE (1 << 0)
#define RENAME_EXCHANGE (1 << 1)
#define RENAME_WHITEOUT (1 << 2)
#endif

#define TEMP_FAILURE_RETRY(call)                                                                   \
    ({                                                                                             \
        long retried;                                                                              \
        do                                                                                         \
            retried = (long)(call);                                                                \
        while (retried == -1 && errno == EINTR);                                                   \
        retried;                                                                                   \
    })

/* It covers the descriptors that the caller has now, but none that earlier actions make. */
#define posix_spawn_file_actions_addclosefrom_np(actions, first)                                   \
    (close_range(first, ~0U, CLOSE_RANGE_CLOEXEC) < 0 ? errno : 0)

/* musl declares getcontext, makecontext and swapcontext. base/libc.c defines them. */
#endif
