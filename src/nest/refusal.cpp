#include "nest/refusal.h"

#include "support/error.h"

namespace fusile {

Explanation explanation_of(Refusal refusal) {
  switch (refusal) {
    case Refusal::Cycle:
      return {"another kernel must run between the two",
              "the value also reaches the consumer by a longer path, as a residual does"};
    case Refusal::SavedForBackward:
      return {"the value is saved for the backward pass", "computing it again there would take longer"};
    case Refusal::NoGain:
      return {"one kernel is estimated to be slower than two",
              "it would recompute the value, or lose contiguous access or parallelism, for more than storing costs"};
    case Refusal::TooLarge:
      return {"the kernel would exceed the limit on operations", "storing a value in so long a chain costs little"};
    case Refusal::TooManyBuffers:
      return {"the kernel would exceed the device's limit on buffers", "pass fewer, larger tensors"};
    case Refusal::TooManyProducts:
      return {"the kernel would hold more matrix products than the device allows",
              "concatenate the weights of products that share an input"};
    case Refusal::ProductInRightOperand:
      return {"a product's right operand would hold a product or a reduction",
              "every tile of rows reads the whole right operand, so it is stored once"};
    case Refusal::DifferentRows:
      return {"the products do not have the same rows",
              "products chain only where each row of the later one needs just the same row of the earlier one"};
    case Refusal::DifferentTypes:
      return {"the products accumulate in different types", "use float64 for both products, or for neither"};
    case Refusal::RowsAreReduced:
      return {"the consumer combines several rows of a product",
              "only a reduction along a product's columns stays within one tile"};
    case Refusal::NoChains:
      return {
          "this device cannot keep a row on chip between a product and this reduction or further product",
          "a GPU keeps up to 256 columns of a product in registers, and streams one wider side past them at a time"};
    case Refusal::UpdatesInPlace:
      return {"an update writes only some elements, so the whole tensor is in memory before and after it",
              "donate the tensor, and the update needs no copy of it"};
    case Refusal::ReadsWhatItOverwrites:
      return {"the kernel would read elements that it also overwrites",
              "only an element's own new value can be computed from it in place"};
    case Refusal::IndicesNeedLoops:
      return {"the indices of an update come from a reduction or a product", "they are few, and cheap to store"};
    case Refusal::TransformsAcrossRows:
      return {"the kernel would combine several rows of a Fourier transform",
              "transforms fuse with the work on their own row; each further axis takes a kernel"};
    case Refusal::TransformWithProduct:
      return {"a Fourier transform and a matrix product do not share a kernel",
              "a transform works on one row at a time, and a product on a tile of many"};
    case Refusal::TransformsOutgrowChip:
      return {"the rows of so many Fourier transforms do not fit on chip together",
              "use shorter transforms, or make a filter a constant, whose spectrum is then found at load"};
    case Refusal::Sorts:
      return {"a sort is stored as it is made, and a search runs on stored keys",
              "make the indices constants, and they are sorted once, at load"};
    case Refusal::LoopInSegment:
      return {"each entry of a sparse row would run a reduction or a product of its own",
              "the value is stored once, and each entry reads it"};
    case Refusal::SegmentsOutOfOrder:
      return {"the consumer gathers, reorders or combines sparse rows",
              "sparse rows fuse with the work on their own row, which is done once however long it is"};
    case Refusal::SegmentTile:
      return {"on this device a tile of sparse rows feeds either elementwise work or the left of a product",
              "the CPU back end runs these as one kernel"};
    case Refusal::Folds:
      return {"each step of a loop takes launches of its own",
              "one launch takes all steps if the rows of the state are independent, lie along its first axes, and fit "
              "on chip with the weights"};
    case Refusal::RaggedRows:
      return {"a grouped product takes in only elementwise work on all of its rows, in their order",
              "each tile finds its rows from stored offsets, and holds the matrix of one group"};
    case Refusal::Scans:
      return {"a scan is stored as it is made, and takes in only elementwise work",
              "compute what you can before the scan, and not after it"};
  }
  FUSILE_UNREACHABLE();
}

}  // namespace fusile
