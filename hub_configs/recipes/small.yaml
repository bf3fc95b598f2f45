# The LSTM Worker at its best CIDEr-D: the recipe of the small checkpoint.
base: default
stages: [pretrain, rewards, retrieval, value_networks, values]
data: {max_validation_photos: null, max_sentences: 16}
model: {worker_model: null, hidden_size: 384}
value_size: 256
generation: {min_words: typical, target_words: typical, max_sentences: 14, repeat_penalty: 4.0, num_beams: 3}

pretrain:
  epochs: 10
  batch_size: 32
  photos_per_pass: null
  text_only: 1.5
  photo_epochs: 4
  learning_rate: 2.0e-3
  weight_decay: 0.1
  dropout: 0.25
  region_dropout: 0.3
  validations: 7
  select_by: cider
rewards:
  epochs: 2.2
  batch_size: 16
  photos_per_pass: null
  text_only: 1.5
  learning_rate: 2.5e-4
  dropout: 0.25
  region_dropout: 0.3
  validations: 2
  samples: 5
  sentences: null
  stop_weight: 0.0
  cross_entropy_weight: 0.03
  metric: {cider: 1.0, colour_changes: 0.12, person_changes: 0.12}   # what each slip costs; see docs/method.md
  rollout_chunk: 4096
retrieval: {epochs: 4}
value_networks: {epochs: 5, dropout: 0.1, validations: 5, target: retrieval}
values: {photos_per_pass: null, select_by: cider}
