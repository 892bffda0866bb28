#include "cowfold/linux/filesystem.h"

#include <linux/magic.h>
#include <sys/vfs.h>

#include "cowfold/linux/kernel.h"

static unsigned traits_of(unsigned type)
{
    const unsigned usual = FILESYSTEM_LOCAL | FILESYSTEM_KEEPS_TIMES;
    switch (type) {
    case EXT4_SUPER_MAGIC:
    case XFS_SUPER_MAGIC:
    case BTRFS_SUPER_MAGIC:
        return usual | FILESYSTEM_FINE_TIMES | FILESYSTEM_SYNCS_WHOLE;
    case F2FS_SUPER_MAGIC:
        return usual | FILESYSTEM_SYNCS_WHOLE;
    case TMPFS_MAGIC:
        return usual | FILESYSTEM_FINE_TIMES;
    case NFS_SUPER_MAGIC:
    case V9FS_MAGIC:
    case FUSE_SUPER_MAGIC:
    case CIFS_SUPER_MAGIC:
    case SMB2_SUPER_MAGIC:
    case CEPH_SUPER_MAGIC:
    case MSDOS_SUPER_MAGIC:
    case EXFAT_SUPER_MAGIC:
    case OVERLAYFS_SUPER_MAGIC:
        return 0;
    default:
        return FILESYSTEM_LOCAL;
    }
}

bool filesystem_has(int fd, enum filesystem_trait trait)
{
    struct statfs status;
    return fstatfs(fd, &status) == 0 && (traits_of((unsigned)status.f_type) & trait) &&
           (trait != FILESYSTEM_FINE_TIMES || !kernel_is_before("6.13"));
}
