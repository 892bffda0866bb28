#include "tar.h"

#include <stdlib.h>

#include "cowfold/strv.h"
#include "cowfold/text.h"

void tar_release_reader(struct archive **tar)
{
    archive_read_free(TAKE(*tar));
}

char *tar_clean_path(const char *path)
{
    AUTO_STRV struct strv names = {0};
    AUTO_STRV struct strv kept = {0};
    if (!path)
        return NULL;
    strv_split(&names, path, "/");
    STRV_FOREACH (name, &names) {
        if (text_equal(name, "..") && kept.count == 0)
            return NULL;
        if (text_equal(name, ".."))
            free(strv_pop(&kept));
        else if (!text_equal(name, "."))
            strv_add(&kept, name);
    }
    return strv_join(&kept, "/");
}
