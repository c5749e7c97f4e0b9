// The program `tenon`: its command line. Each subcommand has a file of its own.
#pragma once

namespace tenon::cli {

// Runs the program and returns its exit status. Errors go to stderr.
int Main(int argc, const char* const* argv);

}  // namespace tenon::cli
