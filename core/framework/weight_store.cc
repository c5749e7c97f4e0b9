#include "core/framework/weight_store.h"

#include <algorithm>
#include <span>
#include <utility>

#include "core/framework/provider.h"

namespace tenon {
namespace {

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

absl::Status WeightStore::Fill() {
  numbers_.clear();
  std::vector<Source> sources = std::move(sources_);
  // Those that take most to make go first, while few pages of the block have been touched.
  std::ranges::stable_sort(sources, std::greater(), [](const Source& source) {
    return source.staging_bytes / (2 * kReadChunkBytes);
  });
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
    std::byte* const address = bases[location] + source.weight->offset;
    TENON_RETURN_IF_ERROR(At(source.weight->name, source.pack(address)));
    source.weight->data = address;
  }
  return absl::OkStatus();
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
