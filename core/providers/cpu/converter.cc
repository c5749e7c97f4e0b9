#include "core/providers/cpu/converter.h"

#include <algorithm>
#include <concepts>
#include <cstring>

#include "core/common/dispatch.h"
#include "core/providers/cpu/scalar_math.h"

namespace tenon::cpu {
namespace {

template <typename From, typename To>
void ConvertLoop(const Run& run) {
  const auto* from = static_cast<const Stored<From>*>(run.operands[0].data);
  auto* to = static_cast<To*>(run.results);
  for (int64_t i = 0, count = run.count; i < count; ++i) {
    to[i] = ConvertElement<To>(static_cast<From>(from[i]));
  }
}

// Null unless one of the two is a Computed type.
template <typename From, typename To>
constexpr Loop DirectLoop() {
  if constexpr (std::same_as<From, Computed<From>> || std::same_as<To, Computed<To>>) {
    return ConvertLoop<From, To>;
  } else {
    return nullptr;
  }
}

template <typename... Ts>
Loop FindLoop(TypeList<Ts...> /*types*/, DataType from, DataType to) {
  if (const Loop tuned = VectorConversion(from, to)) return tuned;
  static constexpr DataType kTypes[] = {kDataTypeOf<Ts>...};
  static constexpr auto kLoopsFrom = []<typename From>(From* /*tag*/) {
    return std::array<Loop, sizeof...(Ts)>{DirectLoop<From, Ts>()...};
  };
  static constexpr std::array kLoops = {kLoopsFrom(static_cast<Ts*>(nullptr))...};
  return kLoops[std::ranges::find(kTypes, from) - kTypes][std::ranges::find(kTypes, to) - kTypes];
}

template <typename T>
void DecodeLoop(const Run& run) {
  const auto& ends = *static_cast<const Converter::Ends*>(run.operands[1].data);
  const auto* from = static_cast<const uint8_t*>(run.operands[0].data);
  for (int64_t i = 0; i < run.count; ++i)
    static_cast<T*>(run.results)[i] = static_cast<T>(DecodeTiny(ends.from, from[i]));
}

template <typename T>
void EncodeLoop(const Run& run) {
  const auto& ends = *static_cast<const Converter::Ends*>(run.operands[1].data);
  const auto* from = static_cast<const T*>(run.operands[0].data);
  for (int64_t i = 0; i < run.count; ++i) {
    static_cast<uint8_t*>(run.results)[i] =
        EncodeTiny(ends.to, static_cast<double>(from[i]), ends.rounding);
  }
}

template <size_t kBytes>
void GatherOfWidth(const std::byte* from, int64_t stride, std::byte* to, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    std::memcpy(to + i * kBytes, from + i * stride * int64_t{kBytes}, kBytes);
  }
}

void Gather(const std::byte* from, int64_t stride, std::byte* to, int64_t count, int64_t bytes) {
  const auto gather = bytes == 1   ? GatherOfWidth<1>
                      : bytes == 2 ? GatherOfWidth<2>
                      : bytes == 4 ? GatherOfWidth<4>
                                   : GatherOfWidth<8>;
  gather(from, stride, to, count);
}

}  // namespace

DataType ComputedType(DataType type) {
  if (IsTiny(type)) return DataType::kFloat32;
  return *Dispatch(AllTypes(), type, []<typename T>() -> absl::StatusOr<DataType> {
    return kDataTypeOf<Computed<T>>;
  });
}

Converter::Converter(DataType from, DataType to, const TinyRounding& rounding)
    : ends_{from, to, rounding},
      from_bytes_(BitsPerElement(from) / 8),
      to_bytes_(BitsPerElement(to) / 8) {
  if (from == to) return;
  if (IsTiny(from) || IsTiny(to)) {
    const bool whole = IsTinyInteger(from);
    const DataType between = whole ? DataType::kInt64 : DataType::kFloat64;
    first_ = !IsTiny(from) ? FindLoop(AllTypes(), from, between)
             : whole       ? DecodeLoop<int64_t>
                           : DecodeLoop<double>;
    second_ = !IsTiny(to) ? FindLoop(AllTypes(), between, to)
              : whole     ? EncodeLoop<int64_t>
                          : EncodeLoop<double>;
    return;
  }
  first_ = FindLoop(AllTypes(), from, to);
  if (first_ != nullptr) return;
  first_ = FindLoop(AllTypes(), from, ComputedType(from));
  second_ = FindLoop(AllTypes(), ComputedType(from), to);
}

void Converter::Copy(const void* from, int64_t from_offset, int64_t stride, void* to,
                     int64_t to_offset, int64_t count) const {
  const std::byte* source = static_cast<const std::byte*>(from) + from_offset * from_bytes_;
  std::byte* target = static_cast<std::byte*>(to) + to_offset * to_bytes_;
  if (!changes_type()) {
    if (stride != 1) {
      Gather(source, stride, target, count, from_bytes_);
    } else if (source != target) {
      std::memcpy(target, source, count * from_bytes_);
    }
    return;
  }
  Block gathered;
  Block widened;
  for (int64_t done = 0; done < count; done += Block::kElements) {
    const int64_t size = std::min(count - done, Block::kElements);
    const std::byte* in = source + done * stride * from_bytes_;
    std::byte* out = target + done * to_bytes_;
    if (stride != 1) {
      Gather(in, stride, gathered.bytes, size, from_bytes_);
      in = gathered.bytes;
    }
    first_({{Operand{in}, Operand{&ends_}}, second_ != nullptr ? widened.bytes : out, size});
    if (second_ != nullptr) second_({{Operand{widened.bytes}, Operand{&ends_}}, out, size});
  }
}

}  // namespace tenon::cpu
