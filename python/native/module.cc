// tenon._native: the work of each request. What is done once for a session is written in Python.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <exception>
#include <vector>

#include "python/native/arrays.h"
#include "python/native/device.h"
#include "python/native/model.h"
#include "tenon/logging.h"
#include "tools/cli/command_line.h"

namespace tenon::python {
namespace {

// The name of a class in tenon._errors.
const char* ExceptionName(ErrorCode code) {
  switch (code) {
    case ErrorCode::kInvalidArgument:
      return "InvalidArgument";
    case ErrorCode::kNotFound:
      return "NoSuchFile";
    case ErrorCode::kInvalidModel:
      return "InvalidGraph";
    case ErrorCode::kNotImplemented:
      return "Unsupported";
    case ErrorCode::kOutOfMemory:
      return "OutOfMemory";
    case ErrorCode::kTimedOut:
      return "TimedOut";
    case ErrorCode::kCancelled:
      return "Cancelled";
    case ErrorCode::kUnavailable:
      return "EPFail";
    default:
      return "Fail";
  }
}

void Translate(const std::exception_ptr& exception, void* /*payload*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const MemoryLimitError& error) {
    const nb::object type = nb::module_::import_("tenon._errors").attr("MemoryLimitError");
    const nb::object raised = type(nb::steal(PyUnicode_FromFormat("%s", error.what())));
    raised.attr("needed_bytes") = error.needed_bytes;
    raised.attr("available_bytes") = error.available_bytes;
    raised.attr("largest_batch") = error.largest_batch;
    PyErr_SetObject(type.ptr(), raised.ptr());
  } catch (const Error& error) {
    const nb::object type = nb::module_::import_("tenon._errors").attr(ExceptionName(error.code()));
    // Unlike PyErr_SetString, this accepts names from a file that are not UTF-8.
    PyErr_Format(type.ptr(), "%s", error.what());
  }
}

int RunProgram(const std::vector<nb::bytes>& arguments) {
  std::vector<const char*> argv;
  argv.reserve(arguments.size());
  for (const nb::bytes& argument : arguments) argv.push_back(argument.c_str());
  return cli::Main(static_cast<int>(argv.size()), argv.data());
}

}  // namespace
}  // namespace tenon::python

NB_MODULE(_native, module) {
  using namespace tenon::python;  // NOLINT(google-build-using-namespace)

  // A daemon thread, for one, may rightly hold a session until the process ends.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(&Translate);
  ImportNumpy();

  module.attr("__version__") = TENON_VERSION;
  module.def("run_program", &RunProgram);
  module.def("has_cuda_provider", &HasCudaProvider);
  module.def("set_log_severity", [](int level) { tenon::SetLogSeverity(tenon::Severity{level}); });
  DefineValue(module);
  nb::class_<ModelHolder> session = DefineSession(module);
  DefineState(module, session);
  DefineMemory(module, session);
  DefineBinding(module);
  DefineGeneration(module);
}
