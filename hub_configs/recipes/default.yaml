# The recipe of the starter, and the default of every key. Other recipes hold only what differs.
seed: 0
stages: [pretrain, rewards, value_networks]   # of pretrain, rewards, retrieval, value_networks and values

data:
  max_train_photos: null       # use only the first photos, and as many paragraphs without one
  max_validation_photos: 96
  min_word_count: 8            # for the LSTM, rarer words become <unk>
  max_vocabulary: null
  max_sentences: 10            # training text past these limits is cut, and counted in the log
  max_sentence_words: 40

model:                         # fields of DHPVConfig; with --init_from, the checkpoint's own
  worker_model: HuggingFaceTB/SmolVLM-500M-Instruct   # an image-text model's Hub id or folder, or null for the LSTM
  worker_revision: null
  prompt: Describe the photo.  # what the pretrained Worker is asked
  lora_rank: 16
  topics: true                 # false keeps the Manager's topics from the Worker
  hidden_size: 256
  attention_size: 128
  embedding_size: 256          # this and the next three shape only the LSTM Worker
  word_attention_heads: 4
  coverage: true
  tie_word_embeddings: true
value_size: 128                # units of the retrieval and value networks
judge: HuggingFaceTB/SmolVLM-500M-Instruct   # the image-text model behind the truth reward and the confidences

regions:                       # for the LSTM Worker, see docs/features.md; with --init_from, the checkpoint's own
  encoder: google/siglip2-base-patch16-224
  revision: null
  boxes: pyramid
  boxes_revision: null
  image_size: null
  detector_size: 320

generation:                    # used to validate and to explore, and saved as the checkpoint's defaults
  min_words: 0                 # "typical" aims at the commonest length of a training paragraph
  target_words: null
  max_sentences: 12            # or "typical", which only one training paragraph in 20 exceeds
  max_sentence_words: 30
  trigram_penalty: 3.0
  opening_trigram_penalty: 0.5
  repeat_penalty: 2.0
  num_beams: 1

pretrain:                      # Eq. 17
  epochs: 1                    # passes over the paragraphs that have a photo; may be a fraction
  max_steps: null              # shortens the stage, with its schedule and validations, if the epochs would take more
  batch_size: 8                # photos a step, over all processes and accumulation steps
  photos_per_pass: 4           # the most in one backward pass, which bounds the memory; null for no limit
  text_only: 0.0               # paragraphs without a photo for each one with a photo, if the data has any
  photo_epochs: 0              # after epochs with such paragraphs: more on the photos alone, at half the rate
  optimizer: adamw             # or sgd
  learning_rate: 1.0e-3
  schedule: linear             # a short warm-up, then down to zero; "stepped" is x 0.8 every 3 epochs
  weight_decay: 0.01
  max_gradient_norm: 50.0
  dropout: 0.1
  region_dropout: 0.1
  validations: 1               # spread evenly over the stage
  select_by: objective         # what the stage optimises; or last, cider, bleu_1 to bleu_4 or rouge_l
  patience: null               # end the stage after this many validations without a gain
  stop_loss_weight: 5.0
  new_word_rate: null          # for the LSTM: the vectors of words that --init_from lacks learn this many times as
                               # fast as the rest of the model, and those of its own words get no gradient

rewards:                       # Eq. 11-14, 18 and 19
  epochs: 0.12
  max_steps: null
  batch_size: 12
  photos_per_pass: 2
  text_only: 0.0
  optimizer: adamw
  learning_rate: 3.0e-4
  schedule: linear
  weight_decay: 0.0
  max_gradient_norm: 1.0
  dropout: 0.1                 # only the cross-entropy term sees dropout
  region_dropout: 0.1
  validations: 1
  select_by: objective
  patience: null
  turns: {both: rewrite}       # which half trains (manager, worker, both) on which credit; see docs/method.md
  steps_per_turn: 10
  greedy: false                # credit the greedy paragraph's words, not those of samples
  samples: 4                   # paragraphs a photo, or rewrites a sentence
  temperature: 0.7
  sentences: 6                 # explore with exactly this many; null leaves the length to `generation`
  stop_weight: 1.0             # of the loss that teaches the stop head where those sentences stop paying
  cross_entropy_weight: 0.0    # of Eq. 17, which keeps the English in shape
  metric:                      # weights of truth, cider, bleu_1 to bleu_4, rouge_l, FILE.py:FUNCTION and slips
    truth: 1.0
    cider: 1.0
  false_cost: 1.0              # in `truth`, a false sentence costs this much and a true, new one earns up to 1
  length_sigma: null           # the width of CIDEr-D's length factor; null leaves the factor out
  rollouts: 20                 # K of Eq. 12, for the word credit
  rollout_chunk: 256           # rollouts in memory at once
  word_target: paragraph       # score a rollout within its paragraph, or against the reference's sentence
                               # in the same place (sentence) or that is most like it (closest)

retrieval:                     # Eq. 15 and 16
  epochs: 1
  max_steps: null
  batch_size: 32
  photos_per_pass: null
  text_only: 0.0
  optimizer: adamw
  learning_rate: 1.0e-3
  schedule: linear
  weight_decay: 0.1
  max_gradient_norm: null
  dropout: 0.1
  region_dropout: 0.3
  validations: 4
  select_by: objective         # or last
  patience: null
  negatives: random            # which sentence of a stranger's paragraph: least_similar, random or most_similar
  margin: 0.5                  # β

value_networks:                # Eq. 7-10
  epochs: 8
  max_steps: null
  batch_size: 32
  photos_per_pass: null
  text_only: 0.0
  optimizer: adamw
  learning_rate: 1.0e-3
  schedule: linear
  weight_decay: 0.1
  max_gradient_norm: null
  dropout: 0.3
  region_dropout: 0.3
  validations: 8
  select_by: objective         # or last
  patience: null
  target: judge                # the judge's view of the model's own sentences, or "retrieval" as in the paper
  photos: 576                  # for the judge: the most training photos that the model writes about
  sentences: 9                 # for the judge: write exactly this many, and train the stop head on them; or null
  min_confidence: 0.65         # for the judge: saved as the checkpoint's default

values:                        # Eq. 20 and 21
  epochs: 0.25
  max_steps: null
  batch_size: 16
  photos_per_pass: 2
  text_only: 0.0
  optimizer: adamw
  learning_rate: 2.0e-5
  schedule: linear
  weight_decay: 0.0
  max_gradient_norm: 1.0
  dropout: 0.25
  region_dropout: 0.3
  validations: 2
  select_by: objective
  patience: null
  turns: {manager: sentence_value, worker: word_value}
  steps_per_turn: 10
  greedy: false
  samples: 4
  temperature: 0.7
  sentences: null
  stop_weight: 0.0
  cross_entropy_weight: 0.0
  differences: true            # credit the change in value, not the value
