kiln_library(kiln_lang PRECOMPILE proto
  SOURCES cursor.cc diagnostic.cc expression_parser.cc lexer.cc parser.cc printer.cc
          statement_parser.cc text.cc validate.cc
  LINK kiln_proto absl::status absl::str_format absl::strings)
set_target_properties(kiln_lang PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
