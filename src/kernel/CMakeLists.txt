tilewright_layer(kernel USES tw_graph)
