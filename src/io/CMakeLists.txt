find_package(ZLIB REQUIRED)
find_package(nlohmann_json REQUIRED)
find_path(TOML_INCLUDE_DIR toml++/toml.h REQUIRED)
tilewright_layer(io USES tw_base ZLIB::ZLIB nlohmann_json::nlohmann_json)
target_include_directories(tw_io SYSTEM PRIVATE ${TOML_INCLUDE_DIR})
# toml++ is slow to optimise, and reads one small file.
set_source_files_properties(toml.cpp PROPERTIES COMPILE_OPTIONS -O0)
