#include "core/providers/cuda/arithmetic.h"
#include "core/providers/cuda/pack.cuh"
#include "core/providers/cuda/scalar.cuh"
#include "core/providers/cuda/types.cuh"

namespace tenon::cuda {
namespace {

// These are long, so a pack's elements share one copy of each.
[[gnu::noinline]] __device__ float AnyPower(float a, float b) { return powf(a, b); }
[[gnu::noinline]] __device__ float Remainder(float a, float b) { return fmodf(a, b); }

// Decomposed norms square, and decomposed GELU cubes.
__device__ float Power(float a, float b) {
  if (b == 2) return a * a;
  return b == 3 ? a * a * a : AnyPower(a, b);
}

__device__ float Quotient(float a, float b) { return a / b; }

// A divisor of -1 is set apart because the least integer overflows with it.
template <typename T>
__device__ T Quotient(T a, T b) {
  if (b == 0) return 0;
  return b == -1 ? Negate()(a) : a / b;
}

template <typename T>
__device__ T Remainder(T a, T b) {
  return b == 0 || b == -1 ? 0 : a % b;
}

template <typename T>
__device__ T Modulo(T a, T b) {
  const T remainder = Remainder(a, b);
  return remainder != 0 && (remainder < 0) != (b < 0) ? remainder + b : remainder;
}

template <typename T, int kSize>
__device__ Pack<T, kSize> Apply(BinaryFunction function, const Pack<T, kSize>& as,
                                const Pack<T, kSize>& bs) {
  switch (function) {
    case BinaryFunction::kAdd:
      return Map(Add(), as, bs);
    case BinaryFunction::kSub:
      return Map(Subtract(), as, bs);
    case BinaryFunction::kMul:
      return Map(Multiply(), as, bs);
    case BinaryFunction::kDiv:
      return Map([](T a, T b) { return Quotient(a, b); }, as, bs);
    case BinaryFunction::kFmod:
      return Map([](T a, T b) { return Remainder(a, b); }, as, bs);
    case BinaryFunction::kPRelu:
      return Map([](T a, T b) { return a < 0 ? Multiply()(a, b) : a; }, as, bs);
    case BinaryFunction::kMax:
      return Map(Max(), as, bs);
    case BinaryFunction::kMin:
      return Map(Min(), as, bs);
    default:
      break;
  }
  // One function is left for floats, and one for integers.
  if constexpr (std::is_same_v<T, float>) {
    return Map([](T a, T b) { return Power(a, b); }, as, bs);
  } else {
    return Map([](T a, T b) { return Modulo(a, b); }, as, bs);
  }
}

template <typename T>
__global__ void ArithmeticKernel(const __grid_constant__ WalkOf<3, T> walk, BinaryFunction function,
                                 T* y, const T* a, const T* b) {
  ForEachPack(walk, [&](const auto& at) {
    const auto as = at.Read(1, a);
    const auto bs = at.Read(2, b);
    at.Write(0, y, Convert<T>(Apply(function, Convert<Wide<T>>(as), Convert<Wide<T>>(bs))));
  });
}

// A comparison, as the outcomes for which it holds.
struct Relation {
  bool less;
  bool equal;
  bool greater;
};

Relation RelationOf(BinaryFunction function) {
  const bool less = function == BinaryFunction::kLess;
  const bool greater = function == BinaryFunction::kGreater;
  return {.less = less || function == BinaryFunction::kLessOrEqual,
          .equal = !less && !greater,
          .greater = greater || function == BinaryFunction::kGreaterOrEqual};
}

template <typename T>
__global__ void CompareKernel(const __grid_constant__ WalkOf<3, T> walk, Relation relation, bool* y,
                              const T* a, const T* b) {
  const auto holds = [&](T left, T right) {
    const auto l = static_cast<Wide<T>>(left);
    const auto r = static_cast<Wide<T>>(right);
    return (relation.less && l < r) || (relation.equal && l == r) || (relation.greater && l > r);
  };
  ForEachPack(walk,
              [&](const auto& at) { at.Write(0, y, Map(holds, at.Read(1, a), at.Read(2, b))); });
}

// Bit n is the result when n of the two operands are true.
unsigned TruthTableOf(BinaryFunction function) {
  if (function == BinaryFunction::kAnd) return 0b100;
  if (function == BinaryFunction::kOr) return 0b110;
  return function == BinaryFunction::kXor ? 0b010 : 0b101;
}

__global__ void LogicKernel(const __grid_constant__ WalkOf<3, uint8_t> walk, unsigned table,
                            bool* y, const uint8_t* a, const uint8_t* b) {
  const auto holds = [&](uint8_t l, uint8_t r) {
    return (table >> ((l != 0) + (r != 0)) & 1) != 0;
  };
  ForEachPack(walk,
              [&](const auto& at) { at.Write(0, y, Map(holds, at.Read(1, a), at.Read(2, b))); });
}

template <typename T>
__global__ void WhereKernel(const __grid_constant__ WalkOf<4, T> walk, T* y,
                            const uint8_t* condition, const T* a, const T* b) {
  const auto choose = [](uint8_t holds, T yes, T no) { return holds != 0 ? yes : no; };
  ForEachPack(walk, [&](const auto& at) {
    at.Write(0, y, Map(choose, at.Read(1, condition), at.Read(2, a), at.Read(3, b)));
  });
}

}  // namespace

cudaError_t LaunchBinary(cudaStream_t stream, BinaryFunction function, DataType type,
                         const Walk<3>& walk, void* y, const void* a, const void* b) {
  if (type == DataType::kBool) {
    return LaunchOverPacks(LogicKernel, stream, walk, TruthTableOf(function), y, a, b);
  }
  return WithNumber(type, [&]<typename T>() {
    if (IsComparison(function)) {
      return LaunchOverPacks(CompareKernel<T>, stream, walk, RelationOf(function), y, a, b);
    }
    return LaunchOverPacks(ArithmeticKernel<T>, stream, walk, function, y, a, b);
  });
}

cudaError_t LaunchWhere(cudaStream_t stream, int width, const Walk<4>& walk, void* y,
                        const void* condition, const void* a, const void* b) {
  return WithWidth(width, [&]<typename T>() {
    return LaunchOverPacks(WhereKernel<T>, stream, walk, y, condition, a, b);
  });
}

}  // namespace tenon::cuda
