// How the stages of a folder fit together, once their graphs are known.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/generation/model_folder.h"
#include "core/session/session.h"

namespace tenon {

// A tensor that one pass gives as `present` and the next takes as `past`.
struct CacheTensor {
  std::string past;
  std::string present;
  DataType type;
  StatePair layout;  // Only its shape and axes. Without a length axis, its size is fixed.

  bool grows() const { return layout.length_axis != kNone; }
  size_t Bytes(int64_t batch, int64_t length) const {
    return Tensor::Dense(type, layout.ShapeFor(batch, length)).byte_size();
  }
};

struct StageWiring {
  struct Input : ValueInfo {
    bool required;
  };

  std::vector<Input> inputs;                   // Apart from pasts.
  std::map<std::string, std::string> outputs;  // Apart from presents: as forwarded, by own name.

  // These count Wiring::caches.
  std::set<size_t> pasts;
  std::map<size_t, std::string> presents;  // With the graph's own names.
  std::set<size_t> owned;  // It takes and gives them, and no other stage of its passes does either.
  StateOptions state;      // Its pairs are those of `owned` that grow.

  bool cuts_logits = false;  // It can compute them for the last position alone.

  bool Uses(size_t cache) const { return pasts.contains(cache) || presents.contains(cache); }
};

struct Wiring {
  // `graphs` has one session for each stage. A failure names the file and the key at fault.
  static absl::StatusOr<Wiring> Of(const ModelFolder& folder,
                                   std::span<const Session* const> graphs, bool float16_cache);

  // Null if no stage takes it.
  const ValueInfo* FindInput(std::string_view name) const;

  std::vector<StageWiring> stages;
  std::vector<CacheTensor> caches;
  // What stages give that outlasts its pass, since a later pass takes it; and what lasts only as
  // long as a prompt.
  std::set<std::string, std::less<>> carried;
  std::set<std::string, std::less<>> prompt_only;

  int64_t vocabulary = 0;         // 0 if nothing says.
  bool batches = true;            // It takes more than one sequence.
  bool hides_padding = true;      // Sequences of a batch may differ in length.
  bool rewinds = true;            // Cutting the cache undoes the tokens that it held.
  bool continues_prompts = true;  // A pass of several tokens may follow other passes.
  bool takes_one_token = false;   // Even as a prompt.
  bool recomputes = false;        // It has no cache, and each pass takes all tokens so far.
};

}  // namespace tenon
