// Takes a nest from the form in which it is planned to that in which it is compiled.
#pragma once

#include "nest/rewrites/quantized_packing.h"
#include "nest/scheduler.h"

namespace fusile {

/// Orders and joins the axes, and has the products read their weights as the target packs them. It has no stages.
Nest lay_out(const Nest& planned, TensorTable tensors, const Setting& setting, const AddPacker& add_packer);

}  // namespace fusile
