#include "core/session/memory_trace.h"

#include <gmock/gmock.h>

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "core/session/memory_page.h"

namespace tenon::test {
namespace {

using nlohmann::json;
using testing::ElementsAre;
using testing::HasSubstr;
using enum MemoryMap::Kind;

// "c" overwrites "b" at step 2.
MemoryMap Example() {
  MemoryMap map = {.steps = {{"conv", "Conv"}, {"pool", "MaxPool"}, {"relu", "Relu"}}};
  map.buffers = {{"bias", "", kWeight, Location::kHost, 128, 16, 0, 2},
                 {"filter", "", kWeight, Location::kHost, 0, 100, 0, 2},
                 {"a", "", kArena, Location::kHost, 0, 192, 0, 1},
                 {"b", "", kArena, Location::kHost, 192, 64, 1, 2},
                 {"c", "", kArena, Location::kHost, 192, 64, 2, 2},
                 {"list", "", kDynamic, Location::kHost, 999, 10, 0, 1},
                 {"y", "", kOutput, Location::kHost, 999, 20, 1, 2},
                 {"d", "", kArena, Location::kDevice, 0, 256, 1, 1}};
  map.arena_bytes[Location::kHost] = 320;
  map.arena_bytes[Location::kDevice] = 256;
  return map;
}

std::vector<json> EventsOf(const MemoryMap& map, std::string_view process) {
  json pid;
  std::vector<json> events;
  for (const json& event : json::parse(MemoryTrace(map))) {
    if (event["name"] == "process_name" && event["args"]["name"] == process) pid = event["pid"];
    if (event["pid"] == pid) events.push_back(event);
  }
  return events;
}

// "STEP: NAME OFFSET+SIZE" for each tensor of a process.
std::vector<std::string> Blocks(const MemoryMap& map, std::string_view process) {
  std::vector<std::string> blocks;
  for (const json& event : EventsOf(map, process)) {
    if (event["ph"] != "X" || event["name"] == "Summary") continue;
    EXPECT_EQ(event["args"],
              json({{"name", event["name"]}, {"offset", event["ts"]}, {"size", event["dur"]}}));
    blocks.push_back(absl::StrCat(event["tid"].dump(), ": ", event["name"].get<std::string>(), " ",
                                  event["ts"].dump(), "+", event["dur"].dump()));
  }
  return blocks;
}

std::vector<json> ArgumentsOf(std::string_view name, const std::vector<json>& events) {
  std::vector<json> arguments;
  for (const json& event : events) {
    if (event["name"] == name) arguments.push_back(event["args"]);
  }
  return arguments;
}

TEST(MemoryTrace, ListsWeightsOnce) {
  EXPECT_THAT(Blocks(Example(), "host (initializers)"),
              ElementsAre("0: filter 0+100", "0: bias 128+16"));
}

TEST(MemoryTrace, ListsEachArenaAtEveryStep) {
  EXPECT_THAT(Blocks(Example(), "host (static activations)"),
              ElementsAre("0: a 0+192", "1: a 0+192", "1: b 192+64", "2: b 192+64", "2: c 192+64"));
  EXPECT_THAT(Blocks(Example(), "device (static activations)"), ElementsAre("1: d 0+256"));
}

TEST(MemoryTrace, StacksDynamicBuffersAndOutputs) {
  EXPECT_THAT(Blocks(Example(), "host (dynamic activations)"),
              ElementsAre("0: list 0+10", "1: list 0+10", "1: y 10+20", "2: y 0+20"));
}

TEST(MemoryTrace, LabelsOnlyWhatHoldsSomething) {
  EXPECT_EQ(ArgumentsOf("process_name", json::parse(MemoryTrace(Example()))).size(), 4);
  EXPECT_THAT(ArgumentsOf("thread_name", EventsOf(Example(), "device (static activations)")),
              ElementsAre(json({{"name", "pool (MaxPool)"}})));
  EXPECT_EQ(json::parse(MemoryTrace({})),
            json::parse(
                R"([{"ph": "M", "name": "format", "args": {"version": 1}, "pid": 0, "tid": 0}])"));
}

TEST(MemoryTrace, SummaryCountsSharedBytesOnce) {
  const auto summaries = ArgumentsOf("Summary", EventsOf(Example(), "host (static activations)"));
  ASSERT_EQ(summaries.size(), 3);
  EXPECT_EQ(summaries[2], json({{"total_bytes", 256},
                                {"used_bytes", 64},
                                {"free_bytes", 192},
                                {"used_percent", 25},
                                {"free_percent", 75},
                                {"bytes for pattern", 320}}));
}

TEST(MemoryTrace, TakesAnyNameAndAnOutputWithoutSteps) {
  const MemoryMap map = {.buffers = {{.name = "\"\n\xff", .kind = kOutput, .size = 4}}};
  EXPECT_THAT(Blocks(map, "host (dynamic activations)"), ElementsAre("0: \"\n\uFFFD 0+4"));
}

// The text from the start of the page's data to the next thing that HTML could take for markup.
std::string DataOf(const std::string& page) {
  const size_t start = page.find('>', page.find("application/json")) + 1;
  return page.substr(start, page.find('<', start) - start);
}

TEST(MemoryPage, KeepsEveryStringAsText) {
  const std::string hostile =
      "</script><!--<script>\"'\\&amp;\u2028{{data}}" + std::string(1, '\0');
  const std::string given = hostile + "\xff";
  const std::string shown = hostile + "\uFFFD";
  const MemoryMap map = {.steps = {{given, given}}, .buffers = {{given, given, kOutput}}};
  const std::string page = MemoryPage(map, given, std::vector{given});

  const json data = json::parse(DataOf(page));
  EXPECT_EQ(data["title"], shown);
  EXPECT_EQ(data["notes"], json::array({shown}));
  EXPECT_EQ(data["steps"][0], json::array({shown, shown}));
  EXPECT_EQ(data["buffers"][0][0], shown);
  EXPECT_EQ(data["buffers"][0][1], shown);

  const std::string empty = MemoryPage({}, "", {});
  EXPECT_EQ(page.size() - DataOf(page).size(), empty.size() - DataOf(empty).size());
}

TEST(MemoryPage, DescribesEachArena) {
  const std::string page = MemoryPage(Example(), "", {});
  EXPECT_THAT(page, HasSubstr("Content-Security-Policy"));
  EXPECT_EQ(json::parse(DataOf(page))["arenas"], json::parse(R"([
      {"location": "host", "size": 320, "live": [192, 256, 64]},
      {"location": "device", "size": 256, "live": [0, 256, 0]}])"));
}

}  // namespace
}  // namespace tenon::test
