#include "support/fork.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <latch>
#include <thread>

#include "support/parallel.h"
#include "support/processors.h"

namespace fusile::test {
namespace {

TEST(Fork, HelpersTakeLocksWhileAForkWaitsForTheirCaller) {
  if (usable_processors() < 2) GTEST_SKIP() << "one processor gets no helpers";
  int status = -1;
  int locks_taken = 0;
  {
    std::jthread forker;
    const ForkDelay delay;
    forker = std::jthread([&] {
      const pid_t child = fork();
      if (child == 0) _exit(0);
      waitpid(child, &status, 0);
    });
    // Nothing tells when the fork has begun to wait.
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    std::latch on_two_threads(2);
    Mutex mutex;
    in_parallel(2, [&](std::size_t /*job*/) {
      on_two_threads.arrive_and_wait();
      const std::scoped_lock lock(mutex);
      ++locks_taken;
    });
  }
  EXPECT_EQ(locks_taken, 2);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace fusile::test
