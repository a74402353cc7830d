#pragma once

#include <functional>

#include "card.h"

namespace emulator {

struct Stream;

/// A launch or a copy. It may throw.
using Work = std::function<void()>;

/// Does the work now or, if the stream is being captured, adds it to the graph.
Result submit(Stream* stream, Work work);

}  // namespace emulator
