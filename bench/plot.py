"""Draws lines of divergence against size as SVG, with both axes logarithmic."""

import math
from dataclasses import dataclass
from html import escape

LEFT, RIGHT, TOP, BOTTOM = 60, 540, 20, 360
COLOURS = ("#0072b2", "#009e73", "#d55e00", "#cc79a7", "#e69f00", "#56b4e9", "#777", "#000")

Point = tuple[float, float, float]  # Size, divergence and its standard error.


def scale(value: float, ticks: tuple[float, ...], start: int, end: int) -> float:
    share = math.log(max(value, ticks[0]) / ticks[0]) / math.log(ticks[-1] / ticks[0])
    return round(start + share * (end - start), 1)


def text(x: float, y: float, words: object, attributes: str) -> str:
    return f'<text x="{x}" y="{y}" {attributes}>{escape(str(words))}</text>'


@dataclass
class Plot:
    size_title: str
    sizes: tuple[float, ...]
    divergences: tuple[float, ...]

    def x(self, size: float) -> float:
        return scale(size, self.sizes, LEFT, RIGHT)

    def y(self, divergence: float) -> float:
        return scale(divergence, self.divergences, BOTTOM, TOP)

    def axes(self) -> list[str]:
        middle = 'text-anchor="middle"'
        turned = f'{middle} transform="rotate(-90)"'
        parts = [
            text((LEFT + RIGHT) / 2, BOTTOM + 38, self.size_title, middle),
            text(-(TOP + BOTTOM) / 2, 14, "kl, in nats a token", turned),
        ]
        for size in self.sizes:
            parts.append(f'<path d="M{self.x(size)} {TOP}V{BOTTOM}" stroke="#ddd"/>')
            parts.append(text(self.x(size), BOTTOM + 18, size, middle))
        for kl in self.divergences:
            parts.append(f'<path d="M{LEFT} {self.y(kl)}H{RIGHT}" stroke="#ddd"/>')
            parts.append(text(LEFT - 6, self.y(kl) + 4, kl, 'text-anchor="end"'))
        return parts

    def line(self, index: int, name: str, points: list[Point]) -> list[str]:
        colour = COLOURS[index % len(COLOURS)]
        path = " ".join(f"{self.x(size)},{self.y(kl)}" for size, kl, _ in sorted(points))
        parts = [
            f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>',
            text(RIGHT + 16, TOP + 12 + 20 * index, name, f'fill="{colour}"'),
        ]
        for size, kl, error in points:
            x, low, high = self.x(size), self.y(kl - error), self.y(kl + error)
            parts.append(f'<path d="M{x} {low}V{high}" stroke="{colour}"/>')
            parts.append(f'<circle cx="{x}" cy="{self.y(kl)}" r="3" fill="{colour}"/>')
        return parts

    def svg(self, lines: dict[str, list[Point]]) -> str:
        parts = ['<rect width="100%" height="100%" fill="#fff"/>', *self.axes()]
        for index, (name, points) in enumerate(lines.items()):
            parts += self.line(index, name, points)
        style = 'viewBox="0 0 720 410" font-family="sans-serif" font-size="13"'
        return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {style}>', *parts, "</svg>"])
