"""Draw the one-thread table of docs/benchmarks.md as docs/speed.svg: python -m benchmarks.chart."""

import re
from math import ceil
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
COLOURS = {"single": "#2a78d6", "batch": "#e8863a"}
LEGEND = {"single": "one item", "batch": "a batch"}
LEFT, WIDTH, TOP, ROW, BAR = 116, 540, 54, 30, 11
GREY = "#7d8590"  # legible on a light page and on a dark one


def ratios(page: str) -> dict[str, dict[str, float]]:
    section = re.split(r"^## ", page.split("## One thread\n")[1], flags=re.MULTILINE)[0]
    found: dict[str, dict[str, float]] = {}
    for line in section.splitlines():
        cells = [cell.strip() for cell in line.strip("|").split("|")]
        if len(cells) > 5 and (sample := cells[1].split()[0]) in COLOURS:
            found.setdefault(cells[0], {})[sample] = float(cells[5])
    return found


def draw(models: dict[str, dict[str, float]]) -> str:
    most = ceil(max(ratio for cells in models.values() for ratio in cells.values()))
    unit, bottom = WIDTH / most, TOP + ROW * len(models)
    parts = [_text(0, 14, "Times faster than the better of ONNX Runtime and OpenVINO", size=14)]
    for i, (sample, colour) in enumerate(COLOURS.items()):
        x = LEFT + 90 * i
        parts += [_bar(x, 28, BAR, colour), _text(x + BAR + 5, 38, LEGEND[sample])]
    for tick in range(1, most + 1):
        line = f'd="M{LEFT + tick * unit:.0f} {TOP - 6}V{bottom}"'
        parts.append(f'<path {line} stroke="{GREY}" opacity="{0.9 if tick == 1 else 0.2}"/>')
        parts.append(_text(LEFT + tick * unit, bottom + 14, f"{tick}x", "middle"))
    for row, (model, cells) in enumerate(models.items()):
        parts.append(_text(LEFT - 8, TOP + ROW * row + BAR + 4, model, "end"))
        for i, (sample, ratio) in enumerate(cells.items()):
            y = TOP + ROW * row + i * (BAR + 1)
            parts.append(_bar(LEFT, y, ratio * unit, COLOURS[sample]))
            parts.append(_text(LEFT + ratio * unit + 4, y + BAR - 1, f"{ratio:.2f}", size=11))
    frame = f'width="{LEFT + WIDTH + 36}" height="{bottom + 20}"'
    style = f'font-family="sans-serif" fill="{GREY}"'
    return "\n".join(
        [f'<svg xmlns="http://www.w3.org/2000/svg" {frame} {style}>', *parts, "</svg>\n"]
    )


def _bar(x: float, y: float, length: float, colour: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{length:.1f}" height="{BAR}" fill="{colour}"/>'


def _text(x: float, y: float, text: str, anchor: str = "start", size: int = 12) -> str:
    return f'<text x="{x:.0f}" y="{y}" text-anchor="{anchor}" font-size="{size}">{text}</text>'


if __name__ == "__main__":
    (DOCS / "speed.svg").write_text(draw(ratios((DOCS / "benchmarks.md").read_text())))
