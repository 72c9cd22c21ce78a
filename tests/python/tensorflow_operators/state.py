"""Variables, tables, lists, checks, and the operators that pass their input on."""

import numpy as np
import tensorflow as tf

from .cases import call


def after(*nodes):
    return tf.control_dependencies(nodes)


def resource_variables(cases):
    rows, parts = np.int32([2, 0]), np.int32([[1], [3]])
    handle = call("VarHandleOp", tf.float32, [4, 2], shared_name="resource")
    last = call("AssignVariableOp", handle, cases.fed(4, 2))
    for operator, *inputs in [
        ("DisableCopyOnRead",),
        ("AssignAddVariableOp", cases.fed(4, 2)),
        ("AssignSubVariableOp", cases.fed(4, 2)),
        *((f"ResourceScatter{how}", rows, cases.fed(2, 2)) for how in ("Update", "Add", "Sub")),
        *((f"ResourceScatterNd{how}", parts, cases.fed(2, 2)) for how in ("Update", "Add", "Sub")),
    ]:
        with after(last):
            last = call(operator, handle, *inputs)
    with after(last):
        cases.ReadVariableOp(handle, tf.float32)
        cases.ResourceGather(handle, rows, tf.float32)
        cases.ResourceGatherNd(handle, parts, tf.float32)
        cases.VariableShape(handle)
        cases.VarIsInitializedOp(handle)


def reference_variables(cases):
    rows, parts = np.int32([2, 0]), np.int32([[1], [3]])
    for declaration in ("Variable", "VariableV2"):
        variable = call("Assign", call(declaration, [4, 2], tf.float32), cases.fed(4, 2))
        variable = call("AssignSub", call("AssignAdd", variable, cases.fed(4, 2)), cases.fed(4, 2))
        for how in ("Update", "Add", "Sub"):
            variable = call(f"Scatter{how}", variable, rows, cases.fed(2, 2))
            variable = call(f"ScatterNd{how}", variable, parts, cases.fed(2, 2))
        cases.Neg(call("RefIdentity", variable))
        cases.IsVariableInitialized(variable)


def tables(cases):
    keys, values, queries = np.int64([5, 9]), np.int64([50, 90]), cases.feed(np.int64([9, 1, 5]))
    for version in ("", "V2"):
        table = call(f"HashTable{version}", tf.int64, tf.int64, shared_name=f"table{version}")
        with after(call(f"InitializeTable{version}", table, keys, values)):
            cases.add(f"LookupTableFind{version}", table, queries, np.int64(-1))
            cases.add(f"LookupTableSize{version}", table)


def lists(cases):
    rows, shape, order = cases.fed(3, 2), np.int32([2]), np.int32([2, 0, 1])
    full = call("TensorListFromTensor", rows, shape)
    blank = call("TensorListReserve", shape, 3, tf.float32)
    shorter, last = call("TensorListPopBack", full, shape, tf.float32)
    cases.check(last)
    for made in [
        shorter,
        call("TensorListPushBack", call("EmptyTensorList", shape, -1, tf.float32), last),
        call("TensorListResize", full, 2),
        call("TensorListScatter", rows, order, shape),
        call("TensorListScatterV2", rows, order, shape, 3),
        call("TensorListScatterIntoExistingList", blank, rows, order),
    ]:
        cases.TensorListStack(made, shape, tf.float32)
    cases.TensorListConcat(full, tf.float32, element_shape=[2])
    cases.TensorListConcatV2(full, shape, np.int64([]), tf.float32)

    handle, flow = call("TensorArrayV3", 3, tf.float32)
    flow = call("TensorArrayScatterV3", handle, order, rows, flow)
    joined = cases.TensorArrayConcatV3(handle, flow, tf.float32)
    with after(joined.value), after(call("TensorArrayCloseV3", handle)):
        cases.Identity(joined.lengths)


def passing_on(cases):
    x = cases.fed(None, 2)
    for operator in (
        "StopGradient",
        "PreventGradient",
        "Snapshot",
        "DeepCopy",
        "GuaranteeConst",
        "DebugGradientIdentity",
    ):
        cases.add(operator, x)
    cases.PlaceholderWithDefault(x, [None, 2])
    cases.EnsureShape(x, [None, 2])
    cases.IdentityN([x, -x])
    cases.CheckNumerics(x, "finite")
    cases.CheckNumericsV2(x, "finite")
    cases.Print(x, [x], first_n=0)
    effects = [
        call("NoOp"),
        call("ControlTrigger"),
        call("Assert", tf.reduce_max(x) < 9, [x]),
        call("PrintV2", call("StringFormat", [x]), output_stream="log(info)"),
        call("OptionalNone"),
        call("OptionalFromValue", [x]),
        call("FakeParam", tf.float32, [1]),
    ]
    with after(*effects):
        cases.Identity(x)


FAMILIES = [resource_variables, reference_variables, tables, lists, passing_on]
