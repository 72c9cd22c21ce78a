tilewright_layer(runtime HOT USES tw_plan tw_library)
