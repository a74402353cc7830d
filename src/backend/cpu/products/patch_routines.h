// The transforms of Winograd's algorithm, generated once for each side.
#pragma once

#include "nest/winograd.h"

namespace fusile::cpu {

/// Transforms a square of pixels, each of `channels` floats, which are whole vectors. The results are `stride` bytes
/// apart. Both go line by line.
using PatchRoutine = void (*)(const void* const* pixels, void* results, i64 stride, i64 channels);

/// Over the channels of one pixel, or of several.
struct PixelMeasure {
  float energy = 0;        ///< The sum of the squares.
  std::uint32_t bits = 0;  ///< That are set in any.
};

struct PatchRoutines {
  PatchRoutine input = nullptr;
  PatchRoutine output = nullptr;
  /// Gives a PixelMeasure for each pixel of a patch.
  PatchRoutine measure = nullptr;
};

PatchRoutines patch_routines(Winograd algorithm);

}  // namespace fusile::cpu
