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
  std::string lease;
  std::string timeout;

  std::string file;
  std::string entry;
  std::vector<std::string> generics;

  // For `run`, the first is the entry if it has no `=`.
  std::vector<std::string> words;
  // A folder, and a file.
  std::string out;
  std::string output;

  // For `run`.
  std::vector<std::string> saves;
  bool profile = false;

  // For `put`, `get` and `rm`.
  bool stack = false;
  std::string dtype;
  bool accept_incomplete = false;
  bool all = false;

  // For `top`.
  std::string interval;
  bool once = false;

  // For `compile`.
  std::string emit;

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
void Health(const Options& options);
void Put(const Options& options);
void Get(const Options& options);
void List(const Options& options);
void Remove(const Options& options);
void Top(const Options& options);

}  // namespace kiln::cli
