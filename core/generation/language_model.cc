#include "tenon/language_model.h"

#include <algorithm>
#include <map>
#include <utility>

#include "core/generation/beam_search.h"
#include "core/generation/pipeline_decoder.h"
#include "core/generation/pipeline_plan.h"
#include "core/generation/token_choice.h"
#include "core/session/guarded.h"

namespace tenon {
namespace {

// With the context for a `max_length` of 0.
SearchOptions Resolved(const ModelFolder& folder, SearchOptions search) {
  ThrowIfError(CheckSearch(search));
  ThrowIfError(CheckLength(folder, "a max_length", search.max_length));
  if (search.max_length == 0) search.max_length = folder.context_length;
  return search;
}

absl::Status CheckPrompt(const ModelFolder& folder, const SearchOptions& search,
                         const Tokens& prompt) {
  if (prompt.empty()) return InvalidArgument("a prompt has no token");
  TENON_RETURN_IF_ERROR(CheckLength(folder, "a prompt", std::ssize(prompt)));
  if (std::ssize(prompt) <= search.max_length) return absl::OkStatus();
  return InvalidArgument("a prompt of ", prompt.size(), " tokens is past the max_length of ",
                         search.max_length, ", which counts the prompt too");
}

// One call of Generate.
class Generation {
 public:
  Generation(const std::shared_ptr<Pipeline>& pipeline, SearchOptions search,
             const GenerateOptions& options)
      : pipeline_(*pipeline),
        search_(std::move(search)),
        options_(options),
        decoder_(pipeline, search_) {
    for (const auto& [name, value] : options.inputs) decoder_.SetInput(name, value);
  }

  std::vector<Tokens> Run(const std::vector<Tokens>& prompts) && {
    const auto copies = static_cast<size_t>(search_.num_return_sequences);
    for (const Tokens& prompt : prompts) {
      ThrowIfError(CheckPrompt(pipeline_.folder(), search_, prompt));
      results_.insert(results_.end(), copies, prompt);
    }
    // Sequences run together as far as the model allows.
    std::map<size_t, std::vector<size_t>> batches;
    const Wiring& wiring = pipeline_.wiring();
    for (size_t i = 0; i < results_.size(); i += search_.num_beams > 1 ? copies : 1) {
      if (std::ssize(results_[i]) == search_.max_length) continue;
      const bool alone = !wiring.batches || search_.num_beams > 1;
      batches[alone ? i : wiring.hides_padding ? 0 : results_[i].size()].push_back(i);
    }
    for (const auto& [key, places] : batches) {
      decoder_.Rewind(0);
      search_.num_beams > 1 ? RunBeams(places[0]) : RunBatch(places);
    }
    return std::move(results_);
  }

 private:
  struct Row {
    size_t place;
    int64_t limit;  // 0 once it has ended.
    std::unique_ptr<TokenChooser> chooser;
  };

  void Append(size_t place, Token token) {
    results_[place].push_back(token);
    if (options_.on_token) options_.on_token(place, token);
  }

  void RunBeams(size_t place) {
    const size_t start = results_[place].size();
    for (const Tokens& best : SearchBeams(decoder_, results_[place], search_, options_.cancel)) {
      for (const Token token : std::span(best).subspan(start)) Append(place, token);
      ++place;
    }
  }

  void RunBatch(const std::vector<size_t>& places) {
    std::vector<Row> rows;
    std::vector<Tokens> news;
    for (const size_t place : places) {
      const int64_t draw = static_cast<int64_t>(place) % search_.num_return_sequences;
      rows.push_back({place, LengthLimit(search_, std::ssize(results_[place])),
                      std::make_unique<TokenChooser>(search_, draw)});
      news.push_back(results_[place]);
    }
    for (int64_t slots = 0; !std::ranges::all_of(news, &Tokens::empty); ++slots) {
      // A sequence that has ended stands still as padding, unless there is no room for that.
      if (slots >= pipeline_.folder().context_length || !pipeline_.wiring().hides_padding) {
        if (DropEnded(rows, news)) slots = decoder_.length();
      }
      const OrtValue logits = decoder_.Forward(news, options_.cancel);
      slots = std::max(slots, decoder_.length() - 1);
      const auto vocabulary = static_cast<size_t>(logits.shape().back());
      for (size_t i = 0; i < rows.size(); ++i) {
        news[i].clear();
        auto& [place, limit, chooser] = rows[i];
        if (limit == 0) continue;
        const Token token = chooser->Choose(
            logits.values<const float>().subspan(i * vocabulary, vocabulary), results_[place]);
        Append(place, token);
        if (IsEnd(search_, token) || std::ssize(results_[place]) >= limit) limit = 0;
        if (limit > 0) news[i].push_back(token);
      }
    }
  }

  // Whether there was any.
  bool DropEnded(std::vector<Row>& rows, std::vector<Tokens>& news) {
    std::vector<int64_t> living;
    for (int64_t i = 0; i < std::ssize(rows); ++i) {
      if (rows[i].limit > 0) living.push_back(i);
    }
    if (living.size() == rows.size()) return false;
    decoder_.Reorder(living);
    std::erase_if(rows, [](const Row& row) { return row.limit == 0; });
    std::erase(news, Tokens());
    return true;
  }

  const Pipeline& pipeline_;
  const SearchOptions search_;
  const GenerateOptions& options_;
  PipelineDecoder decoder_;
  std::vector<Tokens> results_;
};

}  // namespace

LanguageModel::LanguageModel(const std::filesystem::path& path, const DecoderOptions& options)
    : pipeline_(Guarded([&] {
        return ValueOrThrow(Pipeline::Open(ValueOrThrow(ReadModelFolder(path, options.session)),
                                           options.float16_cache));
      })) {}

const SearchOptions& LanguageModel::search() const { return pipeline_->folder().search; }
int64_t LanguageModel::context_length() const { return pipeline_->folder().context_length; }
const std::filesystem::path& LanguageModel::tokenizer_folder() const {
  return pipeline_->folder().tokenizer_folder;
}

std::vector<Tokens> LanguageModel::Generate(const std::vector<Tokens>& prompts,
                                            const SearchOptions& search,
                                            const GenerateOptions& options) const {
  return Guarded([&] {
    return Generation(pipeline_, Resolved(pipeline_->folder(), search), options).Run(prompts);
  });
}

Conversation LanguageModel::CreateConversation(const SearchOptions& search) const {
  return Guarded(
      [&] { return Conversation(CreateDecoder(search), Resolved(pipeline_->folder(), search)); });
}

std::unique_ptr<Decoder> LanguageModel::CreateDecoder(const SearchOptions& search) const {
  return Guarded([&] {
    return std::make_unique<PipelineDecoder>(pipeline_, Resolved(pipeline_->folder(), search));
  });
}

MemoryPlan LanguageModel::Plan(const SearchOptions& search, int64_t batch,
                               const NamedValues& inputs) const {
  return Guarded([&] {
    const int64_t length = Resolved(pipeline_->folder(), search).max_length;
    if (batch < 1 || batch > kMaxStateBatch) {
      ThrowIfError(InvalidArgument("batch must be from 1 to ", kMaxStateBatch, ", not ", batch));
    }
    for (const auto& [name, value] : inputs) ThrowIfError(pipeline_->CheckExtra(name, value));
    // Prompts take turns at beams, and at a model that has no batch.
    const int64_t rows =
        search.num_beams > 1 ? search.num_beams : batch * search.num_return_sequences;
    Workload work = {.batch = pipeline_->wiring().batches ? rows : 1,
                     .length = length,
                     .chunk = search.chunk_size > 0 ? search.chunk_size : kDefaultChunk,
                     .max_length = length};
    const auto lock = pipeline_->Lock();
    MemoryPlan plan = ValueOrThrow(PlanPipeline(*pipeline_, work, inputs));
    work.chunk = 1;
    plan.minimum_bytes = std::min(plan.total_bytes,
                                  ValueOrThrow(PlanPipeline(*pipeline_, work, inputs)).total_bytes);
    return plan;
  });
}

MemoryStats LanguageModel::memory_stats() const { return pipeline_->Stats(); }

void LanguageModel::Trim() const {
  const auto lock = pipeline_->Lock();
  pipeline_->stages().Trim();
}

std::filesystem::path LanguageModel::EndProfiling() const {
  Profiler* const profiler = pipeline_->group().profiler.get();
  return profiler == nullptr ? std::filesystem::path() : ValueOrThrow(profiler->End());
}

}  // namespace tenon
