#pragma once

#include <functional>
#include <optional>
#include <string>

#include "fusile/model.h"

namespace fusile {

/// For an output, and the input that the call's variant donates to it: the array that stands for both, of their shape.
using DonatedMemory = std::function<Array(const std::string& output, const std::string& donor)>;

/// `Model::run`. With `donated`, which shares no memory with `out`, every output that has a donor is written in place.
NamedArrays run_model(Model::Impl& model, const NamedArrays& inputs, const NamedArrays& out,
                      std::optional<void*> stream, const DonatedMemory& donated = nullptr);

void run_model(Model::Impl& model, const NamedArrays& inputs, Allocator& allocator, std::optional<void*> stream);

}  // namespace fusile
