// Runs a user's composites and passes, which speak of public Values, on the graphs of a trace.
#pragma once

#include "compile/pipeline.h"
#include "frontend/onnx/composites.h"

namespace fusile {

onnx::Composites composites_of(const Options& options);

/// With the passes of `options`, and without saved constants.
Toolchain toolchain_for(const Options& options);

}  // namespace fusile
