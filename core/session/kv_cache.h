#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "core/common/status.h"
#include "core/common/tensor.h"
#include "core/framework/kernel.h"

namespace tenon {

// The address space of keys and values that grow in place, and the table that says which row holds
// each position of each sequence. A page takes memory only once it is written.
//
// A row holds one slab for each head of each tensor, and two for the table. A slab has room for
// all positions, one after another. Rows lie end to end, so adding one copies nothing.
class KvCache {
 public:
  struct Format {
    DataType type;
    Dims shape;  // The sizes of the next two axes are ignored. Neither is the last axis.
    int batch_axis;
    int length_axis;
  };

  static absl::StatusOr<KvCache> Make(std::span<const Format> formats, int64_t capacity);
  KvCache(KvCache&& other) noexcept;
  ~KvCache();

  int64_t rows() const { return rows_; }
  // Views and origins that were taken before are void.
  absl::Status ReserveRows(int64_t rows);

  // The pages that this many rows and positions touch.
  size_t BytesFor(int64_t rows, int64_t length) const;
  // Returns to the system the pages that only later positions touch.
  void ReleasePast(int64_t length);

  // Its batch axis counts rows. It has no address before there is one.
  Tensor View(size_t tensor, int64_t batch, int64_t length) const;

  // Of the sequences as they are, and as they will be after the next Commit.
  Origins origins() const { return TableOrigins(current_); }
  Origins next_origins() const { return TableOrigins(next_); }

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
  absl::Status AddSlabs(int64_t count, size_t position_bytes, int64_t capacity);
  int32_t* Table(int table, int64_t row) const;
  Origins TableOrigins(int table) const;

  std::vector<Format> formats_;
  std::vector<Slabs> slabs_;  // Of each tensor, then of the tables.
  size_t row_bytes_ = 0;
  std::byte* base_ = nullptr;
  int64_t rows_ = 0;
  int current_ = kNoTable;
  int next_ = kNoTable;
};

}  // namespace tenon
