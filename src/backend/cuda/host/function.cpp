#include "backend/cuda/host/function.h"

namespace fusile::cuda {

Function::Function(std::string_view cubin, const std::string& name, const SharedContext& context) {
  const Driver& api = driver();
  const Context::Current current(*context);
  // The copy aligns the ELF image.
  const std::string image(cubin);
  ModuleHandle module = nullptr;
  api.check(api.load_module(&module, image.data()), "load a kernel");
  module_ = own(module, api.unload_module, context);
  api.check(api.find_function(&handle_, module, name.c_str()), "load a kernel");
}

}  // namespace fusile::cuda
