// Why two kernels stay apart.
#pragma once

#include <cstdint>
#include <string_view>

namespace fusile {

enum class Refusal : std::uint8_t {
  Cycle,
  NoGain,
  SavedForBackward,
  TooLarge,
  TooManyBuffers,
  TooManyProducts,
  ProductInRightOperand,
  DifferentRows,
  DifferentTypes,
  RowsAreReduced,
  NoChains,
  UpdatesInPlace,
  ReadsWhatItOverwrites,
  IndicesNeedLoops,
  Scans,
  Folds,
  Sorts,
  LoopInSegment,
  SegmentsOutOfOrder,
  SegmentTile,
  RaggedRows,
  TransformsAcrossRows,
  TransformWithProduct,
  TransformsOutgrowChip,
};

struct Explanation {
  std::string_view reason;
  std::string_view hint;
};

Explanation explanation_of(Refusal refusal);

}  // namespace fusile
