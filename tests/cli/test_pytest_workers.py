"""The pytest gate hears of the workers that a test starts, however they end."""

TESTS = """
    import multiprocessing, os, signal, pytest, sot
    from model import X, smooth, step

    def leaves(x):
        x.sum().item()
        os._exit(0)

    def is_killed(x):
        os.kill(os.getpid(), signal.SIGKILL)

    def nests(x):
        sot.trace(smooth)(x)
        is_killed(x)

    def work(function):
        if function:
            sot.trace(function)(X)

    @pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
    @pytest.mark.parametrize("function", [None, smooth, step, leaves, is_killed, nests])
    def test_process(no_graph_breaks, function, method):
        no_graph_breaks(smooth)(X)
        worker = multiprocessing.get_context(method).Process(target=work, args=[function])
        worker.start()
        worker.join()

    @pytest.mark.parametrize("function", [smooth, step])
    def test_pool(no_graph_breaks, function):
        with multiprocessing.get_context("fork").Pool(2) as pool:
            pool.map(work, [function] * 3)
"""


def test_a_worker_that_breaks_or_is_lost_fails_the_gate(project):
    project.write("test_model.py", TESTS)
    chosen = "not ((spawn or forkserver) and (None or leaves or nests))"
    done = project.python("-m", "pytest", "-q", "-rA", "-k", chosen, "test_model.py")
    verdicts = {"PASSED": set(), "FAILED": set()}
    for verdict, name, *_ in (line.split() for line in done.stdout.splitlines() if "::" in line):
        verdicts[verdict].add(name.partition("::test_")[2])
    methods = ("fork", "spawn", "forkserver")
    assert verdicts["PASSED"] == {
        *(f"process[smooth-{method}]" for method in methods),
        *("process[None-fork]", "pool[smooth]"),
    }
    assert verdicts["FAILED"] == {
        *(f"process[{name}-{method}]" for name in ("step", "is_killed") for method in methods),
        *("process[leaves-fork]", "process[nests-fork]", "pool[step]"),
    }
