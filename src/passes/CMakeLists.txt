tilewright_layer(passes USES tw_graph)
