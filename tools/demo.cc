// Runs the first data set of a case, and prints the planned memory beside the measured. If the
// case has a sentences.txt, the model is a sentence encoder, and the sentences are ranked too.

#include <algorithm>
#include <chrono>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <functional>
#include <map>
#include <numeric>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "tenon/session.h"
#include "tools/bound_request.h"
#include "tools/program.h"
#include "tools/test_case.h"

namespace tenon {
namespace {

constexpr int kTimedRuns = 51;

double Mebibytes(double bytes) { return bytes / (1 << 20); }

double Dot(const std::vector<float>& a, const std::vector<float>& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

// For each sentence, the sum of its tokens' vectors, without the padding.
std::vector<std::vector<float>> Pool(const OrtValue& hidden, const OrtValue& mask) {
  const int64_t length = hidden.shape()[1];
  const int64_t width = hidden.shape()[2];
  const std::span<const float> vectors = hidden.values<const float>();
  const std::span<const int64_t> is_token = mask.values<const int64_t>();
  std::vector sums(hidden.shape()[0], std::vector<float>(width));
  for (size_t i = 0; i < vectors.size(); ++i) {
    if (is_token[i / width]) sums[i / width / length][i % width] += vectors[i];
  }
  return sums;
}

// The file has a line for each embedding.
void PrintRanking(const std::filesystem::path& file,
                  const std::vector<std::vector<float>>& embeddings) {
  std::ifstream lines(file);
  std::string query;
  std::getline(lines, query);
  std::multimap<double, std::string, std::greater<>> ranking;
  const std::vector<float>& first = embeddings.at(0);
  for (std::string sentence; std::getline(lines, sentence);) {
    const std::vector<float>& other = embeddings.at(ranking.size() + 1);
    ranking.emplace(Dot(first, other) / std::sqrt(Dot(first, first) * Dot(other, other)), sentence);
  }
  absl::PrintF("Similarity to \"%s\"\n", query);
  for (const auto& [cosine, sentence] : ranking) absl::PrintF("  %6.3f  %s\n", cosine, sentence);
  absl::PrintF("\n");
}

double MedianMilliseconds(const InferenceSession& session, IoBinding& binding) {
  std::vector<std::chrono::duration<double, std::milli>> times(kTimedRuns);
  for (auto& time : times) {
    const auto start = std::chrono::steady_clock::now();
    session.Run(binding);
    time = std::chrono::steady_clock::now() - start;
  }
  std::ranges::sort(times);
  return times[kTimedRuns / 2].count();
}

void RunDemo(const std::filesystem::path& folder) {
  const double at_start = ProcessMemory("RssAnon");
  const InferenceSession session(folder / "model.onnx");
  const double after_load = ProcessMemory("RssAnon");

  const NamedValues feeds = ReadInputs(folder / "test_data_set_0", session);
  NamedShapes shapes;
  for (const auto& [name, feed] : feeds) shapes[name] = {feed.shape().begin(), feed.shape().end()};
  const MemoryPlan plan = session.Plan(shapes);

  const double before_runs = ProcessMemory("RssAnon");
  IoBinding binding = RunAndBind(session, feeds);
  const double milliseconds = MedianMilliseconds(session, binding);
  const double after_runs = ProcessMemory("RssAnon");

  if (const auto file = folder / "sentences.txt"; std::filesystem::exists(file)) {
    PrintRanking(file, Pool(binding.output("last_hidden_state"), feeds.at("attention_mask")));
  }
  absl::PrintF("Memory, MiB   planned  measured (growth of resident memory)\n");
  absl::PrintF("  loading     %7.2f  %8.2f\n", Mebibytes(plan.weight_bytes),
               Mebibytes(after_load - at_start));
  absl::PrintF("  running     %7.2f  %8.2f\n", Mebibytes(plan.arena_bytes + plan.output_bytes),
               Mebibytes(after_runs - before_runs));
  absl::PrintF("Latency: %.2f ms, the median of %d runs\n", milliseconds, kTimedRuns);
}

}  // namespace
}  // namespace tenon

int main(int argc, char** argv) {
  return tenon::RunProgram([&] {
    if (argc != 2) throw std::invalid_argument("usage: demo CASE_FOLDER; `make demo` makes one");
    tenon::RunDemo(argv[1]);
    return 0;
  });
}
