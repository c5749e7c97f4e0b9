#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <gsl/util>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core/framework/ort_value.h"
#include "python/native/arrays.h"
#include "python/native/interrupt.h"
#include "python/native/model.h"
#include "tenon/language_model.h"

namespace tenon::python {
namespace {

using nb::literals::operator""_a;

// Copies, since a conversation keeps them.
NamedValues InputsIn(const nb::dict& arrays) {
  NamedValues inputs;
  for (const auto [name, array] : arrays) {
    inputs[nb::cast<std::string>(name)] = ValueOrThrow(Detach(FromArray(array).value));
  }
  return inputs;
}

nb::object CopyOut(const OrtValue& value) { return ToPython(Value{ValueOrThrow(Detach(value))}); }

// A conversation, which a second thread must not enter while the first has let go of the GIL.
class Turns {
 public:
  explicit Turns(Conversation conversation) : conversation_(std::move(conversation)) {}

  Conversation& Get() {
    if (busy_) Reject("the conversation is in use by another call");
    return conversation_;
  }

  template <typename Work>
  void Run(const Termination* termination, Work work) {
    Conversation& conversation = Get();
    busy_ = true;
    const auto leave = gsl::finally([&] { busy_ = false; });
    Interruptible(termination).Run([&](const RunOptions& run) { work(conversation, run.cancel); });
  }

 private:
  Conversation conversation_;
  bool busy_ = false;
};

void DefineSearch(nb::module_& module) {
  nb::class_<SearchOptions>(module, "Search")
      .def_rw("max_length", &SearchOptions::max_length)
      .def_rw("max_new_tokens", &SearchOptions::max_new_tokens)
      .def_rw("min_length", &SearchOptions::min_length)
      .def_rw("eos_token_id", &SearchOptions::eos_token_id)
      .def_rw("repetition_penalty", &SearchOptions::repetition_penalty)
      .def_rw("no_repeat_ngram_size", &SearchOptions::no_repeat_ngram_size)
      .def_rw("do_sample", &SearchOptions::do_sample)
      .def_rw("top_k", &SearchOptions::top_k)
      .def_rw("top_p", &SearchOptions::top_p)
      .def_rw("temperature", &SearchOptions::temperature)
      .def_rw("random_seed", &SearchOptions::random_seed)
      .def_rw("num_beams", &SearchOptions::num_beams)
      .def_rw("num_return_sequences", &SearchOptions::num_return_sequences)
      .def_rw("length_penalty", &SearchOptions::length_penalty)
      .def_rw("early_stopping", &SearchOptions::early_stopping)
      .def_rw("chunk_size", &SearchOptions::chunk_size);
}

void DefineConversation(nb::module_& module) {
  nb::class_<Turns>(module, "Conversation")
      .def("tokens", [](Turns& turns) { return turns.Get().tokens(); })
      .def("read", [](Turns& turns,
                      std::string_view name) { return CopyOut(turns.Get().decoder().Read(name)); })
      .def(
          "append",
          [](Turns& turns, const Tokens& tokens, const Termination* termination) {
            turns.Run(termination,
                      [&](Conversation& it, auto& cancel) { it.Append(tokens, cancel); });
          },
          "tokens"_a, "termination"_a.none())
      .def(
          "next",
          [](Turns& turns, const Termination* termination) {
            std::optional<Token> token;
            turns.Run(termination,
                      [&](Conversation& it, auto& cancel) { token = it.Next(cancel); });
            return token;
          },
          "termination"_a.none())
      .def(
          "logits",
          [](Turns& turns, const Termination* termination) {
            OrtValue logits;
            turns.Run(termination,
                      [&](Conversation& it, auto& cancel) { logits = it.Logits(cancel); });
            return CopyOut(logits);
          },
          "termination"_a.none())
      .def("rewind", [](Turns& turns, int64_t length) {
        turns.Run(nullptr, [&](Conversation& it, auto&) { it.Rewind(length); });
      });
}

std::vector<Tokens> Generate(const LanguageModel& model, const std::vector<Tokens>& prompts,
                             const SearchOptions& search, const nb::dict& arrays,
                             const Termination* termination) {
  const NamedValues inputs = InputsIn(arrays);
  std::vector<Tokens> sequences;
  Interruptible(termination).Run([&](const RunOptions& run) {
    sequences = model.Generate(prompts, search, {.inputs = inputs, .cancel = run.cancel});
  });
  return sequences;
}

}  // namespace

void DefineGeneration(nb::module_& module) {
  DefineSearch(module);
  DefineConversation(module);
  nb::class_<LanguageModel>(module, "LanguageModel")
      .def("__init__",
           [](LanguageModel* self, const std::filesystem::path& path, const SessionOptions& session,
              bool float16_cache) {
             const ReleasedGil released;
             new (self) LanguageModel(path, {session, float16_cache});
           })
      .def("search", [](const LanguageModel& model) { return model.search(); })
      .def("context_length", &LanguageModel::context_length)
      .def("tokenizer_folder", &LanguageModel::tokenizer_folder)
      .def("generate", &Generate, "prompts"_a, "search"_a, "inputs"_a, "termination"_a.none())
      .def("conversation",
           [](const LanguageModel& model, const SearchOptions& search, const nb::dict& arrays) {
             const NamedValues inputs = InputsIn(arrays);
             const ReleasedGil released;
             Conversation conversation = model.CreateConversation(search);
             for (const auto& [name, value] : inputs) conversation.decoder().SetInput(name, value);
             return Turns(std::move(conversation));
           })
      .def("plan",
           [](const LanguageModel& model, const SearchOptions& search, int64_t batch,
              const nb::dict& arrays) {
             const NamedValues inputs = InputsIn(arrays);
             const ReleasedGil released;
             return model.Plan(search, batch, inputs);
           })
      .def("memory_stats", &LanguageModel::memory_stats)
      .def("trim", &LanguageModel::Trim, nb::call_guard<ReleasedGil>())
      .def("end_profiling",
           [](const LanguageModel& model) { return model.EndProfiling().native(); });
}

}  // namespace tenon::python
