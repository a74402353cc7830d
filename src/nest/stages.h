// Cuts a nest into stages, and decides what stays on chip between them and along which axes the vectors lie.
#pragma once

#include "nest/loop_work.h"

namespace fusile {

/// The nest's roles must be assigned.
void form_stages(Nest& nest, const Setting& setting);

/// The position of the last stage of products, if the stores that need it take its results tile by tile, so that no
/// one needs a whole row of them and its columns can be divided among workers.
std::optional<std::size_t> streamed_stage(const Nest& nest);

/// Whether a reduction stands between two stages of products, as a softmax does in attention.
bool reduces_between_products(const Nest& nest);

/// Whether the Store stage `stores` needs a result of `products`.
bool consumes(const Nest& nest, const Stage& stores, const Stage& products);

}  // namespace fusile
