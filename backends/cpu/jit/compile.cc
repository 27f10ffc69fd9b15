#include <llvm/Analysis/TargetLibraryInfo.h>
#include <llvm/AsmParser/Parser.h>
#include <llvm/IR/DiagnosticInfo.h>
#include <llvm/IR/DiagnosticPrinter.h>
#include <llvm/IR/Instructions.h>
#include <llvm/IR/LLVMContext.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Support/SourceMgr.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/TargetParser/Host.h>
#include <llvm/TargetParser/SubtargetFeature.h>

#include <vector>

#include "backends/cpu/jit/guard.h"
#include "backends/cpu/jit/jit.h"
#include "common/status.h"

namespace kiln::backend::jit {
namespace {

// The code comes vectorised and unrolled, and needs only tidying.
constexpr const char* kPasses =
    "always-inline,function(sroa,early-cse,simplifycfg,instcombine<no-verify-fixpoint>,"
    "loop-mssa(loop-rotate,licm),early-cse<memssa>,instcombine<no-verify-fixpoint>,simplifycfg)";

// Optimising takes time and memory that grow with the square of a function's size. At twice
// this many instructions it may need a gigabyte.
constexpr unsigned kMostOptimized = 50'000;
// Instruction selection and scheduling do likewise with the length of a block.
constexpr uint64_t kLongBlock = 8'000;
constexpr int kPlainBlock = 200;

// What LLVM says while it compiles. With no one to listen, it exits on an error.
struct Remarks {
  static void Hear(const llvm::DiagnosticInfo* info, void* self) {
    auto& remarks = *static_cast<Remarks*>(self);
    if (const auto* frame = llvm::dyn_cast<llvm::DiagnosticInfoStackSize>(info)) {
      remarks.stack_bytes += frame->getStackSize();
    } else if (info->getSeverity() == llvm::DS_Error && remarks.error.empty()) {
      llvm::raw_string_ostream stream(remarks.error);
      llvm::DiagnosticPrinterRawOStream printer(stream);
      info->print(printer);
    }
  }

  uint64_t stack_bytes = 0;
  std::string error;
};

absl::StatusOr<std::unique_ptr<llvm::TargetMachine>> MakeMachine() {
  const llvm::Triple triple(llvm::sys::getProcessTriple());
  std::string error;
  const llvm::Target* target = llvm::TargetRegistry::lookupTarget(triple, error);
  if (target == nullptr) return Failure(error);
  llvm::SubtargetFeatures features;
  for (const auto& [name, present] : llvm::sys::getHostCPUFeatures()) {
    features.AddFeature(name, present);
  }
  return std::unique_ptr<llvm::TargetMachine>(
      target->createTargetMachine(triple, llvm::sys::getHostCPUName(), features.getString(), {},
                                  llvm::Reloc::PIC_, llvm::CodeModel::Small));
}

absl::StatusOr<std::unique_ptr<llvm::Module>> Parse(const std::string& text,
                                                    const llvm::TargetMachine& machine,
                                                    llvm::LLVMContext& context) {
  llvm::SMDiagnostic mistake;
  std::unique_ptr<llvm::Module> module =
      llvm::parseAssembly({text, "kernel"}, mistake, context, nullptr,
                          [&](llvm::StringRef /*triple*/, llvm::StringRef /*layout*/) {
                            return machine.createDataLayout().getStringRepresentation();
                          });
  if (module == nullptr) {
    return Failure(mistake.getMessage().str() + ", in: " + mistake.getLineContents().str());
  }
  module->setTargetTriple(machine.getTargetTriple());
  std::string error;
  if (llvm::raw_string_ostream stream(error); llvm::verifyModule(*module, &stream)) {
    return Failure(error);
  }
  for (llvm::Function& function : *module) {
    if (function.isDeclaration()) continue;
    function.setDoesNotThrow();
    // So every frame's size is reported.
    function.addFnAttr("warn-stack-size", "0");
  }
  return module;
}

absl::Status Optimize(llvm::Module& module, llvm::TargetMachine& machine,
                      const llvm::TargetLibraryInfoImpl& library) {
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager calls;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&machine);
  functions.registerPass([&] { return llvm::TargetLibraryAnalysis(library); });
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(calls);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, calls, modules);
  llvm::ModulePassManager passes;
  if (llvm::Error error = builder.parsePassPipeline(passes, kPasses)) {
    return Failure(std::move(error));
  }
  passes.run(module, modules);
  return absl::OkStatus();
}

bool HasLongBlocks(const llvm::Module& module) {
  uint64_t squares = 0;
  for (const llvm::Function& function : module) {
    for (const llvm::BasicBlock& block : function) squares += block.size() * block.size();
  }
  return squares > kLongBlock * kLongBlock;
}

// From the end, so that no instruction moves twice. An alloca is part of the frame, whose size is
// checked, only while it is in the first block.
void CutBlocks(llvm::Module& module) {
  std::vector<llvm::Instruction*> cuts;
  for (llvm::Function& function : module) {
    for (llvm::BasicBlock& block : function) {
      int length = 0;
      for (llvm::Instruction& instruction : llvm::reverse(block)) {
        if (llvm::isa<llvm::PHINode, llvm::AllocaInst>(instruction)) break;
        if (++length % kPlainBlock == 0) cuts.push_back(&instruction);
      }
    }
  }
  for (llvm::Instruction* cut : cuts) cut->getParent()->splitBasicBlock(cut);
}

absl::StatusOr<std::string> CompileUnguarded(const std::string& text, int64_t stack_bytes) {
  Remarks remarks;
  llvm::LLVMContext context;
  context.setDiagnosticHandlerCallBack(Remarks::Hear, &remarks, /*RespectFilters=*/true);
  KILN_ASSIGN_OR_RETURN(const std::unique_ptr<llvm::TargetMachine> machine, MakeMachine());
  KILN_ASSIGN_OR_RETURN(const std::unique_ptr<llvm::Module> module, Parse(text, *machine, context));
  // The passes must not bring in calls to the C library.
  llvm::TargetLibraryInfoImpl library(machine->getTargetTriple());
  library.disableAllFunctions();
  const bool huge = module->getInstructionCount() > kMostOptimized;
  if (!huge) KILN_RETURN_IF_ERROR(Optimize(*module, *machine, library));
  if (huge || HasLongBlocks(*module)) {
    CutBlocks(*module);
    machine->setOptLevel(llvm::CodeGenOptLevel::None);
  }

  llvm::SmallString<0> object;
  llvm::raw_svector_ostream stream(object);
  llvm::legacy::PassManager passes;
  passes.add(new llvm::TargetLibraryInfoWrapperPass(library));
  if (machine->addPassesToEmitFile(passes, stream, nullptr, llvm::CodeGenFileType::ObjectFile)) {
    return Failure("it cannot write object files for this processor");
  }
  passes.run(*module);
  if (!remarks.error.empty()) return Failure(remarks.error);
  if (remarks.stack_bytes > stack_bytes) {
    return absl::ResourceExhaustedError(
        "a kernel keeps too many values at once: they take " + std::to_string(remarks.stack_bytes) +
        " bytes of stack, and cpu allows " + std::to_string(stack_bytes));
  }
  return std::string(object);
}

}  // namespace

absl::StatusOr<std::string> Compile(const std::string& text, int64_t stack_bytes) {
  return Guarded([&] { return CompileUnguarded(text, stack_bytes); });
}

}  // namespace kiln::backend::jit
