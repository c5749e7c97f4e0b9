// Times the binding of a text encoder to a new length, and a whole request at 1x128.
// Usage: rebind MODEL. Prints both medians in seconds.

#include <algorithm>
#include <chrono>
#include <exception>
#include <iostream>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/graph/reader.h"
#include "core/session/session.h"

namespace tenon {
namespace {

constexpr int64_t kLength = 128;

double MedianSeconds(int turns, absl::FunctionRef<void(int)> body) {
  std::vector<double> seconds;
  for (int turn = 0; turn < turns; ++turn) {
    const auto start = std::chrono::steady_clock::now();
    body(turn);
    seconds.push_back(
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  std::ranges::sort(seconds);
  return seconds[seconds.size() / 2];
}

void Measure(const char* path) {
  const auto session = ValueOrThrow(Session::Create(ValueOrThrow(ReadModel(path)), {}));
  const std::vector<ValueInfo>& inputs = session->interface().inputs();
  std::vector<int64_t> ones(kLength, 1);
  Request request = session->NewRequest();
  for (const ValueInfo& input : inputs) {
    ThrowIfError(request.SetInput(input.name,
                                  OrtValue::Borrow(DataType::kInt64, {1, kLength}, ones.data())));
  }
  ThrowIfError(request.SetOutput(session->interface().outputs()[0].name, {}));

  // A frame without an arena keeps no offsets, so each of these is solved anew.
  ExecutionFrame frame(session->usual_plan(), session->runtime());
  const double bind = MedianSeconds(1000, [&](int turn) {
    for (size_t input = 0; input < inputs.size(); ++input) {
      frame.SetFeed(input, Tensor::Dense(DataType::kInt64, {1, kLength - turn % 100}, ones.data()));
    }
    ThrowIfError(frame.Bind(0));
  });
  std::cout << bind << ' '
            << MedianSeconds(50, [&](int) { ThrowIfError(session->Run(request, {})); }) << '\n';
}

}  // namespace
}  // namespace tenon

int main(int argc, char** argv) {
  try {
    if (argc != 2) throw std::invalid_argument("usage: rebind MODEL");
    tenon::Measure(argv[1]);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
