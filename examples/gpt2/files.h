// The files of a model's folder. Every error names the file.
#pragma once

#include <cerrno>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <system_error>

namespace gpt2 {

inline std::ifstream Open(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw std::system_error(errno, std::generic_category(), path.string());
  return file;
}

// What `extract` makes of the file's JSON.
template <typename Extract>
auto ReadJson(const std::filesystem::path& path, Extract extract) {
  std::ifstream file = Open(path);
  try {
    return extract(nlohmann::json::parse(file));
  } catch (const std::exception& error) {
    throw std::runtime_error(path.string() + ": " + error.what());
  }
}

}  // namespace gpt2
