#include "core/session/kv_cache.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "core/common/byte_count.h"

namespace tenon {
namespace {

constexpr size_t kMostRowBytes = size_t{1} << 44;

size_t WholePages(size_t bytes) {
  static const int64_t page = sysconf(_SC_PAGESIZE);
  return RoundUp(static_cast<int64_t>(bytes), page);
}

}  // namespace

absl::StatusOr<KvCache> KvCache::Make(std::span<const Format> formats, int64_t capacity) {
  KvCache cache;
  cache.formats_.assign(formats.begin(), formats.end());
  for (Format& format : cache.formats_) {
    format.shape[format.batch_axis] = format.shape[format.length_axis] = 1;
    TENON_RETURN_IF_ERROR(ByteSize(format.type, format.shape).status());
    const int last = format.shape.size() - 1;
    TENON_RETURN_IF_ERROR(cache.AddSlabs(format.shape.Product(0, last),
                                         format.shape[last] * BitsPerElement(format.type) / 8,
                                         capacity));
  }
  if (!formats.empty()) TENON_RETURN_IF_ERROR(cache.AddSlabs(2, sizeof(int32_t), capacity));
  return cache;
}

absl::Status KvCache::AddSlabs(int64_t count, size_t position_bytes, int64_t capacity) {
  if (static_cast<double>(std::max<int64_t>(count, 1)) *
          (static_cast<double>(position_bytes) * static_cast<double>(capacity) + 0x1p17) >
      static_cast<double>(kMostRowBytes - row_bytes_)) {
    return InvalidArgument("a capacity of ", capacity, " takes more than ",
                           FormatBytes(kMostRowBytes), " for each sequence");
  }
  // The extra page keeps the heads from lying a large power of two apart, in the same cache sets.
  const size_t stride = WholePages(position_bytes * capacity) + WholePages(1);
  slabs_.push_back({row_bytes_, count, position_bytes, stride});
  row_bytes_ += count * stride;
  return absl::OkStatus();
}

KvCache::KvCache(KvCache&& other) noexcept
    : formats_(std::move(other.formats_)),
      slabs_(std::move(other.slabs_)),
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

size_t KvCache::BytesFor(int64_t rows, int64_t length) const {
  size_t bytes = 0;
  for (const Slabs& slabs : slabs_)
    bytes += slabs.count * WholePages(length * slabs.position_bytes);
  return rows * bytes;
}

void KvCache::ReleasePast(int64_t length) {
  for (int64_t row = 0; row < rows_; ++row) {
    for (const Slabs& slabs : slabs_) {
      const size_t kept = WholePages(length * slabs.position_bytes);
      for (int64_t i = 0; i < slabs.count; ++i) {
        std::byte* const slab = base_ + row * row_bytes_ + slabs.offset + i * slabs.stride;
        madvise(slab + kept, slabs.stride - kept, MADV_DONTNEED);
      }
    }
  }
}

Tensor KvCache::View(size_t tensor, int64_t batch, int64_t length) const {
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
  view.strides[length_axis] = shape[view.rank() - 1];
  return view;
}

int32_t* KvCache::Table(int table, int64_t row) const {
  const Slabs& tables = slabs_.back();
  return reinterpret_cast<int32_t*>(base_ + row * row_bytes_ + tables.offset +
                                    table * tables.stride);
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
