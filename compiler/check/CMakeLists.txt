kiln_library(kiln_check PRECOMPILE proto
  SOURCES array_builtins.cc builtins.cc call.cc candidates.cc check.cc construct.cc context.cc
          control.cc convert.cc cooperative.cc expression.cc generics.cc launch.cc ledger.cc
          library.cc names.cc operators.cc packs.cc partition.cc place.cc reuse.cc signature.cc
          statement.cc storage.cc table.cc unit.cc value.cc view.cc
  LINK kiln_analysis kiln_ir kiln_lang kiln_proto kiln_std)
kiln_embed(kiln_check compiler/std/prelude.kiln)
