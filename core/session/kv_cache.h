#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "core/common/status.h"
#include "core/common/tensor.h"
#include "core/framework/provider.h"

namespace tenon {

// The address space of keys and values that grow in place, and the table that says which row holds
// each position of each sequence. A page takes memory only once it is written.
//
// Rows lie end to end, so adding one copies nothing. A row starts with two slabs for the table. On
// the host, one slab for each head of each tensor follows, with room for all positions. A device's
// pages are too large for that, so there each position has one record of all its heads. The host
// then keeps the same layout, for the tables and as a mirror through which the rest is copied.
class KvCache {
 public:
  struct Format {
    DataType type;
    Dims shape;  // The sizes of the next two axes are ignored. Neither is the last axis.
    int batch_axis;
    int length_axis;
  };

  // `device` is null for the host.
  static absl::StatusOr<KvCache> Make(std::span<const Format> formats, int64_t capacity,
                                      const DeviceProvider* device);
  KvCache(KvCache&& other) noexcept;
  ~KvCache();

  int64_t rows() const { return rows_; }
  // Views and origins that were taken before are void.
  absl::Status ReserveRows(int64_t rows);

  // The pages that this many rows and positions touch.
  PerLocation<size_t> BytesFor(int64_t rows, int64_t length) const;
  // Before those are written.
  absl::Status CommitPages(int64_t rows, int64_t length);
  // Returns to the system the pages that only later rows or positions touch.
  void ReleasePast(int64_t rows, int64_t length);

  // For kernels, and for the host. The batch axis counts rows. Neither has an address before there
  // is one.
  Tensor View(size_t tensor, int64_t batch, int64_t length) const;
  Tensor HostView(size_t tensor, int64_t batch, int64_t length) const;

  // Call `body` while the host's views of these rows and positions can be read, or be written.
  using Body = absl::FunctionRef<absl::Status()>;
  absl::Status ReadOnHost(int64_t rows, int64_t length, Body body) const;
  absl::Status WriteOnHost(int64_t rows, int64_t length, Body body);

  // Of the sequences as they are, for the host.
  Origins origins() const { return TableOrigins(current_); }
  // As they will be after the next Commit, for kernels.
  absl::StatusOr<Origins> PublishNextOrigins(int64_t batch, int64_t length);

  // These prepare the next origins. Sequence i goes on from `source_of(i)`, or else from itself.
  void KeepOrder() { next_ = current_; }
  void Reorder(int64_t batch, int64_t length, absl::FunctionRef<int64_t(int64_t)> source_of);
  void Append(int64_t batch, int64_t begin, int64_t end);
  void Commit() { current_ = next_; }
  // Declares each sequence to lie in its own row.
  void ForgetOrigins() { current_ = next_ = kNoTable; }

 private:
  static constexpr int kNoTable = -1;

  struct Slabs {
    size_t offset;  // Within a row.
    int64_t count;
    size_t position_bytes;
    size_t stride;
  };

  KvCache() = default;
  absl::Status CheckRoom(double bytes, int64_t capacity) const;
  absl::StatusOr<Slabs> AddSlabs(int64_t count, size_t position_bytes, int64_t capacity);
  absl::StatusOr<Slabs> AddToRecord(int64_t count, size_t head_bytes, int64_t capacity);
  size_t DeviceRowBytes(int64_t length) const;
  absl::Status CopyRecords(std::byte* to, const std::byte* from, int64_t rows,
                           int64_t length) const;
  void DropMirror() const;
  int32_t* Table(int table, int64_t row) const;
  Origins TableOrigins(int table) const;

  std::vector<Format> formats_;
  Slabs tables_ = {};
  std::vector<Slabs> slabs_;  // Of each tensor. On a device, those of the first position.
  const DeviceProvider* device_ = nullptr;
  std::unique_ptr<AddressRange> pages_;
  size_t records_offset_ = 0;
  size_t record_bytes_ = 0;
  size_t row_bytes_ = 0;
  std::byte* base_ = nullptr;
  int64_t rows_ = 0;
  int current_ = kNoTable;
  int next_ = kNoTable;
};

}  // namespace tenon
