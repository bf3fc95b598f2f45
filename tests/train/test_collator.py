import pytest
import torch
from transformers import AutoProcessor, Seq2SeqTrainer, Seq2SeqTrainingArguments

from dhpv.train.collator import ParagraphCollator


@pytest.fixture(params=["lstm", "pretrained"])
def model_and_processor(request, tiny_checkpoint, tiny_pretrained, load_model):
    if request.param == "lstm":
        return load_model(tiny_checkpoint), AutoProcessor.from_pretrained(tiny_checkpoint)
    return tiny_pretrained()


def test_trainers_train_predict_and_save(model_and_processor, photo_folder, tmp_path, load_model, device):
    model, processor = model_and_processor
    model.generation_config.num_sentences, model.generation_config.max_sentence_words = 11, 1
    photos = sorted(photo_folder.glob("*.png"))[:4]
    rows = [
        {"image": photo, "text": "The wall is blue." + " It's a wall" * index} for index, photo in enumerate(photos)
    ]
    arguments = Seq2SeqTrainingArguments(
        tmp_path,
        max_steps=3,
        learning_rate=1e-2,
        per_device_eval_batch_size=2,
        remove_unused_columns=False,
    )
    trainer = Seq2SeqTrainer(model, arguments, ParagraphCollator(processor), rows, rows, processing_class=processor)
    before = trainer.evaluate()["eval_loss"]
    trainer.train()
    plain = trainer.predict(rows)
    assert plain.metrics["test_loss"] < before
    assert plain.predictions[0].shape == (*plain.label_ids.shape, model.config.vocab_size)

    inputs = processor(photos).to(device)
    expected = processor.batch_decode(model.generate(**inputs))
    arguments.predict_with_generate = True
    predicted = trainer.predict(rows)  # which leaves a max_length of 20 in the model's generation config
    assert processor.batch_decode(predicted.predictions) == expected
    assert processor.decode(predicted.label_ids[0]) == "The wall is blue."
    assert predicted.predictions.shape[1] > 20
    trainer.save_model(tmp_path / "saved")
    loaded, its_processor = load_model(tmp_path / "saved"), AutoProcessor.from_pretrained(tmp_path / "saved")
    assert torch.equal(loaded.generate(**its_processor(photos).to(device)), model.generate(**inputs))
    assert its_processor.batch_decode(loaded.generate(**inputs)) == expected


@pytest.mark.parametrize(("row", "message"), [({}, "remove_unused_columns=False"), ({"image": 0}, "text_column")])
def test_a_missing_column_is_named(row, message):
    with pytest.raises(ValueError, match=message):
        ParagraphCollator(None)([row])
