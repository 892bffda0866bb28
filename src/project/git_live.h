/* Following the host's state of a repository while processes run: see git_state.h. */
#pragma once

#include "cowfold/project/view.h"

/* Whether the host has touched a part of a state in the share. */
bool git_live_is_touched(const struct share *share);

/* Once the project's files show the host's latest edits. What it cannot do is left for the next
 * mount. */
void git_live_follow(const struct shares *shares, const struct view_operations *view);
