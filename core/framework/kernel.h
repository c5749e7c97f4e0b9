// How one provider computes one node.
#pragma once

#include <any>
#include <cstddef>
#include <memory>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "core/common/status.h"
#include "core/common/tensor.h"
#include "core/common/thread_pool.h"
#include "core/framework/allocator.h"
#include "core/graph/graph.h"
#include "core/ops/op.h"

namespace tenon {

class OrtValue;
class WeightStore;

struct PrepareContext {
  Args inputs;   // Types, shapes and strides. Only the operator's value inputs have data.
  Args outputs;  // Types and shapes, from the operator's rule. Dense, but for a Carry's.
  int threads;   // The most workers that Compute will have.
  std::any& stored_params;
  size_t scratch_bytes = 0;  // Set by the kernel.

  // What Compute will get. It still holds what the last Prepare of this step left in it.
  template <typename Params>
  Params& params() {
    if (Params* existing = std::any_cast<Params>(&stored_params)) return *existing;
    return stored_params.emplace<Params>();
  }
};

// Which row of a cache's batch axis holds each position of each sequence, once beams have been
// reordered. A sequence's new positions are in its own row.
struct Origins {
  const int32_t* rows = nullptr;  // Null if each sequence lies wholly in its own row.
  int64_t stride = 0;

  int64_t RowOf(int64_t sequence, int64_t position) const {
    return rows == nullptr ? sequence : rows[sequence * stride + position];
  }
};

struct ComputeContext {
  Args inputs;
  Args outputs;  // To be written in full; they hold rubbish.
  const std::any* stored_params;
  std::byte* scratch;  // As much as Prepare asked for, aligned as an allocation; holds rubbish.
  ThreadPool* threads;
  void* stream = nullptr;  // What the provider's Streams put here.
  Origins origins;         // For a Carry that is a cache.

  template <typename Params>
  const Params& params() const {
    return *std::any_cast<Params>(stored_params);
  }
};

struct KernelTraits {
  // Inputs that may have any strides, which lets Transpose, Expand and Slice become views.
  InputSet strided_inputs;
  // Constant inputs that the kernel keeps in a form of its own. They come without an address.
  InputSet packed_inputs;
  // Output 0 is the inputs joined along one axis. Where that lays them end to end, one may have
  // been computed in its place there, and the kernel leaves it alone.
  bool joins_inputs = false;
};

// Immutable: all the requests of a session share it, at the same time. Neither method is called
// when every output is empty.
class Kernel {
 public:
  virtual ~Kernel() = default;

  const KernelTraits& traits() const { return traits_; }

  // Turns shapes into parameters and a scratch size. It keeps no address, and may be called for
  // several shapes of one step, each with its own parameters.
  virtual absl::Status Prepare(PrepareContext& /*context*/) const { return absl::OkStatus(); }

  // Does the work, or queues it on the stream. It does not allocate, and touches no byte beyond
  // its arguments. Its results do not depend on addresses, on strides or on the number of threads.
  virtual absl::Status Compute(const ComputeContext& context) const = 0;

 protected:
  explicit Kernel(const KernelTraits& traits = {}) : traits_(traits) {}

 private:
  KernelTraits traits_;
};

// The kernel of a dynamic operator, or of a node that takes or makes something other than tensors.
// No plan can size those, so it runs on the host and allocates its own outputs.
class ValueKernel : public Kernel {
 public:
  // An omitted input has no value. Inputs of a plain tensor type are lent for the call and must be
  // cloned to be kept; the others, and their elements, never change and may be shared.
  virtual absl::Status ComputeValues(std::span<const OrtValue> inputs, std::span<OrtValue> outputs,
                                     HostAllocator allocate) const = 0;

 private:
  absl::Status Compute(const ComputeContext& /*context*/) const final {
    return absl::InternalError("this kernel works on whole values");
  }
};

// One use of a value. Without a node, it is an output of a graph.
struct Reader {
  const Node* node;
  size_t input;
};

// What a kernel is made from. The operator and the stored weights outlive the kernel; the model,
// the node and its constants do not.
struct KernelInfo {
  const Model& model;
  const Node& node;
  const Op& op;
  WeightStore& weights;
  // By value: all that read a constant, so that they can agree on one form of it. May be empty.
  std::span<const std::vector<Reader>> readers;
  bool tables_on_disk = false;  // SessionOptions::embeddings_on_disk.

  template <typename T>
  const T& op_as() const {
    return static_cast<const T&>(op);
  }

  bool has_input(size_t i) const { return i < node.inputs.size() && node.inputs[i] != kOmitted; }
  DataType input_type(size_t i) const { return model.values[node.inputs[i]].type.element; }
  DataType output_type(size_t i) const { return model.values[node.outputs[i]].type.element; }

  // Null unless the input is a constant.
  const Constant* constant(size_t i) const {
    return has_input(i) ? model.values[node.inputs[i]].constant.get() : nullptr;
  }
};

// NotImplemented, with the reason, passes the node on to the next provider.
using KernelOr = absl::StatusOr<std::unique_ptr<Kernel>>;

template <typename T, typename... Arguments>
KernelOr NewKernel(Arguments&&... arguments) {
  return std::unique_ptr<Kernel>(std::make_unique<T>(std::forward<Arguments>(arguments)...));
}

struct KernelRow {
  std::string_view op_type;
  KernelOr (*make)(const KernelInfo& info);
};

}  // namespace tenon
