// Any bytes, as a model or as arrays, must be read or refused with an Error.
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "flow/tracer.h"
#include "frontend/onnx/importer.h"
#include "npy.h"
#include "npz.h"
#include "support/input_file.h"

namespace fusile {
namespace {

/// Most of the importer runs only when a model is traced.
void trace(const Source& source) {
  constexpr i64 kOpenSize = 3;
  Graph graph(std::make_shared<SizeEnv>());
  for (const TensorInfo& input : source.inputs()) {
    Type type{.dtype = input.dtype};
    for (const Dim& dim : input.shape.value_or(std::vector<Dim>(2))) {
      type.shape.push_back(dim.size ? *dim.size : graph.sizes().add_size(dim.name, kOpenSize));
    }
    graph.add_input(input.name, type);
  }
  source.trace(graph);
}

void read(std::string_view bytes) {
  try {
    if (cli::is_npy(bytes)) {
      cli::decode_npy(bytes);
    } else if (bytes.starts_with("PK")) {
      cli::decode_npz(bytes);
    } else {
      const auto no_file = [](const std::string& location) -> InputFile { throw Error("there is no " + location); };
      trace(*onnx::open_model({std::as_bytes(std::span(bytes))}, no_file, {}, {}));
    }
  } catch (const Error& error) {
    // A message may quote a name, and the fuzzer learns these words.
    const auto blames_fusile = [](std::string_view text) {
      return text.find("internal error") != std::string_view::npos;
    };
    if (blames_fusile(error.what()) && !blames_fusile(bytes)) throw;
  } catch (const flow::Suspended&) {  // NOLINT(bugprone-empty-catch): the rest is traced during a run.
  }
}

}  // namespace
}  // namespace fusile

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  fusile::read({reinterpret_cast<const char*>(data), size});
  return 0;
}
