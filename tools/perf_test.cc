// Measures a model's latency and memory, and reports as ONNX Runtime's onnxruntime_perf_test.

#include <algorithm>
#include <atomic>
#include <chrono>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <mutex>
#include <numeric>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "core/common/files.h"
#include "core/common/processor.h"
#include "tenon/session.h"
#include "tools/bound_request.h"
#include "tools/csv.h"
#include "tools/flags.h"
#include "tools/perf_inputs.h"
#include "tools/program.h"
#include "tools/test_case.h"

namespace tenon {
namespace {

using Clock = std::chrono::steady_clock;

struct Measurement {
  double first_seconds = 0;
  std::vector<double> latencies;  // In seconds, without the first run.
  double wall_seconds = 0;
  int cpu_percent = 0;
  size_t peak_bytes = 0;
};

double SecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

InferenceSession CreateSession(const PerfFlags& flags) {
  if (!flags.load_from_memory) return InferenceSession(flags.model, flags.session);
  const absl::StatusOr<std::string> bytes = ReadFile(flags.model);
  ThrowIfError(At(flags.model.native(), bytes.status()));
  return InferenceSession(std::as_bytes(std::span(*bytes)), flags.session);
}

Measurement Measure(const PerfFlags& flags, const InferenceSession& session,
                    const std::vector<NamedValues>& requests) {
  // Each thread gets its own output tensors for each request, from a run that is not counted.
  Measurement result;
  std::vector<std::vector<IoBinding>> bindings(flags.concurrent_runs);
  const Clock::time_point first_start = Clock::now();
  bindings[0].push_back(RunAndBind(session, requests[0]));
  result.first_seconds = SecondsSince(first_start);
  for (std::vector<IoBinding>& own : bindings) {
    while (own.size() < requests.size()) own.push_back(RunAndBind(session, requests[own.size()]));
  }

  // Pages that are never touched cost nothing, and the loop then seldom allocates.
  result.latencies.reserve(size_t{1} << 20);
  std::mutex mutex;
  std::atomic<int64_t> next = 0;
  const std::clock_t cpu_start = std::clock();
  const Clock::time_point start = Clock::now();
  const auto wanted = [&](int64_t run) {
    return flags.count_runs ? run < flags.runs : run == 0 || SecondsSince(start) < flags.seconds;
  };
  ForEachIndex(bindings.size(), flags.concurrent_runs, [&](size_t thread) {
    for (int64_t run = next++; wanted(run); run = next++) {
      IoBinding& binding = bindings[thread][run % requests.size()];
      const Clock::time_point run_start = Clock::now();
      session.Run(binding);
      const double seconds = SecondsSince(run_start);
      const std::scoped_lock lock(mutex);
      result.latencies.push_back(seconds);
    }
  });
  result.wall_seconds = SecondsSince(start);
  const double cpu_seconds = static_cast<double>(std::clock() - cpu_start) / CLOCKS_PER_SEC;
  result.cpu_percent = 100 * cpu_seconds / result.wall_seconds / AvailableProcessors();
  result.peak_bytes = ProcessMemory("VmHWM");
  return result;
}

void PrintSummary(const Measurement& result) {
  const double total = std::reduce(result.latencies.begin(), result.latencies.end());
  const size_t runs = result.latencies.size();
  // ONNX Runtime's versions spell the average in two ways, and scripts look for either.
  std::cout << "First inference time cost: " << static_cast<int64_t>(result.first_seconds * 1e3)
            << " ms\nTotal inference time cost: " << total
            << " s\nTotal inference requests: " << runs
            << "\nAverage inference time cost: " << total / runs * 1e3
            << " ms\nAverage inference time cost total: " << total / runs * 1e3
            << " ms\nTotal inference run time: " << result.wall_seconds
            << " s\nNumber of inferences per second: " << runs / result.wall_seconds
            << "\nAvg CPU usage: " << result.cpu_percent
            << " %\nPeak working set size: " << result.peak_bytes << " bytes\n";
}

void PrintPercentiles(std::vector<double> latencies, std::ostream& out) {
  std::ranges::sort(latencies);
  out << "Min Latency: " << latencies.front() << " s\nMax Latency: " << latencies.back() << " s\n";
  for (const auto& [label, thousandths] :
       {std::pair("P50", 500), {"P90", 900}, {"P95", 950}, {"P99", 990}, {"P999", 999}}) {
    out << label << " Latency: " << latencies[latencies.size() * thousandths / 1000] << " s\n";
  }
}

void PrintRows(const std::string& name, const Measurement& result, std::ostream& out) {
  const std::string field = csv::EncodeText(name);
  for (size_t run = 0; run < result.latencies.size(); ++run) {
    out << field << ',' << result.latencies[run] << ',' << result.peak_bytes << ','
        << result.cpu_percent << ',' << run << '\n';
  }
}

int Run(const PerfFlags& flags) {
  // Opened first, so that a wrong path does not waste the measurement.
  std::ofstream file;
  const auto check_file = [&] {
    if (!file.flush()) throw std::runtime_error("cannot write " + flags.result_file.string());
  };
  if (!flags.result_file.empty()) {
    file.open(flags.result_file, std::ios::app);
    check_file();
  }

  const Clock::time_point start = Clock::now();
  const InferenceSession session = CreateSession(flags);
  std::cout << "Session creation time cost: " << SecondsSince(start) << " s\n";
  if (flags.only_create_session) {
    FinishProfile(session);
    return 0;
  }

  const Measurement result =
      Measure(flags, session, MakeRequests(session, flags.model, flags.inputs));
  PrintSummary(result);
  if (file.is_open()) {
    PrintRows(FolderNameOf(flags.model), result, file);
    if (flags.statistics) PrintPercentiles(result.latencies, file << '\n');
    check_file();
  } else {
    std::cout << "Avg CPU usage:" << result.cpu_percent
              << "\nPeak working set size:" << result.peak_bytes
              << "\nRuns:" << result.latencies.size() << '\n';
  }
  if (flags.statistics || !file.is_open()) PrintPercentiles(result.latencies, std::cout);
  FinishProfile(session);
  return 0;
}

}  // namespace
}  // namespace tenon

int main(int argc, char** argv) {
  return tenon::RunProgram([&] {
    const auto flags = tenon::ParsePerfFlags(argc, argv);
    return flags ? tenon::Run(*flags) : tenon::kExitFailure;
  });
}
