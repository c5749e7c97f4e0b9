#include "core/session/memory_trace.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"

namespace tenon {
namespace {

using nlohmann::json;
using Kind = MemoryMap::Kind;

struct Process {
  Kind kind;
  std::string_view label;
};
constexpr std::array kProcesses = {Process{Kind::kWeight, "initializers"},
                                   Process{Kind::kArena, "static activations"},
                                   Process{Kind::kDynamic, "dynamic activations"}};

struct Block {
  const MemoryMap::Buffer* buffer;
  size_t offset;

  size_t end() const { return offset + buffer->size; }
};
using Row = std::vector<Block>;

// What is alive at each step, by offset. Weights never change, so they get one row.
std::vector<Row> RowsOf(const MemoryMap& map, Location location, Kind kind) {
  std::vector<Row> rows;
  for (const MemoryMap::Buffer& buffer : map.buffers) {
    const Kind shown_as = buffer.kind == Kind::kOutput ? Kind::kDynamic : buffer.kind;
    if (buffer.location != location || shown_as != kind) continue;
    const size_t first = kind == Kind::kWeight ? 0 : buffer.first;
    const size_t last = kind == Kind::kWeight ? 0 : buffer.last;
    if (rows.size() <= last) rows.resize(last + 1);
    for (size_t step = first; step <= last; ++step) {
      Row& row = rows[step];
      const size_t top = row.empty() ? 0 : row.back().end();
      row.push_back({&buffer, kind == Kind::kDynamic ? top : buffer.offset});
    }
  }
  // Viewers nest an event only in one that came before it, so the larger of two goes first.
  for (Row& row : rows) {
    std::ranges::stable_sort(row, [](const Block& a, const Block& b) {
      return a.offset != b.offset ? a.offset < b.offset : a.end() > b.end();
    });
  }
  return rows;
}

class TraceWriter {
 public:
  // Within a version, events and their fields are only ever added.
  TraceWriter() { Append(0, {{"ph", "M"}, {"name", "format"}, {"args", {{"version", 1}}}}); }

  void StartProcess(std::string_view name) {
    ++pid_;
    Label("process", 0, name, pid_);
  }

  void AddRow(size_t step, std::string_view name, const Row& row, size_t pattern_bytes) {
    Label("thread", step, name, step);
    size_t total = 0;
    size_t used = 0;  // Bytes that two blocks share count once.
    for (const Block& block : row) {
      const size_t end = std::max(total, block.end());
      used += end - std::max(total, block.offset);
      total = end;
    }
    const double used_percent = 100.0 * static_cast<double>(used) / static_cast<double>(total);
    Span(step, "Summary", 0, total,
         {{"total_bytes", total},
          {"used_bytes", used},
          {"free_bytes", total - used},
          {"used_percent", used_percent},
          {"free_percent", 100 - used_percent},
          {"bytes for pattern", pattern_bytes}});
    for (const auto& [buffer, offset] : row) {
      Span(step, buffer->name, offset, buffer->size,
           {{"name", buffer->name}, {"offset", offset}, {"size", buffer->size}});
    }
  }

  std::string Finish() const { return absl::StrCat("[", events_, "\n]\n"); }

 private:
  // Without an index, viewers sort by name, and step 10 comes before step 2.
  void Label(std::string_view scope, size_t tid, std::string_view name, size_t index) {
    Append(tid, {{"ph", "M"}, {"name", absl::StrCat(scope, "_name")}, {"args", {{"name", name}}}});
    Append(tid, {{"ph", "M"},
                 {"name", absl::StrCat(scope, "_sort_index")},
                 {"args", {{"sort_index", index}}}});
  }

  void Span(size_t tid, std::string_view name, size_t offset, size_t size, const json& arguments) {
    Append(tid, {{"ph", "X"}, {"name", name}, {"ts", offset}, {"dur", size}, {"args", arguments}});
  }

  void Append(size_t tid, json event) {
    event["pid"] = pid_;
    event["tid"] = tid;
    absl::StrAppend(&events_, events_.empty() ? "\n" : ",\n",
                    event.dump(-1, ' ', false, json::error_handler_t::replace));
  }

  std::string events_;
  size_t pid_ = 0;
};

std::string RowName(const MemoryMap& map, Kind kind, size_t step) {
  // An output may need no step at all.
  if (kind == Kind::kWeight || map.steps.empty()) return "every step";
  return absl::StrCat(map.steps[step].name, " (", map.steps[step].op_type, ")");
}

}  // namespace

std::string MemoryTrace(const MemoryMap& map) {
  TraceWriter writer;
  for (const Location location : kLocations) {
    for (const auto& [kind, label] : kProcesses) {
      const std::vector<Row> rows = RowsOf(map, location, kind);
      if (rows.empty()) continue;
      writer.StartProcess(absl::StrCat(LocationName(location), " (", label, ")"));
      const size_t pattern_bytes = kind == Kind::kArena ? map.arena_bytes[location] : 0;
      for (size_t step = 0; step < rows.size(); ++step) {
        if (rows[step].empty()) continue;
        writer.AddRow(step, RowName(map, kind, step), rows[step], pattern_bytes);
      }
    }
  }
  return writer.Finish();
}

}  // namespace tenon
