#include "python/native/device.h"

#include <cstring>
#include <map>
#include <memory>
#include <string>

#include "core/framework/ort_value.h"
#include "core/session/load_provider.h"
#include "python/native/gil.h"

namespace tenon::python {
namespace {

const DeviceProvider& Cuda(int device_id) {
  // Leaked, since CUDA may shut down before static destructors run.
  static auto& providers = *new std::map<int, std::unique_ptr<DeviceProvider>>;
  std::unique_ptr<DeviceProvider>& provider = providers[device_id];
  if (!provider) {
    provider = ValueOrThrow(LoadDeviceProvider({"cuda", {{"device_id", absl::StrCat(device_id)}}}));
  }
  return *provider;
}

bool IsOnDevice(const Value& value) {
  return value.value.is_tensor() && value.value.memory() == Memory::kDevice;
}

void CopyWithDevice(int device_id, void* to, const void* from, size_t bytes) {
  const DeviceProvider& device = Cuda(device_id);
  const ReleasedGil released;
  ThrowIfError(device.Copy(to, from, bytes));
}

}  // namespace

bool HasCudaProvider() { return CanLoadProvider("cuda"); }

Value AllocateOnDevice(DataType type, ShapeView shape, int device_id) {
  const size_t bytes = ValueOrThrow(ByteSize(type, Dims(shape)));
  const Storage storage = ValueOrThrow(Cuda(device_id).Allocate(Location::kDevice, bytes));
  return {.value = OrtValue::Borrow(type, shape, storage.get(), Memory::kDevice, storage),
          .device_id = device_id};
}

void CopyTensor(const Value& to, const Value& from) {
  if (!to.value.is_tensor() || !from.value.is_tensor()) Reject("only tensors can be copied");
  if (!to.writable) Reject("the tensor is read-only; make it from a writable array");
  const Tensor& target = TensorOf(to.value);
  const Tensor& source = TensorOf(from.value);
  if (target.type != source.type || target.shape != source.shape) {
    ThrowIfError(InvalidArgument("the tensor is ", target.type, target.shape,
                                 ", so it cannot be filled from ", source.type, source.shape));
  }
  if (source.type == DataType::kString) Reject("strings cannot be overwritten; make a new value");
  if (source.size() == 0) return;
  if (IsOnDevice(to) || IsOnDevice(from)) {
    const int device_id = (IsOnDevice(to) ? to : from).device_id;
    CopyWithDevice(device_id, target.data, source.data, source.byte_size());
  } else {
    std::memmove(target.data, source.data, source.byte_size());
  }
}

void WaitForProducer(const Value& value) {
  if (!IsOnDevice(value) || value.value.byte_size() == 0) return;
  // The provider copies on a stream that waits for the default one.
  std::byte first{};
  CopyWithDevice(value.device_id, &first, value.value.data(), 1);
}

}  // namespace tenon::python
