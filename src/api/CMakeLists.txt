tilewright_layer(api HOT USES tw_import tw_graph tw_io $<TARGET_NAME_IF_EXISTS:tw_compiler>)
