#include "daemon/config_file.h"

#include <toml++/toml.h>

#include <algorithm>
#include <string_view>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/status.h"
#include "daemon/errors.h"
#include "daemon/units.h"

namespace kiln::daemon {
namespace {

// Keys may be spelled like flags.
std::string KeyName(const toml::key& key) { return absl::StrReplaceAll(key.str(), {{"-", "_"}}); }

// A string as it is, and a number or truth value as a flag would have it.
std::optional<std::string> ScalarText(const toml::node& node) {
  if (const auto* text = node.as_string()) return text->get();
  if (const auto* whole = node.as_integer()) return absl::StrCat(whole->get());
  if (const auto* real = node.as_floating_point()) return absl::StrFormat("%.17g", real->get());
  if (const auto* truth = node.as_boolean()) return truth->get() ? "true" : "false";
  return std::nullopt;
}

// One string stands for a list of one.
std::vector<const toml::node*> ItemsOf(const toml::node& node) {
  if (!node.is_array()) return {&node};
  std::vector<const toml::node*> items;
  for (const toml::node& item : *node.as_array()) items.push_back(&item);
  return items;
}

std::optional<int64_t> ReadAmount(const std::string& text, Unit unit) {
  if (text == "unlimited") return kUnlimited;
  if (unit == Unit::kBytes) return ReadSize(text);
  if (unit == Unit::kMilliseconds) {
    const auto duration = ReadDuration(text);
    if (!duration) return std::nullopt;
    return std::chrono::ceil<std::chrono::milliseconds>(*duration).count();
  }
  int64_t count = 0;
  return absl::SimpleAtoi(text, &count) ? std::optional(count) : std::nullopt;
}

std::vector<std::string_view> WithSettings(std::vector<std::string_view> keys) {
  keys.emplace_back("weight");
  for (const LimitInfo& quota : kQuotas) keys.push_back(quota.key);
  return keys;
}

class FileReader {
 public:
  explicit FileReader(std::filesystem::path path) : path_(std::move(path)) {}

  absl::StatusOr<ConfigFile> Read() {
    KILN_ASSIGN_OR_RETURN(const toml::table root, Parse());
    const toml::node* tenants = nullptr;
    KILN_ASSIGN_OR_RETURN(const Keys keys, KeysOf(root, "the file", {}));
    for (const auto& [key, node] : keys) {
      if (key == "tenants") {
        tenants = node;
      } else if (key == "tls") {
        KILN_RETURN_IF_ERROR(ReadTls(*node));
      } else if (key == "defaults") {
        KILN_ASSIGN_OR_RETURN(const Keys given, KeysOf(*node, "[defaults]", WithSettings({})));
        KILN_RETURN_IF_ERROR(ReadSettings(given, defaults_));
      } else if (key == "limits") {
        KILN_RETURN_IF_ERROR(ReadCaps(*node));
      } else if (key == "metrics_tokens") {
        KILN_ASSIGN_OR_RETURN(file_.access.metrics_tokens, ReadHashes(*node));
      } else {
        KILN_RETURN_IF_ERROR(ReadFlag(key, *node));
      }
    }
    if (tenants != nullptr) KILN_RETURN_IF_ERROR(ReadTenants(*tenants));
    if (!file_.access.required && keys.contains("defaults")) {
      file_.tenants.emplace(Caller().tenant, defaults_);
    }
    return std::move(file_);
  }

 private:
  using Keys = std::map<std::string, const toml::node*>;

  std::string Place(size_t line) const { return absl::StrCat(path_.string(), ":", line); }

  template <typename... Pieces>
  absl::Status WrongLine(size_t line, const Pieces&... pieces) const {
    return absl::InvalidArgumentError(absl::StrCat(Place(line), ": ", pieces...));
  }
  template <typename... Pieces>
  absl::Status Wrong(const toml::node& node, const Pieces&... pieces) const {
    return WrongLine(node.source().begin.line, pieces...);
  }

  absl::StatusOr<toml::table> Parse() const {
    KILN_ASSIGN_OR_RETURN(const std::string text, ReadTextFile(path_));
    size_t number = 0;
    for (const std::string_view line : absl::StrSplit(text, '\n')) {
      ++number;
      // This comes first, so that no later message can quote one.
      if (HoldsToken(line)) {
        return WrongLine(number, "this line holds a token; the file takes only its hash, which ",
                         "begins with sha256:");
      }
      // The parser recurses for each part of a dotted key.
      if (std::ranges::count(line, '.') > 1000) {
        return WrongLine(number, "this line has over 1,000 dots; split it");
      }
    }
    try {
      return toml::parse(text);
    } catch (const toml::parse_error& error) {
      const std::string_view said = error.description();
      const bool bare = std::ranges::any_of(
          std::array{"value type", "integer", "floating-point"},
          [&](const char* taken_for) { return absl::StrContains(said, taken_for); });
      return WrongLine(error.source().begin.line, said,
                       bare ? " (text, sizes and times go in double quotes)" : "");
    }
  }

  // Any key will do if `known` is empty.
  absl::StatusOr<Keys> KeysOf(const toml::node& node, std::string_view name,
                              const std::vector<std::string_view>& known) const {
    if (!node.is_table()) return Wrong(node, "expected a table, written ", name);
    Keys keys;
    for (const auto& [key, value] : *node.as_table()) {
      if (!known.empty() && std::ranges::find(known, KeyName(key)) == known.end()) {
        return Wrong(value, "unknown key ", Quote(key.str()), " in ", name, ", which takes ",
                     absl::StrJoin(known, ", "));
      }
      if (!keys.emplace(KeyName(key), &value).second) {
        return Wrong(value, Quote(key.str()), " is given twice");
      }
    }
    return keys;
  }

  // A relative path starts from the file's folder.
  absl::StatusOr<std::string> Resolve(const toml::node& node, const std::string& path) const {
    if (path.starts_with('~')) return Wrong(node, "~ is not expanded here; write the path out");
    if (path.empty() || absl::StrContains(path, '\0')) return Wrong(node, "expected a path");
    return (path_.parent_path() / path).string();
  }

  absl::Status ReadFlag(const std::string& key, const toml::node& node) {
    std::optional<std::string> value = ScalarText(node);
    if (node.is_table() || node.is_array_of_tables()) {
      return Wrong(node, "unknown table ", Quote(key),
                   "; there are [tls], [limits], [defaults] and [tenants.NAME]");
    }
    if (key == "devices" && node.is_homogeneous(toml::node_type::string)) {
      value = absl::StrJoin(ItemsOf(node), ",", [](std::string* text, const toml::node* item) {
        *text += *ScalarText(*item);
      });
    }
    if (!value) return Wrong(node, Quote(key), " takes one string, number, true or false");
    if (key == "cache_dir" && !value->empty()) {
      KILN_ASSIGN_OR_RETURN(value, Resolve(node, node.value_or("")));
    } else if (key == "listen" && value->starts_with("unix:")) {
      KILN_ASSIGN_OR_RETURN(value, Resolve(node, value->substr(5)));
      value->insert(0, "unix:");
    }
    file_.flags["--" + absl::StrReplaceAll(key, {{"_", "-"}})] = {*value,
                                                                  Place(node.source().begin.line)};
    return absl::OkStatus();
  }

  absl::Status ReadTls(const toml::node& table) {
    KILN_ASSIGN_OR_RETURN(const Keys keys,
                          KeysOf(table, "[tls]", {"certificate", "key", "client_ca"}));
    std::map<std::string, std::string> paths;
    for (const auto& [key, node] : keys) {
      KILN_ASSIGN_OR_RETURN(paths[key], Resolve(*node, node->value_or(std::string())));
    }
    if (!keys.contains("certificate") || !keys.contains("key")) {
      return Wrong(table, "[tls] needs both certificate and key");
    }
    absl::StatusOr<KeyPair> pair = ReadKeyPair(paths["certificate"], paths["key"]);
    if (!pair.ok()) return Wrong(table, pair.status().message());
    file_.access.tls = *std::move(pair);
    if (!keys.contains("client_ca")) return absl::OkStatus();
    absl::StatusOr<std::string> authorities = ReadAuthorities(paths["client_ca"]);
    if (!authorities.ok()) return Wrong(*keys.at("client_ca"), authorities.status().message());
    file_.access.client_authorities = *std::move(authorities);
    file_.access.required = true;
    return absl::OkStatus();
  }

  absl::StatusOr<int64_t> ReadLimit(const toml::node& node, const LimitInfo& info) const {
    const std::optional<int64_t> limit = ReadAmount(ScalarText(node).value_or(""), info.unit);
    if (limit > 0) return *limit;
    return Wrong(node, info.key, " takes ",
                 info.unit == Unit::kCount   ? "a whole number above zero"
                 : info.unit == Unit::kBytes ? R"(a size above zero, such as "512MiB")"
                                             : R"(a time above zero, such as "5s")",
                 R"(, or "unlimited")");
  }

  absl::Status ReadCaps(const toml::node& table) {
    std::vector<std::string_view> known(kCaps.size());
    std::ranges::transform(kCaps, known.begin(), &LimitInfo::key);
    KILN_ASSIGN_OR_RETURN(const Keys keys, KeysOf(table, "[limits]", known));
    for (size_t i = 0; i < kCaps.size(); ++i) {
      const auto given = keys.find(std::string(known[i]));
      if (given == keys.end()) continue;
      KILN_ASSIGN_OR_RETURN(file_.caps[i], ReadLimit(*given->second, kCaps[i]));
    }
    return absl::OkStatus();
  }

  absl::Status ReadSettings(const Keys& keys, TenantSettings& settings) const {
    if (const auto given = keys.find("weight"); given != keys.end()) {
      const std::string text = ScalarText(*given->second).value_or("");
      if (!absl::SimpleAtoi(text, &settings.weight) || settings.weight < 1 ||
          settings.weight > TenantSettings::kMaxWeight) {
        return Wrong(*given->second, "weight takes a whole number from 1 to ",
                     TenantSettings::kMaxWeight);
      }
    }
    for (size_t i = 0; i < kQuotas.size(); ++i) {
      const auto given = keys.find(std::string(kQuotas[i].key));
      if (given == keys.end()) continue;
      KILN_ASSIGN_OR_RETURN(settings.quotas[i], ReadLimit(*given->second, kQuotas[i]));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<TokenHash>> ReadHashes(const toml::node& list) {
    std::vector<TokenHash> hashes;
    for (const toml::node* const item : ItemsOf(list)) {
      const std::optional<TokenHash> hash = ParseHash(item->value_or(std::string()));
      if (!hash) {
        return Wrong(*item, "expected a token's hash, as `kiln token new` gives it: sha256: and ",
                     "64 hexadecimal digits");
      }
      if (*hash == HashToken("")) return Wrong(*item, "this is the hash of an empty token");
      const auto [first, added] = lines_of_hashes_.emplace(*hash, item->source().begin.line);
      if (!added) return Wrong(*item, "this hash is on line ", first->second, " too");
      hashes.push_back(*hash);
    }
    return hashes;
  }

  absl::Status ReadCertificateNames(const toml::node& list, const std::string& tenant) {
    if (file_.access.client_authorities.empty()) {
      return Wrong(list, "certificates needs client_ca in [tls]");
    }
    for (const toml::node* const item : ItemsOf(list)) {
      const std::string name = item->value_or(std::string());
      const auto begins = [&](const char* kind) { return absl::StartsWithIgnoreCase(name, kind); };
      if (name.empty() || name.ends_with(".pem") || name.ends_with(".crt") ||
          std::ranges::any_of(std::array{"CN=", "CN =", "/CN=", "DNS:", "URI:", "email:"},
                              begins)) {
        return Wrong(*item, "expected a certificate's common or alternative name, alone, such as ",
                     "\"worker.example.com\"");
      }
      const auto [first, added] = file_.access.certificates.emplace(name, tenant);
      if (!added) return Wrong(*item, Quote(name), " is listed for ", Quote(first->second), " too");
    }
    return absl::OkStatus();
  }

  absl::Status ReadTenant(const std::string& name, const toml::node& table) {
    if (!FollowsNameRule(name)) return Wrong(table, "a tenant's name is ", kNameRule);
    KILN_ASSIGN_OR_RETURN(const Keys keys,
                          KeysOf(table, absl::StrCat("[tenants.", name, "]"),
                                 WithSettings({"tokens", "certificates", "admin"})));
    Access& access = file_.access;
    for (const auto& [key, node] : keys) {
      if (key == "tokens") {
        KILN_ASSIGN_OR_RETURN(const std::vector<TokenHash> hashes, ReadHashes(*node));
        for (const TokenHash& hash : hashes) access.tokens.emplace(hash, name);
        access.required = true;
      } else if (key == "certificates") {
        KILN_RETURN_IF_ERROR(ReadCertificateNames(*node, name));
      } else if (key == "admin") {
        if (!node->is_boolean()) return Wrong(*node, "admin takes true or false, with no quotes");
        if (node->value_or(false)) access.admins.insert(name);
      }
    }
    return ReadSettings(keys, file_.tenants[name] = defaults_);
  }

  absl::Status ReadTenants(const toml::node& tenants) {
    if (!tenants.is_table()) return Wrong(tenants, "expected tables, written [tenants.NAME]");
    for (const auto& [name, table] : *tenants.as_table()) {
      KILN_RETURN_IF_ERROR(ReadTenant(std::string(name.str()), table));
    }
    return absl::OkStatus();
  }

  const std::filesystem::path path_;
  ConfigFile file_;
  TenantSettings defaults_;
  std::map<TokenHash, size_t> lines_of_hashes_;
};

}  // namespace

absl::StatusOr<ConfigFile> ReadConfigFile(const std::filesystem::path& path) {
  return FileReader(path).Read();
}

}  // namespace kiln::daemon
