find_package(SQLite3 REQUIRED)
tilewright_layer(config USES tw_passes tw_custom tw_io SQLite::SQLite3)
set_source_files_properties(tuning_database.cpp PROPERTIES
                            COMPILE_DEFINITIONS TILEWRIGHT_VERSION="${PROJECT_VERSION}")
