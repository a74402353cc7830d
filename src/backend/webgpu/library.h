// Gives a kernel the definitions in device/*.wgsl that it uses.
//
// WGSL has no overloads and no templates, so a name ends in its type, as `exp_f32` does. A definition whose name ends
// in _F serves each float type that has none of its own, with that type for every F; _I does so for the integers, and
// _T for all that remain. An empty line ends a definition.
#pragma once

#include <set>
#include <string>
#include <string_view>

namespace fusile::webgpu {

std::string_view device_file(std::string_view name);

/// Comments do not count.
std::set<std::string, std::less<>> identifiers_in(std::string_view code);

/// All that `code` needs, directly or not.
std::string definitions_for(std::string_view code);

}  // namespace fusile::webgpu
