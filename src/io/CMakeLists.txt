find_package(ZLIB REQUIRED)
find_package(nlohmann_json REQUIRED)
tilewright_layer(io USES tw_base ZLIB::ZLIB nlohmann_json::nlohmann_json)
