/* Single settings in git's configuration files (git-config(1), Syntax). */
#pragma once

/* The value, if `line` sets `key` in whichever section. Otherwise NULL. */
char *git_config_value(const char *line, const char *key);
