# The best recipe that we know, and the default of every key. Other recipes hold only what differs.
seed: 0
stages: [pretrain, rewards, retrieval, value_networks, values]

data:
  max_train_photos: null       # use only the first photos, and as many paragraphs without one
  max_validation_photos: null
  min_word_count: 8            # rarer words become <unk>
  max_vocabulary: null
  max_sentences: 16            # training text past these limits is cut, and counted in the log
  max_sentence_words: 40

regions:                       # see docs/features.md; with --init_from, the checkpoint's own
  encoder: google/siglip2-base-patch16-224
  revision: null
  boxes: pyramid
  boxes_revision: null
  image_size: null
  detector_size: 320

model:                         # fields of DHPVConfig; with --init_from, the checkpoint's own
  hidden_size: 384
  embedding_size: 256
  attention_size: 128
  word_attention_heads: 4
  coverage: true
  tie_word_embeddings: true
value_size: 256                # units of the retrieval and value networks

generation:                    # used to validate and to explore, and saved as the checkpoint's defaults
  min_words: typical           # "typical" aims at the commonest length of a training paragraph
  target_words: typical
  max_sentences: 14
  max_sentence_words: 30
  trigram_penalty: 3.0
  opening_trigram_penalty: 0.5
  repeat_penalty: 4.0
  num_beams: 3

pretrain:                      # Eq. 17
  epochs: 10                   # passes over the paragraphs that have a photo; may be a fraction
  batch_size: 32               # photos a step, over all processes and accumulation steps
  text_only: 1.5               # paragraphs without a photo for each one with a photo, if the data has any
  photo_epochs: 4              # after epochs with such paragraphs: more on the photos alone, at half the rate
  optimizer: adamw             # or sgd
  learning_rate: 2.0e-3
  schedule: linear             # a short warm-up, then down to zero; "stepped" is x 0.8 every 3 epochs
  weight_decay: 0.1
  max_gradient_norm: 50.0
  dropout: 0.25
  region_dropout: 0.3
  validations: 7               # spread evenly over the stage
  stop_loss_weight: 5.0

rewards:                       # Eq. 11-14, 18 and 19
  epochs: 2.2
  batch_size: 16
  text_only: 1.5
  optimizer: adamw
  learning_rate: 2.5e-4
  schedule: linear
  weight_decay: 0.0
  max_gradient_norm: 1.0
  dropout: 0.25                # only the cross-entropy term sees dropout
  region_dropout: 0.3
  validations: 2
  turns: {both: rewrite}       # which half trains (manager, worker, both) on which credit; see docs/method.md
  steps_per_turn: 10
  greedy: false                # credit the greedy paragraph's words, not those of samples
  samples: 5                   # paragraphs a photo, or rewrites a sentence
  temperature: 0.7
  cross_entropy_weight: 0.03   # of Eq. 17, which keeps the English in shape
  metric:                      # weights of cider, bleu_1 to bleu_4, rouge_l, FILE.py:FUNCTION and slips
    cider: 1.0
    colour_changes: 0.12       # what each slip costs; see docs/method.md
    person_changes: 0.12
  length_sigma: null           # the width of CIDEr-D's length factor; null leaves the factor out
  rollouts: 20                 # K of Eq. 12, for the word credit
  rollout_chunk: 4096          # rollouts in memory at once
  word_target: paragraph       # score a rollout within its paragraph, or against the reference's own sentence

retrieval:                     # Eq. 15 and 16
  epochs: 4
  batch_size: 32
  text_only: 0.0
  optimizer: adamw
  learning_rate: 1.0e-3
  schedule: linear
  weight_decay: 0.1
  max_gradient_norm: null
  dropout: 0.1
  region_dropout: 0.3
  validations: 4
  negatives: random            # which sentence of a stranger's paragraph: least_similar, random or most_similar
  margin: 0.5                  # β

value_networks:                # Eq. 7-10
  epochs: 5
  batch_size: 32
  text_only: 0.0
  optimizer: adamw
  learning_rate: 1.0e-3
  schedule: linear
  weight_decay: 0.1
  max_gradient_norm: null
  dropout: 0.1
  region_dropout: 0.3
  validations: 5

values:                        # Eq. 20 and 21
  epochs: 0.25
  batch_size: 16
  text_only: 0.0
  optimizer: adamw
  learning_rate: 2.0e-5
  schedule: linear
  weight_decay: 0.0
  max_gradient_norm: 1.0
  dropout: 0.25
  region_dropout: 0.3
  validations: 2
  turns: {manager: sentence_value, worker: word_value}
  steps_per_turn: 10
  greedy: false
  samples: 4
  temperature: 0.7
  cross_entropy_weight: 0.0
  differences: true            # credit the change in value, not the value
