#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "cowfold/base/buf.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/task.h"

#define HUNG_SECONDS 60
#define BULK ((size_t)4 << 20) /* far more than a pipe holds */

/* What the tasks of one test share. They note what happens to them, and the test asserts on that
 * afterwards, since a failed assertion would jump off a task's stack. */
struct scene {
    struct loop *loop;
    struct buf notes;
    struct buf received;
    int pipe[2];
    int listener;
    struct task_lock lock;
    struct task *victim;
};

static int set_up(void **state)
{
    struct scene *scene = *state = memory_new(sizeof *scene);
    scene->loop = loop_new();
    scene->listener = -1;
    alarm(HUNG_SECONDS);
    return pipe2(scene->pipe, O_NONBLOCK | O_CLOEXEC);
}

static int tear_down(void **state)
{
    AUTO_FREE struct scene *scene = *state;
    buf_done(&scene->notes);
    buf_done(&scene->received);
    fd_close(&scene->pipe[0]);
    fd_close(&scene->pipe[1]);
    fd_close(&scene->listener);
    return 0;
}

static void note(struct scene *scene, const char *what)
{
    buf_format(&scene->notes, "%s%s", scene->notes.length ? " " : "", what);
}

static void note_result(struct scene *scene, ssize_t result)
{
    note(scene, result < 0 ? strerrorname_np(errno) : "ok");
}

/* Starts the functions in order, the first as the victim, and returns their notes. */
static const char *play(struct scene *scene, task_function *const *functions)
{
    scene->victim = task_start(scene->loop, *functions, scene);
    while (*++functions)
        task_start(scene->loop, *functions, scene);
    loop_run(scene->loop);
    return buf_text(&scene->notes);
}

#define PLAY(scene, ...) play(scene, (task_function *const[]){__VA_ARGS__, NULL})

static void give_way(struct task *task)
{
    task_poll(task, NULL, 0, 0);
}

static void child(struct task *task, void *scene)
{
    note(scene, task_cancelled(task) ? "cancelled-child" : "child");
}

static void parent(struct task *task, void *scene)
{
    task_start(task_loop(task), child, scene);
    note(scene, "parent");
    give_way(task);
    note(scene, "parent-again");
}

static void bystander(struct task *task, void *scene)
{
    (void)task;
    note(scene, "bystander");
}

static void tasks_run_in_order_and_only_while_others_wait(void **state)
{
    assert_string_equal(PLAY(*state, parent, bystander), "parent bystander child parent-again");
}

static void await_input(struct task *task, void *argument)
{
    struct scene *scene = argument;
    note_result(scene, task_wait(task, scene->pipe[0], POLLIN, NO_DEADLINE));
}

static void time_out_then_write(struct task *task, void *argument)
{
    struct scene *scene = argument;
    int64_t deadline = clock_deadline(20);
    note_result(scene, task_wait(task, scene->pipe[0], POLLIN, deadline));
    note(scene, clock_now() >= deadline ? "due" : "early");
    task_write(task, scene->pipe[1], "x", 1, NO_DEADLINE);
}

static void a_deadline_wakes_only_its_own_task(void **state)
{
    assert_string_equal(PLAY(*state, await_input, time_out_then_write), "ETIMEDOUT due ok");
}

static void with_no_task_a_wait_blocks_the_process(void **state)
{
    struct scene *scene = *state;
    time_out_then_write(NULL, scene);
    await_input(NULL, scene);
    assert_string_equal(PLAY(scene, bystander), "ETIMEDOUT due ok bystander");
}

static void write_bulk(struct task *task, void *argument)
{
    struct scene *scene = argument;
    AUTO_FREE char *data = memory_new(BULK);
    for (size_t i = 0; i < BULK; i++)
        data[i] = (char)(i % 127);
    note_result(scene, task_write(task, scene->pipe[1], data, BULK, NO_DEADLINE));
    fd_close(&scene->pipe[1]);
}

static void read_to_end(struct task *task, void *argument)
{
    struct scene *scene = argument;
    char chunk[5000];
    ssize_t got;
    while ((got = task_read(task, scene->pipe[0], chunk, sizeof chunk, NO_DEADLINE)) > 0)
        buf_add(&scene->received, chunk, (size_t)got);
    note_result(scene, got);
}

static void a_write_goes_on_as_the_reader_makes_room(void **state)
{
    struct scene *scene = *state;
    assert_string_equal(PLAY(scene, write_bulk, read_to_end), "ok ok");
    assert_int_equal(scene->received.length, BULK);
    for (size_t i = 0; i < BULK; i++)
        if (scene->received.data[i] != (char)(i % 127))
            fail_msg("byte %zu is wrong", i);
}

static void a_reader_with_input_ready_still_gives_way(void **state)
{
    struct scene *scene = *state;
    assert_int_equal(write(scene->pipe[1], "x", 1), 1);
    fd_close(&scene->pipe[1]);
    assert_string_equal(PLAY(scene, read_to_end, bystander), "bystander ok");
}

static void wait_in_every_way(struct task *task, void *argument)
{
    struct scene *scene = argument;
    await_input(task, scene);
    note_result(scene, task_wait(task, scene->pipe[1], POLLOUT, NO_DEADLINE));
    note_result(scene, task_lock(task, &scene->lock));
}

static void cancel_victim(struct task *task, void *argument)
{
    struct scene *scene = argument;
    task_cancel(scene->victim);
    note_result(scene, task_poll(task, NULL, 0, 0));
}

static void cancelling_fails_every_later_wait_of_that_task_alone(void **state)
{
    struct scene *scene = *state;
    assert_string_equal(PLAY(scene, wait_in_every_way, cancel_victim),
                        "ECANCELED ECANCELED ECANCELED ok");
    assert_false(scene->lock.held);
}

static void cancel_all(struct task *task, void *scene)
{
    loop_cancel(task_loop(task));
    task_start(task_loop(task), child, scene);
}

static void cancelling_the_loop_reaches_tasks_that_start_later(void **state)
{
    assert_string_equal(PLAY(*state, await_input, cancel_all), "cancelled-child ECANCELED");
}

static void hold_lock(struct task *task, void *argument)
{
    struct scene *scene = argument;
    if (task_lock(task, &scene->lock) < 0) {
        note_result(scene, -1);
        return;
    }
    note(scene, "in");
    give_way(task);
    give_way(task);
    note(scene, "out");
    task_unlock(&scene->lock);
}

static void a_lock_admits_one_task_at_a_time(void **state)
{
    assert_string_equal(PLAY(*state, hold_lock, hold_lock, hold_lock), "in out in out in out");
}

static void a_cancelled_waiter_leaves_the_lock_with_its_holder(void **state)
{
    struct scene *scene = *state;
    assert_int_equal(task_lock(NULL, &scene->lock), 0);
    assert_string_equal(PLAY(scene, hold_lock, cancel_victim), "ECANCELED ok");
    assert_true(scene->lock.held);
}

static void accept_until_cancelled(struct task *task, void *argument)
{
    struct scene *scene = argument;
    for (int connection; (connection = task_accept(task, scene->listener)) >= 0;) {
        note(scene, fcntl(connection, F_GETFL) & O_NONBLOCK ? "non-blocking" : "blocking");
        note(scene, fcntl(connection, F_GETFD) & FD_CLOEXEC ? "close-on-exec" : "inherited");
        close(connection);
        task_cancel(task);
    }
    note_result(scene, -1);
}

static void connect_to_listener(struct task *task, void *argument)
{
    (void)task;
    struct scene *scene = argument;
    struct sockaddr_un address;
    socklen_t length = sizeof address;
    AUTO_CLOSE int client = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    getsockname(scene->listener, (struct sockaddr *)&address, &length);
    note_result(scene, connect(client, (struct sockaddr *)&address, length));
}

static void accepting_waits_for_a_connection(void **state)
{
    struct scene *scene = *state;
    scene->listener = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    /* With no name given, the kernel picks an unused one. */
    const struct sockaddr unnamed = {.sa_family = AF_UNIX};
    assert_return_code(bind(scene->listener, &unnamed, sizeof unnamed.sa_family), errno);
    assert_return_code(listen(scene->listener, 1), errno);
    assert_string_equal(PLAY(scene, accept_until_cancelled, connect_to_listener),
                        "ok non-blocking close-on-exec ECANCELED");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(tasks_run_in_order_and_only_while_others_wait),
        TEST(a_deadline_wakes_only_its_own_task),
        TEST(with_no_task_a_wait_blocks_the_process),
        TEST(a_write_goes_on_as_the_reader_makes_room),
        TEST(a_reader_with_input_ready_still_gives_way),
        TEST(cancelling_fails_every_later_wait_of_that_task_alone),
        TEST(cancelling_the_loop_reaches_tasks_that_start_later),
        TEST(a_lock_admits_one_task_at_a_time),
        TEST(a_cancelled_waiter_leaves_the_lock_with_its_holder),
        TEST(accepting_waits_for_a_connection),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
