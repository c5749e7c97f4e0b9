#include "python/native/arrays.h"

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#include <nanobind/stl/string.h>
#include <numpy/arrayobject.h>

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>
#include <vector>

#include "python/native/device.h"

namespace tenon::python {
namespace {

// NumPy has several numbers for one type, such as long and long long, so kinds are compared.
struct TypeRow {
  DataType type;
  int number;
  char kind;
};

constexpr auto kTypes = std::to_array<TypeRow>({
    {DataType::kFloat32, NPY_FLOAT32, 'f'},
    {DataType::kInt64, NPY_INT64, 'i'},
    {DataType::kInt32, NPY_INT32, 'i'},
    {DataType::kBool, NPY_BOOL, 'b'},
    {DataType::kFloat16, NPY_FLOAT16, 'f'},
    {DataType::kFloat64, NPY_FLOAT64, 'f'},
    {DataType::kInt16, NPY_INT16, 'i'},
    {DataType::kInt8, NPY_INT8, 'i'},
    {DataType::kUint8, NPY_UINT8, 'u'},
    {DataType::kUint16, NPY_UINT16, 'u'},
    {DataType::kUint32, NPY_UINT32, 'u'},
    {DataType::kUint64, NPY_UINT64, 'u'},
});

// Those that the package ml_dtypes adds to NumPy, by their names there.
using ExtraType = std::pair<DataType, std::string_view>;
constexpr std::string_view kExtraPackage = "ml_dtypes.";
constexpr auto kExtraTypes = std::to_array<ExtraType>({
    {DataType::kBFloat16, "bfloat16"},
    {DataType::kFloat8E4M3FN, "float8_e4m3fn"},
    {DataType::kFloat8E4M3FNUZ, "float8_e4m3fnuz"},
    {DataType::kFloat8E5M2, "float8_e5m2"},
    {DataType::kFloat8E5M2FNUZ, "float8_e5m2fnuz"},
    {DataType::kFloat8E8M0, "float8_e8m0fnu"},
    {DataType::kFloat4E2M1, "float4_e2m1fn"},
    {DataType::kUint4, "uint4"},
    {DataType::kInt4, "int4"},
    {DataType::kUint2, "uint2"},
    {DataType::kInt2, "int2"},
});

// Takes over a new reference from the C API, where null means that an exception is set.
template <typename T>
nb::object Checked(T* result) {
  if (result == nullptr) nb::raise_python_error();
  return nb::steal(reinterpret_cast<PyObject*>(result));
}

PyArrayObject* AsArray(nb::handle array) { return reinterpret_cast<PyArrayObject*>(array.ptr()); }
PyArray_Descr* AsDescr(nb::handle dtype) { return reinterpret_cast<PyArray_Descr*>(dtype.ptr()); }
std::string Text(nb::handle object) { return nb::str(object).c_str(); }

DataType FindType(PyArray_Descr* dtype) {
  if (const std::string_view name = dtype->typeobj->tp_name; name.starts_with(kExtraPackage)) {
    const auto* const extra =
        std::ranges::find(kExtraTypes, name.substr(kExtraPackage.size()), &ExtraType::second);
    return extra == kExtraTypes.end() ? DataType::kUndefined : extra->first;
  }
  const auto* const row = std::ranges::find_if(kTypes, [&](const TypeRow& r) {
    return r.kind == dtype->kind && BitsPerElement(r.type) == 8 * PyDataType_ELSIZE(dtype);
  });
  return row == kTypes.end() ? DataType::kUndefined : row->type;
}

Value Borrow(nb::handle array, DataType type) {
  nb::object dense =
      PyArray_ISCARRAY_RO(AsArray(array))
          ? nb::borrow(array)
          : Checked(PyArray_FromArray(AsArray(array), AsDescr(NumpyType(type).release()),
                                      NPY_ARRAY_IN_ARRAY));
  PyArrayObject* const view = AsArray(dense);
  const std::span<const int64_t> shape(PyArray_DIMS(view), PyArray_NDIM(view));
  return {.value = OrtValue::Borrow(type, shape, PyArray_DATA(view)),
          .owner = std::move(dense),
          .writable = PyArray_ISWRITEABLE(view) != 0};
}

Value FromStrings(nb::handle strings, const std::string& name) {
  const nb::object array = nb::module_::import_("tenon._feeds").attr("encode")(name, strings);
  std::vector<std::string> elements;
  for (const nb::handle item : array.attr("flat")) {
    const auto bytes = nb::borrow<nb::bytes>(item);
    elements.emplace_back(bytes.c_str(), bytes.size());
  }
  const std::span<const int64_t> shape(PyArray_DIMS(AsArray(array)), PyArray_NDIM(AsArray(array)));
  return {OrtValue::Strings(shape, elements)};
}

nb::list ListOfStrings(const OrtValue& tensor) {
  nb::list list;
  for (const std::string_view text : tensor.strings()) {
    // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the size goes with it.
    list.append(Checked(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "surrogateescape")));
  }
  return list;
}

nb::object ListOf(const OrtValue& vector) {
  if (vector.type() == DataType::kString) return ListOfStrings(vector);
  return ToPython({vector}).attr("tolist")();
}

Value TensorFromFeed(nb::handle feed, const ValueInfo& input) {
  const DataType type = input.type.element;
  if (type == DataType::kString && !nb::isinstance<Value>(feed))
    return FromStrings(feed, input.name);
  if (PyArray_Check(feed.ptr())) {
    if (FindType(PyArray_DESCR(AsArray(feed))) == type) return Borrow(feed, type);
  } else if (nb::isinstance<Value>(feed)) {
    return nb::cast<Value>(feed);
  }
  const nb::object convert = nb::module_::import_("tenon._feeds").attr("convert");
  return FromArray(convert(input.name, feed, NumpyType(type)));
}

// A tensor, or a map.
Value ItemFromFeed(nb::handle feed, const ValueInfo& input) {
  if (!input.type.is_map() || nb::isinstance<Value>(feed)) return TensorFromFeed(feed, input);
  if (!nb::isinstance<nb::dict>(feed))
    Reject("input \"" + input.name + "\" is a map; give it a dict");
  const Value keys = TensorFromFeed(nb::list(feed), {input.name, {input.type.key}});
  const Value values = TensorFromFeed(nb::list(feed.attr("values")()), input);
  nb::list owners;
  for (const Value* part : {&keys, &values}) {
    if (part->owner.is_valid()) owners.append(part->owner);
  }
  return {OrtValue::Map(keys.value, values.value), std::move(owners)};
}

}  // namespace

void ImportNumpy() {
  if (PyArray_ImportNumPyAPI() < 0) nb::raise_python_error();
}

nb::object NumpyType(DataType type) {
  if (const auto* extra = std::ranges::find(kExtraTypes, type, &ExtraType::first);
      extra != kExtraTypes.end()) {
    return nb::module_::import_("numpy").attr("dtype")(
        nb::module_::import_("ml_dtypes").attr(std::string(extra->second).c_str()));
  }
  const auto* const row = std::ranges::find(kTypes, type, &TypeRow::type);
  if (row == kTypes.end()) Reject("NumPy has no arrays of " + std::string(DataTypeName(type)));
  return Checked(PyArray_DescrFromType(row->number));
}

DataType ElementType(nb::handle dtype) {
  const nb::object resolved = nb::module_::import_("numpy").attr("dtype")(dtype);
  const DataType type = FindType(AsDescr(resolved));
  if (type == DataType::kUndefined) Reject("Tenon has no tensors of " + Text(resolved));
  return type;
}

Value FromArray(nb::handle array) {
  if (!PyArray_Check(array.ptr())) {
    Reject("expected a NumPy array, not " + Text(nb::inst_name(array)) + "; use numpy.asarray");
  }
  if (std::string_view("OSUT").find(PyArray_DESCR(AsArray(array))->kind) !=
      std::string_view::npos) {
    return FromStrings(array, "array");
  }
  return Borrow(array, ElementType(array.attr("dtype")));
}

Value FromFeed(nb::handle feed, const ValueInfo& input) {
  if (feed.is_none()) return {};
  if (!input.type.sequence || nb::isinstance<Value>(feed)) return ItemFromFeed(feed, input);
  if (!nb::isinstance<nb::list>(feed) && !nb::isinstance<nb::tuple>(feed)) {
    Reject("input \"" + input.name + "\" is a sequence; give it a list of arrays");
  }
  std::vector<OrtValue> elements;
  nb::list owners;
  for (const nb::handle item : feed) {
    Value element = ItemFromFeed(item, input);
    elements.push_back(std::move(element.value));
    if (element.owner.is_valid()) owners.append(element.owner);
  }
  return {OrtValue::Sequence(input.type.element, std::move(elements)), std::move(owners)};
}

nb::object ToPython(Value value) {
  if (!value.value.has_value()) return nb::none();
  if (value.value.is_sequence()) {
    nb::list arrays;
    for (const OrtValue& element : value.value.elements()) {
      arrays.append(ToPython({element, value.owner}));
    }
    return arrays;
  }
  if (value.value.is_map()) {
    const nb::object keys = ListOf(value.value.map_keys());
    const nb::object values = ListOf(value.value.map_values());
    nb::dict map;
    for (size_t i = 0; i < nb::len(keys); ++i) map[keys[i]] = values[i];
    return map;
  }
  if (value.value.type() == DataType::kString) {
    nb::list shape;
    for (const int64_t size : value.value.shape()) shape.append(size);
    return nb::module_::import_("numpy")
        .attr("array")(ListOfStrings(value.value), "object")
        .attr("reshape")(shape);
  }
  if (value.value.memory() != Memory::kHost) {
    const Value copy = {OrtValue::Allocate(value.value.type(), value.value.shape())};
    CopyTensor(copy, value);
    return ToPython(copy);
  }
  const std::span<const int64_t> shape = value.value.shape();
  nb::object array = Checked(PyArray_NewFromDescr(
      &PyArray_Type, AsDescr(NumpyType(value.value.type()).release()),
      static_cast<int>(shape.size()), shape.data(), nullptr, value.value.data(),
      value.writable ? NPY_ARRAY_CARRAY : NPY_ARRAY_CARRAY_RO, nullptr));
  if (PyArray_SetBaseObject(AsArray(array), Hold(std::move(value)).release().ptr()) < 0) {
    nb::raise_python_error();
  }
  return array;
}

}  // namespace tenon::python
