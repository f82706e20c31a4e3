"""Where would torch.compile break this NumPy function?"""

import numpy as np

import sot


@sot.trace
def normalize(x):
    x = x - x.mean()
    peak = np.abs(x).max()
    if peak > 1:
        x = x / peak
    return x[x > 0].sum()


normalize(np.arange(8.0))
print(sot.report(normalize))
