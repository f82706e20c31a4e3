"""Small random programs, full of objects that log whatever is done to them."""

import random
import re
import textwrap

PRELUDE = """
import sys

def main(log):
    class Noisy:
        def __init__(self, n): self.n = n
        def __repr__(self): return f"Noisy({self.n!r})"
        def __add__(self, o): log("add", self, o); return Noisy(o) if self.n else NotImplemented
        def __radd__(self, o): log("radd", self, o); return self.n
        def __imul__(self, o): log("imul", self, o); return self
        def __lt__(self, o): log("lt", self, o); return Noisy(self.n)
        def __eq__(self, o): log("eq", self, o); return NotImplemented
        def __hash__(self): return 1
        def __bool__(self): log("bool", self); return bool(self.n)
        def __getitem__(self, i): log("item", self, i); return (1, 0)[i]
        def __call__(self, *args, **kwargs): log("call", args, kwargs); return self.n
        def __getattr__(self, name): log("getattr", name); raise AttributeError(name)
        def __enter__(self): log("enter", self); return self
        def __exit__(self, kind, error, tb): log("exit", error, sys.exception()); return self.n

    def pick(p, q=1, /, r=2, *rest, s=3, **more):
        log(p, q, r, rest, s, more, sys.exception())
        return p

    def drive(generator, actions):
        for action in actions:
            try:
                if action == "c": log(generator.close())
                elif action == "t": log(generator.throw(KeyError("thrown")))
                else: log(generator.send(None if action == "n" else 7))
            except Exception as error:
                log(error, error.__context__, error.__cause__)
        for _ in range(50):  # leave nothing for the collector to close
            try: generator.close(); break
            except Exception as error: log(error)

    a, b, c = 1, 2, Noisy(1)
"""
NAMES = "abc"
ERRORS = ["KeyError", "TypeError", "ZeroDivisionError", "StopIteration", "NameError", "Exception"]
ATOMS = ["0", "1", "2", "3", "-1", "2.5", "True", "Noisy(0)", "Noisy(2)", *NAMES * 3]
ODD_ATOMS = ["None", "'s'", "[1, 2]", "(0, 3)", "{'s': 1}"]
EXPRESSIONS = [
    "",
    "E + E",
    "E + E",
    "E * E",
    "E // E",
    "E - E",
    "E < E",
    "E < E <= E",
    "E == E",
    "E != E",
    "E and E",
    "E or E",
    "not E",
    "-E",
    "E if E else E",
    "E is None",
    "E in (E, E)",
    "E not in I",
    "[E, *I]",
    "(E, E)[E]",
    "I[:E]",
    "{'k': E, **{'s': E}}",
    "f'{V!r:>4}{V}'",
    "pick(E)",
    "pick(E, E, s=E)",
    "pick(*I, **{'r': E})",
    "pick(E, p=E)",
    "c(E, k=E)",
    "c.n",
    "(E).real",
    "(lambda x=E: (x, a))()",
    "[x + a for x in I if x]",
    "{x: b for x in I}",
    "list(x for x in I for y in I)",
    "sum(x for x in I)",
    "sorted(I, key=lambda x: -1)",
    "max(E, E)",
    "any(I)",
    "list(map(pick, I))",
    "sys.exception()",
    "",
][1:-1]
ITERABLES = ["(E, E)", "[E, E, E]", "range(2)", "Noisy(1)", "()", "'xy'"]
SIMPLE = [
    "",
    "V = E",
    "V = E",
    "V += E",
    "V *= E",
    "V, V = I",
    "V, *V = I",
    "log(E)",
    "log(E)",
    "log(V := pick(0))",
    "assert E, E",
    "del V",
    "raise X(E)",
    "raise X from X(E)",
    "raise",
    "return E",
    "",
][1:-1]
COMPOUND = [
    "if E:\nB",
    "if E:\nB\nelif E:\nB\nelse:\nB",
    "for V in I:\nL\nelse:\nB",
    "for _ in range(3):\nL",
    "n = 0\nwhile (n := n + 1) < 3 and pick(n):\nW",
    "try:\nB\nexcept X as e:\n    log(e, e.__context__)\nB",
    "try:\nB\nexcept (X, X):\nB\nexcept Exception:\nB\nelse:\nB\nfinally:\nB",
    "try:\nB\nfinally:\nB",
    "try:\n    raise ExceptionGroup('g', [X(1), X(2)])\nexcept* X as e:\nS\nexcept* X:\nS",
    "with Noisy(E) as V:\nB",
    "with Noisy(1), Noisy(0):\nB",
    "match E:\n case 0 | 1:\nB\n case [x, *_] if E:\nB\n case {'s': x}:\nB\n"
    " case Noisy(n=2) | str():\nB\n case _:\nB",
    "def f(x=E):\n    nonlocal a\nF\nlog(f())",
    "def g():\n    nonlocal b\n    yield\nG\ndrive(g(), 'nA')",
    "class K:\n    v = E\n    def m(self): return __class__.v, super().__init__()\nlog(K().m())",
]


class Writer:
    """Capital letters alone in a template stand for what `fill` and `block` put there."""

    def __init__(self, seed):
        self.random = random.Random(seed)

    def fill(self, template, depth):
        def part(found):
            choose = self.random.choice
            match found[0]:
                case "V":
                    return choose(NAMES)
                case "X":
                    return choose(ERRORS)
                case "I":
                    return self.fill(choose(ITERABLES), depth - 1)
                case "A":
                    return "".join(self.random.choices("nnstc", k=4))
            if depth <= 0 or self.random.random() < 0.4:
                return choose(ODD_ATOMS if self.random.random() < 0.1 else ATOMS)
            return f"({self.fill(choose(EXPRESSIONS), depth - 1)})"

        return re.sub(r"\b[EVXI]\b|(?<='n)A", part, template)

    def block(self, depth, extra):
        lines = [self.statement(depth, extra) for _ in range(self.random.randint(1, 3))]
        return textwrap.indent("\n".join(lines), "    ")

    def statement(self, depth, extra):
        if depth <= 0 or self.random.random() < 0.45:
            return self.fill(self.random.choice(SIMPLE + extra * 2), 2)
        yields = [line for line in extra if "yield" in line]
        inner = {
            "B": extra,
            "L": [*extra, "break", "continue"],
            "F": [],
            "G": ["V = yield E", "log((yield))", "V = yield from (x for x in I)", "yield from I"],
        }
        lines = []
        for line in self.random.choice(COMPOUND).split("\n"):
            if line in inner:
                lines.append(self.block(depth - 1, inner[line]))
            elif line == "W":  # no loop in it, which would reset `n`
                lines.append(self.block(0, [*yields, "break", "continue"]))
            elif line == "S":  # `except*` allows no jump out
                lines.append("    " + self.fill(self.random.choice(SIMPLE[:-1]), 1))
            else:
                lines.append(self.fill(line, 2))
        return "\n".join(lines)


def program(seed):
    """The source of a module that defines `main(log)`."""
    writer = Writer(seed)
    guarded = "    try:\n{}\n    except Exception as e:\n        log(described(e))\n"
    steps = [guarded.format(textwrap.indent(writer.block(3, []), "    ")) for _ in range(3)]
    return PRELUDE + "".join(steps) + writer.block(2, []) + "\n    return a, b, c\n"
