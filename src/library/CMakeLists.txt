find_library(FARMHASH_LIBRARY NAMES libfarmhash.a farmhash REQUIRED)
tilewright_layer(library HOT USES tw_base tw_io ${FARMHASH_LIBRARY})
