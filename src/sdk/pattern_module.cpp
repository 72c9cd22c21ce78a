// The one symbol of libtilewright_regex, which runtime_pattern.cpp opens.

#include "library/pattern.h"

extern "C" [[gnu::visibility("default")]] const auto tilewright_compile_pattern =
    &tw::library::compile_pattern;
