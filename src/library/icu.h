#pragma once

#include <unicode/ucasemap.h>
#include <unicode/uchar.h>
#include <unicode/ucnv.h>
#include <unicode/uscript.h>

namespace tw::library {

/// The functions of ICU that need its tables. Nothing links ICU, whose data takes 30 MB: the
/// system's copy is opened when a model first asks for case, scripts or an encoding but UTF-8.
struct Icu {
  const UCaseMap* root_case_map = nullptr;  ///< For the rules that hold in no special language.
  decltype(&ucasemap_utf8ToLower) lower_text = nullptr;
  decltype(&ucasemap_utf8ToUpper) upper_text = nullptr;
  decltype(&u_tolower) lower_character = nullptr;
  decltype(&u_toupper) upper_character = nullptr;
  decltype(&uscript_getScript) script_of = nullptr;
  decltype(&ucnv_open) open_converter = nullptr;
  decltype(&ucnv_close) close_converter = nullptr;
  decltype(&ucnv_reset) reset_converter = nullptr;
  decltype(&ucnv_getNextUChar) next_character = nullptr;
  decltype(&ucnv_setToUCallBack) set_error_callback = nullptr;
  decltype(&UCNV_TO_U_CALLBACK_SUBSTITUTE) substitute = nullptr;
};

/// Throws UserError if the system has no ICU.
[[nodiscard]] const Icu& system_icu();

}  // namespace tw::library
