/* Giving a sandbox the host's state of a repository: see git_state.h. */
#pragma once

#include "git_state.h"
#include "survey.h"

/* While the share is unmounted: gives the sandbox the host's state of each of the `repositories`,
 * unless it has its own, and forgets those that the host has removed. */
int git_follow(struct survey *survey, const struct strv *repositories, struct err *err);

/* Adds each repository of the share that has a twin. */
int git_follow_list(const struct shares *shares, const struct share *share, struct strv *paths,
                    struct err *err);

/* Whether the host's state has moved and the sandbox's may follow it: 1, 0 or -1. */
int git_follow_is_due(const struct git_repository *repository, struct err *err);

/* Keeps git from taking the files at the sorted `paths` in a working tree for deleted. `git_dir` is
 * that tree's, relative to the share. */
int git_follow_excuse(const struct git_repository *repository, const char *git_dir,
                      const struct strv *paths, struct err *err);

/* Makes the host's present state the twin, and leaves the upper layer as it is. */
int git_follow_renew_twin(const struct git_repository *repository, struct err *err);
