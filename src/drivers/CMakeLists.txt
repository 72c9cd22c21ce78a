# Vendor libraries are opened at run time, so none is linked and none of their headers is needed.
tilewright_layer(drivers USES tw_base ${CMAKE_DL_LIBS})
