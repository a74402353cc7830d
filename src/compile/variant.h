// A model for one class of input sizes.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "compile/pipeline.h"
#include "compile/signature.h"
#include "flow/source.h"

namespace fusile {

class Variant {
 public:
  /// Traces `source` with `shapes` as the hints.
  Variant(const Source& source, const Signature& signature, const InputShapes& shapes);

  /// The values of the size symbols, if the variant serves these shapes.
  [[nodiscard]] std::optional<std::vector<i64>> bind(const InputShapes& shapes) const;

  /// As the source gave it, before any pass.
  [[nodiscard]] const Graph& traced() const { return traced_; }

  /// Whether these sizes make more than one graph of the model. `traced` is then only its beginning.
  [[nodiscard]] bool has_sections() const { return has_sections_; }
  [[nodiscard]] bool is_counted() const { return !has_sections_; }

  /// Those that it was traced for.
  [[nodiscard]] const InputShapes& example() const { return example_; }

  /// Absent on the reference device, and if there are sections. Compiling adds guards, so it must come before the
  /// variant is shared.
  std::shared_ptr<const Compiled> compiled;

 private:
  InputShapes example_;
  Graph traced_;
  bool has_sections_ = false;
  /// For each supplied symbol: the input and the axis that it is read from.
  std::vector<std::pair<std::size_t, std::size_t>> symbol_places_;
};

}  // namespace fusile
