// Measures one test case on the CUDA provider, and prints JSON for benchmarks/gpu.py.
//
//   gpu_probe CASE RUNS TOKENS
//
// It times RUNS requests with the first data set's inputs or, if TOKENS is not 0, takes those as a
// prompt and times the greedy decoding of that many tokens.

#include <cuda_runtime_api.h>
#include <cupti.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <functional>
#include <iostream>
#include <map>
#include <nlohmann/json.hpp>
#include <numeric>
#include <stdexcept>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "tools/bound_request.h"
#include "tools/program.h"
#include "tools/test_case.h"

namespace tenon {
namespace {

using Json = nlohmann::json;

void Check(cudaError_t result) {
  if (result != cudaSuccess) throw std::runtime_error(cudaGetErrorString(result));
}

void Check(CUptiResult result) {
  if (result != CUPTI_SUCCESS) throw std::runtime_error("CUPTI error " + std::to_string(result));
}

// Watches the driver, and so sees what NVIDIA's libraries allocate as well as what Tenon does.
class AllocationWatch {
 public:
  AllocationWatch() {
    Check(cuptiSubscribe(&subscriber_, OnCall, this));
    Check(cuptiEnableDomain(1, subscriber_, CUPTI_CB_DOMAIN_DRIVER_API));
  }
  AllocationWatch(const AllocationWatch&) = delete;
  ~AllocationWatch() { cuptiUnsubscribe(subscriber_); }

  // Of device and pinned memory.
  int count() const { return count_; }
  // Of a state, which takes them as tokens arrive.
  int pages() const { return pages_; }

  // What was given out and has not come back.
  size_t device_bytes() const { return Total(device_); }
  size_t pinned_bytes() const { return Total(pinned_); }

 private:
  static size_t Total(const auto& blocks) {
    size_t total = 0;
    for (const auto& [address, bytes] : blocks) total += bytes;
    return total;
  }

  static void OnCall(void* self, CUpti_CallbackDomain /*domain*/, CUpti_CallbackId id,
                     const void* data) {
    auto& watch = *static_cast<AllocationWatch*>(self);
    const auto& call = *static_cast<const CUpti_CallbackData*>(data);
    if (call.callbackSite != CUPTI_API_EXIT) return;
    for (const char* prefix : {"cuMemAlloc", "cuMemHostAlloc"}) {
      if (absl::StartsWith(call.functionName, prefix)) ++watch.count_;
    }
    if (id == CUPTI_DRIVER_TRACE_CBID_cuMemCreate) {
      ++watch.pages_;
    } else if (id == CUPTI_DRIVER_TRACE_CBID_cuMemAlloc_v2) {
      const auto& params = *static_cast<const cuMemAlloc_v2_params*>(call.functionParams);
      watch.device_[*params.dptr] = params.bytesize;
    } else if (id == CUPTI_DRIVER_TRACE_CBID_cuMemFree_v2) {
      watch.device_.erase(static_cast<const cuMemFree_v2_params*>(call.functionParams)->dptr);
    } else if (id == CUPTI_DRIVER_TRACE_CBID_cuMemHostAlloc) {
      const auto& params = *static_cast<const cuMemHostAlloc_params*>(call.functionParams);
      watch.pinned_[*params.pp] = params.bytesize;
    } else if (id == CUPTI_DRIVER_TRACE_CBID_cuMemFreeHost) {
      watch.pinned_.erase(static_cast<const cuMemFreeHost_params*>(call.functionParams)->p);
    }
  }

  CUpti_SubscriberHandle subscriber_ = nullptr;
  int count_ = 0;
  int pages_ = 0;
  std::map<CUdeviceptr, size_t> device_;
  std::map<void*, size_t> pinned_;
};

int64_t FreeDeviceBytes() {
  size_t free = 0;
  size_t total = 0;
  Check(cudaMemGetInfo(&free, &total));
  return static_cast<int64_t>(free);
}

double MedianMs(int runs, const std::function<void()>& run) {
  std::vector<double> times(runs);
  for (double& time : times) {
    const auto start = std::chrono::steady_clock::now();
    run();
    const auto end = std::chrono::steady_clock::now();
    time = std::chrono::duration<double, std::milli>(end - start).count();
  }
  std::ranges::sort(times);
  return times[runs / 2];
}

// |actual - expected| / |expected|, in the Euclidean norm.
double RelativeError(const OrtValue& actual, const OrtValue& expected) {
  const std::span<float> a = actual.values<float>();
  const std::span<float> e = expected.values<float>();
  if (a.size() != e.size()) throw std::runtime_error("the result has the wrong size");
  double error = 0;
  double size = 0;
  for (size_t i = 0; i < e.size(); ++i) {
    error += std::pow(a[i] - e[i], 2);
    size += std::pow(e[i], 2);
  }
  return std::sqrt(error / size);
}

OrtValue Row(int64_t length, int64_t value) {
  OrtValue row = OrtValue::Allocate(DataType::kInt64, {1, length});
  std::ranges::fill(row.values<int64_t>(), value);
  return row;
}

// Greedy decoding, with a state.
class Decoder {
 public:
  Decoder(const InferenceSession& session, const NamedValues& prompt)
      : binding_(session), session_(session), prompt_(prompt), state_(session.CreateState()) {
    if (!state_.copied_inputs().empty()) throw std::runtime_error("the cache is not kept in place");
    const int64_t vocabulary = session.Run(prompt, {"logits"})[0].shape()[2];
    binding_.BindOutput("logits", OrtValue::Allocate(DataType::kFloat32, {1, 1, vocabulary}));
  }

  void ReadPrompt() {
    state_.Reset();
    tokens_.clear();
    logits_.clear();
    Feed(prompt_.at("input_ids"));
  }

  void Step() { Feed(Row(1, tokens_.back())); }

  const std::vector<int64_t>& tokens() const { return tokens_; }
  const std::vector<float>& logits() const { return logits_; }  // Of those tokens.

 private:
  void Feed(const OrtValue& ids) {
    const int64_t count = ids.shape()[1];
    const OrtValue positions = Row(count, 0);
    std::iota(positions.values<int64_t>().begin(), positions.values<int64_t>().end(),
              state_.length());
    binding_.BindInput("input_ids", ids);
    binding_.BindInput("attention_mask", Row(state_.length() + count, 1));
    binding_.BindInput("position_ids", positions);
    session_.Run(binding_, {.state = &state_, .last_position_only = true});
    const std::span<float> logits = binding_.output("logits").values<float>();
    const auto best = std::ranges::max_element(logits);
    tokens_.push_back(best - logits.begin());
    logits_.push_back(*best);
  }

  IoBinding binding_;
  const InferenceSession& session_;
  const NamedValues& prompt_;
  State state_;
  std::vector<int64_t> tokens_;
  std::vector<float> logits_;
};

// Runs `pass` to warm up, then under watch, and then for the time that it returns.
void ReportWarm(const std::function<double()>& pass, Json& report) {
  pass();
  {
    const AllocationWatch watch;
    pass();
    report["warm_allocations"] = watch.count();
    report["warm_pages"] = watch.pages();
  }
  report["ms"] = pass();
}

void ReportSteps(const InferenceSession& session, const NamedValues& feeds, Json& report) {
  int steps = 0;
  std::map<std::string, int> on_cpu;
  session.Run(feeds, {}, {.on_step = [&](const StepRecord& step) {
                ++steps;
                if (step.provider == "cpu") ++on_cpu[std::string(step.op_type)];
              }});
  report["steps"] = steps;
  report["cpu_steps"] = on_cpu;
}

// An earlier session must have run, so that the libraries' code is already on the device.
void ReportMemory(const TestCase& test_case, const SessionOptions& options,
                  const NamedValues& feeds, Json& report) {
  const int64_t free_before = FreeDeviceBytes();
  const AllocationWatch watch;
  const InferenceSession session(test_case.model, options);
  IoBinding binding = RunAndBind(session, feeds);
  for (int i = 0; i < 3; ++i) session.Run(binding);
  NamedShapes shapes;
  for (const auto& [name, feed] : feeds)
    shapes[name].assign(feed.shape().begin(), feed.shape().end());
  const MemoryPlan plan = session.Plan(shapes);
  report["cold_allocations"] = watch.count();
  report["bytes"] = {
      {"planned", plan.devices.at("cuda").weight_bytes + plan.devices.at("cuda").arena_bytes},
      {"allocated on the device", watch.device_bytes()},
      {"allocated as pinned", watch.pinned_bytes()},
      {"taken from the device", free_before - FreeDeviceBytes()}};
}

Json Measure(const std::filesystem::path& folder, int runs, int tokens) {
  const TestCase test_case = TestCaseOf(folder / "model.onnx");
  const SessionOptions options = {.providers = {{"cuda"}}};
  const InferenceSession session(test_case.model, options);
  const NamedValues feeds = ReadInputs(test_case.data_sets.at(0), session);
  Json report;
  if (tokens == 0) {
    IoBinding binding = RunAndBind(session, feeds);
    ReportWarm([&] { return MedianMs(runs, [&] { session.Run(binding); }); }, report);
    const std::string& name = session.outputs()[0].name;
    report["error"] =
        RelativeError(binding.output(name), ReadOutputs(test_case.data_sets[0], session).at(name));
  } else {
    Decoder decoder(session, feeds);
    ReportWarm(
        [&] {
          decoder.ReadPrompt();
          return MedianMs(tokens, [&] { decoder.Step(); });
        },
        report);
    report["tokens"] = decoder.tokens();
    report["logits"] = decoder.logits();
  }
  ReportSteps(session, feeds, report);
  ReportMemory(test_case, options, feeds, report);
  return report;
}

}  // namespace
}  // namespace tenon

int main(int argc, char** argv) {
  return tenon::RunProgram([&] {
    const int runs = argc == 4 ? std::stoi(argv[2]) : 0;
    const int tokens = argc == 4 ? std::stoi(argv[3]) : 0;
    if (runs < 1 || tokens < 0) throw std::invalid_argument("usage: gpu_probe CASE RUNS TOKENS");
    std::cout << tenon::Measure(argv[1], runs, tokens) << '\n';
    return 0;
  });
}
