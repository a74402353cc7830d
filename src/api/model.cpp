#include "fusile/model.h"

#include "compile/devices.h"
#include "execute/model_impl.h"
#include "execute/run_model.h"
#include "saved/saved_model.h"

namespace fusile {

std::vector<DeviceInfo> devices() { return list_devices(); }

Model::Model(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}

const std::vector<TensorInfo>& Model::inputs() const { return impl_->ports().inputs(); }
const std::vector<TensorInfo>& Model::outputs() const { return impl_->ports().outputs(); }
const std::map<std::string, std::string>& Model::metadata() const { return impl_->ports().interface().metadata; }
Stats Model::stats() const { return impl_->stats(); }
void Model::synchronize() const { impl_->synchronize(); }

std::vector<ModelFile> Model::files() const {
  const std::vector<ModelFile> files = impl_->source().files();
  return impl_->origin() != nullptr ? std::vector<ModelFile>{{"", impl_->origin()->file.bytes}} : files;
}

NamedArrays Model::run(const NamedArrays& inputs, const NamedArrays& out, std::optional<void*> stream) const {
  return run_model(*impl_, inputs, out, stream);
}

void Model::run(const NamedArrays& inputs, Allocator& allocator, std::optional<void*> stream) const {
  run_model(*impl_, inputs, allocator, stream);
}

}  // namespace fusile
