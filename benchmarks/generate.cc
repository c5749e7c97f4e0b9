// Generates from a prompt of ids from the whole vocabulary, with a float16 cache and the embeddings
// on disk. Usage: generate FOLDER VOCABULARY PROMPT_TOKENS NEW_TOKENS MAX_LENGTH.
// Prints the planned bytes, and the process's peak of resident bytes.

#include <iostream>
#include <random>
#include <string>

#include "tenon/language_model.h"
#include "tools/program.h"

int main(int argc, char** argv) {
  if (argc != 6) return tenon::kExitFailure;
  return tenon::RunProgram([&] {
    tenon::Tokens prompt(std::stoi(argv[3]));
    std::minstd_rand random;  // NOLINT(bugprone-random-generator-seed): runs must agree.
    for (tenon::Token& token : prompt)
      token = static_cast<tenon::Token>(random() % std::stoi(argv[2]));

    const tenon::LanguageModel model(
        argv[1], {.session = {.embeddings_on_disk = true}, .float16_cache = true});
    const tenon::SearchOptions search = {.max_length = std::stoi(argv[5]),
                                         .max_new_tokens = std::stoi(argv[4])};
    const int64_t length = std::ssize(model.Generate({prompt}, search)[0]);
    const size_t peak = tenon::ProcessMemory("VmHWM");
    std::cout << model.Plan({.max_length = length}).total_bytes << ' ' << peak << '\n';
    return 0;
  });
}
