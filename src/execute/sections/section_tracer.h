#pragma once

#include <memory>

#include "execute/sections/section.h"

namespace fusile::sections {

/// Traces the section at `place` for this state of a run, and adds the state to `history`. It compiles nothing.
std::unique_ptr<SectionVariant> trace_section(const flow::Script& script, const Place& place, const Frame& frame,
                                              Section::History& history);

}  // namespace fusile::sections
