// The weights of a convolution, as Winograd's algorithm multiplies them.
#pragma once

#include "nest/rewrites/quantized_packing.h"
#include "nest/winograd.h"

namespace fusile {

/// `panels` loads the packed windows, which are `elements` in all. The load that is returned has the same offsets, but
/// its tensor lies as [panel][plane][channel][column in panel].
Term winograd_weights(Term panels, const Expr& elements, const Expr& channels, Winograd algorithm, const Target& target,
                      const AddPacker& add_packer);

}  // namespace fusile
