// GPT-2's byte-level byte-pair encoding.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

namespace gpt2 {

class Tokenizer {
 public:
  // Reads vocab.json and merges.txt.
  explicit Tokenizer(const std::filesystem::path& folder);

  // Throws unless `text` is UTF-8. All of it is text, even what spells the end token.
  std::vector<int32_t> Encode(std::string_view text) const;
  // The token's bytes, which may be part of a character. None for a token that has no text.
  std::string_view Decode(int32_t token) const;

 private:
  struct Merge {
    size_t rank;
    int32_t result;
  };

  void EncodeWord(std::string_view word, std::vector<int32_t>& tokens) const;

  std::unordered_map<int32_t, std::string> bytes_;
  std::vector<int32_t> token_of_byte_;
  std::map<std::pair<int32_t, int32_t>, Merge> merges_;
};

}  // namespace gpt2
