#include "tokenizer.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <memory>
#include <set>
#include <sstream>
#include <stdexcept>

#include "files.h"

namespace gpt2 {
namespace {

// No token spans two of these matches. PCRE2's own \s takes in a character that Unicode's does not.
constexpr std::string_view kWordPattern =
    R"('(?:[stmd]|re|ve|ll)| ?(?:\p{L}+|\p{N}+|[^\p{WSpace}\p{L}\p{N}]+))"
    R"(|\p{WSpace}+(?!\P{WSpace})|\p{WSpace}+)";

std::runtime_error PatternError(int code) {
  std::array<char, 256> message{};
  pcre2_get_error_message(code, reinterpret_cast<PCRE2_UCHAR*>(message.data()), message.size());
  return std::runtime_error(std::string("cannot split the text into words: ") + message.data());
}

std::vector<std::string_view> SplitWords(std::string_view text) {
  int error = 0;
  size_t place = 0;
  const std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)> pattern(
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(kWordPattern.data()), kWordPattern.size(),
                    PCRE2_UTF | PCRE2_ANCHORED, &error, &place, nullptr),
      pcre2_code_free);
  if (pattern == nullptr) throw PatternError(error);
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);

  std::vector<std::string_view> words;
  for (size_t start = 0; start < text.size(); start += words.back().size()) {
    // The first match checks the whole text.
    error = pcre2_match(pattern.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(),
                        start, start == 0 ? 0 : PCRE2_NO_UTF_CHECK, match.get(), nullptr);
    if (error < 0) throw PatternError(error);
    words.push_back(text.substr(start, pcre2_get_ovector_pointer(match.get())[1] - start));
  }
  return words;
}

// The files spell each byte as a visible character: itself in Latin-1, or else the next from
// U+0100.
std::vector<std::string> SpellBytes() {
  std::vector<std::string> spellings;
  char32_t spare = 0x100;
  for (char32_t byte = 0; byte < 256; ++byte) {
    const bool visible = (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
    const char32_t code = visible ? byte : spare++;
    spellings.push_back(code < 0x80 ? std::string{static_cast<char>(code)}
                                    : std::string{static_cast<char>(0xc0 + code / 64),
                                                  static_cast<char>(0x80 + code % 64)});
  }
  return spellings;
}

}  // namespace

Tokenizer::Tokenizer(const std::filesystem::path& folder) {
  using Vocabulary = std::unordered_map<std::string, int32_t>;
  const std::filesystem::path vocabulary_path = folder / "vocab.json";
  const Vocabulary vocabulary =
      ReadJson(vocabulary_path, [](const nlohmann::json& json) { return json.get<Vocabulary>(); });
  const auto token_of = [&](const std::string& spelling) {
    const auto found = vocabulary.find(spelling);
    if (found != vocabulary.end()) return found->second;
    throw std::runtime_error(vocabulary_path.string() + " lacks the token \"" + spelling + '"');
  };

  std::unordered_map<std::string, char> byte_of;
  for (const std::string& spelling : SpellBytes()) {
    byte_of[spelling] = static_cast<char>(token_of_byte_.size());
    token_of_byte_.push_back(token_of(spelling));
  }
  for (const auto& [spelling, token] : vocabulary) {
    std::string character;
    for (const char unit : spelling) {
      const auto found = byte_of.find(character += unit);
      if (found == byte_of.end()) continue;
      bytes_[token] += found->second;
      character.clear();
    }
  }

  std::ifstream file = Open(folder / "merges.txt");
  for (std::string line; std::getline(file, line);) {
    std::string left;
    std::string right;
    if (!(std::istringstream(line) >> left >> right) || left.ends_with("#version:")) continue;
    merges_.try_emplace({token_of(left), token_of(right)},
                        Merge{merges_.size(), token_of(left + right)});
  }
}

std::vector<int32_t> Tokenizer::Encode(std::string_view text) const {
  std::vector<int32_t> tokens;
  for (const std::string_view word : SplitWords(text)) EncodeWord(word, tokens);
  return tokens;
}

// Of the neighbours that can merge, those of the lowest rank go first, from the left.
void Tokenizer::EncodeWord(std::string_view word, std::vector<int32_t>& tokens) const {
  // Each token, by where it starts.
  std::map<size_t, int32_t> pieces;
  // Ranks and starts. A merge may have spoilt some.
  std::set<std::pair<size_t, size_t>> candidates;
  const auto merge_at = [&](auto left) -> const Merge* {
    if (left == pieces.end() || std::next(left) == pieces.end()) return nullptr;
    const auto found = merges_.find({left->second, std::next(left)->second});
    return found == merges_.end() ? nullptr : &found->second;
  };
  const auto consider = [&](auto left) {
    if (const Merge* merge = merge_at(left)) candidates.emplace(merge->rank, left->first);
  };

  for (size_t i = 0; i < word.size(); ++i) {
    pieces[i] = token_of_byte_[static_cast<unsigned char>(word[i])];
    if (i > 0) consider(pieces.find(i - 1));
  }
  while (!candidates.empty()) {
    const auto [rank, start] = candidates.extract(candidates.begin()).value();
    const auto left = pieces.find(start);
    const Merge* merge = merge_at(left);
    if (merge == nullptr || merge->rank != rank) continue;
    left->second = merge->result;
    pieces.erase(std::next(left));
    consider(left);
    if (left != pieces.begin()) consider(std::prev(left));
  }
  for (const auto& [start, token] : pieces) tokens.push_back(token);
}

std::string_view Tokenizer::Decode(int32_t token) const {
  const auto found = bytes_.find(token);
  return found == bytes_.end() ? std::string_view() : found->second;
}

}  // namespace gpt2
