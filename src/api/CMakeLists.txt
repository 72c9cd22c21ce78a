tilewright_layer(api HOT USES tw_import tw_graph tw_io tw_compiler)
