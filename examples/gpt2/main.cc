// Continues a text with GPT-2, and prints the tokens as the daemon makes them.
#include <kiln/kiln.h>

#include <CLI/CLI.hpp>
#include <exception>
#include <iostream>
#include <string>
#include <vector>

#include "model.h"
#include "tokenizer.h"

namespace gpt2 {
namespace {

struct Request {
  std::string folder;
  std::string text;
  Sampling sampling;
  bool ids = false;
  std::string server{kiln::kDefaultAddress};
};

void Complete(const Request& request) {
  const Model model(request.folder);
  const Tokenizer tokenizer(request.folder);
  std::vector<int32_t> prompt = tokenizer.Encode(request.text);
  const int64_t context = model.context();
  if (std::ssize(prompt) > context) {
    throw std::runtime_error("the prompt has " + std::to_string(prompt.size()) +
                             " tokens, but the model's context holds " + std::to_string(context));
  }
  const auto show = [&](int32_t token) {
    if (request.ids) {
      std::cout << token << ' ' << std::flush;
    } else {
      std::cout << tokenizer.Decode(token) << std::flush;
    }
  };
  if (request.sampling.tokens == 0) {
    for (const int32_t token : prompt) show(token);
    std::cout << '\n';
    return;
  }

  const kiln::Client gpu(request.server, {.workspace = model.WorkspaceName()});
  // In training, each text followed the end of another.
  kiln::Stream stream = model.Continue(
      gpu, prompt.empty() ? std::vector{model.end_token()} : prompt, request.sampling);
  for (const int32_t token : prompt) show(token);
  int64_t made = 0;
  for (const kiln::Snapshot& snapshot : stream) {
    const int32_t token = snapshot.array.values<int32_t>()[0];
    if (token == model.end_token()) {
      std::cout << '\n';
      return;
    }
    show(token);
    ++made;
  }
  std::cout << '\n';
  if (made < request.sampling.tokens) {
    std::cerr << "gpt2: stopped, as the model's context of " << context << " tokens is full\n";
  }
}

}  // namespace
}  // namespace gpt2

int main(int argc, char** argv) try {
  gpt2::Request request;
  CLI::App app("Continues a text with GPT-2.");
  app.add_option("folder", request.folder,
                 "has config.json, model.safetensors, vocab.json and merges.txt")
      ->required();
  app.add_option("prompt", request.text, "the text to continue")->required();
  app.option_defaults()->always_capture_default();
  app.add_option("-n,--tokens", request.sampling.tokens, "the most tokens to add")
      ->check(CLI::NonNegativeNumber.description(""));
  app.add_option("--temperature", request.sampling.temperature,
                 "above 0, tokens are drawn at random")
      ->check(CLI::NonNegativeNumber.description(""));
  app.add_option("--seed", request.sampling.seed, "for those draws");
  app.add_flag("--ids", request.ids, "print the tokens' numbers, and not their text");
  app.add_option("--server", request.server, "the daemon's address")->envname("KILN_SERVER");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  gpt2::Complete(request);
  return 0;
} catch (const std::exception& error) {
  std::cerr << "gpt2: " << error.what() << '\n';
  return 1;
}
