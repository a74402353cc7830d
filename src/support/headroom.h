// Asks for memory ahead of work that could not survive the lack of it.
#pragma once

#include <cstddef>
#include <functional>
#include <string_view>

namespace fusile {

/// Whether the process could map so many more bytes now.
bool can_map(std::size_t bytes);

/// Throws if the machine or a control group has no room for so many more bytes. Under overcommit they could be
/// allocated, and the process would be killed for touching them.
void require_resident(std::size_t bytes);

/// Throws unless both hold. Compilers and drivers end the process when an allocation fails.
void require_headroom(std::size_t bytes, std::string_view purpose);

/// Calls `work`, which traces or compiles. If it runs out of memory, that is a fusile::Error.
void run_compiler(const std::function<void()>& work);

}  // namespace fusile
