// A copy of a file that nobody else can change.
//
// A model needs its original weights for as long as it lives, for later variants and for `save`, but reads most of them
// only once, to pack them. In memory they would double its size. So a large copy goes into temporary files without a
// name, whose pages the system can write out and drop.
#pragma once

#include <functional>

#include "support/descriptor.h"
#include "support/mapped_file.h"

namespace fusile {

/// Writes the part of the copy that begins at `offset`. Several threads call it at once.
using FillBytes = std::function<void(std::size_t offset, std::span<std::byte> bytes)>;
/// Puts that part into an empty file, without passing it through this process. It may decline.
using SendBytes = std::function<bool(std::size_t offset, std::size_t bytes, const Descriptor& file)>;

/// In $TMPDIR or /var/tmp; in memory if it is small, or if that folder lacks the room.
SharedBytes private_copy(std::size_t size, const FillBytes& fill, const SendBytes& send);

SharedBytes copy_in_memory(std::size_t size, const FillBytes& fill);

bool is_all_zeros(std::span<const std::byte> bytes);

}  // namespace fusile
