tilewright_layer(graph HOT USES tw_expr tw_library)
