#include "cowfold/image.h"

const struct arg image_fields[] = {
    {ARG("name", ARG_STRING, struct image, name)},
    {ARG("id", ARG_STRING, struct image, id)},
    {ARG("platform", ARG_STRING, struct image, platform)},
    {ARG("layers", ARG_LIST, struct image, layers)},
    {ARG("env", ARG_LIST, struct image, env)},
    {ARG("entrypoint", ARG_LIST, struct image, entrypoint)},
    {ARG("cmd", ARG_LIST, struct image, cmd)},
    {ARG("user", ARG_STRING, struct image, user)},
    {ARG("workdir", ARG_STRING, struct image, workdir)},
    {0},
};

void image_done(struct image *image)
{
    args_done(image_fields, image);
}
