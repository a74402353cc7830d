#include "execute/make_model.h"

#include "execute/model_impl.h"
#include "support/headroom.h"

namespace fusile {
namespace {

std::optional<InputShapes> fixed_shapes(const Signature& signature) {
  InputShapes shapes;
  for (const TensorInfo& input : signature.inputs()) {
    if (!input.shape) return std::nullopt;
    shapes.emplace_back();
    for (const Dim& dim : *input.shape) {
      if (!dim.size) return std::nullopt;
      shapes.back().push_back(*dim.size);
    }
  }
  return shapes;
}

}  // namespace

Model make_model(std::shared_ptr<const Source> source, Toolchain toolchain,
                 std::shared_ptr<const saved::Origin> origin) {
  auto impl = std::make_shared<Model::Impl>(std::move(source), std::move(toolchain), std::move(origin));
  // Where all sizes are known, a model that cannot run is refused now and not at its first call.
  if (const auto shapes = fixed_shapes(impl->signature()))
    run_compiler([&] { const Variant trial(impl->source(), impl->signature(), *shapes); });
  return Model(std::move(impl));
}

}  // namespace fusile
