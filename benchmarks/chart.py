"""Bar charts as SVG."""

from collections.abc import Sequence

COLORS = ("#1f6feb", "#8c959f", "#bf8700", "#c9d1d9")
WIDTH, LABEL_WIDTH, LONGEST_BAR, BAR, GAP, TOP = 720, 150, 480, 12, 10, 56


def _text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{text}</text>'


def _box(x: float, y: float, width: float, color: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{max(width, 1):.0f}" height="{BAR - 1}" fill="{color}"/>'


def bar_chart(title: str, series: Sequence[str], groups: dict[str, list[tuple[float, str]]]) -> str:
    """Each group has a value and a label for each of the series. Its bars are scaled to its own largest."""
    shapes = [_text(10, 20, title, 'font-size="14" font-weight="bold"')]
    for index, name in enumerate(series):
        x = LABEL_WIDTH + index * LONGEST_BAR / len(series)
        shapes += [_box(x, 32, BAR, COLORS[index]), _text(x + BAR + 4, 42, name)]
    y = TOP
    for name, bars in groups.items():
        shapes.append(_text(LABEL_WIDTH - 8, y + len(bars) * BAR / 2 + 3, name, 'text-anchor="end"'))
        largest = max(value for value, _ in bars)
        for (value, label), color in zip(bars, COLORS, strict=False):
            length = LONGEST_BAR * value / largest
            shapes += [_box(LABEL_WIDTH, y, length, color), _text(LABEL_WIDTH + length + 5, y + BAR - 2, label)]
            y += BAR
        y += GAP
    frame = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y}" font-family="sans-serif" font-size="11">'
    )
    return "\n".join([frame, '<rect width="100%" height="100%" fill="white"/>', *shapes, "</svg>\n"])
