tilewright_layer(ops USES tw_graph)
