/* The loop polls afresh on each turn. A process here waits on a few descriptors at a time, where
 * that costs less than keeping an epoll set up to date, and it works on regular files too.
 * Only tasks that allow it, and have been idle for some turns, are parked in such a set. An event
 * there just brings its task back to be polled for. */
#include "cowfold/base/task.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <ucontext.h>
#include <unistd.h>

#include "cowfold/base/fd.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

#define STACK_SIZE ((size_t)1 << 20) /* address space: only the pages that are touched count */
#define GUARD_SIZE ((size_t)1 << 16)
#define SPARE_STACKS 2 /* a keeper's request takes that many tasks */
#define ACCEPT_PAUSE_MS 50
#define PARKING_TURNS 32

struct context {
    ucontext_t registers;
    const void *stack;
    size_t stack_size;
};

struct task {
    struct loop *loop;
    struct task *next;
    task_function *function;
    void *argument;
    bool cancelled;
    bool finished;
    /* What it waits for. A deadline of 0 has always passed. */
    struct pollfd *fds;
    size_t count;
    int64_t deadline;
    const struct task_condition *condition;
    unsigned notices; /* that it had had when the wait began */
    int ready;
    bool may_park;
    bool parked;
    unsigned idle_turns;
    char *mapping;
    struct context context;
};

struct loop {
    struct task *tasks;
    bool cancelled;
    struct context context;
    char *spares[SPARE_STACKS]; /* finished tasks' stacks, whose pages are already there */
    size_t spare_count;
    struct pollfd *fds;
    size_t capacity;
    int parking; /* an epoll set, open while any task is in it */
    size_t parked;
};

/* Saves the running context in `from` and continues `to`. */
static void switch_context(struct context *from, const struct context *to)
{
#ifdef __SANITIZE_ADDRESS__
    /* The sanitizer must be told of the other stack, and its swapcontext only prints a warning. */
    volatile bool resumed = false;
    void *fake_stack = NULL;
    getcontext(&from->registers);
    if (!resumed) {
        resumed = true;
        __sanitizer_start_switch_fiber(&fake_stack, to->stack, to->stack_size);
        setcontext(&to->registers);
    }
    __sanitizer_finish_switch_fiber(fake_stack, NULL, NULL);
#else
    swapcontext(&from->registers, &to->registers);
#endif
}

/* makecontext passes only ints, so the pointer comes in two halves. */
static void task_entry(unsigned high, unsigned low)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    struct task *task = (struct task *)(uintptr_t)((uint64_t)high << 32 | low);
    struct context *home = &task->loop->context;
#ifdef __SANITIZE_ADDRESS__
    __sanitizer_finish_switch_fiber(NULL, &home->stack, &home->stack_size);
#endif
    task->function(task, task->argument);
    task->finished = true;
    switch_context(&task->context, home);
}

static char *stack_new(struct loop *loop)
{
    if (loop->spare_count > 0)
        return loop->spares[--loop->spare_count];
    char *mapping = mmap(NULL, GUARD_SIZE + STACK_SIZE, PROT_NONE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK | MAP_NORESERVE, -1, 0);
    if (mapping == MAP_FAILED ||
        mprotect(mapping + GUARD_SIZE, STACK_SIZE, PROT_READ | PROT_WRITE) < 0)
        memory_check(NULL);
    return mapping;
}

static void stack_free(char *mapping)
{
    munmap(mapping, GUARD_SIZE + STACK_SIZE);
}

static void prepare_context(struct task *task)
{
    ucontext_t *registers = &task->context.registers;
    uint64_t address = (uintptr_t)task;
    task->context.stack = task->mapping + GUARD_SIZE;
    task->context.stack_size = STACK_SIZE;
    registers->uc_stack = (stack_t){.ss_sp = task->mapping + GUARD_SIZE, .ss_size = STACK_SIZE};
    makecontext(registers, (void (*)(void))task_entry, 2, (unsigned)(address >> 32),
                (unsigned)address);
}

struct task *task_start(struct loop *loop, task_function *function, void *argument)
{
    struct task *task = memory_new(sizeof *task);
    task->loop = loop;
    task->cancelled = loop->cancelled;
    task->function = function;
    task->argument = argument;
    task->mapping = stack_new(loop);
    getcontext(&task->context.registers);
    prepare_context(task);

    /* Last in the list, so that tasks first run in the order they were started. */
    struct task **link = &loop->tasks;
    while (*link)
        link = &(*link)->next;
    *link = task;
    return task;
}

struct loop *loop_new(void)
{
    struct loop *loop = memory_new(sizeof *loop);
    loop->parking = -1;
    return loop;
}

static int timeout_until(int64_t deadline)
{
    if (deadline == NO_DEADLINE)
        return -1;
    int64_t left = deadline - clock_now();
    return left <= 0 ? 0 : left > INT_MAX ? INT_MAX : (int)left;
}

static bool is_notified(const struct task *task)
{
    return task->condition && task->condition->notices != task->notices;
}

static int64_t wake_time(const struct task *task)
{
    bool due = task->cancelled || task->ready > 0 || is_notified(task);
    return due ? 0 : task->deadline;
}

static void unpark(struct task *task)
{
    struct loop *loop = task->loop;
    task->idle_turns = 0;
    if (!task->parked)
        return;
    task->parked = false;
    for (size_t i = 0; i < task->count; i++)
        if (task->fds[i].fd >= 0)
            epoll_ctl(loop->parking, EPOLL_CTL_DEL, task->fds[i].fd, NULL);
    if (--loop->parked == 0)
        fd_close(&loop->parking);
}

/* If that fails, the task is polled for as before. */
static void park(struct task *task)
{
    struct loop *loop = task->loop;
    if (loop->parking < 0)
        loop->parking = epoll_create1(EPOLL_CLOEXEC);
    loop->parked++;
    task->parked = true;
    for (size_t i = 0; i < task->count && task->parked; i++) {
        const int fd = task->fds[i].fd;
        struct epoll_event event = {.data.ptr = task};
        for (size_t same = 0; same < task->count; same++)
            event.events |= task->fds[same].fd == fd ? (uint16_t)task->fds[same].events : 0;
        if (fd >= 0 && epoll_ctl(loop->parking, EPOLL_CTL_ADD, fd, &event) < 0 && errno != EEXIST)
            unpark(task);
    }
}

static void unpark_ready(const struct loop *loop)
{
    struct epoll_event events[64];
    int count = epoll_wait(loop->parking, events, COUNT(events), 0);
    for (int i = 0; i < count; i++)
        unpark(events[i].data.ptr);
}

static void add_watch(struct loop *loop, size_t *count, int fd, short events)
{
    if (*count == loop->capacity) {
        loop->capacity = 2 * loop->capacity + 16;
        loop->fds = memory_resize(loop->fds, loop->capacity, sizeof *loop->fds);
    }
    loop->fds[(*count)++] = (struct pollfd){fd, events, 0};
}

static void poll_all(struct loop *loop)
{
    int64_t deadline = NO_DEADLINE;
    size_t count = 0;
    for (struct task *task = loop->tasks; task; task = task->next) {
        if (wake_time(task) < deadline)
            deadline = wake_time(task);
        if (task->may_park && !task->parked && ++task->idle_turns > PARKING_TURNS)
            park(task);
        for (size_t i = 0; i < task->count && !task->parked; i++)
            add_watch(loop, &count, task->fds[i].fd, task->fds[i].events);
    }
    if (loop->parked)
        add_watch(loop, &count, loop->parking, POLLIN);
    poll(loop->fds, count, timeout_until(deadline));
    count = 0;
    for (struct task *task = loop->tasks; task; task = task->next)
        for (size_t i = 0; i < task->count && !task->parked; i++) {
            task->fds[i].revents = loop->fds[count++].revents;
            task->ready += task->fds[i].revents != 0;
        }
    if (loop->parked && loop->fds[count].revents)
        unpark_ready(loop);
}

void loop_run(struct loop *loop)
{
    while (loop->tasks) {
        poll_all(loop);
        int64_t now = clock_now();
        for (struct task **link = &loop->tasks; *link;) {
            struct task *task = *link;
            if (wake_time(task) <= now) {
                unpark(task);
                switch_context(&loop->context, &task->context);
            }
            if (!task->finished) {
                link = &task->next;
                continue;
            }
            *link = task->next;
#ifdef __SANITIZE_ADDRESS__
            __asan_unpoison_memory_region(task->context.stack, STACK_SIZE);
#endif
            if (loop->spare_count < SPARE_STACKS)
                loop->spares[loop->spare_count++] = task->mapping;
            else
                stack_free(task->mapping);
            free(task);
        }
    }
    while (loop->spare_count > 0)
        stack_free(loop->spares[--loop->spare_count]);
    free(loop->fds);
    free(loop);
}

void loop_cancel(struct loop *loop)
{
    loop->cancelled = true;
    for (struct task *task = loop->tasks; task; task = task->next)
        task_cancel(task);
}

struct loop *task_loop(const struct task *task)
{
    return task->loop;
}

void task_cancel(struct task *task)
{
    task->cancelled = true;
}

bool task_cancelled(const struct task *task)
{
    return task && task->cancelled;
}

void task_allow_parking(struct task *task)
{
    task->may_park = true;
}

int task_poll(struct task *task, struct pollfd *fds, size_t count, int64_t deadline)
{
    if (!task)
        return (int)TEMP_FAILURE_RETRY(poll(fds, count, timeout_until(deadline)));
    for (size_t i = 0; i < count; i++)
        fds[i].revents = 0;
    task->fds = fds;
    task->count = count;
    task->deadline = deadline;
    task->ready = 0;
    if (!task->cancelled)
        switch_context(&task->context, &task->loop->context);
    task->fds = NULL;
    task->count = 0;
    if (!task->cancelled)
        return task->ready;
    errno = ECANCELED;
    return -1;
}

int task_wait(struct task *task, int fd, short events, int64_t deadline)
{
    int ready = task_poll(task, &(struct pollfd){.fd = fd, .events = events}, 1, deadline);
    if (ready == 0)
        errno = ETIMEDOUT;
    return ready > 0 ? 0 : -1;
}

ssize_t task_read(struct task *task, int fd, void *data, size_t length, int64_t deadline)
{
    /* Waiting comes first, so that a peer which always has more cannot starve other tasks. */
    while (task_wait(task, fd, POLLIN, deadline) == 0) {
        ssize_t got = read(fd, data, length);
        if (got >= 0 || (errno != EAGAIN && errno != EINTR))
            return got;
    }
    return -1;
}

int task_write(struct task *task, int fd, const void *data, size_t length, int64_t deadline)
{
    for (size_t done = 0; done < length;) {
        ssize_t written = write(fd, (const char *)data + done, length - done);
        if (written >= 0)
            done += (size_t)written;
        else if ((errno != EAGAIN && errno != EINTR) || task_wait(task, fd, POLLOUT, deadline) < 0)
            return -1;
    }
    return 0;
}

int task_accept(struct task *task, int listener)
{
    while (task_wait(task, listener, POLLIN, NO_DEADLINE) == 0) {
        int connection = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (connection >= 0)
            return connection;
        /* Out of descriptors or memory, the listener stays ready. */
        if (errno != EAGAIN)
            task_poll(task, NULL, 0, clock_deadline(ACCEPT_PAUSE_MS));
    }
    return -1;
}

int task_await(struct task *task, const struct task_condition *condition, struct pollfd *fds,
               size_t count, int64_t deadline)
{
    task->condition = condition;
    task->notices = condition->notices;
    int ready = task_poll(task, fds, count, deadline);
    bool notified = is_notified(task);
    task->condition = NULL;
    return ready < 0 ? -1 : ready + notified;
}

void task_notify(struct task_condition *condition)
{
    condition->notices++;
}

int task_lock(struct task *task, struct task_lock *lock)
{
    while (lock->held || task_cancelled(task))
        if (task_await(task, &lock->released, NULL, 0, NO_DEADLINE) < 0)
            return -1;
    lock->held = true;
    return 0;
}

void task_unlock(struct task_lock *lock)
{
    lock->held = false;
    task_notify(&lock->released);
}
