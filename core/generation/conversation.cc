#include <algorithm>
#include <bit>
#include <utility>

#include "core/generation/token_choice.h"
#include "core/session/guarded.h"
#include "tenon/language_model.h"

namespace tenon {

// The decoder may lag behind the tokens, so that the last of a turn costs nothing until it is
// needed.
struct Conversation::Impl {
  void CatchUp(const Tokens& more, const std::function<bool()>& cancel) {
    Tokens unseen(tokens.begin() + decoder->length(), tokens.end());
    unseen.insert(unseen.end(), more.begin(), more.end());
    tokens.reserve(std::bit_ceil(tokens.size() + more.size()));  // Nothing may fail afterwards.
    if (!unseen.empty()) logits = decoder->Forward({unseen}, cancel);
    tokens.insert(tokens.end(), more.begin(), more.end());
  }

  void StartTurn() { limit = LengthLimit(search, std::ssize(tokens)); }

  std::shared_ptr<Decoder> decoder;
  SearchOptions search;
  TokenChooser chooser{search};
  Tokens tokens;
  OrtValue logits;    // Of what the decoder has seen.
  int64_t limit = 0;  // The length at which this turn ends.
};

Conversation::Conversation(std::shared_ptr<Decoder> decoder, const SearchOptions& search)
    : impl_(new Impl{std::move(decoder), search}) {
  if (!impl_->decoder) ThrowIfError(InvalidArgument("a conversation needs a decoder"));
  ThrowIfError(CheckSearch(search));
  if (search.num_beams > 1 || search.num_return_sequences > 1) {
    ThrowIfError(InvalidArgument("a conversation or a stream is one sequence, so num_beams and ",
                                 "num_return_sequences must be 1"));
  }
  if (search.max_length == 0) impl_->search.max_length = INT32_MAX;
  impl_->decoder->Rewind(0);
}

Conversation::Conversation(Conversation&&) noexcept = default;
Conversation& Conversation::operator=(Conversation&&) noexcept = default;
Conversation::~Conversation() = default;

const Tokens& Conversation::tokens() const { return impl_->tokens; }
Decoder& Conversation::decoder() const { return *impl_->decoder; }

void Conversation::Append(const Tokens& tokens, const std::function<bool()>& cancel) {
  Guarded([&] {
    impl_->CatchUp(tokens, cancel);
    impl_->StartTurn();
  });
}

OrtValue Conversation::Logits(const std::function<bool()>& cancel) {
  if (impl_->tokens.empty()) ThrowIfError(InvalidArgument("the conversation has no token yet"));
  Guarded([&] { impl_->CatchUp({}, cancel); });
  return impl_->logits;
}

std::optional<Token> Conversation::Next(const std::function<bool()>& cancel) {
  Tokens& tokens = impl_->tokens;
  if (!tokens.empty() && std::ssize(tokens) >= impl_->limit) return std::nullopt;
  const OrtValue logits = Logits(cancel);
  return Guarded([&] {
    tokens.push_back(impl_->chooser.Choose(logits.values<const float>(), tokens));
    if (IsEnd(impl_->search, tokens.back())) impl_->limit = 0;
    return tokens.back();
  });
}

void Conversation::Rewind(int64_t length) {
  if (length < 0 || length > std::ssize(impl_->tokens)) {
    ThrowIfError(InvalidArgument("cannot rewind to ", length, ": there are ", impl_->tokens.size(),
                                 " tokens"));
  }
  // The last token runs again, for its logits.
  if (length < impl_->decoder->length()) impl_->decoder->Rewind(std::max<int64_t>(length - 1, 0));
  impl_->tokens.resize(length);
  impl_->StartTurn();
}

}  // namespace tenon
