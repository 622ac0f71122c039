"""Draws pictures of coloured shapes, and a metadata.csv with a caption for each.

python examples/draw_shapes.py FOLDER
"""

import random
import sys
from pathlib import Path

from PIL import Image, ImageDraw

folder = Path(sys.argv[1])
(folder / "images").mkdir(parents=True, exist_ok=True)
random.seed(0)
lines = ["file_name,text"]
for number in range(600):
    colour = random.choice(["red", "green", "blue", "yellow"])
    shape = random.choice(["circle", "square"])
    left, top, side = random.randrange(8), random.randrange(8), random.randrange(18, 24)
    picture = Image.new("RGB", (32, 32))
    pen = ImageDraw.Draw(picture)
    draw = pen.ellipse if shape == "circle" else pen.rectangle
    draw((left, top, left + side, top + side), fill=colour)
    picture.save(folder / f"images/{number}.png")
    lines.append(f"images/{number}.png,a {colour} {shape}")
(folder / "metadata.csv").write_text("\n".join(lines) + "\n")
