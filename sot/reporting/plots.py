"""Line plots, which the `plot` macro of the HTML templates draws."""

from collections.abc import Iterator, Mapping, Sequence

from attrs import frozen


@frozen
class Plot:
    """Series of evenly spaced values, none negative."""

    title: str
    x_label: str
    x_step: float
    series: Mapping[str, Sequence[float]]
    min_top: float = 1
    """The vertical axis reaches at least this high."""

    @property
    def top(self) -> float:
        return max([self.min_top, *(max(values) for values in self.series.values() if values)])

    @property
    def intervals(self) -> int:
        return max([2, *map(len, self.series.values())]) - 1

    def lines(self, width: int, height: int) -> Iterator[tuple[str, str]]:
        """Each name and its SVG points. Where samples share a pixel, the extremes are kept."""
        x_scale, y_scale = width / self.intervals, height / self.top
        stride = max(1, self.intervals // width)
        for name, values in self.series.items():
            points = (
                f"{start * x_scale:.1f},{height - value * y_scale:.1f}"
                for start in range(0, len(values), stride)
                for value in _extremes(values[start : start + stride])
            )
            yield name, " ".join(points)


def _extremes(values: Sequence[float]) -> tuple[float, float]:
    return min(values), max(values)
