#include "core/framework/weight_store.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>
#include <span>
#include <utility>

#include "core/framework/provider.h"

namespace tenon {
namespace {

constexpr size_t kLightStagingBytes = 2 * kReadChunkBytes;
constexpr size_t kHugePageBytes = size_t{2} << 20;
// More would only wait for memory.
constexpr int kMostThreads = 8;

absl::Status Upload(const DeviceProvider& device, const Constant& constant, std::byte* address) {
  std::vector<std::byte> buffer(std::min(constant.byte_size(), kReadChunkBytes));
  for (size_t done = 0; done < constant.byte_size(); done += buffer.size()) {
    const auto chunk =
        std::span(buffer).first(std::min(buffer.size(), constant.byte_size() - done));
    TENON_RETURN_IF_ERROR(constant.Read(done, chunk));
    TENON_RETURN_IF_ERROR(device.Copy(address + done, chunk.data(), chunk.size()));
  }
  return absl::OkStatus();
}

}  // namespace

const Weight* WeightStore::Plain(const Constant& constant, Location location) {
  const size_t bytes = constant.byte_size();
  if (location == Location::kHost) {
    return Add(constant, location, "", bytes, 0,
               [&constant, bytes](std::byte* out) { return constant.Read(0, {out, bytes}); });
  }
  return Add(
      constant, location, "", bytes, std::min(bytes, kReadChunkBytes),
      [&constant, device = device_](std::byte* out) { return Upload(*device, constant, out); });
}

const Weight* WeightStore::Packed(const Constant& constant, std::string_view format, size_t bytes,
                                  size_t staging_bytes, Pack pack) {
  return Add(constant, Location::kHost, format, bytes, staging_bytes, std::move(pack));
}

const Weight* WeightStore::Add(const Constant& constant, Location location, std::string_view format,
                               size_t bytes, size_t staging_bytes, Pack pack) {
  const auto [entry, is_new] =
      numbers_.try_emplace({&constant, location, std::string(format)}, weights_.size());
  if (is_new) {
    weights_.push_back({.type = absl::StrCat(constant.type(), constant.shape()),
                        .location = location,
                        .offset = bytes_[location],
                        .bytes = bytes});
    sources_.push_back(
        {&weights_.back(), std::move(pack), staging_bytes + constant.working_bytes()});
    bytes_[location] += RoundUp(bytes, AlignmentAt(location));
    staging_bytes_ = std::max(staging_bytes_, sources_.back().staging_bytes);
  }
  return &weights_[entry->second];
}

template <typename Visit>
void WeightStore::ForEachForm(const Constant& constant, Visit visit) {
  for (auto entry = numbers_.lower_bound({&constant, Location::kHost, ""});
       entry != numbers_.end() && std::get<0>(entry->first) == &constant; ++entry) {
    visit(sources_[entry->second]);
  }
}

void WeightStore::Name(const Constant& constant, std::string_view name) {
  ForEachForm(constant, [&](Source& source) { source.weight->name = name; });
}

void WeightStore::MarkReadByBinding(const Constant& constant) {
  ForEachForm(constant, [](Source& source) {
    source.read_by_binding = source.weight->location == Location::kHost;
  });
}

absl::Status WeightStore::PackAll(std::span<const Source> sources, int threads) {
  std::mutex mutex;
  absl::Status status;
  std::exception_ptr thrown;
  std::atomic<size_t> next = 0;
  ThreadPool({.threads = threads}).For(threads, [&](int64_t /*task*/, int /*worker*/) {
    try {
      for (size_t i = next++; i < sources.size(); i = next++) {
        const Weight& weight = *sources[i].weight;
        const absl::Status packed =
            At(weight.name, sources[i].pack(static_cast<std::byte*>(weight.data)));
        if (packed.ok()) continue;
        next = sources.size();
        const std::lock_guard lock(mutex);
        status.Update(packed);
      }
    } catch (const std::bad_alloc&) {
      next = sources.size();
      const std::lock_guard lock(mutex);
      thrown = std::current_exception();
    }
  });
  if (thrown) std::rethrow_exception(thrown);
  return status;
}

absl::Status WeightStore::Fill(int threads) {
  numbers_.clear();
  std::vector<Source> sources = std::move(sources_);
  PerLocation<std::byte*> bases;
  for (const Source& source : sources) {
    const Location location = source.weight->location;
    if (bases[location] == nullptr) {
      TENON_ASSIGN_OR_RETURN(blocks_.emplace_back(),
                             location == Location::kHost
                                 ? AllocatePages(bytes_[location])
                                 : device_->Allocate(location, bytes_[location]));
      bases[location] = static_cast<std::byte*>(blocks_.back().get());
    }
    source.weight->data = bases[location] + source.weight->offset;
  }

  // Those that take most to make go first and alone, while few pages have been touched. Threads
  // share the next ones for as long as the pages still untouched make room for their staging, so
  // the peak is that of one thread.
  std::ranges::stable_sort(sources, std::greater(), [](const Source& source) {
    return source.staging_bytes / kLightStagingBytes;
  });
  threads = device_ != nullptr ? 1 : std::min(threads, kMostThreads);
  const auto light = std::ranges::find_if(
      sources, [](const Source& source) { return source.staging_bytes < kLightStagingBytes; });
  auto tail = sources.end();
  for (size_t untouched = 0;
       tail != light && untouched < threads * (kLightStagingBytes + kHugePageBytes);) {
    untouched += (--tail)->weight->bytes;
  }
  TENON_RETURN_IF_ERROR(PackAll({sources.begin(), light}, 1));
  if (light != tail) TENON_RETURN_IF_ERROR(PackAll({light, tail}, threads));
  return PackAll({tail, sources.end()}, 1);
}

absl::Status WeightStore::FillForBinding() {
  numbers_.clear();
  for (const Source& source : std::exchange(sources_, {})) {
    if (!source.read_by_binding) continue;
    TENON_ASSIGN_OR_RETURN(blocks_.emplace_back(), AllocateHost(source.weight->bytes));
    source.weight->data = blocks_.back().get();
    TENON_RETURN_IF_ERROR(source.pack(static_cast<std::byte*>(source.weight->data)));
  }
  return absl::OkStatus();
}

}  // namespace tenon
