// Gives threads an alternate signal stack, without which a stack overflow kills the process unseen.
// Not for a signal handler.
#pragma once

#include <pthread.h>

#include "hooks/masks.h"
#include "safe/facts.h"

namespace segvcatch::alt_stack {

// Does nothing if the thread has one already.
void give_to_this_thread();

int hooked_pthread_create(pthread_t* thread, const pthread_attr_t* attributes, void* (*routine)(void*), void* argument);
inline int (*real_pthread_create)(pthread_t*, const pthread_attr_t*, void* (*)(void*), void*);

// The calling thread's, which a new thread inherits as it does the mask. Null for a thread that has no stack of ours.
// This one may be used in a signal handler.
masks::Belief* belief();

// In a forked child: notes the start routines of the threads that did not come along.
void after_fork(ForkRecord& record);

}  // namespace segvcatch::alt_stack
