#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "core/framework/allocator.h"
#include "core/graph/constant.h"

namespace tenon {

class DeviceProvider;

// One form of one constant.
struct Weight {
  std::string name;
  std::string type;  // "float[384,384]"
  Location location = Location::kHost;
  size_t offset = 0;  // Among the location's weights.
  size_t bytes = 0;
  void* data = nullptr;  // Aligned as an allocation. Null until the store is filled.

  template <typename T>
  const T* as() const {
    return static_cast<const T*>(data);
  }
};

// Owns a model's weights, each form of each constant once. Kernels first say what they want, which
// costs nothing, so the total is known before a byte is read. The store is then filled, and
// it never changes afterwards. Constants must live until then.
class WeightStore {
 public:
  using Pack = std::function<absl::Status(std::byte* out)>;

  // `device`, if there is one, must outlive the store.
  explicit WeightStore(const DeviceProvider* device = nullptr) : device_(device) {}

  // The constant's elements as they are.
  const Weight* Plain(const Constant& constant, Location location);

  // The constant in a kernel's own form on the host, which `format` must identify. `pack` fills
  // `bytes` bytes, and holds `staging_bytes` of its own meanwhile.
  const Weight* Packed(const Constant& constant, std::string_view format, size_t bytes,
                       size_t staging_bytes, Pack pack);

  // These apply to every form of the constant that has been asked for.
  void Name(const Constant& constant, std::string_view name);
  void MarkReadByBinding(const Constant& constant);

  // Reads everything, into one allocation for each location: a GPU rounds each large one up to
  // 2 MiB, which would add a third to a typical model.
  absl::Status Fill(int threads = 1);
  // Instead, for a model that will be planned but not run: reads only what binding does.
  absl::Status FillForBinding();

  const std::deque<Weight>& weights() const { return weights_; }
  const PerLocation<size_t>& bytes() const { return bytes_; }
  // The most host memory that filling takes besides the weights.
  size_t staging_bytes() const { return staging_bytes_; }

 private:
  struct Source {
    Weight* weight;
    Pack pack;
    size_t staging_bytes;
    bool read_by_binding = false;
  };

  const Weight* Add(const Constant& constant, Location location, std::string_view format,
                    size_t bytes, size_t staging_bytes, Pack pack);
  static absl::Status PackAll(std::span<const Source> sources, int threads);
  template <typename Visit>
  void ForEachForm(const Constant& constant, Visit visit);

  const DeviceProvider* device_;
  std::deque<Weight> weights_;
  std::vector<Source> sources_;  // One for each weight, until the store is filled.
  std::map<std::tuple<const Constant*, Location, std::string>, size_t> numbers_;
  std::vector<Storage> blocks_;
  PerLocation<size_t> bytes_;
  size_t staging_bytes_ = 0;
};

}  // namespace tenon
