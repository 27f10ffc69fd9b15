// A GPT-2 from a folder as Hugging Face keeps it, run by gpt2.kiln.
#pragma once

#include <kiln/kiln.h>

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace gpt2 {

struct Sampling {
  int64_t tokens = 100;
  // At 0, each token is the likeliest.
  float temperature = 0;
  uint64_t seed = 0;
};

class Model {
 public:
  // Reads config.json, and the index of model.safetensors.
  explicit Model(const std::filesystem::path& folder);

  int32_t end_token() const { return config_.end_token; }
  // The most tokens that it can look back on.
  int64_t context() const { return Tensor("wpe.weight").shape()[0]; }

  // A name made from the contents of the weights' file, so no other model has the same.
  std::string WorkspaceName() const;

  // Uploads the weights, unless the client's workspace has them. Each snapshot is one token.
  kiln::Stream Continue(const kiln::Client& gpu, const std::vector<int32_t>& prompt,
                        const Sampling& sampling) const;

 private:
  struct Config {
    int64_t heads;
    float epsilon;
    int32_t end_token;
  };

  static Config ReadConfig(const std::filesystem::path& path);
  kiln::StoredArray Tensor(const std::string& name) const;

  Config config_;
  std::filesystem::path weights_path_;
  kiln::ArrayFile weights_;
};

}  // namespace gpt2
