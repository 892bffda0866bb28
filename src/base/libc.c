/* The context switches that musl declares and does not define, as far as tasks use them: a context
 * is entered only by swapcontext, and its function takes two ints and never returns. */
#ifndef __GLIBC__

#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <ucontext.h>

/* What we keep in the place of the machine's registers. */
struct __attribute__((may_alias)) saved {
    jmp_buf registers;
    void (*function)(int, int); /* until it is entered */
    int arguments[2];
};

_Static_assert(sizeof(struct saved) <= sizeof(mcontext_t), "no room in a context");

static struct saved *saved_in(const ucontext_t *context)
{
    return (struct saved *)&context->uc_mcontext;
}

int getcontext(ucontext_t *context)
{
    return sigprocmask(SIG_SETMASK, NULL, &context->uc_sigmask);
}

void makecontext(ucontext_t *context, void (*function)(void), int count, ...)
{
    struct saved *saved = saved_in(context);
    va_list arguments;
    if (count != 2)
        abort();
    va_start(arguments, count);
    saved->function = (void (*)(int, int))function;
    saved->arguments[0] = va_arg(arguments, int);
    saved->arguments[1] = va_arg(arguments, int);
    va_end(arguments);
}

static void begin(struct saved *saved)
{
    saved->function(saved->arguments[0], saved->arguments[1]);
    abort();
}

__attribute__((noreturn)) static void begin_on(const stack_t *stack, struct saved *saved)
{
    uintptr_t top = ((uintptr_t)stack->ss_sp + stack->ss_size) & ~(uintptr_t)15;
#if defined(__x86_64__)
    __asm__ volatile("mov %0, %%rsp; call *%1" : : "r"(top), "r"(begin), "D"(saved) : "memory");
#elif defined(__aarch64__)
    register struct saved *first __asm__("x0") = saved;
    __asm__ volatile("mov sp, %0; blr %1" : : "r"(top), "r"(begin), "r"(first) : "memory");
#else
#error "cowfold runs on x86-64 and arm64"
#endif
    __builtin_unreachable();
}

int swapcontext(ucontext_t *from, const ucontext_t *to)
{
    saved_in(from)->function = NULL;
    if (setjmp(saved_in(from)->registers))
        return 0;
    sigprocmask(SIG_SETMASK, &to->uc_sigmask, &from->uc_sigmask);
    if (saved_in(to)->function)
        begin_on(&to->uc_stack, saved_in(to));
    longjmp(saved_in(to)->registers, 1);
}

#endif
