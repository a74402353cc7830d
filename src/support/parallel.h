#pragma once

#include <cstddef>
#include <functional>

namespace fusile {

/// Calls `job` for each number below `count`, on all processors, and throws the first one's failure. The threads are
/// its own, not those of the kernels' pool, which calls to compiled variants may be using meanwhile.
void in_parallel(std::size_t count, const std::function<void(std::size_t)>& job);

}  // namespace fusile
