#include "execute/feeding.h"

#include <algorithm>
#include <ranges>

#include "execute/model_impl.h"
#include "flow/redeclarable.h"
#include "fusile/transforms.h"

namespace fusile {
namespace {

/// For arrays or tensors by name.
std::shared_ptr<Model::Impl> declaring(Model::Impl& model, const auto& inputs) {
  const auto* source = dynamic_cast<const Redeclarable*>(&model.source());
  if (source == nullptr) return nullptr;
  std::vector<TensorInfo> changes;
  const auto allow_vector = [&](TensorInfo& input) {
    const auto given = input.shape && input.shape->empty() ? inputs.find(input.name) : inputs.end();
    const bool is_vector = given != inputs.end() && given->second.shape() == std::vector<i64>{1};
    if (is_vector) input.shape = {{Dim{1}}};
    return is_vector;
  };
  for (const TensorInfo& input : model.signature().inputs()) {
    if (!input.shape || !input.shape->empty()) continue;
    if (TensorInfo scalar = input; allow_vector(scalar)) changes.push_back(scalar);
  }
  for (const auto& [name, array] : inputs) {
    const auto found = source->overridable().find(name);
    if (found != source->overridable().end()) allow_vector(changes.emplace_back(found->second));
  }
  if (changes.empty()) return nullptr;

  std::string key = "fed";
  for (const TensorInfo& input : changes)
    key += fmt::format(" {} {} {}", inputs.at(input.name).shape().size(), input.name.size(), input.name);
  return model.derived(key, [&](const std::shared_ptr<const Source>&) {
    changes.insert(changes.begin(), model.signature().inputs().begin(), model.signature().inputs().end());
    return source->redeclared(changes);
  });
}

}  // namespace

std::shared_ptr<Model::Impl> model_for(Model::Impl& model, const NamedArrays& inputs) {
  return declaring(model, inputs);
}

Model as_fed(const Model& model, const std::map<std::string, Tensor>& inputs) {
  std::shared_ptr<Model::Impl> other = declaring(*model.impl(), inputs);
  return other ? Model(std::move(other)) : model;
}

std::vector<TensorInfo> Model::overridable_initializers() const {
  const auto* source = dynamic_cast<const Redeclarable*>(&impl_->source());
  if (source == nullptr) return {};
  const auto all = std::views::values(source->overridable());
  return {all.begin(), all.end()};
}

}  // namespace fusile
