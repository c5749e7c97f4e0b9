// What a model carries from one request to the next, such as a decoder's keys and values.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "tenon/memory.h"

namespace tenon {

// The most sequences in one state.
inline constexpr int64_t kMaxStateBatch = 65'536;

struct StateOptions {
  // The most positions. Only address space is reserved; memory is taken as tokens arrive.
  int64_t capacity = 32'768;
  // Keeps float keys and values as float16, where they are appended in place.
  bool float16_cache = false;
  // From each input to the output that gives its next value. If empty, each output with "present"
  // in its name goes to the input that has "past" or "past_key_values" there.
  std::map<std::string, std::string> pairs;
  // Sizes for the free dimensions of those inputs besides batch and length, as PlanDetails has
  // them.
  std::map<std::string, int64_t, std::less<>> dims;
};

class SequenceState;

// Made by InferenceSession::CreateState, whose model it keeps alive. It starts empty. One thread
// uses it at a time, and whatever fails leaves it as it was.
class State {
 public:
  State(State&&) noexcept;
  State& operator=(State&&) noexcept;
  ~State();

  int64_t length() const;  // The positions that it holds.
  int64_t batch() const;   // 0 until a request or Load has set it.
  int64_t capacity() const;
  size_t bytes() const;  // What it counts against a limit.

  // The inputs that it feeds, and those of them that each request copies instead of appending to.
  std::vector<std::string> inputs() const;
  std::vector<std::string> copied_inputs() const;

  // Empties it, and returns its memory to the system.
  void Reset();
  // Starts from copies of these tensors, one for each input.
  void Load(const NamedValues& pasts);
  // A copy of what it holds, by input, as a request without a state would be fed.
  NamedValues Read() const;
  // Forgets all but the first `length` positions.
  void Rewind(int64_t length);
  // Sequence i becomes what sequence `sources[i]` was. Keys and values stay where they are.
  void Reorder(std::span<const int64_t> sources);
  State Fork() const;

 private:
  friend struct StateAccess;
  explicit State(std::unique_ptr<SequenceState> state);
  std::unique_ptr<SequenceState> state_;
};

}  // namespace tenon
