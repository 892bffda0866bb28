#include "cowfold/disk.h"

int disk_watch(struct keeper *keeper, struct err *err)
{
    (void)keeper, (void)err;
    return 0;
}
