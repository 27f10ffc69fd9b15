# The language
kiln_test(lang_test SOURCES lang/parser_test.cc lang/validate_test.cc LINK kiln_lang)
kiln_test(math_test SOURCES std/math_test.cc LINK kiln_frontend)

# The checker and the passes
kiln_test(check_test SOURCES check/check_test.cc check/golden_test.cc check/reuse_test.cc
  LINK kiln_codegen)

# The daemon
kiln_test(daemon_test SOURCES daemon_test.cc disk_cache_test.cc fair_queue_test.cc race_test.cc
  LINK kiln_runtime)

# The client
kiln_test(client_test SOURCES client_test.cc pipeline_test.cc LINK kiln::client)
add_dependencies(client_test kilnd)
kiln_test(transfer_test SOURCES transfer_test.cc LINK kiln::client)
add_dependencies(transfer_test kilnd)

# Kernels in C++
kiln_test(dsl_test
  SOURCES dsl/builtins_test.cc dsl/calls_test.cc dsl/errors_test.cc dsl/semantics_test.cc
  LINK kiln::client)
add_dependencies(dsl_test kilnd)
