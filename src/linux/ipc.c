#include "cowfold/linux/ipc.h"

#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>

/* A kernel without System V IPC fails each call, and has none. */
bool ipc_has_objects(void)
{
    struct shm_info memory = {0};
    struct seminfo semaphores = {0};
    struct msginfo queues = {0};
    shmctl(0, SHM_INFO, (struct shmid_ds *)&memory);
    semctl(0, 0, SEM_INFO, &semaphores);
    msgctl(0, MSG_INFO, (struct msqid_ds *)&queues);
    return memory.used_ids > 0 || semaphores.semusz > 0 || queues.msgpool > 0;
}
