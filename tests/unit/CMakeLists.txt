# The language
kiln_test(lang_test SOURCES lang/parser_test.cc lang/validate_test.cc LINK kiln_lang)

# The checker

# The core IR and the passes

# The daemon

# The client
