find_package(SQLite3 REQUIRED)
tilewright_layer(api HOT USES tw_import tw_graph tw_io tw_compiler tw_saved SQLite::SQLite3)
set_source_files_properties(tuning_database.cpp PROPERTIES
                            COMPILE_DEFINITIONS TILEWRIGHT_VERSION="${PROJECT_VERSION}")
