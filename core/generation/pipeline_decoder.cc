#include "core/generation/pipeline_decoder.h"

#include <algorithm>
#include <new>
#include <ranges>
#include <tuple>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_join.h"
#include "core/common/byte_count.h"
#include "core/common/error_status.h"
#include "core/generation/pipeline_plan.h"
#include "core/session/guarded.h"

namespace tenon {
namespace {

template <typename T>
std::vector<T> Picked(const std::vector<T>& rows, std::span<const int64_t> sources) {
  std::vector<T> picked;
  picked.reserve(sources.size());
  for (const int64_t source : sources) picked.push_back(rows[source]);
  return picked;
}

absl::Status OneAtATime() {
  return NotImplemented("this model takes one sequence at a time, and so has no beams either");
}

}  // namespace

absl::Status CheckLength(const ModelFolder& folder, std::string_view what, int64_t length) {
  if (length <= folder.context_length) return absl::OkStatus();
  return InvalidArgument(what, " of ", length, " tokens is past the context of ",
                         folder.context_length, " (", folder.context_place, ")");
}

PipelineDecoder::PipelineDecoder(std::shared_ptr<Pipeline> pipeline, const SearchOptions& search)
    : pipeline_(std::move(pipeline)),
      folder_(pipeline_->folder()),
      wiring_(pipeline_->wiring()),
      chunk_(search.chunk_size > 0 ? search.chunk_size : kDefaultChunk),
      max_length_(search.max_length > 0 ? search.max_length : folder_.context_length),
      store_(pipeline_->group()) {
  const auto lock = pipeline_->Lock();
  cache_ = pipeline_->NewCache();
}

int64_t PipelineDecoder::length() const {
  int64_t longest = 0;
  for (const Tokens& sequence : sequences_) longest = std::max(longest, std::ssize(sequence));
  return longest;
}

int64_t PipelineDecoder::MostPending() const {
  int64_t most = 0;
  for (int64_t row = 0; row < batch(); ++row) most = std::max(most, Pending(row));
  return most;
}

bool PipelineDecoder::IsUneven() const {
  return std::ranges::any_of(std::views::iota(int64_t{1}, batch()),
                             [&](int64_t row) { return Pending(row) != Pending(0); });
}

int64_t PipelineDecoder::DenseSlots() const {
  int64_t dense = slots();
  for (int64_t row = 0; row < batch(); ++row) {
    if (cached_[row] == slots()) continue;
    dense = std::min(dense, std::ranges::find(real_[row], false) - real_[row].begin());
  }
  return dense;
}

absl::Status PipelineDecoder::Check(const std::vector<Tokens>& tokens) const {
  if (batch() > 0 && std::ssize(tokens) != batch()) {
    return InvalidArgument("the decoder holds ", batch(), " sequences, but was given ",
                           tokens.size());
  }
  if (std::ranges::all_of(tokens, &Tokens::empty)) return InvalidArgument("no token was given");
  if (tokens.size() > 1 && !wiring_.batches) return OneAtATime();
  const int64_t vocabulary = pipeline_->inputs().vocabulary();
  for (size_t row = 0; row < tokens.size(); ++row) {
    if (tokens[row].size() != tokens[0].size() && !wiring_.hides_padding) {
      return NotImplemented("this model cannot hide padding, so all sequences must be given the ",
                            "same number of tokens");
    }
    const int64_t before = batch() > 0 ? std::ssize(sequences_[row]) : 0;
    TENON_RETURN_IF_ERROR(CheckLength(folder_, "a sequence", before + std::ssize(tokens[row])));
    for (const Token token : tokens[row]) {
      if (token >= 0 && (vocabulary == 0 || token < vocabulary)) continue;
      return InvalidArgument("token ", token, " is outside the vocabulary of ", vocabulary);
    }
  }
  return absl::OkStatus();
}

OrtValue PipelineDecoder::Forward(const std::vector<Tokens>& tokens,
                                  const std::function<bool()>& cancel) {
  return Guarded([&] {
    ThrowIfError(Check(tokens));
    const auto lock = pipeline_->Lock();
    const int64_t slots_before = slots();
    std::vector<size_t> lengths(sequences_.size());
    std::ranges::transform(sequences_, lengths.begin(), &Tokens::size);
    const std::vector<int64_t> cached_before = cached_;
    absl::Cleanup undo = [&] {
      // The cache may have been laid out anew meanwhile.
      CutCache(std::min(slots_before, slots()));
      sequences_.resize(lengths.size());
      for (size_t row = 0; row < lengths.size(); ++row) sequences_[row].resize(lengths[row]);
      if (cached_ != cached_before) DropCache();
    };

    sequences_.resize(tokens.size());
    real_.resize(tokens.size());
    cached_.resize(tokens.size());
    for (int64_t row = 0; row < batch(); ++row) {
      sequences_[row].insert(sequences_[row].end(), tokens[row].begin(), tokens[row].end());
    }
    OrtValue logits = ValueOrThrow(CatchUp(cancel));
    std::move(undo).Cancel();
    return logits;
  });
}

absl::StatusOr<OrtValue> PipelineDecoder::CatchUp(const std::function<bool()>& cancel) {
  const bool crowded = folder_.window.size == 0 && slots() + MostPending() > folder_.context_length;
  // Attention may write a padded sequence's next token where reordered ones share their rows.
  const bool tangled = reordered_ && (DenseSlots() < slots() || IsUneven());
  if (crowded || tangled || wiring_.recomputes) DropCache();
  if (slots() > 0 && MostPending() == 1) return RunPasses(1, cancel);

  const absl::Cleanup end = [&] { pipeline_->EndPrompt(store_); };
  TENON_ASSIGN_OR_RETURN(int64_t chunk, ChooseChunk());
  // Others under the same limit may have taken room since the chunk was chosen.
  for (;; chunk /= 2) {
    absl::StatusOr<OrtValue> logits = RunPasses(chunk, cancel);
    if (!ShortfallOf(logits.status()) || chunk == 1) return logits;
    CutCache(slots());
    pipeline_->group().arena.Free();
  }
}

absl::StatusOr<int64_t> PipelineDecoder::ChooseChunk() const {
  const bool is_fixed =
      folder_.window.size > 0 || !wiring_.continues_prompts || wiring_.takes_one_token;
  Workload work = {.batch = batch(),
                   .length = std::min(slots() + MostPending(), folder_.context_length),
                   .chunk = is_fixed ? 1 : std::min(chunk_, MostPending()),
                   .max_length = max_length_};
  SessionGroup& group = pipeline_->group();
  if (group.budgets.empty() || (is_fixed && slots() > 0)) return work.chunk;

  const size_t weights = pipeline_->stages().weight_bytes();
  const size_t room =
      Claim(group.budgets).Room() + group.arena.capacity() + cache_->bytes() + store_.bytes();
  for (;; work.chunk /= 2) {
    TENON_ASSIGN_OR_RETURN(const MemoryPlan plan, PlanPipeline(*pipeline_, work, store_.extras));
    const size_t needed =
        plan.weight_bytes - weights + plan.arena_bytes + plan.output_bytes + plan.state_bytes;
    if (needed <= room) return work.chunk;
    if (work.chunk > 1) continue;
    return OverLimit(absl::StrCat("a batch of ", batch(), " with ", work.length, " tokens needs ",
                                  FormatBytes(needed),
                                  " besides the weights, but the limit leaves ", FormatBytes(room)),
                     {.needed_bytes = needed, .available_bytes = room});
  }
}

absl::StatusOr<OrtValue> PipelineDecoder::RunPasses(int64_t chunk,
                                                    const std::function<bool()>& cancel) {
  const bool opening = slots() == 0;
  std::vector<int64_t> taken(batch());
  while (true) {
    Pass pass = NextPass(chunk, opening, taken);
    absl::Cleanup undo = [&] { SetSlots(pass.past); };
    Load(pass, taken);
    TENON_RETURN_IF_ERROR(pipeline_->Run(pass, *cache_, store_, cancel));
    std::move(undo).Cancel();
    // What follows goes where that padding is, unless the cache has slid.
    if (pass.trailing_pads > 0 && !folder_.window.slides_cache) {
      SetSlots(pass.end() - pass.trailing_pads);
      TENON_RETURN_IF_ERROR(cache_->Rewind(slots()));
    }
    if (pass.gives_logits) return LastLogits(store_.given().at(folder_.logits), pass);
  }
}

Pass PipelineDecoder::NextPass(int64_t chunk, bool opening, std::vector<int64_t>& taken) const {
  if (folder_.window.size > 0) return NextWindow(opening, taken[0]);
  // Where sequences differ, their last tokens wait for one pass, so that all end in one column.
  const int64_t most = MostPending();
  const int64_t held_back = most > 1 && IsUneven() ? 1 : 0;
  const bool singly = wiring_.takes_one_token || (!wiring_.continues_prompts && slots() > 0);
  if (!wiring_.continues_prompts) chunk = most;
  const int64_t width = singly ? 1 : std::min(chunk, most - held_back);
  for (int64_t row = 0; row < batch(); ++row) {
    taken[row] = std::clamp<int64_t>(Pending(row) - held_back, 0, width);
  }
  return {.prompt = slots() == 0 || (most > 1 && !singly),
          .gives_logits = width == most,
          .width = width,
          .counted = slots()};
}

// Only a first prompt leaves padding in the cache. What a later one has left over after whole
// windows runs token by token, unless its padding can be taken out again.
Pass PipelineDecoder::NextWindow(bool opening, int64_t& taken) const {
  const Window& window = folder_.window;
  const auto is_prompt = [&](int64_t past, int64_t pending) {
    if (pending == 0 || (past > 0 && !wiring_.continues_prompts)) return false;
    if (window.slides_cache) return opening || pending >= window.size;
    return past + window.size <= folder_.context_length &&
           (opening || pending >= (window.pads_first ? window.size : 2));
  };
  const int64_t pending = Pending(0);
  Pass pass = {.prompt = is_prompt(slots(), pending),
               .counted = window.pads_first ? slots() : cached_[0]};
  if (pass.prompt) pass.width = window.size;
  if (slots() == 0 && window.pads_first) pass.leading_pads = RoundUp(pending, pass.width) - pending;
  taken = std::min(pending, pass.width - pass.leading_pads);
  pass.trailing_pads = pass.width - pass.leading_pads - taken;
  pass.gives_logits = taken == pending;
  pass.before_prompt = is_prompt(slots() + pass.width, pending - taken);
  return pass;
}

void PipelineDecoder::Load(Pass& pass, std::span<const int64_t> taken) {
  pass.batch = batch();
  pass.past = slots();
  pass.max_length = max_length_;
  const bool pad_is_token =
      folder_.pad_token_id >= 0 && folder_.pad_token_id < pipeline_->inputs().vocabulary();
  pass.ids.assign(batch() * pass.width,
                  pad_is_token ? static_cast<Token>(folder_.pad_token_id) : 0);
  pass.positions.assign(batch() * pass.width, 0);
  for (int64_t row = 0; row < batch(); ++row) {
    real_[row].resize(pass.end());
    for (int64_t column = pass.leading_pads; column < pass.leading_pads + taken[row]; ++column) {
      pass.ids[row * pass.width + column] = sequences_[row][cached_[row]];
      pass.positions[row * pass.width + column] = folder_.first_position + cached_[row]++;
      real_[row][pass.past + column] = true;
    }
  }
  pass.real = real_;
}

void PipelineDecoder::SetSlots(int64_t slots) {
  for (size_t row = 0; row < real_.size(); ++row) {
    real_[row].resize(slots);
    cached_[row] = std::ranges::count(real_[row], true);
  }
}

void PipelineDecoder::CutCache(int64_t slots) {
  absl::Cleanup drop = [&] { DropCache(); };
  if (slots == 0 || !wiring_.rewinds) return;
  try {
    if (!cache_->Rewind(slots).ok()) return;
  } catch (const std::bad_alloc&) {
    return;
  }
  SetSlots(slots);
  std::move(drop).Cancel();
}

void PipelineDecoder::DropCache() {
  cache_->Reset();
  store_.DropIf([](const std::string&) { return true; });
  real_.resize(sequences_.size());
  cached_.resize(sequences_.size());
  SetSlots(0);
  reordered_ = false;
}

void PipelineDecoder::Rewind(int64_t length) {
  if (length < 0 || length > this->length()) {
    ThrowIfError(
        InvalidArgument("cannot rewind to ", length, ": there are ", this->length(), " tokens"));
  }
  if (length == this->length()) return;
  const auto lock = pipeline_->Lock();
  if (length == 0) sequences_.clear();
  for (Tokens& sequence : sequences_) sequence.resize(std::min(length, std::ssize(sequence)));
  CutCache(std::min(length, DenseSlots()));
}

void PipelineDecoder::Reorder(std::span<const int64_t> sources) {
  const auto is_row = [&](int64_t source) { return source >= 0 && source < batch(); };
  if (sources.empty() || !std::ranges::all_of(sources, is_row)) {
    ThrowIfError(InvalidArgument("cannot reorder ", batch(), " sequences by [",
                                 absl::StrJoin(sources, ","), "]"));
  }
  if (sources.size() > 1 && !wiring_.batches) ThrowIfError(OneAtATime());
  Guarded([&] {
    const auto lock = pipeline_->Lock();
    auto picked =
        std::tuple(Picked(sequences_, sources), Picked(real_, sources), Picked(cached_, sources));
    absl::Cleanup drop = [&] { DropCache(); };
    ThrowIfError(cache_->Reorder(sources));
    std::move(drop).Cancel();
    std::tie(sequences_, real_, cached_) = std::move(picked);
    reordered_ = slots() > 0;
  });
}

void PipelineDecoder::SetInput(std::string_view name, OrtValue value) {
  ThrowIfError(pipeline_->CheckExtra(name, value));
  store_.extras[std::string(name)] = std::move(value);
}

OrtValue PipelineDecoder::Read(std::string_view name) const {
  const NamedValues& given = store_.given();
  if (const auto found = given.find(name); found != given.end()) return found->second;
  throw Error(ErrorCode::kInvalidArgument,
              absl::StrCat("the store has no \"", name, "\"; it has [",
                           absl::StrJoin(given | std::views::keys, ", "), "]"));
}

}  // namespace tenon
