// Names what people give by mistake in place of a model, and says what to do.
#pragma once

#include <string>

#include "support/input_file.h"

namespace fusile {

/// By its first and last bytes, so that a large file is refused before it is read.
void refuse_other_formats(const InputFile& file);

/// For a file that is no ONNX: what its name suggests, after a semicolon; or nothing.
std::string advice_by_name(const std::string& path);

/// If it is one.
void refuse_folder(const std::string& path);

}  // namespace fusile
