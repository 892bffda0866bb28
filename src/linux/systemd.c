/* libsystemd is loaded by a short-lived child, and only on a host that runs systemd: linking it
 * would slow every start. These few prototypes are part of its stable interface. */
#include "systemd.h"

#include <dlfcn.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

#include "cowfold/base/memory.h"
#include "cowfold/base/worker.h"

/* Its name, object and interface. */
#define MANAGER                                                                                    \
    "org.freedesktop.systemd1", "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager"

#define MANAGER_HINT                                                                               \
    "Log in so that systemd starts a manager for this user, or run `sudo loginctl enable-linger "  \
    "USER`."

struct scope {
    const char *unit;
    uint64_t cpu_weight;
    const char *cgroup; /* within it, if it exists already */
};

struct bus;

struct bus_error {
    const char *name;
    const char *message;
    int owned;
};

struct bus_library {
    int (*create)(struct bus **bus);
    int (*set_address)(struct bus *bus, const char *address);
    int (*start)(struct bus *bus);
    int (*call_method)(struct bus *bus, const char *destination, const char *path,
                       const char *interface, const char *member, struct bus_error *error,
                       void **reply, const char *types, ...);
};

bool systemd_is_running(void)
{
    return access("/run/systemd/system", F_OK) == 0;
}

/* The manager's own socket needs no bus daemon, and no variable that a client might strip. */
static char *socket_path(void)
{
    return geteuid() == 0 ? string_copy("/run/systemd/private")
                          : string_format("/run/user/%u/systemd/private", geteuid());
}

bool systemd_can_be_asked(void)
{
    AUTO_FREE char *path = socket_path();
    return access(path, W_OK) == 0;
}

static bool load(struct bus_library *library)
{
    void *handle = dlopen("libsystemd.so.0", RTLD_LAZY);
    return handle && (library->create = dlsym(handle, "sd_bus_new")) &&
           (library->set_address = dlsym(handle, "sd_bus_set_address")) &&
           (library->start = dlsym(handle, "sd_bus_start")) &&
           (library->call_method = dlsym(handle, "sd_bus_call_method"));
}

static int request_for_parent(void *context, struct err *err)
{
    const struct scope *scope = context;
    struct bus_library library;
    struct bus_error error = {0};
    struct bus *bus;
    if (!load(&library))
        return err_set(err, ERR_SYSTEM, "Install libsystemd.", "cannot load libsystemd");
    AUTO_FREE char *path = socket_path();
    AUTO_FREE char *address = string_format("unix:path=%s", path);
    int result = library.create(&bus);
    if (result >= 0)
        result = library.set_address(bus, address);
    if (result >= 0)
        result = library.start(bus);
    if (result >= 0 && scope->cgroup)
        result = library.call_method(bus, MANAGER, "AttachProcessesToUnit", &error, NULL, "ssau",
                                     scope->unit, scope->cgroup, 1, (uint32_t)getppid());
    else if (result >= 0)
        result = library.call_method(
            bus, MANAGER, "StartTransientUnit", &error, NULL, "ssa(sv)a(sa(sv))", scope->unit,
            "fail", 6, "TasksMax", "t", UINT64_MAX, "Description", "s", "cowfold sandboxes",
            "Delegate", "b", 1, "CPUWeight", "t", scope->cpu_weight, "CollectMode", "s",
            "inactive-or-failed", "PIDs", "au", 1, (uint32_t)getppid(), 0);
    if (result < 0)
        return err_set(err, ERR_SYSTEM, MANAGER_HINT, "systemd gave no delegated cgroup: %s",
                       error.message ? error.message : strerror(-result));
    return 0;
}

int systemd_request_scope(const char *unit, uint64_t cpu_weight, struct err *err)
{
    struct scope scope = {unit, cpu_weight, NULL};
    return worker_call(NULL, &(struct worker){request_for_parent, .argument = &scope}, NULL, err);
}

int systemd_request_move(const char *unit, const char *cgroup, struct err *err)
{
    struct scope scope = {unit, 0, cgroup};
    return worker_call(NULL, &(struct worker){request_for_parent, .argument = &scope}, NULL, err);
}
