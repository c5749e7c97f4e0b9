#include "onnxruntime_test/support/kernel_test.h"

#include <cmath>
#include <cstring>
#include <gsl/util>
#include <random>

#include "core/common/dispatch.h"
#include "core/common/loop_nest.h"
#include "core/framework/weight_store.h"
#include "core/ops/registry.h"
#include "core/providers/cpu/cpu_provider.h"
#include "hwy/targets.h"
#include "onnxruntime_test/support/allocation_counter.h"

namespace tenon::test {
namespace {

constexpr size_t kGuardBytes = kDeviceAlignment;
constexpr auto kRubbish = std::byte{0xFF};  // NaN in every float type.

using Bytes = std::vector<std::byte>;

Bytes BytesOf(const OrtValue& tensor) {
  const auto* data = static_cast<const std::byte*>(tensor.data());
  return {data, data + tensor.byte_size()};
}

// Host or device memory between two guards.
class GuardedBuffer {
 public:
  GuardedBuffer(const Bytes& contents, const DeviceProvider* device)
      : device_(device), size_(contents.size() + 2 * kGuardBytes) {
    Bytes image(size_, kRubbish);
    std::ranges::copy(contents, image.begin() + kGuardBytes);
    storage_ =
        ValueOrThrow(device ? device->Allocate(Location::kDevice, size_) : AllocateHost(size_));
    Copy(storage_.get(), image.data());
  }

  std::byte* data() const { return static_cast<std::byte*>(storage_.get()) + kGuardBytes; }

  absl::StatusOr<Bytes> Contents() const {
    Bytes image(size_);
    Copy(image.data(), storage_.get());
    for (size_t i = 0; i < kGuardBytes; ++i) {
      if (image[i] != kRubbish || image[size_ - 1 - i] != kRubbish) {
        return absl::InternalError("the kernel wrote outside a buffer");
      }
    }
    return Bytes(image.begin() + kGuardBytes, image.end() - kGuardBytes);
  }

 private:
  void Copy(void* to, const void* from) const {
    if (device_ != nullptr) {
      ThrowIfError(device_->Copy(to, from, size_));
    } else {
      std::memcpy(to, from, size_);
    }
  }

  const DeviceProvider* device_;
  size_t size_;
  Storage storage_;
};

// Lays a tensor out column-major with gaps, and sets its strides to match.
Bytes Scatter(Tensor& tensor) {
  const Tensor dense = tensor;
  const int64_t width = tensor.element_bytes();
  int64_t extent = 1;
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    tensor.strides[axis] = extent;
    extent = extent * tensor.shape[axis] + 1;
  }
  Bytes bytes(extent * width, kRubbish);
  const LoopNest<1> nest(tensor.shape, {tensor.strides});
  for (int64_t i = 0; i < dense.size(); ++i) {
    std::memcpy(&bytes[nest.OffsetsAt(i)[0] * width], dense.as<std::byte>() + i * width, width);
  }
  return bytes;
}

struct Variant {
  int threads = 1;
  bool strided = false;
  int in_place = -1;  // The input that output 0 overwrites, if their sizes agree.
};

class NodeRunner {
 public:
  NodeRunner(const NodeCase& spec, const DeviceProvider* device)
      : spec_(spec), device_(device), weights_(device) {}

  absl::Status Load() {
    node_ = {.op_type = spec_.op_type, .opset = spec_.opset, .attributes = spec_.attributes};
    std::vector<ValueType> input_types;
    for (size_t i = 0; i < spec_.inputs.size(); ++i) {
      const OrtValue& input = spec_.inputs[i];
      Value value = {.type = {input.type(), input.is_sequence()}};
      if (spec_.constants.contains(i) && input.is_tensor()) {
        value.constant =
            std::make_shared<Constant>(input.type(), Dims(input.shape()), BytesOf(input));
      }
      input_types.push_back(value.type);
      node_.inputs.push_back(input.has_value() ? model_.AddValue(value) : kOmitted);
    }
    for (int i = 0; i < spec_.outputs; ++i) node_.outputs.push_back(model_.AddValue({}));
    TENON_ASSIGN_OR_RETURN(op_, MakeOp(node_));
    std::vector<ValueType> output_types(spec_.outputs);
    TENON_RETURN_IF_ERROR(op_->InferTypes(input_types, output_types));
    for (int i = 0; i < spec_.outputs; ++i) model_.values[node_.outputs[i]].type = output_types[i];
    const Provider& provider = device_ != nullptr ? *device_ : CpuProvider();
    TENON_ASSIGN_OR_RETURN(kernel_, provider.MakeKernel({model_, node_, *op_, weights_}));
    return weights_.Fill();
  }

  const OpTraits& traits() const { return op_->traits(); }

  absl::StatusOr<std::vector<OrtValue>> Run(const Variant& variant) {
    std::vector<OrtValue> results(spec_.outputs);
    if (const auto* kernel = dynamic_cast<const ValueKernel*>(kernel_.get())) {
      TENON_RETURN_IF_ERROR(kernel->ComputeValues(spec_.inputs, results, AllocateHost));
      return results;
    }

    // Rules and Prepare see no address but those of the value inputs.
    std::vector<Tensor> tensors(model_.values.size());
    std::map<ValueId, Bytes> images;
    for (size_t i = 0; i < node_.inputs.size(); ++i) {
      if (node_.inputs[i] == kOmitted) continue;
      Tensor& tensor = tensors[node_.inputs[i]] = TensorOf(spec_.inputs[i]);
      if (traits().value_inputs.contains(i)) continue;
      if (!traits().shape_inputs.contains(i) && !kernel_->traits().packed_inputs.contains(i)) {
        const bool scattered = variant.strided && kernel_->traits().strided_inputs.contains(i);
        images[node_.inputs[i]] = scattered ? Scatter(tensor) : BytesOf(spec_.inputs[i]);
      }
      tensor.data = nullptr;
    }
    const Args inputs(tensors.data(), node_.inputs);
    const Args outputs(tensors.data(), node_.outputs);
    std::vector<Dims> shapes(spec_.outputs);
    TENON_RETURN_IF_ERROR(op_->InferShapes(inputs, shapes));
    for (int i = 0; i < spec_.outputs; ++i) {
      const ValueId id = node_.outputs[i];
      TENON_ASSIGN_OR_RETURN(results[i], AllocateTensor(model_.values[id].type.element, shapes[i]));
      tensors[id] = Tensor::Dense(results[i].type(), shapes[i]);
    }
    if (std::ranges::all_of(results, [](const OrtValue& r) { return r.byte_size() == 0; })) {
      return results;
    }
    PrepareContext prepare = {inputs, outputs, variant.threads, params_};
    TENON_RETURN_IF_ERROR(kernel_->Prepare(prepare));

    std::map<ValueId, GuardedBuffer> buffers;
    for (const auto& [id, image] : images) buffers.try_emplace(id, image, device_);
    if (variant.in_place >= 0 && inputs.has(variant.in_place) &&
        inputs[variant.in_place].size() == outputs[0].size() &&
        inputs[variant.in_place].byte_size() == outputs[0].byte_size() &&
        images.erase(node_.inputs[variant.in_place]) > 0) {
      buffers.emplace(node_.outputs[0], buffers.at(node_.inputs[variant.in_place]));
    }
    for (const ValueId id : node_.outputs) {
      buffers.try_emplace(id, Bytes(tensors[id].byte_size(), kRubbish), device_);
    }
    for (const auto& [id, buffer] : buffers) tensors[id].data = buffer.data();
    const GuardedBuffer scratch(Bytes(prepare.scratch_bytes, kRubbish), device_);
    ThreadPool threads({.threads = variant.threads, .spin = false});
    TENON_RETURN_IF_ERROR(Compute({inputs, outputs, &params_, scratch.data(), &threads}));

    TENON_RETURN_IF_ERROR(scratch.Contents().status());
    for (const auto& [id, image] : images) {
      TENON_ASSIGN_OR_RETURN(const Bytes after, buffers.at(id).Contents());
      if (after != image) return absl::InternalError("the kernel changed an input");
    }
    for (int i = 0; i < spec_.outputs; ++i) {
      TENON_ASSIGN_OR_RETURN(const Bytes bytes, buffers.at(node_.outputs[i]).Contents());
      std::ranges::copy(bytes, static_cast<std::byte*>(results[i].data()));
    }
    return results;
  }

 private:
  absl::Status Compute(const ComputeContext& context) const {
    if (device_ == nullptr) return ComputeOnHost(context);
    TENON_ASSIGN_OR_RETURN(const auto streams, device_->MakeStreams(1, 0));
    return streams->RunRegion(0, false, [&] { return streams->Launch(0, *kernel_, context); });
  }

  // Memory that a kernel took for itself would be in no plan. Workers allocate when they start.
  absl::Status ComputeOnHost(const ComputeContext& context) const {
    const AllocationCounter allocations;
    TENON_RETURN_IF_ERROR(kernel_->Compute(context));
    if (allocations.count() == 0 || context.threads->size() > 1) return absl::OkStatus();
    return absl::InternalError("the kernel allocated");
  }

  const NodeCase& spec_;
  const DeviceProvider* device_;
  Model model_;
  Node node_;
  WeightStore weights_;
  std::unique_ptr<Op> op_;
  std::unique_ptr<Kernel> kernel_;
  std::any params_;
};

}  // namespace

OrtValue Ints(const std::vector<int64_t>& values) {
  return MakeTensor<int64_t>({static_cast<int64_t>(values.size())}, values);
}

OrtValue MakeTensor(DataType type, const Dims& shape, const std::vector<double>& values) {
  return ValueOrThrow(Dispatch(AllTypes(), type, [&]<typename T>() -> absl::StatusOr<OrtValue> {
    std::vector<T> converted;
    converted.reserve(values.size());
    for (const double value : values) converted.push_back(hwy::ConvertScalarTo<T>(value));
    return MakeTensor<T>(shape, converted);
  }));
}

OrtValue RandomTensor(DataType type, const Dims& shape, uint32_t seed, double low, double high) {
  const bool integral =
      !Dispatch(FloatTypes(), type, []<typename T>() { return absl::OkStatus(); }).ok();
  std::mt19937 engine(seed);
  std::uniform_real_distribution<double> uniform(low, high);
  std::vector<double> values(shape.Product());
  for (double& value : values) value = integral ? std::floor(uniform(engine)) : uniform(engine);
  return MakeTensor(type, shape, values);
}

std::vector<double> Doubles(const OrtValue& tensor) {
  std::vector<double> doubles;
  ThrowIfError(Dispatch(AllTypes(), tensor.type(), [&]<typename T>() {
    for (const T value : tensor.values<T>()) doubles.push_back(hwy::ConvertScalarTo<double>(value));
    return absl::OkStatus();
  }));
  return doubles;
}

testing::AssertionResult Near(const OrtValue& actual, const OrtValue& expected, double absolute,
                              double relative) {
  using testing::AssertionFailure;
  if (actual.type() != expected.type() || actual.is_sequence() != expected.is_sequence()) {
    return AssertionFailure() << "got " << ToString({actual.type(), actual.is_sequence()});
  }
  if (!actual.has_value()) return testing::AssertionSuccess();
  if (actual.is_sequence()) {
    const size_t length = actual.elements().size();
    if (length != expected.elements().size()) return AssertionFailure() << "length " << length;
    for (size_t i = 0; i < length; ++i) {
      auto result = Near(actual.elements()[i], expected.elements()[i], absolute, relative);
      if (!result) return result << " in tensor " << i;
    }
    return testing::AssertionSuccess();
  }
  if (!std::ranges::equal(actual.shape(), expected.shape())) {
    return AssertionFailure() << ToString(actual.shape()) << " is not "
                              << ToString(expected.shape());
  }
  const std::vector<double> a = Doubles(actual);
  const std::vector<double> e = Doubles(expected);
  for (size_t i = 0; i < a.size(); ++i) {
    if (a[i] == e[i] || (std::isnan(a[i]) && std::isnan(e[i]))) continue;
    if (std::isinf(e[i]) || !(std::abs(a[i] - e[i]) <= absolute + relative * std::abs(e[i]))) {
      return AssertionFailure() << "element " << i << " is " << a[i] << ", not " << e[i];
    }
  }
  return testing::AssertionSuccess();
}

absl::StatusOr<std::vector<OrtValue>> RunNode(const NodeCase& node, const DeviceProvider* device) {
  NodeRunner runner(node, device);
  TENON_RETURN_IF_ERROR(runner.Load());
  TENON_ASSIGN_OR_RETURN(std::vector<OrtValue> results, runner.Run({}));

  std::vector<Variant> variants = {{.threads = 3}, {.strided = true}};
  for (int i = 0; i < std::ssize(node.inputs); ++i) {
    if (runner.traits().in_place_inputs.contains(i)) variants.push_back({.in_place = i});
  }
  for (const Variant& variant : variants) {
    TENON_ASSIGN_OR_RETURN(const std::vector<OrtValue> again, runner.Run(variant));
    for (size_t i = 0; i < results.size(); ++i) {
      if (!results[i].is_tensor() || BytesOf(again[i]) == BytesOf(results[i])) continue;
      if (device != nullptr && variant.strided && Near(again[i], results[i], 1e-2, 1e-2)) continue;
      return absl::InternalError(
          absl::StrCat("output ", i, " differs with threads=", variant.threads,
                       " strided=", variant.strided, " in_place=", variant.in_place));
    }
  }
  return results;
}

OrtValue Evaluate(const NodeCase& node) { return ValueOrThrow(RunNode(node))[0]; }

void ForEachSimdTarget(const std::function<void()>& body) {
  const auto restore = gsl::finally([] { hwy::SetSupportedTargetsForTest(0); });
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    body();
  }
}

}  // namespace tenon::test
