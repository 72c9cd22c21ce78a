find_package(nlohmann_json REQUIRED)
tilewright_layer(profile USES tw_benchmark nlohmann_json::nlohmann_json)
# nlohmann is slow to optimise, and runs once.
set_source_files_properties(profile_json.cpp PROPERTIES COMPILE_OPTIONS -O0)

file(GLOB page_files CONFIGURE_DEPENDS page/*)
set(embed ${PROJECT_SOURCE_DIR}/cmake/embed_page.cmake)
add_custom_command(
  OUTPUT report_page.cpp
  COMMAND ${CMAKE_COMMAND} -DPAGE=${CMAKE_CURRENT_SOURCE_DIR}/page/report.html
          -DFUNCTION=report_page -DOUTPUT=report_page.cpp -P ${embed}
  DEPENDS ${page_files} ${embed})
target_sources(tw_profile PRIVATE report_page.cpp)
