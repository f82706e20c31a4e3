"""Examples of what differs between releases and is no rule's example."""

from __future__ import annotations

import re

ABILITIES = {
    "captures_in_fullgraph": "def f(x):\n    return x * x.max().item()\n\n"
    'main = torch.compile(f, fullgraph=True, backend="eager")',
    "lists_integers": "def f(x):\n    return x * x.argmax(1).tolist()[0]",
    "names_breaks_in_generators": "def rows(x):\n    yield x * x.sum().tolist()\n\n"
    "def f(x):\n    return sum(rows(x))\n\n"
    "def main(x):\n    try:\n        f(x)\n    except Exception as error:\n"
    '        assert "SKIPPED INLINING" not in str(error)',
    "makes_parameters": "def f(x):\n    return x * nn.Parameter(torch.ones(4))",
    "stores_at_scalar_index": "def f(x):\n    x[x[0].argmax()] = x[1] * 2\n    return x",
    "delays_rnn_break": "model = nn.ModuleDict({'gru': nn.GRU(4, 4)})\n\n"
    "def f(x):\n    return x * 2, model.gru",
    "enters_given_managers": "class Scope:\n    def __enter__(self):\n        pass\n\n"
    "    def __exit__(self, *error):\n        pass\n\nscope = Scope()\n\n"
    "def f(x):\n    with scope:\n        return x * 2",
    "picks_by_key": "def f(x):\n    return max([x, x[:2]], key=len) * 2",
}
"""For each such field of `Release`, an example that is traced where the field is true."""

_SUBJECTS = {
    "ordered": "collections.OrderedDict(a=1, b=2)",
    "counter": 'collections.Counter("aab")',
    "window": "collections.deque([1, 2, 3])",
    "chained": 'collections.ChainMap({"a": 1})',
    "Point": 'collections.namedtuple("Point", "a b")',
    "point": 'collections.namedtuple("Point", "a b")(1, 2)',
    "Config": 'dataclasses.make_dataclass("Config", ["a"])',
    "config": 'dataclasses.make_dataclass("Config", ["a"])(1)',
    "pattern": 're.compile("a")',
    "rng": "random.Random(0)",
    "variable": 'contextvars.ContextVar("variable", default=1)',
    "event": "threading.Event()",
    "template": 'string.Template("$a")',
    "layer": "nn.Linear(4, 4)",
    "weight": "torch.ones(2, requires_grad=True)\nweight.grad = torch.ones(2)",
    "handle": "nn.Identity().register_forward_hook(print)",
    "dispatched": "functools.singledispatch(lambda a: a)\ndispatched(1)",
    "fresh": 're.purge() or "([0-9]+)"',
    "helper": "lambda a, b=1: a",
}

CALLS = [
    statement.strip()
    for statement in re.split(
        r"\n| \| ",
        """
        ascii("a") | bin(2) | bytearray(2) | bytes(2) | complex(1, 2) | dir(config) | globals()
        hash("a") | hex(2) | locals() | memoryview(b"a") | object() | oct(2) | vars(config)
        divmod(3, 2) | frozenset([1]) | slice(1) | format(1.5, ".1f") | id(config)
        (3).bit_length() | (3).bit_count() | (1.5).is_integer() | (1.5).as_integer_ratio()
        "a".encode() | "a".casefold() | "a".partition("a") | "a".removeprefix("a") | "a".zfill(2)
        "{a}".format_map({"a": 1}) | "a".translate({97: 98})
        [1].clear() | [1].copy() | [1].count(1) | [1].remove(1) | [1, 2].reverse() | [2, 1].sort()
        [1].index(1) | [1].insert(0, 1) | (1,).count(1) | (1,).index(1)
        range(3).index(1) | range(3).count(1) | slice(1).indices(3)
        {1: 2}.popitem() | {1: 2}.setdefault(3, 4) | {1: 2}.clear() | dict.fromkeys([1])
        {1}.discard(1) | {1}.remove(1) | {1}.pop() | {1}.copy() | {1}.clear() | {1}.update({2})
        {1}.issubset({1}) | {1}.issuperset({1}) | {1}.isdisjoint({2}) | {1}.intersection({1})
        {1}.symmetric_difference({2}) | {1}.symmetric_difference_update({2})
        {1}.difference_update({2}) | {1}.intersection_update({2})
        ordered.move_to_end("a") | ordered.popitem(last=False)
        collections.Counter("aab") | counter.most_common(1) | counter.update("a") | counter.total()
        counter.subtract("a") | [*counter.elements()]
        window.rotate(1) | window.reverse() | window.count(1) | window.index(1) | window.remove(1)
        window.insert(0, 1) | window.extendleft([1]) | window.copy() | window.clear()
        collections.ChainMap({"a": 1}) | chained.get("a")
        collections.UserDict(a=1) | collections.UserList([1]) | collections.namedtuple("P", "a")
        point._replace(a=2) | point._asdict() | Point._make([1, 2])
        [*itertools.permutations([1, 2])] | [*itertools.starmap(helper, [(1, 2)])]
        [*itertools.pairwise([1, 2])] | [*itertools.takewhile(helper, [1])]
        [*itertools.dropwhile(helper, [1])] | [*itertools.filterfalse(helper, [1])]
        [*itertools.compress([1], [1])] | [*itertools.zip_longest([1], [1, 2])]
        [*itertools.accumulate([1, 2])] | [*itertools.groupby([1, 1])] | itertools.tee([1])
        [*itertools.combinations_with_replacement([1, 2], 2)]
        functools.cmp_to_key(helper) | functools.lru_cache(helper) | functools.wraps(helper)
        functools.update_wrapper(lambda: 1, helper)
        operator.countOf([1], 1) | operator.indexOf([1], 1) | operator.concat([1], [2])
        operator.length_hint([1]) | operator.methodcaller("upper") | operator.call(helper, 1)
        heapq.heappush([1], 2) | heapq.heappop([1]) | heapq.heapify([2, 1]) | heapq.nlargest(1, [1])
        heapq.nsmallest(1, [1]) | heapq.heapreplace([1], 2) | heapq.heappushpop([1], 2)
        bisect.bisect_left([1], 1) | bisect.bisect_right([1], 1) | bisect.insort([1], 1)
        re.compile(fresh) | re.match(fresh, "a") | re.search(fresh, "a") | re.fullmatch(fresh, "a")
        re.findall(fresh, "a") | re.sub(fresh, "b", "a") | re.subn(fresh, "b", "a")
        re.split(fresh, "a") | re.escape("a") | [*re.finditer(fresh, "a")]
        pattern.match("a") | pattern.search("a")
        pattern.findall("a") | pattern.sub("b", "a") | pattern.split("bab")
        contextlib.ExitStack() | contextlib.suppress(KeyError) | contextlib.closing(config)
        dataclasses.fields(config) | dataclasses.replace(config, a=2) | dataclasses.asdict(config)
        dataclasses.astuple(config) | dataclasses.is_dataclass(config)
        types.SimpleNamespace(a=1) | types.MappingProxyType({}) | types.MethodType(helper, config)
        typing.get_type_hints(helper) | typing.get_origin(int) | typing.get_args(int)
        inspect.signature(helper) | inspect.isclass(config) | inspect.isfunction(helper)
        inspect.ismethod(helper) | inspect.getfullargspec(helper) | inspect.unwrap(helper)
        inspect.currentframe() | inspect.getattr_static(config, "a")
        weakref.ref(config) | weakref.proxy(config) | weakref.WeakKeyDictionary()
        variable.get() | variable.set(2) | event.is_set() | threading.get_ident()
        threading.current_thread() | template.substitute(a=1) | textwrap.dedent(" a")
        random.random() | rng.sample([1, 2], 1) | rng.shuffle([1, 2]) | rng.choice([1, 2])
        rng.gauss(0, 1) | rng.choices([1, 2]) | rng.getrandbits(2)
        os.getenv("HOME") | os.path.join("a", "b") | os.getpid()
        os.path.basename("a/b") | os.path.dirname("a/b") | os.path.splitext("a.b")
        sys.getsizeof(1) | sys.exc_info() | sys._getframe()
        sys.intern("a") | struct.pack("i", 1) | struct.unpack("b", b"a") | struct.calcsize("i")
        json.dumps([1]) | json.loads("1") | decimal.Decimal(1) | fractions.Fraction(1, 2)
        datetime.timedelta(1) | statistics.mean([1, 2]) | statistics.median([1, 2])
        statistics.fmean([1, 2]) | cmath.sqrt(2) | importlib.import_module("math")
        traceback.format_stack() | traceback.extract_stack() | time.time() | time.perf_counter()
        time.monotonic() | time.sleep(0) | logging.getLogger("a") | warnings.catch_warnings()
        x.storage_offset() | x.is_pinned() | x.is_shared() | x.is_signed() | x.is_conj()
        x.is_neg() | x.is_same_size(x) | x.is_set_to(x) | x.is_inference() | x.dense_dim()
        x.dim_order() | x.get_device() | x.element_size() | x.untyped_storage() | x.type()
        x.quantile(0.5) | x.nanquantile(0.5) | torch.quantile(x, 0.5) | torch.nanquantile(x, 0.5)
        torch.combinations(x[0]) | torch.cov(x) | torch.corrcoef(x) | torch.histc(x)
        torch.linalg.eig(x) | torch.linalg.matrix_rank(x) | torch.linalg.matrix_exp(x)
        torch.quantize_per_tensor(x, 0.1, 0, torch.qint8) | torch.nonzero_static(x, size=2)
        F.gaussian_nll_loss(x, x, x.exp()) | F.gumbel_softmax(x) | F.pdist(x)
        nn.init.trunc_normal_(x) | nn.init.orthogonal_(x) | nn.init.kaiming_uniform_(x)
        nn.init.xavier_uniform_(x) | nn.init.calculate_gain("relu") | nn.init.constant_(x, 1)
        nn.utils.rnn.pad_sequence([x, x]) | nn.utils.parameters_to_vector([x])
        nn.utils.clip_grad_norm_([weight], 1.0) | nn.utils.clip_grad_value_([weight], 1.0)
        weight.retain_grad() | handle.remove() | copy.deepcopy([1]) | dispatched(1)
        layer.to("cpu")
        layer.state_dict() | layer.zero_grad() | layer.get_parameter("bias")
        torch.get_device(x) | torch.is_conj(x) | torch.is_same_size(x, x) | torch.is_storage(x)
        torch.result_type(x, x) | torch.can_cast(x.dtype, x.dtype) | torch.typename(x)
        torch.promote_types(x.dtype, x.dtype) | torch.broadcast_shapes((1,), (2,))
        torch.get_default_device() | torch.get_num_threads() | torch.is_anomaly_enabled()
        torch.get_float32_matmul_precision() | torch.is_inference_mode_enabled()
        torch.are_deterministic_algorithms_enabled() | torch.get_autocast_dtype("cpu")
        torch.is_autocast_cache_enabled() | torch.amp.is_autocast_available("cpu")
        torch.cuda.is_available() | torch.cuda.device_count() | torch.cuda.is_initialized()
        torch.cuda.empty_cache()
        torch.accelerator.is_available() | torch.mps.is_available() | torch.xpu.is_available()
        torch.backends.cudnn.is_available()
        torch.backends.cuda.is_built() | torch.backends.cuda.flash_sdp_enabled()
        torch.initial_seed() | torch.jit.isinstance(x, torch.Tensor)
        """,
    )
    if statement.strip()
]
"""Calls whose arguments are so plain that only the callee decides. The outermost call counts."""


def around(statement: str) -> str:
    """An example that makes the call, on objects that were made before the graph began."""
    used = [name for name in _SUBJECTS if re.search(rf"(?<![.\w\"]){name}\b", statement)]
    setup = "".join(f"{name} = {_SUBJECTS[name]}\n" for name in used)
    return f"{setup}\ndef f(x):\n    {statement}\n    return x * 2"
