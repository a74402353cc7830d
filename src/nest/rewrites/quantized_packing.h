// Packs quantized weights, at load, into the order in which a product reads them, and with no more bits than they have.
//
// A 32-bit word holds the weights of neighbouring steps of the depth, from its low bits up. Words, and likewise scales
// and zero points, then lie as `Target::packing` says. So whatever the model's own format, one kernel reads it.
#pragma once

#include <functional>

#include "nest/loop_work.h"

namespace fusile {

/// Those that a packer adds to a nest's: a panel, a lane, a word and a place in it.
inline constexpr std::size_t kAxesOfPacker = 4;

/// Takes a nest without stages that fills a new tensor of `elements`, and returns that tensor.
using AddPacker = std::function<int(Nest packer, const Expr& elements)>;

/// Makes each product for which `is_constant` holds, and whose right operand is quantized, a `quantized` one.
Nest pack_quantized_weights(const Nest& nest, const Setting& setting,
                            const std::function<bool(const Term&)>& is_constant, const AddPacker& add_packer);

/// For a product of bytes on a target with panels: a load of words, four steps of the depth in each, zeros at the end.
Term pack_byte_panels(const Nest& nest, const Term& product, const Target& target, const AddPacker& add_packer);

}  // namespace fusile
