#include "core/session/memory_page.h"

#include <array>
#include <nlohmann/json.hpp>
#include <utility>

#include "absl/strings/str_replace.h"

namespace tenon {
namespace {

using nlohmann::json;

// The files of core/session/memory_page, joined by cmake/MemoryPage.cmake.
constexpr std::string_view kTemplate =
#include "memory_page.inc"
    ;

std::string_view KindName(MemoryMap::Kind kind) {
  constexpr std::array kNames = {"weight", "arena", "dynamic", "output"};
  return kNames.at(static_cast<size_t>(kind));
}

// What map.js reads. Steps and buffers are rows, since keys would double the size of the page.
json Describe(const MemoryMap& map) {
  json steps = json::array();
  for (const MemoryMap::Step& step : map.steps) {
    steps.push_back(json::array({step.name, step.op_type}));
  }
  json buffers = json::array();
  for (const MemoryMap::Buffer& buffer : map.buffers) {
    buffers.push_back(
        json::array({buffer.name, buffer.type, KindName(buffer.kind), LocationName(buffer.location),
                     buffer.offset, buffer.size, buffer.first, buffer.last}));
  }
  json arenas = json::array();
  for (const Location location : kLocations) {
    if (map.arena_bytes[location] == 0) continue;
    arenas.push_back({{"location", LocationName(location)},
                      {"size", map.arena_bytes[location]},
                      {"live", map.LiveBytes(location)}});
  }
  json regions = json::array();
  for (const auto& [first, last, size] : map.regions) {
    regions.push_back(
        {{"first", first}, {"last", last}, {"slices", size.slices()}, {"atOnce", size.at_once}});
  }
  return {{"steps", std::move(steps)},
          {"regions", std::move(regions)},
          {"buffers", std::move(buffers)},
          {"arenas", std::move(arenas)}};
}

}  // namespace

std::string MemoryPage(const MemoryMap& map, std::string_view title,
                       std::span<const std::string> notes) {
  json data = Describe(map);
  data["title"] = title;
  data["notes"] = notes;
  std::string text = data.dump(-1, ' ', /*ensure_ascii=*/true, json::error_handler_t::replace);
  // Inside a script element, all that HTML treats specially starts with "<".
  absl::StrReplaceAll({{"<", "\\u003c"}}, &text);
  return absl::StrReplaceAll(kTemplate, {{"{{data}}", text}});
}

}  // namespace tenon
