kiln_library(kiln_lang PRECOMPILE proto
  SOURCES cursor.cc diagnostic.cc expression_parser.cc lexer.cc parser.cc printer.cc
          statement_parser.cc text.cc validate.cc
  LINK kiln_proto absl::status absl::str_format absl::strings)
