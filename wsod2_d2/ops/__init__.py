"""Array operations that several parts share. Boxes are (x1, y1, x2, y2), with exclusive maxima."""
