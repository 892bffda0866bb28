/* For the static programs, which are run from a descriptor. As it starts, glibc asserts that
 * /proc/self/exe is a path, and under gVisor it is then "host:[NUMBER]". This stands in for the
 * function that looks. Its answer matters only to dlopen, which they never call. */

const char *_dl_get_origin(void);

const char *_dl_get_origin(void)
{
    return (const char *)-1; /* NOLINT(performance-no-int-to-ptr): glibc's "unknown" */
}
