#pragma once

#include <pthread.h>

namespace fusile {

/// How many threads can really run at once: the processors in the affinity mask, within the control groups' quota.
/// Where OpenMP has bound the calling thread to one of its places, the mask is that of all its places.
int usable_processors();

/// Lets a thread that this one has just started leave the place to which OpenMP has bound this one.
void unbind(pthread_t thread);

}  // namespace fusile
