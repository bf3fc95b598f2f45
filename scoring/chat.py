"""What an image-text model reads around a photo's tokens when it is asked something."""

from PIL import Image
from transformers import AutoProcessor


class Chat:
    def __init__(self, name: str, revision: str | None) -> None:
        self.processor = AutoProcessor.from_pretrained(name, revision=revision, trust_remote_code=False)
        if not hasattr(self.processor, "image_token"):
            raise ValueError(f"{name}: not an image-text model")
        self.processor.image_processor.do_image_splitting = False
        self.tokenizer = self.processor.tokenizer

    def around_the_photo(self, question: str) -> tuple[list[int], list[int]]:
        """The ids before the image tokens, and those after them up to the start of the answer."""
        message = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": question}]}
        text = self.processor.apply_chat_template([message], add_generation_prompt=True)
        [ids] = self.processor(text=[text], images=[Image.new("RGB", (64, 64))])["input_ids"]
        ids = [int(index) for index in ids]
        image_id = self.tokenizer.convert_tokens_to_ids(str(self.processor.image_token))
        first = ids.index(image_id)
        return ids[:first], ids[first + ids.count(image_id) :]
