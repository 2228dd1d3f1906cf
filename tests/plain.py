"""Plain, slow versions of the equations, written from the papers. They share no code with the
package, and the benchmarks use them as baselines."""

import math

import numpy as np
import torch


def iou(a, b):
    shared = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
    union = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared
    return shared / union if union > 0 else 0.0


def ranked(scores):
    return sorted(range(len(scores)), key=lambda r: -scores[r])


def nms(boxes, scores, threshold):
    kept = []
    for r in ranked(scores):
        if all(iou(boxes[r], boxes[k]) <= threshold for k in kept):
            kept.append(r)
    return kept


def seeds(boxes, scores, kind):
    """One class's seeds."""
    if kind == "confident":
        return [r for r in nms(boxes, scores, 0.3) if scores[r] > 0.7] or ranked(scores)[:1]
    best = ranked(scores)[: max(int(0.15 * len(scores)), 1) if kind == "top-percent" else 1]
    return [r for i, r in enumerate(best) if all(iou(boxes[r], boxes[q]) < 0.2 for q in best[:i])]


def mine(boxes, scores, tags, background, kind):
    """WSOD², section 3.4: each proposal's label, and the score and box of its nearest seed."""
    found = [(r, c) for c in tags for r in seeds(boxes, [row[c] for row in scores], kind)]
    found.sort(key=lambda seed: -scores[seed[0]][seed[1]])
    labels, seed_scores, seed_boxes = [], [], []
    for box in boxes:
        r, c = max(found, key=lambda seed: iou(box, boxes[seed[0]]), default=(None, None))
        labels.append(c if found and iou(box, boxes[r]) > 0.5 else background)
        seed_scores.append(scores[r][c] if found else 1.0)
        seed_boxes.append(boxes[r] if found else box)
    return labels, seed_scores, seed_boxes


def wsddn_scores(class_logits, detection_logits):
    """Eq. 1."""
    by_class = class_logits.exp() / class_logits.exp().sum(1, keepdim=True)
    if class_logits.shape[1] == 1:
        by_class = 1 / (1 + (-class_logits).exp())
    return by_class * detection_logits.exp() / detection_logits.exp().sum(0, keepdim=True)


def image_loss(scores, tags):
    """Eq. 2."""
    return -sum(torch.log(p if c in tags else 1 - p) for c, p in enumerate(scores.sum(0)))


def spatial_regulariser(features, boxes, scores, tags):
    """WSDDN's, with the ten best boxes and the IoU of its released code."""
    total = features.sum() * 0
    for c in tags:
        top, *others = ranked(scores[:, c].tolist())[:10]
        for r in others:
            if iou(boxes[r], boxes[top]) > 0.6:
                total = (
                    total + 0.5 * scores[r, c].item() * ((features[r] - features[top]) ** 2).sum()
                )
    return total


def rectangle_mean(features, box):
    """Patch by patch. What lies outside the [H, W, D] map counts as zeros."""
    total = features[0, 0] * 0
    for y in range(features.shape[0]):
        for x in range(features.shape[1]):
            width = max(min(box[2], x + 1) - max(box[0], x), 0)
            height = max(min(box[3], y + 1) - max(box[1], y), 0)
            total = total + width * height * features[y, x]
    return total / ((box[2] - box[0]) * (box[3] - box[1]))


def centre_and_size(box):
    return (box[0] + box[2]) / 2, (box[1] + box[3]) / 2, box[2] - box[0], box[3] - box[1]


def offsets(box, target):
    (x, y, w, h), (tx, ty, tw, th) = centre_and_size(box), centre_and_size(target)
    return [10 * (tx - x) / w, 10 * (ty - y) / h, 5 * math.log(tw / w), 5 * math.log(th / h)]


def moved(box, t):
    x, y, w, h = centre_and_size(box)
    x, y, w, h = (
        x + t[0] / 10 * w,
        y + t[1] / 10 * h,
        w * math.exp(t[2] / 5),
        h * math.exp(t[3] / 5),
    )
    return [x - w / 2, y - h / 2, x + w / 2, y + h / 2]


def smooth_l1(deltas, targets):
    gaps = [abs(d - t) for d, t in zip(deltas, targets, strict=True)]
    return sum(0.5 * gap**2 if gap < 1 else gap - 0.5 for gap in gaps)


def wsod2_losses(outputs, boxes, tags, *, seeds, top_down, alpha=0.0, evidence=None):
    """Eq. 2 to 9 for one image. Without "deltas" in `outputs`, this is OICR."""
    classes = outputs["classify"].shape[1]
    scores = wsddn_scores(outputs["classify"], outputs["detect"])
    losses = {"loss_image": image_loss(scores, tags)}
    previous = scores.tolist()
    scaled = (scores / scores.max(0).values).tolist()
    confidences = [[*row, 1 - max((row[c] for c in tags), default=0)] for row in scaled]
    bottom_up = [0.0] * len(boxes)
    if evidence:
        deltas = outputs["deltas"].tolist()
        bottom_up = [evidence(moved(box, t)) for box, t in zip(boxes, deltas, strict=True)]
    for k in (1, 2, 3):
        labels, td, seed_boxes = mine(boxes, previous, tags, classes, seeds)
        if top_down == "own":
            td = [confidences[r][label] for r, label in enumerate(labels)]
        weights = [alpha * bu + (1 - alpha) * t for bu, t in zip(bottom_up, td, strict=True)]
        p = outputs[f"refine{k}"].softmax(1)
        terms = [-weights[r] * p[r, label].log() for r, label in enumerate(labels)]
        losses[f"loss_refine{k}"] = sum(terms) / len(boxes)
        previous = confidences = p.tolist()
    if "deltas" in outputs:
        positives = [r for r, label in enumerate(labels) if label != classes]
        total = outputs["deltas"].sum() * 0
        for r in positives:
            near = [
                m for m in positives if labels[m] == labels[r] and iou(boxes[m], boxes[r]) > 0.5
            ]
            reference = boxes[max(near, key=lambda m: weights[m])]
            if top_down == "seed":
                reference = seed_boxes[r]
            total = total + weights[r] * smooth_l1(
                outputs["deltas"][r], offsets(boxes[r], reference)
            )
        losses["loss_box"] = 0.3 * total / max(len(positives), 1)
    return losses


def straddling(labels, boxes):
    """A histogram of each box's crop, as published code takes it."""
    labels = torch.as_tensor(labels.astype(np.int64))
    sizes = torch.bincount(labels.flatten())
    scores = []
    for x1, y1, x2, y2 in boxes:
        crop = labels[y1:y2, x1:x2].flatten()
        present = torch.unique(crop)
        inside = torch.bincount(crop, minlength=len(sizes))[present]
        straddled = torch.minimum(inside, sizes[present] - inside).sum().item()
        scores.append(1 - straddled / len(crop) if len(crop) else 0.0)
    return scores


def _mask(shape, box, factor=1.0):
    x, y, w, h = centre_and_size([int(v) for v in box])
    corners = x - w * factor / 2, y - h * factor / 2, x + w * factor / 2, y + h * factor / 2
    x1, y1, x2, y2 = (max(round(v), 0) for v in corners)
    mask = np.zeros(shape, bool)
    mask[y1:y2, x1:x2] = True
    return mask, x2 - x1, y2 - y1


def colour_contrast(bins, boxes):
    scores = []
    for box in boxes:
        inside = _mask(bins.shape, box)[0]
        ring = _mask(bins.shape, box, 2)[0] & ~inside
        if not inside.any() or not ring.any():
            scores.append(0.0)
            continue
        p, q = (np.bincount(bins[m], minlength=256) / m.sum() for m in (inside, ring))
        scores.append(sum((a - b) ** 2 / (a + b) for a, b in zip(p, q, strict=True) if a + b) / 2)
    return scores


def edge_density(edges, boxes):
    scores = []
    for box in boxes:
        inner, width, height = _mask(edges.shape, box, 0.5)
        ring = _mask(edges.shape, box)[0] & ~inner
        scores.append(edges[ring].sum() / max(2 * (width + height), 1))
    return scores


def saliency(maps, boxes):
    height, width = maps["size"]
    scores = []
    for box in boxes:
        total = 0.0
        for side in (16, 24, 32, 48, 64):
            sides = (width, height) * 2
            x1, y1, x2, y2 = (round(v * side / s) for v, s in zip(box, sides, strict=True))
            for channel in range(3):
                crop = maps[str(side)][y1:y2, x1:x2, channel]
                salient = crop[crop >= 0.2]
                total += salient.sum(dtype=float) * len(salient) / max(crop.size, 1)
        scores.append(total)
    return scores


CUES = {
    "straddling": lambda maps, boxes: straddling(maps["labels"], boxes),
    "colour-contrast": lambda maps, boxes: colour_contrast(maps["bins"], boxes),
    "edge-density": lambda maps, boxes: edge_density(maps["edges"], boxes),
    "saliency": saliency,
}


def meas(scores):
    """ZLDN, Eq. 4 to 6."""
    scores, total = sorted(map(float, scores), reverse=True), math.fsum(scores)
    if not total:
        return 0.0
    accumulated = [math.fsum(scores[: j + 1]) / total for j in range(len(scores))]
    firsts = [next(j for j, x in enumerate(accumulated) if x >= t / 10 - 1e-9) for t in range(11)]
    return sum(accumulated[j] / (j + 1) for j in firsts) / 11


def heat_map(boxes, scores, size):
    """ZLDN, Eq. 7."""
    heat = np.zeros(size)
    for (x1, y1, x2, y2), score in zip(np.rint(boxes).astype(int), scores, strict=True):
        heat[y1:y2, x1:x2] += score
    return heat / heat.max() if heat.max() else heat


def masked_cells(region, stride, shape):
    """ZLDN, Eq. 9, pixel by pixel."""
    x1, y1, x2, y2 = (round(v) for v in region)
    rows = {min(math.floor(v / stride + 0.5), shape[0] - 1) for v in range(y1, y2)}
    columns = {min(math.floor(u / stride + 0.5), shape[1] - 1) for u in range(x1, x2)}
    return {(row, column) for row in rows for column in columns}
