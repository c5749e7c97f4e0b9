// Supplies an operator that ONNX lacks: the median of a sliding window.
//
//   python custom_op_model.py model.onnx && custom_op_example model.onnx

#include "tenon/custom_op.h"

#include <algorithm>
#include <iostream>
#include <memory>
#include <stdexcept>
#include <vector>

#include "tenon/session.h"

namespace {

using tenon::DataType;

class MedianFilter final : public tenon::CustomOp {
 public:
  explicit MedianFilter(const tenon::CustomNode& node)
      : window_(node.attribute<int64_t>("window", 3)) {
    if (window_ < 1) throw std::invalid_argument("the window must be positive");
  }

  std::vector<DataType> InferTypes(std::span<const DataType> inputs) const override {
    if (inputs.size() != 1 || inputs[0] != DataType::kFloat32) {
      throw std::invalid_argument("takes one tensor of floats");
    }
    return {DataType::kFloat32};
  }

  void InferShapes(Tensors inputs, tenon::OutputShapes& outputs) const override {
    const std::span<const int64_t> shape = inputs[0].shape;
    if (shape.size() != 1 || shape[0] < window_) {
      throw std::invalid_argument("takes a vector at least as long as the window");
    }
    outputs.Set(0, {shape[0] - window_ + 1});
  }

  size_t ScratchBytes(Tensors /*inputs*/) const override { return window_ * sizeof(float); }

  void Compute(Tensors inputs, Tensors outputs, std::span<std::byte> scratch) const override {
    const std::span<const float> signal = inputs[0].values<const float>();
    const std::span<float> medians = outputs[0].values<float>();
    const std::span<float> window(reinterpret_cast<float*>(scratch.data()), window_);
    const auto middle = window.begin() + window_ / 2;
    for (size_t i = 0; i < medians.size(); ++i) {
      std::ranges::copy(signal.subspan(i, window_), window.begin());
      std::ranges::nth_element(window, middle);
      medians[i] = *middle;
    }
  }

 private:
  int64_t window_;
};

void Run(const char* model) {
  tenon::SessionOptions options;
  options.custom_ops.push_back({"com.example", "MedianFilter", [](const tenon::CustomNode& node) {
                                  return std::make_unique<MedianFilter>(node);
                                }});
  const tenon::InferenceSession session(model, options);
  std::cout << "arena: " << session.Plan({{"signal", {7}}}).arena_bytes << " bytes\n";

  std::vector<float> signal = {1, -2, 90, 3, -4, 5, 6};
  const std::vector<tenon::OrtValue> outputs =
      session.Run({{"signal", tenon::OrtValue::Borrow(DataType::kFloat32, {7}, signal.data())}});
  std::cout << "smooth:";
  for (const float value : outputs[0].values<float>()) std::cout << ' ' << value;
  std::cout << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc != 2) throw std::invalid_argument("usage: custom_op_example MODEL");
    Run(argv[1]);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
