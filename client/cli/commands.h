// The commands. Each throws to fail: `UsageError` for a wrong call, anything else for a failed job.
#pragma once

#include <stop_token>
#include <string>
#include <vector>

#include "kiln/credentials.h"

namespace kiln::cli {

// The command line, as typed.
struct Options {
  std::string server;
  bool local = false;
  Credentials credentials;
  std::string device;
  std::string workspace;
  std::string timeout;

  std::string file;
  std::string entry;
  std::vector<std::string> generics;

  // For `run`. The first word is the entry if it has no `=`.
  std::vector<std::string> words;
  std::string out;
  std::vector<std::string> saves;
  bool timings = false;

  // For `compile`.
  std::string emit;
  std::string output;

  // For `check`.
  std::vector<std::string> files;
  bool library = false;

  // Requested by Ctrl-C.
  std::stop_token stop;
};

void Run(const Options& options);
void Check(const Options& options);
void Compile(const Options& options);
void Devices(const Options& options);

}  // namespace kiln::cli
