#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "fusile/model.h"
#include "text.h"

namespace fusile::cli {

/// A model and its inputs, as the command line gives them.
struct Job {
  std::string model_path;
  std::vector<std::string> inputs;  ///< Each is "inputs.npz", "name=x.npy" or, for a model of one input, "x.npy".
  std::vector<std::string> shapes;  ///< Such as "x=1x128".
  std::string device = "cpu";
  int threads = 0;
  bool fuse = true;
  bool tune = false;
  bool libraries = true;
  bool trusted = false;
  bool map_files = false;
  std::optional<std::int64_t> memory_limit;
  std::string precision;  ///< "bf16", "f16", "tf32" or empty.
  std::string quantize;   ///< "int8", "int4" or empty.
  std::uint64_t seed = 0;
};

Model load_model(const Job& job);

/// Refuses a path that leads to the model, to its external data or to an input.
void require_free(const std::string& output_path, const Job& job, const Model& model);

/// The arrays in the job's files or, if it names none, random ones.
NamedArrays load_inputs(const Job& job, const Model& model);

/// Returns `use(inputs)`. If that fails on inputs that the user did not choose, the error says so.
template <typename Use>
auto with_inputs(const Job& job, const Model& model, const Use& use) {
  try {
    return use(load_inputs(job, model));
  } catch (const Error& error) {
    if (!job.inputs.empty() || model.inputs().empty()) throw;
    fail("{}\nThe inputs were random. If they are the cause, give real ones with -i, or their sizes with --shape.",
         error.what());
  }
}

/// A line for each type and shape among the inputs.
std::string inputs_text(const Job& job, const NamedArrays& inputs);

}  // namespace fusile::cli
