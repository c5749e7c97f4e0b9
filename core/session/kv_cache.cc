#include "core/session/kv_cache.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <gsl/util>
#include <utility>

#include "core/common/byte_count.h"

namespace tenon {
namespace {

constexpr size_t kMostRowBytes = size_t{1} << 44;
constexpr int64_t kWidestLoad = 16;  // In bytes, of a device.

size_t WholePages(size_t bytes) {
  static const int64_t page = sysconf(_SC_PAGESIZE);
  return RoundUp(static_cast<int64_t>(bytes), page);
}

}  // namespace

absl::StatusOr<KvCache> KvCache::Make(std::span<const Format> formats, int64_t capacity,
                                      const DeviceProvider* device) {
  KvCache cache;
  if (formats.empty()) return cache;
  cache.formats_.assign(formats.begin(), formats.end());
  TENON_ASSIGN_OR_RETURN(cache.tables_, cache.AddSlabs(2, sizeof(int32_t), capacity));
  cache.records_offset_ = cache.row_bytes_;
  for (Format& format : cache.formats_) {
    format.shape[format.batch_axis] = format.shape[format.length_axis] = 1;
    TENON_RETURN_IF_ERROR(ByteSize(format.type, format.shape).status());
    const int last = format.shape.size() - 1;
    const int64_t heads = format.shape.Product(0, last);
    const size_t head_bytes = format.shape[last] * BitsPerElement(format.type) / 8;
    TENON_ASSIGN_OR_RETURN(const Slabs slabs, device != nullptr
                                                  ? cache.AddToRecord(heads, head_bytes, capacity)
                                                  : cache.AddSlabs(heads, head_bytes, capacity));
    cache.slabs_.push_back(slabs);
  }
  if (device == nullptr) return cache;
  cache.device_ = device;
  TENON_ASSIGN_OR_RETURN(cache.pages_, device->MakeAddressRange());
  cache.row_bytes_ = cache.DeviceRowBytes(capacity);
  return cache;
}

absl::Status KvCache::CheckRoom(double bytes, int64_t capacity) const {
  if (bytes <= static_cast<double>(kMostRowBytes - row_bytes_)) return absl::OkStatus();
  return InvalidArgument("a capacity of ", capacity, " takes more than ",
                         FormatBytes(kMostRowBytes), " for each sequence");
}

absl::StatusOr<KvCache::Slabs> KvCache::AddSlabs(int64_t count, size_t position_bytes,
                                                 int64_t capacity) {
  const double slab = static_cast<double>(position_bytes) * static_cast<double>(capacity) + 0x1p17;
  TENON_RETURN_IF_ERROR(CheckRoom(std::max(static_cast<double>(count), 1.0) * slab, capacity));
  // The extra page keeps the heads from lying a large power of two apart, in the same cache sets.
  const size_t stride = WholePages(position_bytes * capacity) + WholePages(1);
  return Slabs{std::exchange(row_bytes_, row_bytes_ + count * stride), count, position_bytes,
               stride};
}

absl::StatusOr<KvCache::Slabs> KvCache::AddToRecord(int64_t count, size_t head_bytes,
                                                    int64_t capacity) {
  const size_t offset = records_offset_ + record_bytes_;
  record_bytes_ += RoundUp(static_cast<int64_t>(count * head_bytes), kWidestLoad);
  TENON_RETURN_IF_ERROR(
      CheckRoom(static_cast<double>(record_bytes_) * static_cast<double>(capacity), capacity));
  return Slabs{offset, count, head_bytes, head_bytes};
}

size_t KvCache::DeviceRowBytes(int64_t length) const {
  if (length == 0) return 0;
  return RoundUp(static_cast<int64_t>(records_offset_ + length * record_bytes_),
                 static_cast<int64_t>(pages_->page_bytes()));
}

KvCache::KvCache(KvCache&& other) noexcept
    : formats_(std::move(other.formats_)),
      tables_(other.tables_),
      slabs_(std::move(other.slabs_)),
      device_(other.device_),
      pages_(std::move(other.pages_)),
      records_offset_(other.records_offset_),
      record_bytes_(other.record_bytes_),
      row_bytes_(other.row_bytes_),
      base_(std::exchange(other.base_, nullptr)),
      rows_(other.rows_),
      current_(other.current_),
      next_(other.next_) {}

KvCache::~KvCache() {
  if (base_ != nullptr) munmap(base_, rows_ * row_bytes_);
}

absl::Status KvCache::ReserveRows(int64_t rows) {
  if (rows <= rows_ || row_bytes_ == 0) return absl::OkStatus();
  const size_t bytes = rows * row_bytes_;
  if (pages_) TENON_RETURN_IF_ERROR(pages_->Grow(bytes));
  void* const base = base_ == nullptr ? mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                                             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)
                                      : mremap(base_, rows_ * row_bytes_, bytes, MREMAP_MAYMOVE);
  if (base == MAP_FAILED) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "cannot reserve ", FormatBytes(bytes), " of address space; lower the state's capacity"));
  }
  madvise(base, bytes, MADV_NOHUGEPAGE);  // Else each head's first token would take 2 MiB.
  base_ = static_cast<std::byte*>(base);
  rows_ = rows;
  return absl::OkStatus();
}

PerLocation<size_t> KvCache::BytesFor(int64_t rows, int64_t length) const {
  PerLocation<size_t> bytes;
  const auto add = [&](const Slabs& slabs) {
    bytes[Location::kHost] += rows * slabs.count * WholePages(length * slabs.position_bytes);
  };
  add(tables_);
  if (pages_) {
    bytes[Location::kDevice] = rows * DeviceRowBytes(length);
  } else {
    std::ranges::for_each(slabs_, add);
  }
  return bytes;
}

absl::Status KvCache::CommitPages(int64_t rows, int64_t length) {
  for (int64_t row = 0; pages_ && row < rows; ++row) {
    const size_t start = row * row_bytes_;
    TENON_RETURN_IF_ERROR(pages_->Commit(start, start + DeviceRowBytes(length)));
  }
  return absl::OkStatus();
}

void KvCache::ReleasePast(int64_t rows, int64_t length) {
  for (int64_t row = 0; row < rows_; ++row) {
    const size_t start = row * row_bytes_;
    const int64_t positions = row < rows ? length : 0;
    const auto release = [&](const Slabs& slabs) {
      const size_t kept = WholePages(positions * slabs.position_bytes);
      for (int64_t i = 0; i < slabs.count; ++i) {
        std::byte* const slab = base_ + start + slabs.offset + i * slabs.stride;
        madvise(slab + kept, slabs.stride - kept, MADV_DONTNEED);
      }
    };
    release(tables_);
    if (pages_) {
      pages_->Release(start + DeviceRowBytes(positions), start + row_bytes_);
    } else {
      std::ranges::for_each(slabs_, release);
    }
  }
}

Tensor KvCache::View(size_t tensor, int64_t batch, int64_t length) const {
  Tensor view = HostView(tensor, batch, length);
  if (pages_ && view.data != nullptr) view.data = pages_->base() + slabs_[tensor].offset;
  return view;
}

Tensor KvCache::HostView(size_t tensor, int64_t batch, int64_t length) const {
  const auto& [type, shape, batch_axis, length_axis] = formats_[tensor];
  Tensor view =
      Tensor::Dense(type, shape, base_ == nullptr ? nullptr : base_ + slabs_[tensor].offset);
  auto stride = static_cast<int64_t>(slabs_[tensor].stride) / view.element_bytes();
  for (int axis = view.rank() - 2; axis >= 0; --axis) {
    view.strides[axis] = std::exchange(stride, stride * shape[axis]);
  }
  view.shape[batch_axis] = batch;
  view.strides[batch_axis] = static_cast<int64_t>(row_bytes_) / view.element_bytes();
  view.shape[length_axis] = length;
  view.strides[length_axis] =
      pages_ ? static_cast<int64_t>(record_bytes_) / view.element_bytes() : shape.back();
  return view;
}

absl::Status KvCache::ReadOnHost(int64_t rows, int64_t length, Body body) const {
  if (!pages_) return body();
  const auto drop = gsl::finally([&] { DropMirror(); });
  TENON_RETURN_IF_ERROR(CopyRecords(base_, pages_->base(), rows, length));
  return body();
}

absl::Status KvCache::WriteOnHost(int64_t rows, int64_t length, Body body) {
  if (!pages_) return body();
  const auto drop = gsl::finally([&] { DropMirror(); });
  TENON_RETURN_IF_ERROR(body());
  return CopyRecords(pages_->base(), base_, rows, length);
}

absl::Status KvCache::CopyRecords(std::byte* to, const std::byte* from, int64_t rows,
                                  int64_t length) const {
  for (int64_t row = 0; row < rows; ++row) {
    const size_t offset = row * row_bytes_ + records_offset_;
    TENON_RETURN_IF_ERROR(device_->Copy(to + offset, from + offset, length * record_bytes_));
  }
  return absl::OkStatus();
}

void KvCache::DropMirror() const {
  for (int64_t row = 0; row < rows_; ++row) {
    madvise(base_ + row * row_bytes_ + records_offset_, row_bytes_ - records_offset_,
            MADV_DONTNEED);
  }
}

int32_t* KvCache::Table(int table, int64_t row) const {
  return reinterpret_cast<int32_t*>(base_ + row * row_bytes_ + table * tables_.stride);
}

absl::StatusOr<Origins> KvCache::PublishNextOrigins(int64_t batch, int64_t length) {
  Origins origins = TableOrigins(next_);
  if (!pages_ || next_ == kNoTable) return origins;
  auto* const table = reinterpret_cast<int32_t*>(pages_->base());
  for (int64_t row = 0; row < batch; ++row) {
    TENON_RETURN_IF_ERROR(
        device_->Copy(table + row * origins.stride, Table(next_, row), length * sizeof(int32_t)));
  }
  origins.rows = table;
  return origins;
}

Origins KvCache::TableOrigins(int table) const {
  if (table == kNoTable) return {};
  return {Table(table, 0), static_cast<int64_t>(row_bytes_ / sizeof(int32_t))};
}

void KvCache::Reorder(int64_t batch, int64_t length,
                      absl::FunctionRef<int64_t(int64_t)> source_of) {
  KeepOrder();
  bool moves = false;
  for (int64_t sequence = 0; sequence < batch; ++sequence) moves |= source_of(sequence) != sequence;
  if (!moves || length == 0 || base_ == nullptr) return;
  next_ = current_ == 0 ? 1 : 0;
  for (int64_t sequence = 0; sequence < batch; ++sequence) {
    const int64_t source = source_of(sequence);
    if (current_ == kNoTable) {
      std::fill_n(Table(next_, sequence), length, static_cast<int32_t>(source));
    } else {
      std::copy_n(Table(current_, source), length, Table(next_, sequence));
    }
  }
}

void KvCache::Append(int64_t batch, int64_t begin, int64_t end) {
  for (int64_t sequence = 0; next_ != kNoTable && sequence < batch; ++sequence) {
    std::fill(Table(next_, sequence) + begin, Table(next_, sequence) + end,
              static_cast<int32_t>(sequence));
  }
}

}  // namespace tenon
