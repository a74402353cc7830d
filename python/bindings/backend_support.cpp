// What fusile.torch_backend needs beyond the public interface: calls that cost little for each tensor, and the cache.
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>
#include <sys/mman.h>

#include <algorithm>
#include <memory>
#include <tuple>
#include <utility>

#include "arguments.h"
#include "arrays.h"
#include "device_array.h"
#include "dlpack.h"
#include "fusile/allocator.h"
#include "fusile/cache.h"
#include "fusile/model.h"
#include "fusile/openmp.h"
#include "module.h"

namespace fusile::python {
namespace {

/// A large result is often memory that PyTorch has just mapped, and faults on small pages would take a tenth of a
/// training step.
void ask_for_huge_pages(void* first, std::size_t bytes) {
  constexpr std::size_t kHugePage = 2 << 20;
  if (bytes >= 2 * kHugePage && std::align(kHugePage, kHugePage, first, bytes) != nullptr)
    madvise(first, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
}

/// Asks a Python object, whose memory is tensors with a `data_ptr`.
class TensorAllocator final : public Allocator {
 public:
  TensorAllocator(nb::handle lender, bool is_on_host) : lender_(lender), is_on_host_(is_on_host) {}

  void* allocate_output(std::size_t position, std::size_t bytes) override {
    const nb::gil_scoped_acquire gil;
    return address_of(lender_.attr("allocate_output")(position), bytes);
  }

  std::shared_ptr<void> allocate(std::size_t bytes) override {
    const nb::gil_scoped_acquire gil;
    nb::object tensor = lender_.attr("allocate")(bytes);
    void* address = address_of(tensor, bytes);
    return {address, [owner = tensor.release()](void* /*address*/) {
              const nb::gil_scoped_acquire again;
              owner.dec_ref();
            }};
  }

  void free_input(std::size_t position) override {
    const nb::gil_scoped_acquire gil;
    lender_.attr("free_input")(position);
  }

 private:
  [[nodiscard]] void* address_of(nb::handle tensor, std::size_t bytes) const {
    void* address = PyLong_AsVoidPtr(tensor.attr("data_ptr")().ptr());
    if (is_on_host_) ask_for_huge_pages(address, bytes);
    return address;
  }

  nb::handle lender_;
  bool is_on_host_;
};

/// Runs a model on a list of DLPack tensors. It keeps the arrays of the last call, without their owners, and replaces
/// only those that describe other memory: most are weights.
class PositionalCall {
 public:
  /// The name of an input or output, the position of its tensor, that tensor's axes in the order of the array's, and
  /// those of them of which the array has one element.
  using Place = std::tuple<std::string, std::size_t, std::vector<int>, std::vector<int>>;

  /// An output with the name of an input is written over it.
  PositionalCall(Model model, const std::vector<Place>& inputs, const std::vector<Place>& outputs)
      : model_(std::move(model)) {
    std::vector<bool> is_read;
    for (const auto* places : {&inputs, &outputs}) {
      for (const auto& [name, position, order, repeated] : *places) {
        const bool is_output = places == &outputs;
        is_read.resize(std::max(is_read.size(), position + 1));
        ports_.push_back({name, quoted(is_output ? "the array for output" : "input", name), position, order, repeated,
                          is_output, is_output && is_read[position]});
        is_read[position] = is_read[position] || !is_output;
      }
    }
  }

  /// Gives the outputs that have no place, by name. If an output's tensor has gaps, it gives None and runs nothing.
  /// With a `lender` those outputs come from it, and `tensors` alone keeps the inputs alive.
  nb::object run(const nb::sequence& tensors, nb::handle stream_number, nb::handle lender) {
    const std::optional<void*> stream = to_stream(stream_number);
    // A call that overlaps this one finds none.
    std::unique_ptr<Arrays> arrays = last_ ? std::move(last_) : std::make_unique<Arrays>();
    arrays->of_port.resize(ports_.size());
    Borrowed borrowed;
    for (std::size_t n = 0; n < ports_.size(); ++n) {
      const Port& port = ports_[n];
      ForeignTensor foreign = view_for(port, tensors[port.position], stream.value_or(nullptr), borrowed);
      if (port.is_output && !is_row_major(foreign.tensor)) return nb::none();
      if (arrays->of_port[n] == nullptr || !is_same_view(*arrays->of_port[n], foreign)) {
        const void* elements = foreign.data();
        const Array array = to_array(std::move(foreign), port.what);
        if (lender.is_none() || array.data() != elements) borrowed.arrays.push_back(array);
        const Array unowned =
            Array::borrow(array.device(), array.data(), array.dtype(), array.shape(), array.strides());
        NamedArrays& named = port.is_output ? arrays->outputs : arrays->inputs;
        arrays->of_port[n] = &named.insert_or_assign(port.name, unowned).first->second;
      }
      const Array& array = *arrays->of_port[n];
      if (port.is_output && !port.is_overwritten && !stream) ask_for_huge_pages(array.data(), array.bytes());
    }
    const OnOpenMpTeam with_pytorch;
    if (!lender.is_none()) {
      borrowed.owners.clear();
      TensorAllocator allocator(lender, !stream);
      without_gil([&] { model_.run(arrays->inputs, allocator, stream); });
      last_ = std::move(arrays);
      return nb::dict();
    }
    const NamedArrays results = without_gil([&] { return model_.run(arrays->inputs, arrays->outputs, stream); });
    nb::dict others;
    for (const auto& [name, array] : results) {
      if (results.size() == arrays->outputs.size()) break;
      if (!arrays->outputs.contains(name)) others[to_str(name)] = to_result(array, model_, stream);
    }
    last_ = std::move(arrays);
    return others;
  }

 private:
  struct Port {
    std::string name;
    std::string what;
    std::size_t position;
    std::vector<int> order;
    std::vector<int> repeated;
    bool is_output;
    bool is_overwritten;
  };
  struct Arrays {
    NamedArrays inputs;
    NamedArrays outputs;
    std::vector<const Array*> of_port;
  };
  /// What one call keeps alive, and the shape and strides of its latest view.
  struct Borrowed {
    std::vector<Array> arrays;
    std::vector<nb::object> owners;
    std::vector<std::int64_t> shape;
    std::vector<std::int64_t> strides;
  };

  static ForeignTensor view_for(const Port& port, nb::handle value, void* stream, Borrowed& borrowed) {
    std::optional<ForeignTensor> foreign = import_tensor(value, port.is_overwritten, stream, port.what);
    if (!foreign) refuse_type(port.what, "a DLPack tensor", value);
    if (!foreign->owner.is(value)) borrowed.owners.push_back(foreign->owner);
    nb::dlpack::dltensor& tensor = foreign->tensor;
    if (tensor.ndim != std::ssize(port.order) || (tensor.ndim > 0 && tensor.strides == nullptr)) {
      throw Error(port.what + " must have " + std::to_string(port.order.size()) + " axes, with strides");
    }
    borrowed.shape.clear();
    borrowed.strides.clear();
    for (const int axis : port.order) {
      borrowed.shape.push_back(std::ranges::count(port.repeated, axis) != 0 ? 1 : tensor.shape[axis]);
      borrowed.strides.push_back(tensor.strides[axis]);
    }
    tensor.shape = borrowed.shape.data();
    tensor.strides = borrowed.strides.data();
    return *std::move(foreign);
  }

  static bool is_same_view(const Array& array, const ForeignTensor& foreign) {
    const nb::dlpack::dltensor& tensor = foreign.tensor;
    const auto equals = [&](const std::vector<std::int64_t>& own, const std::int64_t* other) {
      return std::ranges::equal(own, std::span(other, tensor.ndim));
    };
    return array.data() == foreign.data() && array.device() == foreign.device &&
           to_dlpack_type(array.dtype()) == tensor.dtype && equals(array.shape(), tensor.shape) &&
           (array.strides().empty() ? is_row_major(tensor) : equals(array.strides(), tensor.strides));
  }

  Model model_;
  std::vector<Port> ports_;
  std::unique_ptr<Arrays> last_;
};

/// Equal for the same objects, whatever stands at the positions that are left out.
nb::bytes identities_of(const nb::tuple& objects, const std::vector<std::size_t>& left_out) {
  std::vector<std::uintptr_t> addresses;
  addresses.reserve(objects.size());
  for (const nb::handle object : objects) addresses.push_back(reinterpret_cast<std::uintptr_t>(object.ptr()));
  for (const std::size_t position : left_out) addresses.at(position) = 0;
  return nb::bytes(addresses.data(), addresses.size() * sizeof(std::uintptr_t));
}

nb::object find_entry(std::string_view description) {
  const std::optional<std::string> content = without_gil([&] { return find_in_cache(description); });
  return content ? nb::object(nb::bytes(content->data(), content->size())) : nb::none();
}

void store_entry(std::string_view description, const nb::bytes& content) {
  const std::string copy(content.c_str(), content.size());
  without_gil([&] { store_in_cache(description, copy); });
}

}  // namespace

void bind_backend_support(nb::module_& module) {
  using nb::literals::operator""_a;
  using Places = const std::vector<PositionalCall::Place>&;
  nb::class_<PositionalCall>(module, "_PositionalCall")
      .def(nb::init<Model, Places, Places>(), "model"_a, "inputs"_a, "outputs"_a)
      .def("run", &PositionalCall::run, "tensors"_a, "stream"_a.none(), "lender"_a = nb::none());
  module.def("_identities", identities_of, "objects"_a, "left_out"_a);
  module.def("_find_in_cache", find_entry, "description"_a);
  module.def("_store_in_cache", store_entry, "description"_a, "content"_a);
}

}  // namespace fusile::python
