#include "backends/reports.h"

#include <algorithm>
#include <cstring>
#include <variant>

namespace kiln::backend {
namespace {

// How many of `words` are whole records. Where one did not fit, the rest is still zero.
size_t WholeRecords(std::span<const uint64_t> words, std::span<const Command> batch) {
  size_t end = 0;
  while (end < words.size()) {
    const uint32_t tag = words[end] >> 32;
    const uint32_t site = static_cast<uint32_t>(words[end]) - 1;
    const auto* dispatch = tag < batch.size() ? std::get_if<Dispatch>(&batch[tag]) : nullptr;
    if (dispatch == nullptr) break;
    const auto& lengths = static_cast<const ReportingPipeline&>(*dispatch->pipeline).record_words();
    if (site >= lengths.size() || end + lengths[site] > words.size()) break;
    end += lengths[site];
  }
  return end;
}

}  // namespace

ReportingPipeline::ReportingPipeline(const codegen::Program& program) {
  for (const ir::Site& site : program.sites) record_words_.push_back(1 + site.dtypes.size());
}

void ReadReports(abi::Status* status, std::span<const Command> batch, Outcome& outcome) {
  if (const uint32_t site = status->fault_site; site != 0) {
    outcome.fault = {.command = status->fault_tag,
                     .site = site - 1,
                     .index = status->fault_index,
                     .extent = status->fault_extent};
  }
  const uint32_t words = status->print_words;
  if (words == 0) return;
  outcome.prints.resize(std::min(words, abi::kPrintWords));
  const size_t bytes = outcome.prints.size() * sizeof(uint64_t);
  std::memcpy(outcome.prints.data(), status->prints, bytes);
  std::memset(status->prints, 0, bytes);
  outcome.prints_dropped = words > abi::kPrintWords;
  if (outcome.prints_dropped) outcome.prints.resize(WholeRecords(outcome.prints, batch));
}

}  // namespace kiln::backend
