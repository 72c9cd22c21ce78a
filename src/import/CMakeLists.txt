find_library(ISAL_LIBRARY isal REQUIRED)
find_library(SNAPPY_LIBRARY snappy REQUIRED)
tilewright_layer(import USES tw_ops tw_custom tw_io ${ISAL_LIBRARY} ${SNAPPY_LIBRARY})
