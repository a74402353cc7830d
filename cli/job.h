#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "fusile/model.h"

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

}  // namespace fusile::cli
