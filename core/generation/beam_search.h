#pragma once

#include <functional>
#include <vector>

#include "tenon/language_model.h"

namespace tenon {

// The best `num_return_sequences` sequences that start with `prompt`, best first, as transformers
// ranks them. `decoder` must be empty, and `max_length` must leave room for a token.
std::vector<Tokens> SearchBeams(Decoder& decoder, const Tokens& prompt, const SearchOptions& search,
                                const std::function<bool()>& cancel);

}  // namespace tenon
