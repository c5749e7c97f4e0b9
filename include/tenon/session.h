#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tenon/custom_op.h"
#include "tenon/data_type.h"
#include "tenon/error.h"
#include "tenon/memory.h"
#include "tenon/model_info.h"
#include "tenon/ort_value.h"
#include "tenon/state.h"

namespace tenon {

enum class OptimizationLevel {
  kNone,
  kBasic,  // Constant folding and the removal of dead code.
  kAll,    // Fusions too.
};

enum class ExecutionMode {
  kSequential,
  kParallel,  // Independent branches run on the CPU at the same time.
};

struct ProviderOptions {
  std::string name;  // "cpu" or "cuda".
  std::map<std::string, std::string> options;
};

// The most events in one profile. Later ones are dropped, with a warning.
inline constexpr size_t kMaxProfileEvents = 1'000'000;

// The greatest answer of InferenceSession::Largest.
inline constexpr int64_t kMaxLargest = (int64_t{1} << 31) - 1;

struct SessionOptions {
  // In order of preference. The CPU comes last, listed or not, and takes what the others lack.
  std::vector<ProviderOptions> providers;
  OptimizationLevel optimization_level = OptimizationLevel::kAll;
  ExecutionMode execution_mode = ExecutionMode::kSequential;
  // Threads that share one step, the caller's included. 0 follows the CPU affinity and the quota
  // of the cgroup.
  int intra_op_num_threads = 0;
  // Branches that run at once in parallel mode. 0 counts as above.
  int inter_op_num_threads = 0;

  // The most bytes for weights, arenas, states and outputs being made, over all devices and all
  // requests at once; 0 for no limit. A request that can never fit throws MemoryLimitError before
  // it starts, and one that fits only alone waits its turn.
  size_t memory_limit = 0;
  // A limit that other sessions share. It applies besides, as does TENON_MEMORY_LIMIT.
  std::optional<MemoryBudget> memory_budget;
  // How long a request waits for memory before it fails with kTimedOut. Empty for no end.
  std::optional<std::chrono::milliseconds> admission_timeout;
  // If not zero, each new set of shapes is searched for up to this long for a smaller arena.
  std::chrono::milliseconds layout_search_time{};
  // Leaves the weights in the file and ignores limits. The session can plan, but not run.
  bool plan_only = false;
  // Large tables that only Gather reads, on the CPU, stay in their file, which must then not
  // change. Each row is read when a request wants it.
  bool embeddings_on_disk = false;
  // Steps that treat each item of a large batch, or each of many rows, by itself run a slice of
  // them at a time. That takes less memory, and under a limit the slices get smaller.
  bool enable_slicing = true;

  // The next three exist to find faults, and never change a result.
  bool enable_mem_reuse = true;      // Off: no value shares bytes with another.
  bool enable_mem_pattern = true;    // Off: each value is allocated when its step is reached.
  bool enable_cpu_mem_arena = true;  // Off: a request's memory is given back when it ends.

  // Where to save the graph after optimisation, if anywhere.
  std::filesystem::path optimized_model_filepath;

  // If not empty, the load, each request and each of its steps are recorded in the Chrome trace
  // PREFIX_YYYY-MM-DD_HH-MM-SS.json, until EndProfiling. Steps then run one at a time.
  std::filesystem::path profile_file_prefix;

  // Operators that the caller supplies.
  std::vector<CustomOpDefinition> custom_ops;

  // Rarer settings, under ONNX Runtime's keys. A key that Tenon does not know logs a warning.
  //   session.set_denormal_as_zero        "1" flushes denormals while a request runs.
  //   session.intra_op.allow_spinning     "0" makes idle threads sleep at once.
  //   session.force_spinning_stop         "1" makes them sleep as soon as a request ends.
  //   session.intra_op_thread_affinities  Processors, counted from 1, for each thread but the
  //                                       caller's: "1,2;3-4".
  //   tenon.verify_plans                  "1" checks every plan and pattern; slow, and allocates.
  //   tenon.blocks_per_slice              For tests: slices all that can be, this finely.
  std::map<std::string, std::string> config;
};

// One executed step. The views are valid only during the call that reports it.
struct StepRecord {
  struct Argument {
    DataType type;
    std::span<const int64_t> shape;
    bool is_weight;
  };

  size_t index;
  std::string_view name;
  std::string_view op_type;
  std::string_view provider;
  std::span<const Argument> inputs;
  std::span<const Argument> outputs;
  std::chrono::steady_clock::time_point start;
  std::chrono::steady_clock::time_point end;
};

struct RunOptions {
  // Asked between steps, on any thread that runs them; true ends the request with kCancelled. It
  // must be quick and must not throw. What is already queued on a device runs to its end.
  std::function<bool()> cancel;
  // Called after each step of the main graph, for each slice that it runs on. Steps then run one at
  // a time.
  std::function<void(const StepRecord&)> on_step;
  // If not empty, the request's arena on the host. It is aligned to 64 bytes, has at least the
  // plan's arena_bytes for "cpu", and counts against no limit.
  std::span<std::byte> arena;
  // Feeds the inputs that it keeps and takes their outputs, which are then not returned.
  State* state = nullptr;
  // The output "logits" has only the last position of each sequence, and no other is computed.
  bool last_position_only = false;
};

class IoBinding;
class Session;

// A loaded model. Any number of threads may call its methods at once, and a request that fails or
// is cancelled leaves it usable.
class InferenceSession {
 public:
  explicit InferenceSession(const std::filesystem::path& model, const SessionOptions& options = {});
  // `model` is not used after the constructor returns.
  explicit InferenceSession(std::span<const std::byte> model, const SessionOptions& options = {});
  InferenceSession(InferenceSession&&) noexcept;
  InferenceSession& operator=(InferenceSession&&) noexcept;
  ~InferenceSession();

  // The inputs that have no initializer. All but the optional ones must be fed, unless the
  // requested outputs do not depend on them.
  const std::vector<ValueInfo>& inputs() const;
  // The inputs that have an initializer, which a feed may override.
  const std::vector<ValueInfo>& overridable_initializers() const;
  const std::vector<ValueInfo>& outputs() const;
  const ModelMetadata& metadata() const;

  // Returns the named outputs in that order, or all if none is named, and runs only what they
  // need. Each owns its memory and may outlive the session. Feeds are never written.
  std::vector<OrtValue> Run(const NamedValues& feeds, const std::vector<std::string>& outputs = {},
                            const RunOptions& options = {}) const;

  // Computes the bound outputs. Once warm, it makes no heap allocation, provided that each output
  // is bound to a tensor and no shape depends on data.
  void Run(IoBinding& binding, const RunOptions& options = {}) const;

  // The memory that a request takes with feeds of these shapes. Runs nothing and allocates no
  // arena. Where a condition is not known, it takes the larger branch.
  MemoryPlan Plan(const NamedShapes& shapes, const PlanDetails& details = {}) const;
  // The same as one self-contained HTML page.
  std::string PlanPage(const NamedShapes& shapes, const PlanDetails& details = {}) const;
  // The greatest size of one free dimension at which the plan's minimum is at most `bytes`, or 0.
  // Throws if the plan is not complete.
  int64_t Largest(std::string_view dimension, size_t bytes, const NamedShapes& shapes = {},
                  const PlanDetails& details = {}) const;

  State CreateState(const StateOptions& options = {}) const;

  MemoryStats memory_stats() const;
  // Returns to the system all that no running request needs, but the weights.
  void Trim() const;

  // Turns profiling off, completes the trace and returns its path, which is empty if profiling was
  // off. The end of the session completes the trace too.
  std::filesystem::path EndProfiling() const;

 private:
  friend class IoBinding;
  std::shared_ptr<Session> session_;
};

// The feeds and output buffers of a request that is made again and again. One thread uses it at a
// time. It keeps its session's model alive.
class IoBinding {
 public:
  // Returns a tensor of exactly this type and shape.
  using OutputAllocator = std::function<OrtValue(DataType type, std::span<const int64_t> shape)>;

  explicit IoBinding(const InferenceSession& session);
  IoBinding(IoBinding&&) noexcept;
  IoBinding& operator=(IoBinding&&) noexcept;
  ~IoBinding();

  // Binding a name again replaces what it had.
  void BindInput(std::string_view name, OrtValue value);

  // The output is written to `tensor`, whose type and shape must be the result's. It may overlap
  // a feed.
  void BindOutput(std::string_view name, OrtValue tensor);
  // `allocator` is called in each run, once the output's shape is known.
  void BindOutput(std::string_view name, OutputAllocator allocator, Memory memory = Memory::kHost);
  // Each run makes a new value.
  void BindOutput(std::string_view name, Memory memory = Memory::kHost);

  // The result of the last run.
  const OrtValue& output(std::string_view name) const;

 private:
  friend class InferenceSession;
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace tenon
