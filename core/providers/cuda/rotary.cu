#include "core/providers/cuda/fault.cuh"
#include "core/providers/cuda/floats.cuh"
#include "core/providers/cuda/rotary.h"
#include "core/providers/cuda/scalar.cuh"
#include "core/providers/cuda/team.cuh"

namespace tenon::cuda {
namespace {

// A team has a head, and K's are numbered after Q's. A member writes only what it alone has read
// since the team last met, so the output may be the input.
__global__ void __launch_bounds__(kMaxTeamSize)
    RotaryKernel(Teams teams, const __grid_constant__ Rotary rotary) {
  ForEachRow(teams, [&](const Team& team) {
    const int64_t q_heads = rotary.operands[0].heads.count;
    const RotaryOperand& operand = rotary.operands[team.row() < q_heads ? 0 : 1];
    const int64_t head = team.row() < q_heads ? team.row() : team.row() - q_heads;
    const Offsets<4> offsets = OffsetsAt(operand.heads, head);
    const int64_t size = team.idle() ? 0 : rotary.head_size;
    const auto raw = [&](int64_t e) {
      return Read(operand.input, offsets[0] + e * operand.element_stride);
    };
    const auto mean_of = [&](auto term) {
      float sum = 0;
      for (int64_t e = team.member(); e < size; e += team.size()) sum += term(raw(e));
      return team.Reduce(sum, 0.0F, Add()) / static_cast<float>(rotary.head_size);
    };
    const float mean = rotary.centres ? mean_of([](float x) { return x; }) : 0;
    const float variance =
        rotary.normalizes ? mean_of([&](float x) { return (x - mean) * (x - mean); }) : 0;
    const float inverse = rsqrtf(variance + rotary.epsilon);
    const auto element = [&](int64_t e) {
      if (!rotary.normalizes) return raw(e);
      const float scaled = (raw(e) - mean) * inverse * Read(operand.scale, e);
      return operand.bias.data != nullptr ? scaled + Read(operand.bias, e) : scaled;
    };
    const auto write = [&](int64_t e, float x) { Write(operand.output, head * size + e, x); };
    if (team.idle()) return;

    const int64_t row = rotary.positions != nullptr ? rotary.positions[offsets[3]] : 0;
    if (rotary.positions != nullptr &&
        (row < 0 || row > rotary.table_rows - rotary.rows_per_position)) {
      const int64_t outside = row < 0 ? row : Max()(row, rotary.table_rows);
      return Report(rotary.fault, Fault::kPosition, outside, rotary.table_rows);
    }
    for (int64_t pair = team.member(); pair < rotary.pairs; pair += team.size()) {
      const int64_t first = rotary.interleaved ? 2 * pair : pair;
      const int64_t second = first + (rotary.interleaved ? 1 : rotary.pairs);
      const auto entry = [&](const RotaryTable& table, int64_t offset, int64_t e) {
        const int64_t column = rotary.full_tables ? e : pair;
        return Read(table, offset + row * table.row_stride + column * table.element_stride);
      };
      const auto turned = [&](int64_t e, float own, float other) {
        return own * entry(rotary.cos, offsets[1], e) + other * entry(rotary.sin, offsets[2], e);
      };
      const float a = element(first);
      const float b = element(second);
      const float new_a = turned(first, a, -b);
      const float new_b = turned(second, b, a);
      write(first, new_a);
      write(second, new_b);
    }
    for (int64_t e = 2 * rotary.pairs + team.member(); e < size; e += team.size()) {
      write(e, element(e));
    }
  });
}

}  // namespace

cudaError_t LaunchRotary(cudaStream_t stream, const Rotary& rotary) {
  const Teams teams(rotary.operands[0].heads.count + rotary.operands[1].heads.count,
                    CeilDiv(rotary.head_size, 2), 1);
  return Launch(RotaryKernel, teams.grid(), stream, teams, rotary);
}

}  // namespace tenon::cuda
