// Test cases in ONNX's standard layout. Functions here throw tenon::Error.
//
//   CASE/model.onnx
//   CASE/config.txt                      tolerances; optional
//   CASE/DATA_SET/input_N.pb, output_N.pb
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "core/graph/test_data.h"
#include "tenon/session.h"

namespace tenon {

struct TestCase {
  std::string name;  // That of the model's folder, without "test_".
  std::filesystem::path model;
  // The folders beside the model that hold .pb files, with "set_2" before "set_10".
  std::vector<std::filesystem::path> data_sets;
};

// The case that `model` belongs to.
TestCase TestCaseOf(const std::filesystem::path& model);

// One case for each .onnx or .ort file under `root`, in order, leaving out hidden files and
// folders. `root` may also be a model.
std::vector<TestCase> FindTestCases(const std::filesystem::path& root);

// A value takes the name inside its file or, without one, that of the session's Nth input or
// output. Optional inputs that hold nothing are left out; such outputs are not.
NamedValues ReadInputs(const std::filesystem::path& data_set, const InferenceSession& session);
NamedValues ReadOutputs(const std::filesystem::path& data_set, const InferenceSession& session);

// A file with an empty sequence does not give its element type, so `element` does.
OrtValue ToValue(const StoredValue& stored, DataType element);

// The name of the folder that holds `model`, even if the path does not spell it.
std::string FolderNameOf(const std::filesystem::path& model);

// What `folder` holds, but for hidden entries, with "set_2" before "set_10".
std::vector<std::filesystem::path> ListFolder(const std::filesystem::path& folder);

}  // namespace tenon
