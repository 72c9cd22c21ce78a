"""ONNX's strings, encoders and sequences, and scikit-learn's text and kernel models.

Each model is loaded once, and answers several requests as ONNX Runtime does.
"""

import numpy as np
import onnx
import pytest
from skl2onnx import to_onnx
from skl2onnx.common.data_types import StringTensorType
from sklearn import ensemble, feature_extraction, gaussian_process, preprocessing, svm
from sklearn.feature_extraction import text
from sklearn.pipeline import make_pipeline

from onnx_models import assert_same, runtime_results

pytestmark = pytest.mark.filterwarnings("ignore")

RANDOM = np.random.default_rng(12)
X = RANDOM.standard_normal((90, 4), np.float32)
NUMBER = X[:, 0] * X[:, 1] + X[:, 2]
TWO, FOUR = np.array(["no", "yes"])[(NUMBER > 0) * 1], np.digitize(NUMBER, [-1, 0, 1]) * 3
CODES = RANDOM.integers(0, 5, (90, 2)) * [1, 10**9]
WORDS = np.array(["the", "Cat", "ÉTÉ", "été", "dog's", "a", "Straße", "42", "x,y", "AND"], object)
NAMES = RANDOM.choice(WORDS, (90, 2))
LINES = np.array([" ".join(RANDOM.choice(WORDS, n)) for n in RANDOM.integers(0, 9, 40)], object)
# ONNX Runtime's default is a locale that few machines have.
LOCALE = "C.UTF-8"


def parsed(graph, ml=4):
    opsets = f'"" : 21, "ai.onnx.ml" : {ml}, "com.microsoft" : 1'
    return onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{opsets}]>{graph}")


def assert_agrees(tilewright, model, *requests):
    session = tilewright.InferenceSession(model.SerializeToString())
    for request in requests:
        results = session.run(None, request)
        for got, expected in zip(results, runtime_results(model, request), strict=True):
            if isinstance(expected, list):
                assert_same(got, expected)
            else:
                assert_same([got], [expected])
    return session


def error_of(tilewright, model, request, complaint):
    session = tilewright.InferenceSession(model.SerializeToString())
    with pytest.raises(tilewright.Error, match=complaint):
        session.run(None, request)


def unknown_as(value):
    return preprocessing.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=value)


ESTIMATORS = {
    "binary svm": (svm.SVC(), X, TWO),
    "binary svm with probabilities": (svm.SVC(probability=True, random_state=0), X, TWO),
    "svm with probabilities": (svm.NuSVC(nu=0.2, probability=True, random_state=0), X, FOUR),
    "polynomial svm": (svm.SVC(kernel="poly", coef0=0.5), X, FOUR),
    "linear svm": (svm.SVC(kernel="linear", decision_function_shape="ovo"), X, FOUR),
    "sigmoid regression": (svm.SVR(kernel="sigmoid", gamma=0.1), X, NUMBER),
    "one class": (svm.OneClassSVM(nu=0.3), X, None),
    "isolation forest": (ensemble.IsolationForest(n_estimators=4, random_state=0), X, None),
    "ordinal strings": (unknown_as(-1), NAMES, None),
    "ordinal integers": (unknown_as(99), CODES, None),
    "ordinal floats": (unknown_as(np.nan), X.round(), None),
    "one-hot strings": (preprocessing.OneHotEncoder(handle_unknown="ignore"), NAMES, None),
    "target": (preprocessing.TargetEncoder(), NAMES, NUMBER),
}


@pytest.mark.parametrize("name", ESTIMATORS)
def test_an_estimator(tilewright, name):
    estimator, x, y = ESTIMATORS[name]
    estimator.fit(x[:12] if "ordinal" in name else x[:60], y if y is None else y[:60])
    options = {"zipmap": False} if hasattr(estimator, "classes_") and "svm" in name else None
    model = to_onnx(estimator, x[:1], options=options, target_opset={"": 18, "ai.onnx.ml": 3})
    session = assert_agrees(tilewright, model, {"X": x[60:]}, {"X": x[-1:]})
    assert all(len(result) == 0 for result in session.run(None, {"X": x[:0]}))


def test_distances(tilewright):
    x = X.astype(np.float64)
    process = gaussian_process.GaussianProcessRegressor(alpha=0.1).fit(x[:30], NUMBER[:30])
    model = to_onnx(process, x[:1], options={"optim": "cdist"})
    assert "CDist" in [node.op_type for node in model.graph.node]
    assert_agrees(tilewright, model, {"X": x})


@pytest.mark.parametrize("x, unknown", [(NAMES, "'bird'"), (CODES, "7")])
def test_an_unknown_category_is_named(tilewright, x, unknown):
    model = to_onnx(preprocessing.OneHotEncoder().fit(x), x[:1])
    assert_agrees(tilewright, model, {"X": x})
    bad = x[:4].copy()
    bad[2, 1] = unknown.strip("'")
    error_of(tilewright, model, {"X": bad}, f"in row 2, the category {unknown} is not known")


VECTORIZERS = {
    "words": (text.TfidfVectorizer(), {}),
    "n-grams": (text.TfidfVectorizer(ngram_range=(1, 3), sublinear_tf=True), {}),
    "pairs": (text.CountVectorizer(ngram_range=(2, 2), binary=True), {}),
    "separators": (text.CountVectorizer(lowercase=False), {"separators": [" ", "[,']"]}),
    "characters": (text.CountVectorizer(analyzer="char", ngram_range=(1, 2)), {}),
    "stop words": (text.CountVectorizer(stop_words=["the", "and"]), {}),
}


@pytest.mark.parametrize("name", VECTORIZERS)
def test_a_vectorizer(tilewright, name):
    vectorizer, options = VECTORIZERS[name]
    model = to_onnx(
        make_pipeline(vectorizer).fit(LINES[:25]),
        initial_types=[("X", StringTensorType([None, 1]))],
        options={id(vectorizer): {"locale": LOCALE, **options}},
    )
    lines = LINES[:, None]
    session = assert_agrees(tilewright, model, {"X": lines}, {"X": np.array([[""]], object)})
    if name != "stop words":
        assert len(session.run(None, {"X": lines[:0]})[0]) == 0


def test_a_feature_hasher(tilewright):
    hasher = feature_extraction.FeatureHasher(16, input_type="string").fit(NAMES)
    model = to_onnx(hasher, initial_types=[("X", StringTensorType([None, 2]))])
    assert_agrees(tilewright, model, {"X": NAMES})


TEXTS = [
    {"x": np.array(texts, object)}
    for texts in (
        ["  a b,,c ", "", "Ünï,cödé  THE", "1.5", "the", "İǅß"],
        ["the"],
        ["", " "],
    )
]
TOKENIZER = 'com.microsoft.Tokenizer<pad_value = "#", '
NORMALIZER = f'StringNormalizer<locale = "{LOCALE}", '
STRING_NODES = [
    'y, z = StringSplit<delimiter = ",">(x)',
    "y, z = StringSplit(x)",
    "y, z = StringSplit<maxsplit = 1>(x)",
    'y, z = StringSplit<delimiter = "  ", maxsplit = 0>(x)',
    "y = StringConcat(x, x)  z = Equal(x, y)",
    r'y = RegexFullMatch<pattern = "\\pL*|[0-9.]+">(x)  z = Cast<to = 8>(y)',
    f'y = {TOKENIZER} mark = 1, mincharnum = 1, separators = [""]>(x)'
    f'z = {TOKENIZER} mark = 0, mincharnum = 2, separators = [" +", ","]>(x)',
    f'y = {TOKENIZER} mark = 1, mincharnum = 2, tokenexp = "[a-z]|[a-zA-Z]+">(x)'
    f'z = {TOKENIZER} mark = 0, mincharnum = 1, tokenexp = "[a-z]*">(x)',
    f'y = {NORMALIZER} case_change_action = "UPPER", stopwords = ["The", "1.5"]>(x)'
    f'z = {NORMALIZER} case_change_action = "LOWER">(x)',
    f'y = {NORMALIZER} is_case_sensitive = 1, stopwords = ["the", "THE"]>(x)'
    'z = StringNormalizer<locale = "C", case_change_action = "LOWER">(x)',
    "y = com.microsoft.MurmurHash3<seed = 7>(x)  z = com.microsoft.MurmurHash3<positive = 0>(y)",
    'y = ai.onnx.ml.CategoryMapper<cats_strings = ["the", "", "the"], cats_int64s = [4, 5, 6]>(x)'
    'z = ai.onnx.ml.CategoryMapper<cats_strings = ["five"], cats_int64s = [5]>(y)',
]


@pytest.mark.parametrize("nodes", STRING_NODES)
def test_string_operators(tilewright, nodes):
    assert_agrees(tilewright, parsed(f"g (string[N] x) => (y, z) {{ {nodes} }}"), *TEXTS)


@pytest.mark.parametrize("ml", [2, 4])
def test_numbers_as_keys_and_as_text(tilewright, ml):
    graph = """g (float[N] x) => (a, b, c, d, e, f) {
        a = Cast<to = 8>(x)
        b = Cast<to = 11>(a)
        c = ai.onnx.ml.LabelEncoder<keys_floats = [0.0, 1.5, nan], values_int64s = [3, 4, 5]>(x)
        d = ai.onnx.ml.LabelEncoder<keys_int64s = [4, -1], values_strings = ["p", "q"]>(c)
        e = ai.onnx.ml.Imputer<imputed_value_int64s = [9], replaced_value_int64 = -1>(c)
        f = ai.onnx.ml.FeatureVectorizer<inputdimensions = [3, 9]>(x, x)
    }"""
    x = np.float32([-0.0, 1.5, np.nan, -np.inf, np.inf, 1e-7, 123456789.0])
    assert_agrees(tilewright, parsed(graph, ml), {"x": x}, {"x": x[:1]})


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
def test_skip_grams(tilewright, mode):
    graph = f"""g (int32[N, M] x) => (y) {{
        y = TfIdfVectorizer<mode = "{mode}", min_gram_length = 1, max_gram_length = 3,
            max_skip_count = 2, ngram_counts = [0, 2, 8], ngram_indexes = [6, 0, 1, 2, 4, 3, 5],
            pool_int64s = [1, 3, 1, 2, 2, 2, 3, 1, 1, 2, 3, 2, 1, 1],
            weights = [0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 3.5]>(x)
    }}"""
    random = np.random.default_rng(3)
    shapes = [(4, 30), (1, 2), (3, 0)]
    requests = [{"x": random.integers(0, 4, shape, np.int32)} for shape in shapes]
    assert_agrees(tilewright, parsed(graph), *requests)


def test_a_linear_svm_without_vectors(tilewright):
    graph = """g (float[N, 4] x) => (label, scores, y) {
        label, scores = ai.onnx.ml.SVMClassifier<classlabels_ints = [5, 6], rho = [-0.7],
            kernel_params = [0.0, 0.0, 0.0], post_transform = "LOGISTIC",
            coefficients = [1.0, -2.0, 0.5, 0.0, -1.0, 0.3, 0.2, 1.0]>(x)
        y = ai.onnx.ml.SVMRegressor<rho = [0.1], kernel_params = [0.0, 0.0, 0.0], one_class = 1,
            coefficients = [1.0, -2.0, 0.5, 0.0]>(x)
    }"""
    assert_agrees(tilewright, parsed(graph), {"x": X})


def loop(inputs, outputs, state, nodes, count="n", go='""'):
    return f"""{outputs} = Loop({count}, {go}, {inputs}) <body = b (int64 i, bool c, {state[0]})
        => (bool d, {state[1]}) {{ d = Identity(c)  {nodes} }}>"""


STATE = "seq(float[?, 4]) before", "seq(float[?, 4]) after"
PIECES = "pieces = SplitToSequence(x, sizes)  n = SequenceLength(pieces) "
JOINED = " y = ConcatFromSequence<axis = 0>(done)"
SEQUENCES = {
    "appended": PIECES
    + loop("pieces", "done", STATE, "p = SequenceAt(pieces, i)  after = SequenceInsert(before, p)")
    + JOINED,
    "read while it grows": PIECES
    + "first = SequenceConstruct(x)"
    + loop(
        "first",
        "done",
        STATE,
        """last = SequenceAt(before, i)  p = SequenceAt(pieces, i)  both = Concat<axis = 0>(last, p)
           after = SequenceInsert(before, both)""",
    )
    + JOINED,
    "reversed": PIECES
    + "none = SequenceEmpty()  zero = Constant<value_int = 0>()"
    + loop(
        "none", "done", STATE, "p = SequenceAt(pieces, i)  after = SequenceInsert(before, p, zero)"
    )
    + JOINED,
    "filtered": PIECES
    + "first = SequenceConstruct(x)"
    + loop(
        "first",
        "done",
        STATE,
        """p = SequenceAt(pieces, i)  total = ReduceSum<keepdims = 0>(p)
           zero = Constant<value_float = 0.0>()  keep = Greater(total, zero)
           after = If(keep) <
               then_branch = t () => (seq(float[?, 4]) more) { more = SequenceInsert(before, p) },
               else_branch = e () => (seq(float[?, 4]) same) { same = Identity(before) }>""",
    )
    + JOINED,
    "moved": PIECES
    + """item = SequenceAt(pieces, at)  rest = SequenceErase(pieces, at)  twice = Add(item, item)
         done = SequenceInsert(rest, twice)"""
    + JOINED,
    "listed": """t = Transpose(x)  three = SequenceConstruct(x, t, x)  y = SequenceAt(three, at)""",
    "mapped": PIECES
    + """done = SequenceMap(pieces, x) <body = m (float[?, 4] p, float[?, 4] whole)
             => (float[?, ?] r) { t = Transpose(p)  r = MatMul(whole, t) }>
         y = ConcatFromSequence<axis = -1>(done)""",
    "rows": """rows = SplitToSequence<keepdims = 0>(x)  rest = SequenceInsert(rows, row, at)
               y = ConcatFromSequence<axis = 1, new_axis = 1>(rest)""",
    "chunks": """two = Constant<value_int = 2>()  t = Transpose(x)
                 chunks = SplitToSequence<axis = 1>(t, two)  y = SequenceAt(chunks, at)""",
}


def sequence_model(name):
    inputs = "float[N, 4] x, int64[M] sizes, int64 at, float[4] row"
    return parsed(f"g ({inputs}) => (float[?, ?] y) {{ {SEQUENCES[name]} }}")


def sequence_request(sizes, at):
    return {"x": X[: sum(sizes)], "sizes": np.int64(sizes), "at": np.array(at), "row": X[-1]}


@pytest.mark.parametrize("name", SEQUENCES)
def test_sequences_that_requests_decide(tilewright, tmp_path, name):
    model = sequence_model(name)
    cases = [([2, 0, 5, 1], -2), ([3], 0), ([1] * 20, 2)]
    requests = [sequence_request(*case) for case in cases]
    # A compiled file has no compiler to fall back on for other sizes.
    onnx.save(model, tmp_path / "model.onnx")
    tilewright.compile(tmp_path / "model.onnx", tmp_path / "model.twm")
    compiled = tilewright.load(tmp_path / "model.twm")
    for request in requests:
        fed = {given.name: request[given.name] for given in compiled.inputs}
        assert_same(compiled.run(fed).values(), runtime_results(model, request))


@pytest.mark.parametrize(
    "name, change, complaint",
    [
        ("moved", {"at": np.array(2)}, r"index 2 .* range \[-2, 2\)"),
        ("listed", {"at": np.array(-4)}, r"index -4 .* range \[-3, 3\)"),
        ("appended", {"sizes": np.int64([1, 5])}, "row 1 runs from 1 to 6, among 3 values"),
        ("appended", {"sizes": np.int64([2, -1, 2])}, "row 1 runs from 2 to 1"),
        ("appended", {"x": X[:0], "sizes": np.int64([])}, "the sequence is empty"),
    ],
)
def test_a_bad_position_or_size_is_named(tilewright, name, change, complaint):
    error_of(tilewright, sequence_model(name), sequence_request([1, 2], 0) | change, complaint)
