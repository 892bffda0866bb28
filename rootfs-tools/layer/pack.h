/* Turns a directory of overlayfs back into a layer's tar. The caller is root of the store's id map.
 * The tree may be one that a sandbox wrote, so no link in it is followed. */
#pragma once

#include "cowfold/base/err.h"

int pack_layer(int root, int out, struct err *err);
