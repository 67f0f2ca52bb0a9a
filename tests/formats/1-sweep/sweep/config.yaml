recipe: portable
budget:
  steps: 2
data:
  sources:
  - /tmp/format-1-sweep/stories.jsonl
  valid: []
  tokenizer: char
  parse_special: false
  encoding: utf-8
  lines: false
  keep_markup: false
  dedup: false
model:
  layers: 1
  width: 8
  heads: 2
  ffn_width: 16
  context: 16
  smear: null
training:
  batch_tokens: 64
  seed: 0
  precision: fp32
  compile: false
  keep_checkpoints: 0
  prompt: ''
  tensorboard: false
analysis: {}
slurm: {}
ssh: {}
vast: {}
