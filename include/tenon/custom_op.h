// Operators that a program supplies through SessionOptions::custom_ops. They run on the CPU, and
// their outputs and scratch are planned like any others.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <variant>
#include <vector>

#include "tenon/data_type.h"
#include "tenon/error.h"
#include "tenon/ort_value.h"

namespace tenon {

// The most inputs, and the most outputs, that the node of a custom operator may have.
inline constexpr size_t kMaxCustomArguments = 64;

// The node that an operator is made for.
struct CustomNode {
  using Attribute = std::variant<int64_t, float, std::string, std::vector<int64_t>,
                                 std::vector<float>, std::vector<std::string>, OrtValue>;

  int opset = 0;  // The version of the operator's domain that the model imports.
  std::map<std::string, Attribute, std::less<>> attributes;

  // Throws if the attribute is missing or is not a T.
  template <typename T>
  T attribute(std::string_view name) const {
    const auto found = attributes.find(name);
    if (found != attributes.end() && std::holds_alternative<T>(found->second)) {
      return std::get<T>(found->second);
    }
    const char* fault = found == attributes.end() ? "\" is missing" : "\" has the wrong type";
    throw Error(ErrorCode::kInvalidModel, "attribute \"" + std::string(name) + fault);
  }

  template <typename T>
  T attribute(std::string_view name, T fallback) const {
    return attributes.contains(name) ? attribute<T>(name) : fallback;
  }
};

// A dense, row-major tensor, lent for one call. An omitted argument has the undefined type.
struct TensorView {
  DataType type = DataType::kUndefined;
  std::span<const int64_t> shape;
  size_t size = 0;       // In elements.
  void* data = nullptr;  // Null outside Compute.

  // Throws unless T is the element type and there is data.
  template <typename T>
  std::span<T> values() const {
    if (type != kDataTypeOf<std::remove_const_t<T>>) {
      throw Error(ErrorCode::kInvalidArgument,
                  "a tensor of " + std::string(DataTypeName(type)) + " was read as another type");
    }
    if (data == nullptr && size > 0) {
      throw Error(ErrorCode::kInvalidArgument, "only Compute may read a tensor's elements");
    }
    return {static_cast<T*>(data), size};
  }
};

// Where a shape rule puts its results. Each output starts as a scalar.
class OutputShapes {
 public:
  // Returns the stored dimensions, which the rule may go on to change.
  virtual std::span<int64_t> Set(size_t output, ShapeView shape) = 0;

 protected:
  ~OutputShapes() = default;
};

// One node's operator. Requests call it from several threads at once. An exception from any method
// becomes an Error that names the node; an Error keeps its code.
class CustomOp {
 public:
  using Tensors = std::span<const TensorView>;

  virtual ~CustomOp() = default;

  // Checks the number and the types of the inputs, and returns one type for each output.
  virtual std::vector<DataType> InferTypes(std::span<const DataType> inputs) const = 0;

  // Checks the inputs' shapes and sets the outputs'. Called when shapes change, not in every run.
  virtual void InferShapes(Tensors inputs, OutputShapes& outputs) const = 0;

  // The working memory that Compute needs for these shapes.
  virtual size_t ScratchBytes(Tensors /*inputs*/) const { return 0; }

  // Writes every element of the outputs, and none of the inputs. Outputs and scratch start with
  // any contents; scratch is aligned for any scalar. Not called when every output is empty.
  virtual void Compute(Tensors inputs, Tensors outputs, std::span<std::byte> scratch) const = 0;
};

struct CustomOpDefinition {
  std::string domain;
  std::string name;  // With the domain, it must differ from Tenon's own operators.
  // Called for each node while the session is made, perhaps more than once.
  std::function<std::unique_ptr<CustomOp>(const CustomNode&)> make;
};

}  // namespace tenon
