#include "arrays.h"

#include <nanobind/ndarray.h>

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace fusile::python {
namespace {

using DLPackCode = nb::dlpack::dtype_code;

constexpr int kNotInNumPy = NPY_NOTYPE;

struct Spelling {
  DType dtype;
  int numpy;
  DLPackCode dlpack;
};

// The types narrower than a byte are absent: Fusile packs them, and NumPy does not.
constexpr auto kSpellings = std::to_array<Spelling>({
    {DType::Float32, NPY_FLOAT32, DLPackCode::Float},
    {DType::Int64, NPY_INT64, DLPackCode::Int},
    {DType::Int32, NPY_INT32, DLPackCode::Int},
    {DType::Bool, NPY_BOOL, DLPackCode::Bool},
    {DType::Float16, NPY_FLOAT16, DLPackCode::Float},
    {DType::Float64, NPY_FLOAT64, DLPackCode::Float},
    {DType::Int8, NPY_INT8, DLPackCode::Int},
    {DType::Int16, NPY_INT16, DLPackCode::Int},
    {DType::UInt8, NPY_UINT8, DLPackCode::UInt},
    {DType::UInt16, NPY_UINT16, DLPackCode::UInt},
    {DType::UInt32, NPY_UINT32, DLPackCode::UInt},
    {DType::UInt64, NPY_UINT64, DLPackCode::UInt},
    {DType::Complex64, NPY_COMPLEX64, DLPackCode::Complex},
    {DType::Complex128, NPY_COMPLEX128, DLPackCode::Complex},
    {DType::BFloat16, kNotInNumPy, DLPackCode::Bfloat},
    {DType::Float8E4M3FN, kNotInNumPy, DLPackCode::Float8_E4M3FN},
    {DType::Float8E4M3FNUZ, kNotInNumPy, DLPackCode::Float8_E4M3FNUZ},
    {DType::Float8E5M2, kNotInNumPy, DLPackCode::Float8_E5M2},
    {DType::Float8E5M2FNUZ, kNotInNumPy, DLPackCode::Float8_E5M2FNUZ},
});

/// NumPy is imported at its first use, which spares the `fusile` command the wait.
void import_numpy() {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
}

nb::object checked(void* new_reference) {
  if (new_reference == nullptr) throw nb::python_error();
  return nb::steal(static_cast<PyObject*>(new_reference));
}

PyArrayObject* as_array(nb::handle array) { return reinterpret_cast<PyArrayObject*>(array.ptr()); }
PyArray_Descr* as_descriptor(nb::handle dtype) { return reinterpret_cast<PyArray_Descr*>(dtype.ptr()); }

std::optional<DType> find_dtype(std::string_view name) {
  const auto* found = std::ranges::find(kSpellings, name, [](const Spelling& row) { return name_of(row.dtype); });
  return found == kSpellings.end() ? std::nullopt : std::optional(found->dtype);
}

DType dtype_of(PyArray_Descr* descriptor, std::string_view what) {
  const auto* found = std::ranges::find(kSpellings, descriptor->type_num, &Spelling::numpy);
  if (found != kSpellings.end()) return found->dtype;
  // The name is slow to get, but it settles both aliases (long long) and the types of ml_dtypes.
  const std::string name = to_text(nb::handle(reinterpret_cast<PyObject*>(descriptor)).attr("name"), what);
  if (const auto dtype = find_dtype(name)) return *dtype;
  throw Error(std::string(what) + " has the element type " + name + ", which Fusile does not take");
}

DType dtype_of(nb::dlpack::dtype type, std::string_view what) {
  for (const Spelling& row : kSpellings) {
    if (type.lanes == 1 && DLPackCode{type.code} == row.dlpack && type.bits == bits_of(row.dtype)) return row.dtype;
  }
  throw Error(std::string(what) + " has an element type that Fusile does not take (DLPack code " +
              std::to_string(type.code) + ", " + std::to_string(type.bits) + " bits)");
}

/// A NumPy array over `data`, which lives as long as `owner`. Null `strides` mean row-major.
template <typename Owner>
nb::object numpy_view(Owner owner, void* data, nb::object dtype, int rank, const npy_intp* shape,
                      const npy_intp* strides, int flags) {
  nb::capsule base(new Owner(std::move(owner)), [](void* held) noexcept { delete static_cast<Owner*>(held); });
  nb::object view = checked(
      PyArray_NewFromDescr(&PyArray_Type, as_descriptor(dtype.release()), rank, shape, strides, data, flags, nullptr));
  if (PyArray_SetBaseObject(as_array(view), base.release().ptr()) < 0) throw nb::python_error();
  return view;
}

/// The elements of whatever the caller gave, in any layout.
struct Elements {
  nb::object array;  ///< A NumPy array, of which only the element size counts: NumPy alone has no bfloat16.
  DType dtype;
};

Elements dlpack_elements(nb::handle value, bool for_writing, std::string_view what) {
  // PyTorch's lazily negated views, such as z.conj().imag, export their elements without the sign.
  if (nb::hasattr(value, "is_neg") && value.attr("is_neg")().ptr() == Py_True) {
    throw Error(std::string(what) + " is negated lazily, which DLPack cannot express: call resolve_neg() on it");
  }
  nb::ndarray<nb::ro> tensor;
  if (!nb::try_cast(value, tensor, /*convert=*/false)) {
    throw Error(std::string(what) + " could not be exported through DLPack");
  }
  if (tensor.device_type() != nb::device::cpu::value && tensor.device_type() != nb::device::cuda_host::value) {
    throw Error(std::string(what) + " must be in host memory");
  }
  const DType dtype = dtype_of(tensor.dtype(), what);
  std::vector<npy_intp> strides(tensor.ndim());
  for (std::size_t axis = 0; axis < strides.size(); ++axis) strides[axis] = tensor.stride(axis) * tensor.itemsize();

  nb::ndarray<> writable;
  const int flags = for_writing && nb::try_cast(value, writable, /*convert=*/false) ? NPY_ARRAY_WRITEABLE : 0;
  nb::object same_size = to_numpy(tensor.itemsize() > 2    ? dtype
                                  : tensor.itemsize() == 2 ? DType::UInt16
                                                           : DType::UInt8);
  return {numpy_view(tensor, const_cast<void*>(tensor.data()), std::move(same_size), static_cast<int>(tensor.ndim()),
                     tensor.shape_ptr(), strides.data(), flags),
          dtype};
}

Elements elements_of(nb::handle value, bool for_writing, std::string_view what) {
  import_numpy();
  if (PyArray_Check(value.ptr())) return {nb::borrow(value), dtype_of(PyArray_DESCR(as_array(value)), what)};
  if (!for_writing && PyArray_IsScalar(value.ptr(), Generic)) {
    return elements_of(checked(PyArray_FromScalar(value.ptr(), nullptr)), for_writing, what);
  }
  if (nb::hasattr(value, "__dlpack__")) return dlpack_elements(value, for_writing, what);
  refuse_type(what, "a NumPy array or a DLPack tensor", value);
}

bool can_borrow(PyArrayObject* array) { return PyArray_IS_C_CONTIGUOUS(array) && PyArray_ISNOTSWAPPED(array); }

/// The last copy of an array may die on any thread, and even after the interpreter.
void release_owner(PyObject* owner) {
  if (!nb::is_alive()) return;
  const nb::gil_scoped_acquire gil;
  Py_DECREF(owner);
}

Array borrow(Elements elements) {
  PyArrayObject* array = as_array(elements.array);
  const std::shared_ptr<PyObject> owner(elements.array.release().ptr(), release_owner);
  const npy_intp* shape = PyArray_DIMS(array);
  return Array::borrow(PyArray_DATA(array), elements.dtype, {shape, shape + PyArray_NDIM(array)}, owner);
}

}  // namespace

Array to_array(nb::handle value, std::string_view what) {
  Elements elements = elements_of(value, /*for_writing=*/false, what);
  PyArrayObject* array = as_array(elements.array);
  if (!can_borrow(array)) {
    nb::object native = checked(PyArray_DescrNewByteorder(PyArray_DESCR(array), NPY_NATIVE));
    elements.array = checked(PyArray_FromArray(array, as_descriptor(native.release()), NPY_ARRAY_CARRAY_RO));
  }
  return borrow(std::move(elements));
}

Array to_writable_array(nb::handle value, std::string_view what) {
  Elements elements = elements_of(value, /*for_writing=*/true, what);
  PyArrayObject* array = as_array(elements.array);
  if (!PyArray_ISWRITEABLE(array)) throw Error(std::string(what) + " must be writable");
  if (!can_borrow(array)) throw Error(std::string(what) + " must be C-contiguous and in the host's byte order");
  return borrow(std::move(elements));
}

nb::object to_numpy(const Array& array) {
  nb::object dtype = to_numpy(array.dtype());
  const auto rank = static_cast<int>(array.shape().size());
  if (rank > NPY_MAXDIMS) throw Error("NumPy cannot hold an array of rank " + std::to_string(rank));
  return numpy_view(array, array.data(), std::move(dtype), rank, array.shape().data(), nullptr, NPY_ARRAY_WRITEABLE);
}

DType to_dtype(nb::handle value, std::string_view what) {
  if (nb::isinstance<nb::str>(value)) {
    if (const auto dtype = find_dtype(to_text(value, what))) return *dtype;
  }
  import_numpy();
  PyArray_Descr* descriptor = nullptr;
  if (value.is_none() || PyArray_DescrConverter(value.ptr(), &descriptor) == NPY_FAIL) {
    PyErr_Clear();
    throw Error(std::string(what) + " must name an element type, not " + nb::repr(value).c_str());
  }
  return dtype_of(as_descriptor(checked(descriptor)), what);
}

nb::object to_numpy(DType dtype) {
  import_numpy();
  const auto* found = std::ranges::find(kSpellings, dtype, &Spelling::dtype);
  if (found != kSpellings.end() && found->numpy != kNotInNumPy) return checked(PyArray_DescrFromType(found->numpy));

  const std::string name(name_of(dtype));
  if (found == kSpellings.end()) throw Error("NumPy cannot hold packed " + name + " elements");
  const nb::object ml_dtypes = nb::steal(PyImport_ImportModule("ml_dtypes"));
  if (!ml_dtypes.is_valid()) {
    PyErr_Clear();
    throw Error("NumPy has no " + name + " of its own: install the ml_dtypes package");
  }
  return nb::module_::import_("numpy").attr("dtype")(ml_dtypes.attr(name.c_str()));
}

}  // namespace fusile::python
