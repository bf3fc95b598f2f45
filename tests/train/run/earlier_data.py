"""The data and the command of the runs in earlier/. Features from files do not depend on the machine."""

import json

import numpy as np

COLOURS = ("red", "green", "blue", "yellow")


def features(index):
    return np.sin(np.arange(12, dtype=np.float32).reshape(3, 4) * (1 + index % 4)).round(2) + index / 64


def command(folder, run):
    (folder / "regions_att").mkdir(parents=True, exist_ok=True)
    rows = []
    for index in range(16):
        np.savez(folder / "regions_att" / f"{index}.npz", feat=features(index))
        text = f"The wall is {COLOURS[index % 4]}. A {COLOURS[index // 4]} stripe is on it."
        rows.append({"image_id": str(index), "text": text, "split": "train" if index < 12 else "validation"})
    (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    settings = [f"model.{part}_size=4" for part in ("hidden", "embedding", "attention")]
    settings += ["value_size=4", "pretrain.epochs=10", "pretrain.learning_rate=0.1", "rewards.batch_size=4"]
    arguments = ["--data", folder / "rows.jsonl", "--features", folder / "regions_att", "--output_dir", run]
    return [*map(str, arguments), "--recipe", "smoke", *(part for setting in settings for part in ("--set", setting))]
