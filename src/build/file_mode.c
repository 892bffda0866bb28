#include "file_mode.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* The bits for the run of `letters` at *text, which moves past it. */
static mode_t read_letters(const char **text, const char *letters, const mode_t *bits)
{
    mode_t sum = 0;
    for (; **text && strchr(letters, **text); ++*text)
        sum |= bits[strchr(letters, **text) - letters];
    return sum;
}

static bool apply_clause(const char **text, mode_t *mode)
{
    mode_t who = read_letters(text, "ugoa", (const mode_t[]){04700, 02070, 01007, 07777});
    const char *start = *text;
    who = who ? who : 07777;
    while (**text && strchr("+-=", **text)) {
        char sign = *(*text)++;
        mode_t search = S_ISDIR(*mode) || (*mode & 0111) ? 0111 : 0;
        const mode_t meanings[] = {0444, 0222, 0111, search, 06000, 01000};
        mode_t bits = who & read_letters(text, "rwxXst", meanings);
        *mode &= ~(sign == '=' ? who : bits);
        *mode |= sign == '-' ? 0 : bits;
    }
    return *text > start;
}

bool file_mode_apply(const char *text, mode_t *mode)
{
    if (*text && !text[strspn(text, "01234567")]) {
        unsigned long bits = strtoul(text, NULL, 8);
        *mode = (*mode & S_IFMT) | (mode_t)(bits & 07777);
        return bits <= 07777;
    }
    for (; apply_clause(&text, mode); text++)
        if (*text != ',')
            return !*text;
    return false;
}
