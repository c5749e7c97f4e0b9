#include "core/providers/cuda/normalization.h"
#include "core/providers/cuda/pack.cuh"
#include "core/providers/cuda/scalar.cuh"
#include "core/providers/cuda/team.cuh"
#include "core/providers/cuda/types.cuh"

namespace tenon::cuda {
namespace {

// A team member's share of a line that it goes over several times. The first packs stay in
// registers, which is all of them unless the line is too long for the largest team.
template <typename Reader>
class Share {
 public:
  using Values = std::invoke_result_t<Reader, int64_t, int>;
  static constexpr int kSize = sizeof(Values) / sizeof(float);

  // `read(column, count)` gives a pack of the line, as floats.
  __device__ Share(const Team& team, int64_t length, Reader read)
      : team_(team), length_(team.idle() ? 0 : length), read_(read) {
#pragma unroll
    for (int k = 0; k < kPacksPerMember; ++k) {
      if (Column(k) < length_) held_[k] = read_(Column(k), Count(Column(k)));
    }
  }

  // Calls `body(column, values, count)` for each pack.
  template <typename Body>
  __device__ void ForEach(Body body) const {
#pragma unroll
    for (int k = 0; k < kPacksPerMember; ++k) {
      if (Column(k) < length_) body(int64_t{Column(k)}, held_[k], Count(Column(k)));
    }
#pragma unroll 1
    for (int64_t at = Column(kPacksPerMember); at < length_; at += team_.size() * kSize) {
      body(at, read_(at, Count(at)), Count(at));
    }
  }

  // Combines `term(x)` over the whole line. The whole block must call it.
  template <typename Combine, typename Term>
  __device__ float Reduce(float identity, Combine combine, Term term) const {
    float total = identity;
    ForEach([&](int64_t /*column*/, const Values& values, int count) {
      Fold(total, Map(term, values), count, combine);
    });
    return team_.Reduce(total, identity, combine);
  }

 private:
  __device__ int Column(int k) const { return (k * team_.size() + team_.member()) * kSize; }
  __device__ int Count(int64_t column) const { return PackCount<kSize>(length_, column); }

  const Team& team_;
  int64_t length_;
  Reader read_;
  Values held_[kPacksPerMember] = {};
};

template <typename T>
__device__ Pack<float, kPackSize<T>> ReadPack(const T* line, int64_t step, int64_t column,
                                              int count) {
  return Convert<float>(Load<kPackSize<T>>(line + column * step, step, count));
}

template <typename T>
__global__ void __launch_bounds__(kMaxTeamSize)
    SoftmaxKernel(Teams teams, const __grid_constant__ Walk<1> lines, bool log, T* y, const T* x) {
  const int64_t step = lines.steps[0];
  ForEachRow(teams, [&](const Team& team) {
    const int64_t start = OffsetsAt(lines.rows, team.row())[0];
    const auto read = [&](int64_t column, int count) {
      return ReadPack(x + start, step, column, count);
    };
    const Share<decltype(read)> share(team, lines.length, read);
    // fmaxf passes over NaN, which reaches every result through the sum instead.
    const float max = share.Reduce(
        -INFINITY, [](float a, float b) { return fmaxf(a, b); }, [](float v) { return v; });
    const float sum = share.Reduce(0, Add(), [&](float v) { return expf(v - max); });
    const float norm = log ? logf(sum) : 1 / sum;
    share.ForEach([&](int64_t column, const auto& values, int count) {
      const auto results = log ? Map([&](float v) { return v - max - norm; }, values)
                               : Map([&](float v) { return expf(v - max) * norm; }, values);
      Store(Convert<T>(results), y + start + column * step, step, count);
    });
  });
}

template <typename T>
__global__ void __launch_bounds__(kMaxTeamSize)
    RowNormKernel(Teams teams, const __grid_constant__ Walk<3> walk, RowNormArguments arguments) {
  const auto length = static_cast<float>(walk.length);
  ForEachRow(teams, [&](const Team& team) {
    const int64_t row = team.row();
    const int64_t start = row * walk.length;
    const Offsets<3> offsets = OffsetsAt(walk.rows, row);
    const auto line = [](const void* data) { return static_cast<const T*>(data); };
    const auto read = [&](int64_t column, int count) {
      auto values = ReadPack(line(arguments.x) + start, 1, column, count);
      if (arguments.skip == nullptr) return values;
      values = Map(Add(), values, ReadPack(line(arguments.skip) + offsets[2], 1, column, count));
      if (arguments.skip_bias == nullptr) return values;
      return Map(Add(), values, ReadPack(line(arguments.skip_bias), 1, column, count));
    };
    const Share<decltype(read)> share(team, walk.length, read);
    // Two passes, since the mean of squares less the squared mean cancels badly.
    const float mean =
        arguments.centres ? share.Reduce(0, Add(), [](float v) { return v; }) / length : 0;
    const float squares = share.Reduce(0, Add(), [&](float v) { return (v - mean) * (v - mean); });
    const float inverse = rsqrtf(squares / length + arguments.epsilon);
    if (team.leads() && arguments.mean != nullptr) arguments.mean[row] = mean;
    if (team.leads() && arguments.inverse_deviation != nullptr) {
      arguments.inverse_deviation[row] = inverse;
    }

    share.ForEach([&](int64_t column, const auto& values, int count) {
      const auto parameter = [&](const void* data, int k) {
        return ReadPack(line(data) + offsets[k], walk.steps[k], column, count);
      };
      auto results = Map([&](float v, float factor) { return (v - mean) * inverse * factor; },
                         values, parameter(arguments.scale, 0));
      if (arguments.bias != nullptr) results = Map(Add(), results, parameter(arguments.bias, 1));
      if (arguments.sum != nullptr) {
        Store(Convert<T>(values), static_cast<T*>(arguments.sum) + start + column, 1, count);
      }
      Store(Convert<T>(results), static_cast<T*>(arguments.y) + start + column, 1, count);
    });
  });
}

template <typename T, typename Parameter>
__global__ void BatchNormKernel(const __grid_constant__ WalkOf<2, T> walk, T* y, const T* x,
                                BatchNormParameters parameters) {
  const auto normalize = [&](float value, float scale, float bias, float mean, float variance) {
    return (value - mean) * (scale * rsqrtf(variance + parameters.epsilon)) + bias;
  };
  ForEachPack(walk, [&](const auto& at) {
    const auto read = [&](const void* data) {
      return Convert<float>(at.Read(1, static_cast<const Parameter*>(data)));
    };
    const auto results =
        Map(normalize, Convert<float>(at.Read(0, x)), read(parameters.scale), read(parameters.bias),
            read(parameters.mean), read(parameters.variance));
    at.Write(0, y, Convert<T>(results));
  });
}

}  // namespace

cudaError_t LaunchSoftmax(cudaStream_t stream, DataType type, const Walk<1>& lines, bool log,
                          void* y, const void* x) {
  return WithFloat(type, [&]<typename T>() {
    const Teams teams(lines.rows.count, CeilDiv(lines.length, kPackSize<T>), lines.steps[0]);
    return Launch(SoftmaxKernel<T>, teams.grid(), stream, teams, lines, log, y, x);
  });
}

cudaError_t LaunchRowNorm(cudaStream_t stream, DataType type, const Walk<3>& walk,
                          const RowNormArguments& arguments) {
  return WithFloat(type, [&]<typename T>() {
    const Teams teams(walk.rows.count, CeilDiv(walk.length, kPackSize<T>), 1);
    return Launch(RowNormKernel<T>, teams.grid(), stream, teams, walk, arguments);
  });
}

cudaError_t LaunchBatchNorm(cudaStream_t stream, DataType type, const Walk<2>& walk, void* y,
                            const void* x, const BatchNormParameters& parameters) {
  return WithFloat(type, [&]<typename T>() {
    const auto kernel = parameters.type == type ? BatchNormKernel<T, T> : BatchNormKernel<T, float>;
    return LaunchOverPacks(kernel, stream, walk, y, x, parameters);
  });
}

}  // namespace tenon::cuda
