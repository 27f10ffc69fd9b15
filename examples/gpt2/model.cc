#include "model.h"

#include <array>
#include <functional>
#include <iostream>
#include <string_view>
#include <tuple>

#include "files.h"
#include "gpt2.kiln.h"

namespace gpt2 {
namespace {

// In the order of the graph's parameters. A `*` stacks the tensors of all the layers.
// clang-format off
constexpr std::array kTensors = {
    "wte.weight",             "wpe.weight",
    "h.*.ln_1.weight",        "h.*.ln_1.bias",
    "h.*.attn.c_attn.weight", "h.*.attn.c_attn.bias",
    "h.*.attn.c_proj.weight", "h.*.attn.c_proj.bias",
    "h.*.ln_2.weight",        "h.*.ln_2.bias",
    "h.*.mlp.c_fc.weight",    "h.*.mlp.c_fc.bias",
    "h.*.mlp.c_proj.weight",  "h.*.mlp.c_proj.bias",
    "ln_f.weight",            "ln_f.bias"};
// clang-format on

// An array that is made after all the others, so a load that was cut short lacks it.
constexpr const char* kLoaded = "loaded";

std::string ResidentName(std::string tensor) {
  if (tensor.starts_with("h.*.")) tensor.erase(2, 2);
  return tensor;
}

bool IsLoaded(const kiln::Client& gpu) {
  try {
    gpu.Find(kLoaded);
    return true;
  } catch (const kiln::Error& error) {
    if (error.code() == kiln::Code::kNotFound) return false;
    throw;
  }
}

}  // namespace

Model::Model(const std::filesystem::path& folder)
    : config_(ReadConfig(folder / "config.json")),
      weights_path_(folder / "model.safetensors"),
      weights_(weights_path_) {}

Model::Config Model::ReadConfig(const std::filesystem::path& path) {
  return ReadJson(path, [](const nlohmann::json& json) {
    // A model that differs in one of these would run, and give nonsense.
    const nlohmann::json assumed = {{"model_type", "gpt2"},
                                    {"activation_function", "gelu_new"},
                                    {"tie_word_embeddings", true},
                                    {"scale_attn_weights", true},
                                    {"scale_attn_by_inverse_layer_idx", false}};
    for (const auto& [key, value] : assumed.items()) {
      if (json.value(key, value) == value) continue;
      throw std::runtime_error(key + " is " + json[key].dump() + ", but must be " + value.dump());
    }
    return Config{json.at("n_head"), json.at("layer_norm_epsilon"), json.at("eos_token_id")};
  });
}

std::string Model::WorkspaceName() const {
  std::ifstream file = Open(weights_path_);
  std::string piece(1 << 20, '\0');
  size_t digest = 0;
  while (file.read(piece.data(), std::ssize(piece)).gcount() > 0) {
    digest = digest * 1'000'003 +
             std::hash<std::string_view>()({piece.data(), static_cast<size_t>(file.gcount())});
  }
  return "gpt2-" + std::to_string(digest);
}

kiln::StoredArray Model::Tensor(const std::string& name) const {
  const std::string prefix = weights_.contains("transformer.wte.weight") ? "transformer." : "";
  return weights_[prefix + name].ConvertTo(kiln::Dtype::kF32);
}

kiln::Stream Model::Continue(const kiln::Client& gpu, const std::vector<int32_t>& prompt,
                             const Sampling& sampling) const {
  if (!IsLoaded(gpu)) {
    std::cerr << "gpt2: uploading the weights to the workspace " << gpu.workspace() << '\n';
    for (const std::string name : kTensors) {
      gpu.Upload(Tensor(name).Read(), {.name = ResidentName(name)});
    }
    gpu.Zeros<bool>({1}, {.name = kLoaded});
  }
  const auto start = [&](auto... names) {
    return Generate(gpu, gpu.Upload(prompt), sampling.tokens, sampling.temperature, sampling.seed,
                    config_.end_token, config_.heads, config_.epsilon,
                    kiln::Array<float>(gpu.Find(ResidentName(names)))...);
  };
  return std::apply(start, kTensors);
}

}  // namespace gpt2
