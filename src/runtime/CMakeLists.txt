find_package(Threads REQUIRED)
tilewright_layer(runtime HOT USES tw_plan tw_library tw_drivers Threads::Threads ${CMAKE_DL_LIBS})
