# Every stage on a few dozen photos in about a minute: a check of the set-up, not a useful model.
base: small
data: {max_train_photos: 32, max_validation_photos: 8, min_word_count: 1}
model: {hidden_size: 32, embedding_size: 16, attention_size: 16}
value_size: 16
generation: {max_sentences: 6, max_sentence_words: 12}
pretrain: {epochs: 4, batch_size: 8, learning_rate: 1.0e-2, validations: 2}
rewards:
  epochs: 1
  batch_size: 8
  text_only: 0
  validations: 2
  turns: {manager: sentence, worker: word, both: rewrite}
  steps_per_turn: 1
  samples: 2
  rollouts: 2
retrieval: {epochs: 1, batch_size: 8, validations: 1}
value_networks: {epochs: 1, batch_size: 8, validations: 1}
values: {epochs: 1, batch_size: 8, validations: 1, steps_per_turn: 1, samples: 2}
