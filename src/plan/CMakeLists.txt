tilewright_layer(plan HOT USES tw_expr)
