"""Uses a Hub checkpoint as someone who has only torch, transformers and pillow. Prints the paragraphs as JSON."""

import json
import sys

# Python refuses to import a name that sys.modules maps to None.
NOT_INSTALLED = "dhpv accelerate datasets evaluate h5py matplotlib numba pandas peft pillow_heif pyarrow scipy"
sys.modules.update(dict.fromkeys(NOT_INSTALLED.split()))

from transformers import AutoModel, AutoModelForImageTextToText, AutoProcessor, pipeline  # noqa: E402

repo_id, photo, *copy_ids = sys.argv[1:]
options = {"trust_remote_code": True}
paragraphs = {}

processor = AutoProcessor.from_pretrained(repo_id, **options)
for auto_class in (AutoModel, AutoModelForImageTextToText):
    model = auto_class.from_pretrained(repo_id, **options)
    [paragraphs[auto_class.__name__]] = processor.batch_decode(model.generate(**processor(images=photo)))
for task, inputs in {"image-to-text": {}, "image-text-to-text": {"text": ""}}.items():
    paragraphs[task] = pipeline(task, model=repo_id, **options)(photo, **inputs)[0]["generated_text"]

for copy_id in copy_ids:
    model.push_to_hub(copy_id)
    processor.push_to_hub(copy_id)
    paragraphs[copy_id] = pipeline("image-to-text", model=copy_id, trust_remote_code=True)(photo)[0]["generated_text"]

print(json.dumps(paragraphs))
