#include "compiler/emit/llvm/status.h"

#include <cstddef>
#include <string_view>

#include "absl/strings/substitute.h"
#include "compiler/emit/abi.h"

namespace kiln::codegen::llvm_ir {

using ir::DType;
using ir::Instruction;
using ir::Op;

namespace {

static_assert(offsetof(abi::Status, stop) == 0);

constexpr std::string_view kFaultFunction = R"(
define internal void @fault(ptr %status, i32 %tag, i32 %number, i64 %index, i64 %extent) cold noinline {
  %site = getelementptr i8, ptr %status, i64 $0
  %claim = cmpxchg ptr %site, i32 0, i32 %number monotonic monotonic
  %first = extractvalue {i32, i1} %claim, 1
  br i1 %first, label %record, label %done
record:
  %for_tag = getelementptr i8, ptr %status, i64 $1
  store i32 %tag, ptr %for_tag
  %for_index = getelementptr i8, ptr %status, i64 $2
  store i64 %index, ptr %for_index
  %for_extent = getelementptr i8, ptr %status, i64 $3
  store i64 %extent, ptr %for_extent
  store atomic i32 1, ptr %status monotonic, align 4
  br label %done
done:
  ret void
}
)";

// It gives the place for a record's values, or null if they do not fit. Once the words have run
// out it stops counting, so that the count cannot wrap.
constexpr std::string_view kPrintFunction = R"(
define internal ptr @begin_print(ptr %status, i32 %tag, i32 %number, i32 %values) noinline {
  %count = getelementptr i8, ptr %status, i64 $0
  %taken = load atomic i32, ptr %count monotonic, align 4
  %open = icmp ule i32 %taken, $2
  br i1 %open, label %claim, label %full
claim:
  %words = add i32 %values, 1
  %at = atomicrmw add ptr %count, i32 %words monotonic
  %end = add i32 %at, %words
  %fits = icmp ule i32 %end, $2
  br i1 %fits, label %record, label %full
record:
  %prints = getelementptr i8, ptr %status, i64 $1
  %head = getelementptr i64, ptr %prints, i32 %at
  store i32 %number, ptr %head
  %for_tag = getelementptr i32, ptr %head, i64 1
  store i32 %tag, ptr %for_tag
  %rest = getelementptr i64, ptr %head, i64 1
  ret ptr %rest
full:
  ret ptr null
}
)";

}  // namespace

// The flag stays in the core's cache until it is set, so a look costs one instruction. LLVM moves
// nothing past an atomic load, but other accesses may pass a volatile one.
Term MayGoOn(Frame& frame) {
  const Term stop = frame.text().Define(DType::kU32, kScalar, "load volatile i32, ptr %status");
  return frame.Apply(Op::kEqual, {stop, Integer(DType::kU32, 0)});
}

void WriteFault(Frame& frame, const Instruction& fault) {
  const auto operand = [&](int i) {
    return Cast(frame.text(), frame.InFirstRunningLane(fault.operands[i]), DType::kI64).Typed();
  };
  const std::string index = operand(0);
  const std::string extent = operand(1);
  frame.text().Do("call void @fault(ptr %status, i32 %tag, i32 ", fault.immediate + 1, ", ", index,
                  ", ", extent, ")");
}

void WritePrint(Frame& frame, const Instruction& print) {
  Text& text = frame.text();
  frame.ForEachLane([&](const Term& lane) {
    const std::string record = text.Name("call ptr @begin_print(ptr %status, i32 %tag, i32 ",
                                         print.immediate + 1, ", i32 ", print.operands.size(), ")");
    const Label done = text.NewLabel("printed");
    text.ProceedIf(text.Define(DType::kBool, kScalar, "icmp ne ptr ", record, ", null"), done);
    for (size_t i = 0; i < print.operands.size(); ++i) {
      const Term word = frame.InLane(print.operands[i], lane);
      text.Store(word, text.Offset(record, DType::kU64, Integer(DType::kIndex, i)));
    }
    text.Begin(done);
  });
}

std::string StatusFunctions(const ir::Kernel& kernel) {
  const auto uses = [&](Op op) {
    return analysis::Contains(kernel.body, [op](const Instruction& step) { return step.op == op; });
  };
  std::string text;
  if (uses(Op::kFault)) {
    absl::SubstituteAndAppend(&text, kFaultFunction, offsetof(abi::Status, fault_site),
                              offsetof(abi::Status, fault_tag), offsetof(abi::Status, fault_index),
                              offsetof(abi::Status, fault_extent));
  }
  if (uses(Op::kPrint)) {
    absl::SubstituteAndAppend(&text, kPrintFunction, offsetof(abi::Status, print_words),
                              offsetof(abi::Status, prints), abi::kPrintWords);
  }
  return text;
}

}  // namespace kiln::codegen::llvm_ir
