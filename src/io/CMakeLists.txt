find_package(ZLIB REQUIRED)
find_package(nlohmann_json REQUIRED)
find_path(TOML_INCLUDE_DIR toml++/toml.h REQUIRED)
find_path(RAPIDJSON_INCLUDE_DIR rapidjson/reader.h REQUIRED)
# Only the macros in ICU's headers are used, so nothing of it is linked.
find_path(ICU_INCLUDE_DIR unicode/utf8.h REQUIRED)
tilewright_layer(io USES tw_base ZLIB::ZLIB nlohmann_json::nlohmann_json)
target_include_directories(tw_io SYSTEM PRIVATE ${TOML_INCLUDE_DIR} ${RAPIDJSON_INCLUDE_DIR}
                           ${ICU_INCLUDE_DIR})
# toml++ is slow to optimise, and reads one small file.
set_source_files_properties(toml.cpp PROPERTIES COMPILE_OPTIONS -O0)
# The readers of tensor files are compiled together, so the runtime-only library can leave them out.
set_target_properties(tw_io PROPERTIES UNITY_BUILD_MODE GROUP)
get_target_property(sources tw_io SOURCES)
list(FILTER sources EXCLUDE REGEX toml.cpp)
set_source_files_properties(${sources} PROPERTIES UNITY_GROUP common)
set_source_files_properties(csv.cpp csv_records.cpp json.cpp npy.cpp zip.cpp
                            PROPERTIES UNITY_GROUP tensor_files)
