#include "compiler/check/context.h"

#include "compiler/check/limits.h"
#include "compiler/lang/limits.h"
#include "compiler/lang/printer.h"

namespace kiln::check {

std::string Operand::Text() const {
  if (expression == 0 || !unit->IsShort(expression)) return "...";
  const std::string text = lang::PrintExpression(unit->module(), expression);
  return text.size() > 40 ? "..." : text;
}

std::string LibraryPlace::Text() const {
  if (unit == nullptr) return "";
  return absl::StrCat(unit->module().name(), ":", position->line(), ":", position->column());
}

ir::Builder& Context::b() const {
  writer->builder.set_position(position);
  return writer->builder;
}

void Context::Report(lang::Diagnostic::Severity severity, Position where, std::string message) {
  const bool error = severity == lang::Diagnostic::Severity::kError;
  if (error) ++errors;
  if (stopped) return;
  // A line that is inlined or unrolled many times has its fault told once.
  const std::string key = where.line == 0
                              ? message
                              : absl::StrCat(where.file, ":", where.line, ":", where.column, ":",
                                             where.length, ":", error);
  if (!session.reported.insert(key).second) return;
  if (session.diagnostics.size() >= lang::kMaxDiagnostics) {
    // Only an error may end the lowering.
    if (!error) return;
    stopped = true;
    message = absl::StrCat("there are more than ", lang::kMaxDiagnostics,
                           " problems; the rest are left out");
  } else {
    if (inside.unit != nullptr) {
      message = absl::StrCat("inside ", frame->owner, ", at ", inside.Text(), ": ", message);
    }
    if (frame != nullptr && (frame->unit == &session.unit || InLibrary()) &&
        !frame->generics.empty()) {
      absl::StrAppend(&message, " (with ", frame->generics, ")");
    }
  }
  session.diagnostics.push_back(
      {severity, where.line, where.column, where.length, std::move(message), where.file});
}

void Context::Stop(std::string message) {
  Report(lang::Diagnostic::Severity::kError, position, std::move(message));
  stopped = true;
}

bool Context::Spend(int64_t amount) {
  if (stopped) return false;
  if (launch != nullptr && launch->library) {
    session.library_work += amount;
    if (session.library_work > kMaxLibraryWork) {
      Stop(absl::StrCat("the library's kernels grow past ", kMaxLibraryWork, " operations in ",
                        plan.name,
                        ", as each combination of types, ranks and constant sizes has its own; "
                        "make sizes parameters, or split the graph"));
    }
    return !stopped;
  }
  work += amount;
  session.work += amount;
  if (work > kMaxEntryWork) {
    Stop(absl::StrCat(plan.name, " grows past ", kMaxEntryWork,
                      " operations when calls are inlined and loops unrolled; use a plain for loop "
                      "in place of repeated calls or `unroll for`"));
  } else if (session.work > kMaxModuleWork) {
    Stop(absl::StrCat("the module grows past ", kMaxModuleWork,
                      " operations when calls are inlined and loops unrolled; split it"));
  }
  return !stopped;
}

// The user cannot see the prelude or the library, so whatever happens there is put down to their
// call.
Position Context::Locate(const v1::Position& where) const {
  if (frame != nullptr && frame->unit != &session.unit) return frame->call_site;
  return {where.line(), where.column(), where.length(), where.file()};
}

uint64_t Context::Site(ir::Site site) {
  site.owner = frame->owner;
  site.inside = inside.Text();
  if (site.inside.empty() || launch == nullptr) site.position = position;
  size_t bytes = site.owner.size() + site.name.size();
  for (const std::string& piece : site.text) bytes += piece.size();
  Spend(static_cast<int64_t>(1 + bytes / 32));
  return b().AddSite(std::move(site));
}

void Context::Declare(std::string_view name, Value value, Binding::Role role) const {
  frame->names[name].push_back({std::move(value), role, writer});
  frame->declared.push_back(name);
}

const Binding* Context::Find(std::string_view name) const {
  const auto found = frame->names.find(name);
  return found == frame->names.end() || found->second.empty() ? nullptr : &found->second.back();
}

Reg Context::Apply(Op op, Regs operands) {
  Spend();
  return b().Apply(op, std::move(operands));
}

Reg Context::Product(const Regs& factors) {
  Reg product = Index(1);
  for (const Reg factor : factors) product = Apply(Op::kMul, {product, factor});
  return product;
}

std::optional<int64_t> Context::Known(Reg value) const {
  const std::optional<ir::Scalar> constant = b().AsConstant(value);
  return constant ? std::optional(constant->AsInt()) : std::nullopt;
}

void Context::Inside(absl::FunctionRef<void()> write, bool straight) {
  const Override depth(block_depth, block_depth + 1);
  const Override inner(block, ++blocks);
  const Override branch(region, straight ? region : block);
  if (block_depth > kMaxBlockDepth) {
    Stop(absl::StrCat("blocks nest more than ", kMaxBlockDepth,
                      " deep here once calls are inlined; flatten the code"));
  }
  write();
}

void Context::If(Reg condition, absl::FunctionRef<void()> then,
                 absl::FunctionRef<void()> otherwise) {
  if (const std::optional<int64_t> known = Known(condition)) {
    (*known != 0 ? then : otherwise)();
  } else {
    b().If(condition, [&] { Inside(then); }, [&] { Inside(otherwise); });
  }
}

NameScope::~NameScope() {
  for (; frame_.declared.size() > size_; frame_.declared.pop_back()) {
    frame_.names[frame_.declared.back()].pop_back();
  }
}

Visit::Visit(Context& c, const v1::Position& position)
    : c_(c), outer_(c.position), outer_inside_(c.inside) {
  c.position = c.Locate(position);
  if (c.InLibrary()) c.inside = {c.frame->unit, &position};
  if (c.trusting) c.trusted.insert(c.position);
  c.Spend();
  if (++c.nesting > kMaxNesting) {
    c.Stop(absl::StrCat("expressions and statements nest more than ", kMaxNesting,
                        " deep here once calls are inlined; name some parts with let"));
  }
}

Visit::~Visit() {
  --c_.nesting;
  c_.position = outer_;
  c_.inside = outer_inside_;
  c_.writer->builder.set_position(outer_);
}

}  // namespace kiln::check
