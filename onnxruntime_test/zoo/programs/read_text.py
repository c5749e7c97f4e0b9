"""Draws some lines, and prints the text that RapidOCR reads, with its score and its corners."""

import json

import cv2
import numpy as np
from rapidocr import RapidOCR

LINES = ["Invoice 2048", "Planned in advance", "Total: 73.50"]

page = np.full((300, 640, 3), 255, np.uint8)
for number, line in enumerate(LINES, 1):
    cv2.putText(page, line, (30 * number, 80 * number), cv2.FONT_HERSHEY_SIMPLEX, 1.4, (0, 0, 0), 3)
result = RapidOCR()(page)
assert list(result.txts) == LINES, result.txts
found = zip(result.txts, result.scores, result.boxes, strict=True)
print(json.dumps({text: [score, *box.ravel().tolist()] for text, score, box in found}))
