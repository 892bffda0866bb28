#include "cowfold/spec/host_files.h"

#include <fnmatch.h>

#include "cowfold/base/glob.h"
#include "cowfold/base/memory.h"
#include "cowfold/base/path.h"

bool host_file_is_identity(const char *path)
{
    static const char *const patterns[] = {
        "etc/passwd*",     "etc/shadow*",        "etc/group*",  "etc/gshadow*",
        "etc/sub[ug]id*",  "etc/sudoers*",       "etc/ssh",     "etc/machine-id",
        "etc/ssl/private", "etc/pki/**/private", "etc/cowfold", "etc/**/*.password",
    };
    for (size_t i = 0; i < COUNT(patterns); i++)
        if (glob_covers(patterns[i], path + 1))
            return true;
    return false;
}

bool host_file_is_kept_from_toolchain(const char *path)
{
    /* A glob for the name, and one for the whole path. */
    static const char *const patterns[][2] = {
        {".*", "*"},
        {".git", "**"},
        {"*npmrc", "**"},
        {".yarnrc*", "**"},
        {"pip.conf", "**"},
        {".pypirc", "**"},
        {"uv*.toml", "**"},
        {"pipx_metadata.json", "**"},
        {"credentials", "*"},
        {"credentials.toml", "**"},
        {"settings*.xml", "conf/*"},
        {"init.d", "*"},
        {"*.password", "**"},
        {"*condarc", "**"},
        {"condarc.d", "**"},
        {".mambarc", "**"},
        {"state", "**/conda-meta/*"},
        {"env_vars.*", "**/etc/conda/**"},
        {"urls*", "**/pkgs/*"},
        {"pkgs", "*"},
        {"envs", "*"},
        {"doc", "toolchains/*/share/*"},
    };
    const char *name = path_name(path);
    for (size_t i = 0; i < COUNT(patterns); i++)
        if (fnmatch(patterns[i][0], name, 0) == 0 && glob_match(patterns[i][1], path))
            return true;
    return false;
}
