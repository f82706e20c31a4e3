import os
import subprocess
import sys
import textwrap

import pytest


class Project:
    def __init__(self, folder):
        self.folder = folder
        self.environment = {k: v for k, v in os.environ.items() if not k.startswith("SOT_")}

    def write(self, name, source):
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_text(textwrap.dedent(source).lstrip())

    def start(self, *words, **variables):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        environment = self.environment | variables
        return subprocess.Popen(
            [sys.executable, *words], cwd=self.folder, env=environment, text=True, **pipes
        )

    def python(self, *words, typed="", **variables):
        with self.start(*words, **variables) as process:
            try:
                out, err = process.communicate(typed, timeout=120)
            finally:
                process.kill()
        return subprocess.CompletedProcess(words, process.returncode, out, err)

    def run(self, *words, **settings):
        return self.python("-m", "sot", "run", *words, **settings)


@pytest.fixture
def project(tmp_path):
    made = Project(tmp_path)
    made.write(
        "model.py",
        """
        import numpy as np

        X = np.ones(3)

        def step(x, then=lambda: None):
            x = x[x > 0]
            then()
            return x

        def smooth(x):
            return x + 1
        """,
    )
    return made
